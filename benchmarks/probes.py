"""How the paper's method depends on the number of probes.

python benchmarks/probes.py FOLDER... [--publish]

Each folder holds corpus.npz and queries.npz.
"""

import argparse
from pathlib import Path

import numpy as np
from common import publish, table

import voroprune
from voroprune.evaluation.measures import top_overlap

COUNTS = (1000, 3000, 10_000, 100_000, None)
SHARES = (0.5, 0.125)


def row(folder: Path) -> list[str]:
    docs, queries = (voroprune.read(folder / name) for name in ("corpus.npz", "queries.npz"))

    def top_ten(version: voroprune.Collection) -> np.ndarray:
        return np.argsort(-voroprune.maxsim(queries, version), axis=1)[:, :10]

    full, cells = top_ten(docs), []
    for count in COUNTS:
        ranking = voroprune.rank(docs, probes=count)
        versions = [voroprune.shrink(docs, keep=share, ranking=ranking) for share in SHARES]
        overlaps = " / ".join(f"{100 * top_overlap(full, top_ten(v)).mean():.1f}" for v in versions)
        cells.append(f"{overlaps} ({1000 * versions[0].report.mean_error:.2f})")
    return [f"{folder.name} ({docs.lengths.mean():.0f})", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--publish", action="store_true", help="write into docs/methods.md")
    options = parser.parse_args()
    header = ["Probes", *(f"{count:,}" if count else "Default" for count in COUNTS)]
    text = table(header, map(row, options.folders))
    print(text)
    if options.publish:
        publish("methods.md", "probes", text)


if __name__ == "__main__":
    main()
