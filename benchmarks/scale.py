"""Time and memory from 0.25 to 100 million vectors; kills; Ray; and a projection to MS MARCO.

python benchmarks/scale.py FOLDER[:LENGTH] SCRATCH [--only PART...] [--publish]

The corpus repeats the folder's real vectors, each time with the coordinates in another order.
SCRATCH needs 55 GB for the largest size. Memory is read as Linux reports it.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
from common import Dataset, digest, publish, seconds, table

import voroprune
from voroprune import Collection
from voroprune.io.paths import files_below
from voroprune.runtime.cluster import private_environment
from voroprune.stores import write_store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import plaid_files

FORMATS = {".npz": "corpus.npz", "Parquet": "corpus.parquet", "PLAID": "index"}
QUICK = {"voronoi": {"method": "voronoi", "probes": 256}, "refit": {"effort": "fast"}}
SIZES = (0.25, 1, 2.5, 10, 100)
LARGEST = {("PLAID", "refit"), (".npz", "voronoi")}
MS_MARCO = 600e6
_LONGEST = 2048

# Kernels load before the clock starts.
_TIMED = """
import json, sys, time, voroprune
from voroprune.demo import load_sample
source, target, options = json.loads(sys.argv[1])
voroprune.shrink(load_sample()[0][:20], keep=0.25, **options)
start = time.perf_counter()
report = voroprune.shrink(source, target, keep=0.25, overwrite=True, **options).report
print(time.perf_counter() - start, report.vectors_before)
report.to_dict()
"""


def seed_of(data: Dataset) -> Collection:
    """A quarter of a million real vectors. The last 2,048 of them form one document."""
    docs = data.docs[: np.searchsorted(data.docs.offsets, 250_000 - _LONGEST)]
    return Collection(data.docs.vectors[: len(docs.vectors) + _LONGEST], [*docs.lengths, _LONGEST])


def make(seed: Collection, millions: float, path: Path) -> Path:
    rng, repeats = np.random.default_rng(0), round(4 * millions)
    if path.exists():
        return path

    def batches() -> Iterator[Collection]:
        for repeat in range(repeats):
            vectors = seed.vectors.take(rng.permutation(seed.width), axis=1)
            yield from seed.replaced(vectors=vectors, ids=seed.ids + repeat * len(seed)).batches()

    if path.suffix:
        write_store(batches(), path)
        return path
    # Here each chunk keeps its centroids, and shuffles the bytes of its residuals.
    plaid_files.build(path, seed, chunk=len(seed), centroids=1024)
    residuals = np.load(path / "0.residuals.npy")
    for repeat in range(1, repeats):
        np.save(path / f"{repeat}.residuals.npy", residuals.take(rng.permutation(32), axis=1))
        shutil.copy(path / "0.codes.npy", path / f"{repeat}.codes.npy")
        shutil.copy(path / "doclens.0.json", path / f"doclens.{repeat}.json")
    metadata = plaid_files.record(path, "metadata") | {"num_chunks": repeats}
    (path / "metadata.json").write_text(json.dumps(metadata))
    return path


def launched(source: Path, options: dict) -> psutil.Popen:
    job = json.dumps([str(source), str(source.with_stem("small")), options])
    return psutil.Popen([sys.executable, "-c", _TIMED, job], stdout=subprocess.PIPE)


def watched(source: Path, options: dict) -> tuple[float, float]:
    """Microseconds a vector, and the peak of anonymous memory in MB."""
    peak = 0
    with launched(source, options) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, (memory := process.memory_info()).rss - memory.shared)
            time.sleep(0.02)
        elapsed, vectors = map(float, process.stdout.read().split())
    return 1e6 * elapsed / vectors, peak / 1e6


def growth(seed: Collection, scratch: Path) -> str:
    cells: dict[str, list[str]] = {}
    for millions in SIZES:
        for kind, name in FORMATS.items():
            for method, options in QUICK.items():
                cell = "-"
                if millions < SIZES[-1] or (kind, method) in LARGEST:
                    source = make(seed, millions, scratch / "growth" / name)
                    cell = "{:.2f} / {:.0f}".format(*watched(source, options))
                    print(millions, kind, method, cell, flush=True)
                cells.setdefault(f"{kind}, {method}", []).append(cell)
            shutil.rmtree(scratch / "growth", ignore_errors=True)
    header = ["Million vectors", *(f"{millions:g}" for millions in SIZES)]
    return table(header, [[name, *row] for name, row in cells.items()])


def projection(seed: Collection, scratch: Path) -> str:
    """At default settings. The serial part is taken to be a whole run of the cheapest method."""
    source, rows = make(seed, 2.5, scratch / "index"), []
    serial, cores = watched(source, {"method": "first-k"})[0], psutil.cpu_count()
    for method in ("refit", "voronoi"):
        words = ["shrink", source, scratch / "new", "--keep", "0.25", "--method", method]
        command = [sys.executable, "-m", "voroprune", *words, "--dry-run", "--json"]
        forecast = SimpleNamespace(**json.loads(subprocess.check_output(command)))
        pace, peak = watched(source, {"method": method})
        hours = [(serial + (pace - serial) * cores / n) * MS_MARCO / 3.6e9 for n in (2, 16, 256)]
        foreseen = f"{1e6 * forecast.seconds / forecast.vectors_before:.1f} / "
        foreseen += f"{forecast.memory_bytes / 1e6:.0f}"
        rows.append(
            [method, f"{pace:.1f} / {peak:.0f}", foreseen, *(f"{60 * h:.0f} min" for h in hours)]
        )
    return table(["Method", "Measured", "`--dry-run`", "2 cores", "16 cores", "256 cores"], rows)


def fingerprint(path: Path) -> str:
    return digest(files_below(path))


def kills(seed: Collection, scratch: Path) -> str:
    source, options = make(seed, 2.5, scratch / "index"), QUICK["refit"]
    target, rng, original = source.with_stem("small"), np.random.default_rng(0), fingerprint(source)
    duration = seconds(lambda: launched(source, options).communicate(), 1)
    expected, killed, runs, rewritten = fingerprint(target), 0, 0, 0

    def checkpoints() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in scratch.glob(".*checkpoints*/*/*.npz")}

    while killed < 20:
        shutil.rmtree(target)
        while not target.exists():
            before = checkpoints()
            with launched(source, options) as process:
                try:
                    process.wait(rng.uniform(0.1, 0.45) * duration)
                except psutil.TimeoutExpired:
                    process.kill()
                    killed += not target.exists()
            rewritten += sum(before.get(path, at) != at for path, at in checkpoints().items())
        assert (fingerprint(target), fingerprint(source)) == (expected, original)
        for leftover in scratch.glob(".voroprune-*"):  # of a kill after the target had appeared
            shutil.rmtree(leftover)
        runs += 1
    return (
        f"{killed} kills at random moments, over {runs} runs on 2.5 million vectors: the source "
        "was unchanged, and the target was either absent or equal byte for byte to that of an "
        f"undisturbed run. {rewritten} finished shards were computed again."
    )


def cluster(seed: Collection, scratch: Path) -> str:
    small, source = (
        make(seed, 0.25, scratch / "warm.parquet"),
        make(seed, 2.5, scratch / "in.parquet"),
    )
    with private_environment():
        import ray
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        for options in ({"include_dashboard": False}, {}):
            nodes.add_node(
                num_cpus=psutil.cpu_count() // 2,
                node_ip_address="127.0.0.1",
                object_store_memory=100 << 20,
                **options,
            )
        ray.init(nodes.address, logging_level="ERROR")
        times = {}
        for engine in ("ray", "local"):
            for path in (small, source):
                work = partial(
                    voroprune.shrink,
                    path,
                    scratch / engine,
                    keep=0.25,
                    engine=engine,
                    overwrite=True,
                )
                times[engine] = seconds(work, 1)
            if engine == "ray":
                ray.shutdown()
                nodes.shutdown()
    assert fingerprint(scratch / "ray") == fingerprint(scratch / "local")
    return (
        f"On 2.5 million vectors in Parquet, two nodes on loopback took {times['ray']:.1f} s and "
        f"the local engine {times['local']:.1f} s on the same cores, for the same bytes: "
        f"{times['local'] / times['ray']:.0%} of its throughput."
    )


PARTS = {"growth": growth, "projection": projection, "kills": kills, "cluster": cluster}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--publish", action="store_true", help="write into docs/scale.md")
    options = parser.parse_args()
    seed = seed_of(Dataset(options.folder))
    for name in options.only or PARTS:
        print(text := PARTS[name](seed, options.scratch.absolute()), end="\n\n", flush=True)
        if options.publish:
            publish("scale.md", name, text)


if __name__ == "__main__":
    main()
