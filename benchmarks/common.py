"""What the benchmarks share."""

import os
import platform
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

import voroprune
from voroprune import InputError
from voroprune.evaluation.query_set import labels_of
from voroprune.io.qrels import read_qrels

DOCS = Path(__file__).parents[1] / "docs"
CACHE = Path(os.environ.get("VOROPRUNE_CACHE", Path.home() / ".cache/voroprune-benchmarks"))


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(page: str, name: str, text: str) -> None:
    """Replace the part of a docs page that stands between the two markers of this name."""
    start, end = f"<!-- {name} -->\n", f"\n<!-- /{name} -->"
    before, _, rest = (DOCS / page).read_text().partition(start)
    (DOCS / page).write_text(f"{before}{start}{text}{rest[rest.index(end) :]}")


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few runs, so that the first may compile."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def machine() -> str:
    import llvmlite.binding

    from voroprune.core.parallel import start_workers

    with start_workers() as pool:
        cores = pool.threads
    return f"{cores} cores ({llvmlite.binding.get_host_cpu_name()}), {platform.system()}"


class Dataset:
    """FOLDER[:LENGTH] in BEIR layout, cut at LENGTH tokens and encoded once into the cache.

    A folder that holds corpus.npz and queries.npz, and perhaps qrels.tsv, is used as it is.
    """

    def __init__(self, folder: str, needs_qrels: bool = False) -> None:
        place, _, length = folder.partition(":")
        self.texts, self.length, self.name = Path(place), int(length or 300), Path(place).name
        if not self.texts.is_dir():
            raise InputError(f"{place}: no such folder; check the path")
        candidates = (
            self.texts / name for name in ("qrels.tsv", "qrels/test.tsv", "qrels/dev.tsv")
        )
        self.qrels = next(filter(Path.exists, candidates), None)
        if needs_qrels and not self.qrels:
            raise InputError(f"{place}: it has no qrels/test.tsv; add the relevance labels")
        labels = read_qrels(self.qrels) if self.qrels else None
        contents = [*self.texts.glob("corpus.*"), *self.texts.glob("queries.*")]
        self.home = CACHE / f"{self.name}-{self.length}-{digest(sorted(contents))}"
        self.home.mkdir(parents=True, exist_ok=True)
        vectors = self.texts if (self.texts / "corpus.npz").exists() else self.home
        if not (vectors / "queries.npz").exists():
            voroprune.encode(self.texts, vectors / "queries.npz", as_queries=True)
        self.corpus, self.queries = vectors / "corpus.npz", voroprune.read(vectors / "queries.npz")
        if labels:
            ids = self.queries.ids.astype(str)
            judged = labels_of(ids.tolist(), labels, str(self.qrels))
            self.queries = self.queries.take(np.flatnonzero(np.isin(ids, list(judged))))
        if not self.corpus.exists():
            voroprune.encode(self.texts, self.corpus, length=self.length)
        self.docs = voroprune.read(self.corpus)


def digest(files: Iterable[Path]) -> str:
    found = xxh3_64()
    for file in files:
        found.update(file.name.encode() + file.read_bytes())
    return found.hexdigest()
