"""Time ranking, shrinking, scoring and start-up, each beside its baseline. Needs the extra `bench`.

python benchmarks/speed.py FOLDER... [--publish]

Each folder holds corpus.npz and queries.npz. Pages of 1,030 vectors are cut from the first.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from baselines import bare_product, library_pooling, paper_loop, scipy_pooling
from common import machine, publish, seconds, table

import voroprune
from voroprune.demo import load_sample
from voroprune.methods.voronoi.probes import Probes

PROBES, PAGE = 10_000, 1030


def ranking_row(name: str, docs: list[np.ndarray]) -> list[object]:
    docs = docs[: 200_000 * len(docs) // sum(map(len, docs))]
    probes = Probes.seeded(PROBES, docs[0].shape[1], 0).matrix()
    # The loop is slow, so it gets evenly spaced lengths, and its time grows with their squares.
    by_length = sorted(docs, key=len)
    count = max(1, 600_000 // len(by_length[len(docs) // 2]) ** 2)
    few = [by_length[(2 * i + 1) * len(docs) // (2 * count)] for i in range(count)]
    work = sum(len(doc) ** 2 for doc in docs) / sum(len(doc) ** 2 for doc in few)
    loop = work * seconds(lambda: [paper_loop(doc, probes) for doc in few], 1)
    product = seconds(lambda: bare_product(docs, probes))
    seeded, given = (seconds(partial(voroprune.rank, docs, probes=p)) for p in (PROBES, probes))
    return [
        name,
        f"{len(docs) / loop:.3g}",
        f"{len(docs) / product:,.0f}",
        *(f"{len(docs) / t:,.0f} ({loop / t:,.0f}x, {product / t:.2f})" for t in (seeded, given)),
        f"{len(docs) / seconds(lambda: voroprune.rank(docs)):,.0f}",
    ]


def shrinking_row(name: str, docs: list[np.ndarray], keep: float) -> list[object]:
    def timed(work: Callable[..., object], **options: object) -> float:
        work(docs[:2], keep=keep, **options)  # so that kernels are loaded
        return seconds(partial(work, docs, keep=keep, **options), 1)

    peers = [timed(scipy_pooling), timed(library_pooling)]
    runs = [{"method": "ward"}, {"effort": "fast"}, {}, {"effort": "high"}]
    ours = [timed(voroprune.shrink, **run) for run in runs]
    return [
        name,
        f"{keep:.1%}",
        *(f"{len(docs) / t:,.0f}" for t in peers),
        *(f"{len(docs) / t:,.0f} ({min(peers) / t:.2f})" for t in ours),
    ]


def scoring_row(name: str, docs: list[np.ndarray], queries: voroprune.Collection) -> list[object]:
    product = seconds(lambda: bare_product(docs, queries.vectors.astype(np.float32)))
    scoring = seconds(lambda: voroprune.maxsim(queries, docs))
    return [name, len(queries), f"{product:.2f} s", f"{scoring:.2f} s ({product / scoring:.2f})"]


def command_rows(corpus: Path) -> list[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        voroprune.write(load_sample()[0][:100], Path(folder, "small.npz"))
        for name in ("corpus.npz", "corpus.parquet"):
            voroprune.write(corpus, Path(folder, name))
        lines = [
            "--help",
            "shrink small.npz out.npz --keep 0.25 --method voronoi",
            "shrink small.npz out.npz --keep 0.25",
            "shrink corpus.npz out.npz --keep 0.25",
            "shrink corpus.parquet out.parquet --keep 0.25",
            "demo",
        ]

        def run(line: str) -> None:
            words = [*line.split(), *["--overwrite"] * line.startswith("shrink")]
            command = [sys.executable, "-m", "voroprune", *words]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)

        return [[f"`{line}`", f"{seconds(partial(run, line), 2):.2f} s"] for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--publish", action="store_true", help="write into docs/speed.md")
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="such as ranking or commands")
    options = parser.parse_args()
    first = options.folders[0]
    sets = {}
    for folder in options.folders:
        docs = voroprune.read(folder / "corpus.npz")
        sets[f"{folder.name} ({docs.lengths.mean():.0f})"] = [d.astype(np.float32) for d in docs]
    vectors = voroprune.read(first / "corpus.npz").vectors.astype(np.float32)
    sets[f"pages ({PAGE:,})"] = np.split(vectors, range(PAGE, len(vectors), PAGE))[:-1][:120]
    queries = voroprune.read(first / "queries.npz")[:100]

    documents = "Documents (vectors each)"
    tables = {
        "machine": lambda: machine(),
        "ranking": lambda: table(
            [documents, "Torch loop", "Bare product", "Seeded", "Given", "Default count"],
            [ranking_row(*item) for item in sets.items()],
        ),
        "shrinking": lambda: table(
            [documents, "Kept", "SciPy", "Library", "`ward`", "`fast`", "`normal`", "`high`"],
            [shrinking_row(*item, keep) for item in sets.items() for keep in (0.5, 0.125)],
        ),
        "scoring": lambda: table(
            [documents, "Queries", "Bare product", "`maxsim`"],
            [scoring_row(*item, queries) for item in sets.items()],
        ),
        "commands": lambda: table(["Command", "Time"], command_rows(first / "corpus.npz")),
    }
    for name in options.only or tables:
        text = tables[name]()
        print(text, end="\n\n", flush=True)
        if options.publish:
            publish("speed.md", name, text)


if __name__ == "__main__":
    main()
