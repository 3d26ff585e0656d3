"""Every feature on odd shapes, and one job through every interface, each beside its floor.

python benchmarks/everywhere.py FOLDER[:LENGTH] [--only TABLE] [--shapes NAME...] [--publish]

It needs the extras bench, qdrant and lancedb, and colpali-engine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import util
from pathlib import Path

import numpy as np
from common import Dataset, publish, seconds, table

import voroprune
from voroprune import Collection
from voroprune.methods.voronoi import default_probe_count

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import plaid_files

REFIT_PROBES, REFIT_ROUNDS = 5, 5  # for each token at 25% kept, and scorings of each


def shapes(real: np.ndarray) -> dict[str, Callable[[], Collection]]:
    """Real vectors, cut into other documents or projected to other widths."""

    def cut(lengths: list[int], width: int = 128) -> Collection:
        vectors = np.resize(real, (sum(lengths), real.shape[1]))
        if width != real.shape[1]:
            wide = vectors @ np.random.default_rng(0).standard_normal((real.shape[1], width), "f4")
            vectors = (wide / np.linalg.norm(wide, axis=1, keepdims=True)).astype(np.float16)
        return Collection(vectors, lengths)

    return {
        "Passages": partial(cut, [100] * 2000),
        "One document": partial(cut, [300]),
        "A million tiny": partial(cut, [2, 3, 4, 3] * 250_000),
        "Pages of 1,030": partial(cut, [1030] * 60),
        "Three of 8,000 among small": partial(cut, ([40] * 300 + [8000]) * 3),
        "Width 16": partial(cut, [100] * 2000, 16),
        "Width 1,024": partial(cut, [100] * 400, 1024),
    }


def timed(work: Callable[[], object]) -> float:
    """Once if it is long. Otherwise the best of a few, since the first may load a kernel."""
    first = seconds(work, 1)
    return first if first > 2 else min(first, seconds(work, 2 if first < 0.5 else 1))


def product_rate(width: int) -> float:
    """Seconds for one dot product, in a large float32 product on all cores."""
    left, right = np.ones((2048, width), np.float32), np.ones((width, 1024), np.float32)
    out = np.empty((2048, 1024), np.float32)
    return seconds(partial(np.matmul, left, right, out), 10) / out.size


def plain_copy(docs: Collection, folder: Path) -> None:
    with (folder / "copy").open("wb") as file:
        file.write(docs.vectors.data)
        os.fsync(file.fileno())


def shape_column(docs: Collection, folder: Path) -> dict[str, str]:
    lengths, rate = docs.lengths.astype(np.float64), product_rate(docs.width)
    queries = Collection(np.resize(docs.vectors, (256, docs.width)), [32] * 8)
    sizes, counts = np.unique(docs.lengths, return_counts=True)
    voronoi = rate * sum(
        default_probe_count(int(n)) * n * c for n, c in zip(sizes, counts, strict=True)
    )
    gram, copy = rate * (lengths**2).sum(), timed(partial(plain_copy, docs, folder))
    refit = gram * (1 + REFIT_PROBES * (1 + REFIT_ROUNDS / 4))
    shrink = partial(voroprune.shrink, docs, keep=0.25)
    features = {
        "`refit`": (shrink, refit),
        "`voronoi`": (partial(shrink, method="voronoi"), voronoi),
        "`ward`": (partial(shrink, method="ward"), gram),
        "`first-k`": (partial(shrink, method="first-k"), copy),
        "`maxsim`": (partial(voroprune.maxsim, queries, docs), rate * 256 * lengths.sum()),
    }
    for name in ("copy.npz", "copy.parquet", "copy.lance"):
        features[f"Write {name[4:]}"] = (
            partial(voroprune.write, docs, folder / name, overwrite=True),
            copy,
        )
        features[f"Read {name[4:]}"] = partial(voroprune.read, folder / name), copy
    cells = {}
    for name, (work, floor) in features.items():
        taken = timed(work)
        pace, ratio = (float(f"{x:.2g}") for x in (1e6 * taken / lengths.sum(), taken / floor))
        cells[name] = f"{pace:g} ({ratio:g}x)"
        print(len(docs), name, cells[name], file=sys.stderr, flush=True)
    return cells


def shapes_table(data: Dataset, folder: Path, chosen: list[str] | None) -> str:
    columns = {
        name: shape_column(make(), folder)
        for name, make in shapes(data.docs.vectors).items()
        if not chosen or name.startswith(tuple(chosen))
    }
    features = next(iter(columns.values()))
    return table(
        ["", *columns], [[name, *(cells[name] for cells in columns.values())] for name in features]
    )


def interfaces_table(data: Dataset, folder: Path, _: object) -> str:
    import torch

    sys.modules["colpali_engine"] = util.module_from_spec(util.find_spec("colpali_engine"))
    from voroprune.integrations.colpali import VoroprunePooler
    from voroprune.integrations.sentence_transformers import VoroprunePooling

    docs = Collection(data.docs.vectors, data.docs.lengths)[
        : np.searchsorted(data.docs.offsets, 100_000)
    ]
    shrink, arrays = partial(voroprune.shrink, keep=0.25, norms="unit"), list(docs)
    profile, tensors = shrink(docs).profile, [torch.tensor(doc) for doc in docs]
    plaid_files.build(folder / "index", docs)
    stores = {
        ".npz": "in.npz",
        "Parquet": "in.parquet",
        "PLAID": "index",
        "LanceDB": "in.lance",
        "Qdrant, local": "storage",
    }
    for name in ("in.npz", "in.parquet", "in.lance"):
        voroprune.write(docs, folder / name)
    voroprune.write(docs, f"qdrant:{folder}/storage")

    def batched(pool: Callable[[list], object]) -> None:
        for start in range(0, len(tensors), 32):
            pool(tensors[start : start + 32])

    def stored(name: str) -> None:
        shrink(folder / name, folder / f"{time.monotonic_ns()}{name}")

    command = [
        sys.executable,
        "-m",
        "voroprune",
        "shrink",
        "in.npz",
        "out.npz",
        "--keep",
        "0.25",
        "--overwrite",
    ]
    ways = {
        "Python, a `Collection`": partial(shrink, docs),
        "Python, on one core": partial(shrink, docs, threads=1),
        "Python, a list": partial(shrink, arrays),
        "Python, an iterator": lambda: shrink(iter(arrays)),
        **{f"{kind} to the same": partial(stored, name) for kind, name in stores.items()},
        "The command, with its report": partial(
            subprocess.run, command, cwd=folder, check=True, capture_output=True
        ),
        "sentence-transformers, a profile": partial(
            batched, VoroprunePooling(profile=profile).pool
        ),
        "sentence-transformers, `keep`": partial(batched, VoroprunePooling(0.25).pool),
        "colpali-engine, a profile": partial(
            batched, VoroprunePooler(profile=profile).pool_embeddings
        ),
    }
    times = {name: timed(work) for name, work in ways.items()}
    floor = next(iter(times.values()))
    rows = [[name, f"{taken:.2f} s", f"{taken / floor:.2f}"] for name, taken in times.items()]
    return table([f"{len(docs):,} documents, {len(docs.vectors):,} vectors", "Time", "Ratio"], rows)


def studies_table(data: Dataset, folder: Path, _: object) -> str:
    docs, asked = data.docs, {"queries": data.queries, "qrels": data.qrels}
    plain = timed(partial(voroprune.shrink, docs, keep=0.25))
    scoring = timed(partial(voroprune.maxsim, data.queries, docs))
    jobs = {
        "`--min-overlap 0.85`, less the scoring": (
            partial(voroprune.shrink, docs, min_overlap=0.85, **asked),
            scoring,
        ),
        "`--min-ndcg 0.98`, less the scoring": (
            partial(voroprune.shrink, docs, min_ndcg=0.98, **asked),
            scoring,
        ),
        "`--max-error 0.02`": (partial(voroprune.shrink, docs, max_error=0.02), 0),
        "`--size 20MB`": (partial(voroprune.shrink, docs, folder / "out.npz", size="20MB"), 0),
        "`explain`": (partial(voroprune.explain, docs, docs.ids[0]), 0),
        "`report`, with queries": (
            partial(voroprune.report, docs, folder / "page.html", **asked),
            0,
        ),
    }
    times = {"A plain run": plain, f"Scoring {len(data.queries):,} queries once": scoring}
    times |= {name: seconds(work, 1) - less for name, (work, less) in jobs.items()}
    rows = [[name, f"{taken:.1f} s", f"{taken / plain:.1f}"] for name, taken in times.items()]
    return table([data.name, "Time", "Plain runs"], rows)


TABLES = {"shapes": shapes_table, "interfaces": interfaces_table, "studies": studies_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--only", nargs="+", choices=TABLES)
    parser.add_argument("--shapes", nargs="+", help="how the names of some shapes start")
    parser.add_argument("--publish", action="store_true", help="write into docs/speed.md")
    options = parser.parse_args()
    data = Dataset(options.folder)
    for name in options.only or TABLES:
        with tempfile.TemporaryDirectory() as folder:
            print(text := TABLES[name](data, Path(folder), options.shapes), end="\n\n", flush=True)
        if options.publish:
            publish("speed.md", name, text)


if __name__ == "__main__":
    main()
