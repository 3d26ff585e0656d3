"""Search quality against size, for every method. Needs the extra `bench`.

python benchmarks/quality.py FOLDER[:LENGTH]... [--publish] [--fresh]

A folder is in BEIR layout, or holds corpus.npz, queries.npz and perhaps qrels.tsv. A hundred of
its queries are set aside as a log, which some runs are given, and up to 300 others judge every run.
If there are too few for that, they all judge, and the log is the folder's log.npz.
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import DOCS, Dataset, publish, table

import voroprune
from voroprune import Collection
from voroprune.evaluation.measures import NDCG, compare_hits
from voroprune.evaluation.query_set import labels_of
from voroprune.evaluation.search import Hits
from voroprune.io.qrels import read_qrels

SHARES = (0.9, 0.5, 0.25, 0.125, 0.0625, 0.02)
ESTIMATED = (0.5, 0.25, 0.125, 0.02)
EIGHTH = 0.125
LOG, JUDGES = 100, 300
METHODS = {"refit": "#0072b2", "ward": "#e69f00", "voronoi": "#555555"}
VARIANTS = {
    "20 queries": {"queries": 20},
    "100 queries": {"queries": LOG},
    "fast": {"effort": "fast"},
    "unit": {"norms": "unit"},
    "free": {"norms": "free"},
    "voronoi-corpus": {"method": "voronoi-corpus"},
}
CHARTED = 4


def divided(data: Dataset) -> tuple[Collection, Collection]:
    """The log, and the queries that judge."""
    order = np.random.default_rng(0).permutation(len(data.queries))
    if len(order) < 2 * LOG:
        return voroprune.read(data.texts / "log.npz")[:LOG], data.queries
    return data.queries.take(order[:LOG]), data.queries.take(order[LOG : LOG + JUDGES])


def measure(data: Dataset) -> dict:
    docs, (log, queries) = data.docs, divided(data)

    def searched(version: Collection) -> tuple[np.ndarray, Hits]:
        scores = voroprune.maxsim(queries, version)
        top = np.argsort(-scores, axis=1, kind="stable")[:, :100]
        return scores, Hits(top, docs.ids, version.lengths)

    exact, full = searched(docs)
    ids = queries.ids.astype(str).tolist()
    labels = labels_of(ids, read_qrels(data.qrels)) if data.qrels else {}
    ranking = voroprune.rank(docs)

    def result(share: float, is_estimated: bool = False, **options) -> dict:
        if "queries" in options:
            options["queries"] = log[: options["queries"]]
        saved = ranking if options.get("method") == "voronoi" else None
        small = voroprune.shrink(docs, keep=share, ranking=saved, **options)
        scores, hits = searched(small)
        after, before = (np.take_along_axis(s, full.top[:, :10], 1).sum() for s in (scores, exact))
        found = compare_hits(full, hits, queries, labels)
        return {
            "overlap": found.overlap.value,
            "retained": found.measures[NDCG].retained if labels else None,
            "bias": float(after / before - 1),
            "estimate": is_estimated and (*small.report.estimated_overlap, small.report.can_tell),
        }

    return {
        "facts": f"{len(docs):,} x {docs.lengths.mean():.0f}, {len(queries)} queries",
        "methods": {m: [result(s, s in ESTIMATED, method=m) for s in SHARES] for m in METHODS},
        "variants": {name: result(EIGHTH, **options) for name, options in VARIANTS.items()},
    }


def quality(result: dict) -> str:
    overlap = f"{100 * result['overlap']:.1f}"
    if not result["retained"]:
        return overlap
    value, low, high = result["retained"]
    return f"{overlap} / {100 * value:.0f} ±{50 * (high - low):.0f}"


def estimate(result: dict) -> str:
    value, low, high, can_tell = result["estimate"]
    real = result["overlap"]
    if can_tell:
        text, is_missed = f"{100 * value:.0f}", abs(value - real) > 0.08
    else:
        text, is_missed = f"{100 * low:.0f} to {100 * high:.0f}", not low <= real <= high
    return f"{100 * real:.0f} / " + (f"**{text}**" if is_missed else text)


def tables(results: dict[str, dict]) -> dict[str, str]:
    def at(found: dict, method: str, share: float) -> dict:
        return found["methods"][method][SHARES.index(share)]

    def by_share(corner: str, shares: tuple[float, ...], cell) -> str:
        rows = [
            [f"{name}, {method}", *(cell(at(found, method, share)) for share in shares)]
            for name, found in results.items()
            for method in METHODS
        ]
        return table([corner, *(f"{100 * share:g}%" for share in shares)], rows)

    def eighths(found: dict) -> dict[str, dict]:
        return {method: at(found, method, EIGHTH) for method in METHODS} | found["variants"]

    def by_run(runs: list[str], cell) -> str:
        rows = [[name, *(cell(eighths(r)[run]) for run in runs)] for name, r in results.items()]
        return table(["At 12.5%", *runs], rows)

    sizes = [[name, found["facts"]] for name, found in results.items()]
    biased = ["ward", "refit", "unit", "free"]
    return {
        "quality": by_share("Vectors kept", SHARES, quality),
        "options": by_run(["ward", "refit", *VARIANTS], quality),
        "bias": by_run(biased, lambda result: f"{result['bias']:+.0%}"),
        "estimates": by_share("Real / estimated", ESTIMATED, estimate),
        "sizes": table(["Collection", "Documents x vectors, and queries that judge"], sizes),
    }


def draw(results: dict[str, dict], path: Path) -> None:
    size = (3.1 * len(results), 3.4)
    figure, panels = plt.subplots(1, len(results), figsize=size, sharey=True, squeeze=False)
    for panel, (name, found) in zip(panels[0], results.items(), strict=True):
        for method, colour in METHODS.items():
            overlaps = [100 * result["overlap"] for result in found["methods"][method]]
            panel.plot(SHARES, overlaps, "o-", color=colour, label=method, markersize=3)
        panel.set(xscale="log", title=name, xlabel="Vectors kept, %", xlim=(1, 0.018))
        panel.set_xticks(SHARES, [f"{100 * share:g}" for share in SHARES])
        panel.minorticks_off()
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0, 0].set_ylabel("Top-10 overlap, %")
    panels[0, 0].legend(frameon=False, loc="lower left")
    figure.tight_layout()
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help=f"the first {CHARTED} are charted")
    parser.add_argument("--publish", action="store_true", help="write into docs/quality.md")
    parser.add_argument("--fresh", action="store_true", help="ignore the results in the cache")
    options = parser.parse_args()
    results = {}
    for data in map(Dataset, options.folders):
        saved = data.home / "quality.json"
        if options.fresh or not saved.exists():
            saved.write_text(json.dumps(measure(data)))
        results[data.name] = json.loads(saved.read_text())
    for name, text in tables(results).items():
        print(text, end="\n\n")
        if options.publish:
            publish("quality.md", name, text)
    if options.publish:
        draw(dict(list(results.items())[:CHARTED]), DOCS / "quality.png")


if __name__ == "__main__":
    main()
