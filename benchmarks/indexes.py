"""Shrunk PLAID indexes under their own engines' search, at default settings.

VOROPRUNE_ENGINES=FOLDER python benchmarks/indexes.py FOLDER[:LENGTH] [--publish]

tests/engines/install.sh makes the engines' environments. Each engine searches on one thread.
"""

import argparse
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from common import Dataset, publish, seconds, table

import voroprune
from voroprune.core.parallel import start_workers
from voroprune.core.ragged import Ragged
from voroprune.core.sizes import readable_size
from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.measures import NDCG, compare_hits
from voroprune.evaluation.query_set import QuerySet
from voroprune.stores import open_store
from voroprune.stores.plaid.inverted import inverted_file
from voroprune.stores.plaid.tensors import locate, save_torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from engines import Engine

# Bits a dimension, and queries: fast-plaid is slow on a CPU.
ENGINES = {"colbert": (2, 2000), "fast-plaid": (4, 150)}
SHARES = (0.5, 0.25, 0.125)


def built(data: Dataset, name: str) -> Path:
    path = data.home / name
    if not path.exists():
        with closing(Engine(name)) as engine:
            engine.build(path, data.corpus, nbits=ENGINES[name][0])
    return path


def variants(full: Path, name: str, folder: Path) -> dict[str, Path]:
    paths, nbits = {}, ENGINES[name][0]

    def add(label: str, **options: object) -> int:
        paths[label] = folder / f"{name}-{len(paths)}"
        return voroprune.shrink(full, paths[label], **options).report.disk_bytes_after

    add(f"Full, {nbits} bits", keep=1)
    for share in SHARES:
        for method in ("voronoi", "ward", "refit"):
            add(f"{method}, {share:.1%}", keep=share, method=method)
    add(f"refit, 12.5%, `--nbits {nbits}`", keep=0.125, nbits=nbits)
    if name == "colbert":
        add(label := "refit, 12.5%, lists rebuilt", keep=0.125)
        store = open_store(paths[label])
        codes = [Ragged(store.codes_of(chunk.codes), chunk.lengths) for chunk in store.chunks]
        lists = inverted_file(
            lambda: iter(codes), len(store.quantiser.centroids), np.int32, folder / "pids"
        )
        save_torch(paths[label] / "ivf.pid.pt", *lists)
    for fewer in (bits for bits in (2, 1) if bits < nbits):
        size = add(f"All vectors, `--nbits {fewer}`", keep=1, nbits=fewer)
        add(f"refit, `--size {size / 1e6:.1f}MB`", size=size)
    return paths


def searched(data: Dataset, name: str, folder: Path) -> str:
    query_set = QuerySet.read(data.queries, data.qrels, data.docs).fewer(ENGINES[name][1])
    with start_workers() as cores:
        exact = Baseline(query_set, data.docs, cores).full
    voroprune.write(query_set.queries, asked := folder / f"{name}-queries.npz")

    def row(variant: tuple[str, Path]) -> list[str]:
        store = open_store(variant[1])
        size, kept = store.disk_bytes(), store.sizes().sum() / data.docs.vectors.size
        with closing(Engine(name)) as engine:
            found = engine.search(variant[1], asked)
        top = np.array(
            [[pid for pid, _ in hits] + [-1] * (10 - len(hits)) for hits in found["hits"]]
        )
        result = compare_hits(exact, exact._replace(top=top), query_set.queries, query_set.labels)
        ndcg, latency = result.measures[NDCG], 1000 * found["seconds"] / len(top)
        spread = (ndcg.change.high - ndcg.change.low) / 2
        figures = (
            f"{latency:.0f} ms",
            f"{result.overlap.value:.1%}",
            f"{ndcg.small:.3f} ±{spread:.3f}",
        )
        return [variant[0], f"{kept:.1%}", readable_size(size), *figures]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = list(pool.map(row, variants(built(data, name), name, folder).items()))
    ndcg = compare_hits(exact, exact, query_set.queries, query_set.labels).measures[NDCG].full
    title = f"**{name}**, {len(exact.top):,} queries. Exact search has nDCG@10 {ndcg:.3f}."
    return f"{title}\n\n{table(['Index', 'Vectors', 'On disk', 'Latency', 'Overlap', NDCG], rows)}"


def overheads(data: Dataset, folder: Path) -> str:
    """The part of a default run that the same run on decoded vectors in memory does not have."""
    wide = shutil.copytree(built(data, "colbert"), folder / "wide")
    centroids, codes = (locate(wide / f"{name}.pt")[0].read() for name in ("centroids", "0.codes"))
    copies = (1 << 18) // len(centroids)
    save_torch(wide / "centroids.pt", np.tile(centroids, (copies, 1)))
    shifts = np.random.default_rng(0).integers(copies, size=len(codes), dtype=np.int32)
    save_torch(wide / "0.codes.pt", codes + shifts * len(centroids))
    rows = []
    for path in (built(data, "colbert"), built(data, "fast-plaid"), wide):
        store, docs = open_store(path), voroprune.read(path)
        whole = seconds(
            lambda p=path: voroprune.shrink(p, folder / f"{p.name}-out", keep=0.25, overwrite=True),
            2,
        )
        bare = seconds(lambda d=docs: voroprune.shrink(d, keep=0.25), 2)
        centroids = f"{len(store.quantiser.centroids):,}"
        rows.append(
            [store.format, centroids, f"{whole:.1f} s", f"{bare:.1f} s", f"{1 - bare / whole:.0%}"]
        )
    return table(["Index", "Centroids", "Index to index", "In memory", "Spent on the index"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--only", nargs="+", choices=[*ENGINES, "overheads"])
    parser.add_argument("--publish", action="store_true", help="write into docs/indexes.md")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    data = Dataset(options.folder)
    for name in options.only or [*ENGINES, "overheads"]:
        with tempfile.TemporaryDirectory() as folder:
            text = (
                searched(data, name, Path(folder))
                if name in ENGINES
                else overheads(data, Path(folder))
            )
        print(text, end="\n\n", flush=True)
        if options.publish:
            publish("indexes.md", name, text)


if __name__ == "__main__":
    main()
