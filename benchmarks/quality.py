"""Search quality against size, for every method. Needs the extra `bench`.

python benchmarks/quality.py FOLDER[:LENGTH]... [--publish]

A folder is in BEIR layout, or holds corpus.npz, queries.npz and perhaps qrels.tsv.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from common import DOCS, Dataset, publish, table

import voroprune
from voroprune import Collection
from voroprune.evaluation.measures import Evaluation, compare_hits
from voroprune.evaluation.qrels import read_qrels
from voroprune.evaluation.questions import labels_of
from voroprune.evaluation.search import Hits

SHARES = (0.9, 0.5, 0.25, 0.125, 0.0625, 0.02)
BIAS_SHARES = (0.5, 0.125)
RUNS = {
    "voronoi": {"method": "voronoi"},
    "ward": {"method": "ward"},
    "refit, unit, fast": {"norms": "unit", "effort": "fast"},
    "refit, unit": {"norms": "unit"},
    "refit, folded": {"norms": "folded"},
    "refit, free": {"norms": "free"},
}
CHARTED = {
    "refit, free": "#0072b2",
    "refit, unit": "#56b4e9",
    "ward": "#e69f00",
    "voronoi": "#555555",
}


class Result(NamedTuple):
    evaluation: Evaluation
    bias: float


def measure(docs: Collection, queries: Collection, qrels: Path | None) -> dict[str, list[Result]]:
    def searched(version: Collection) -> tuple[np.ndarray, Hits]:
        scores = voroprune.maxsim(queries, version)
        top = np.argsort(-scores, axis=1, kind="stable")[:, :100]
        return scores, Hits(top, docs.ids, version.lengths)

    exact, full = searched(docs)
    labels = labels_of(queries.ids.astype(str).tolist(), read_qrels(qrels)) if qrels else {}
    ranking = voroprune.rank(docs)

    def result(share: float, options: dict[str, str]) -> Result:
        saved = ranking if options.get("method") == "voronoi" else None
        scores, hits = searched(voroprune.shrink(docs, keep=share, ranking=saved, **options))
        after, before = (np.take_along_axis(s, full.top[:, :10], 1).sum() for s in (scores, exact))
        return Result(compare_hits(full, hits, queries, labels), after / before - 1)

    return {run: [result(share, options) for share in SHARES] for run, options in RUNS.items()}


def quality_table(name: str, docs: Collection, results: dict[str, list[Result]]) -> str:
    def cell(evaluation: Evaluation) -> str:
        overlap = f"{100 * evaluation.overlap.value:.1f}"
        if not evaluation.measures:
            return overlap
        value, low, high = evaluation.measures["nDCG@10"].retained
        return f"{overlap} / {100 * value:.1f} ±{50 * (high - low):.1f}"

    first = results["ward"][0].evaluation
    facts = (
        f"{len(docs):,} documents of {docs.lengths.mean():.0f} vectors, {first.queries:,} queries"
    )
    if first.measures:
        facts += f", nDCG@10 {first.measures['nDCG@10'].full:.4f} in full"
    rows = [[run, *(cell(result.evaluation) for result in row)] for run, row in results.items()]
    header = ["Vectors kept", *(f"{100 * share:g}%" for share in SHARES)]
    return f"**{name}**: {facts}.\n\n{table(header, rows)}"


def bias_table(results: dict[str, dict[str, list[Result]]]) -> str:
    def cell(row: list[Result]) -> str:
        return " / ".join(f"{row[SHARES.index(share)].bias:+.0%}" for share in BIAS_SHARES)

    rows = [[run, *(cell(runs[run]) for runs in results.values())] for run in RUNS]
    return table(["Method", *results], rows)


def draw(results: dict[str, dict[str, list[Result]]], path: Path) -> None:
    size = (3.1 * len(results), 3.4)
    figure, panels = plt.subplots(1, len(results), figsize=size, sharey=True, squeeze=False)
    for panel, (name, runs) in zip(panels[0], results.items(), strict=True):
        for run, colour in CHARTED.items():
            overlaps = [100 * result.evaluation.overlap.value for result in runs[run]]
            panel.plot(SHARES, overlaps, "o-", color=colour, label=run, markersize=3)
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
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--publish", action="store_true", help="write into docs/quality.md")
    options = parser.parse_args()
    results, tables = {}, []
    for data in map(Dataset, options.folders):
        results[data.name] = measure(data.docs, data.queries, data.qrels)
        tables.append(quality_table(data.name, data.docs, results[data.name]))
        print(tables[-1], end="\n\n", flush=True)
    print(bias_table(results))
    if options.publish:
        publish("quality.md", "quality", "\n\n".join(tables))
        publish("quality.md", "bias", bias_table(results))
        draw(results, DOCS / "quality.png")


if __name__ == "__main__":
    main()
