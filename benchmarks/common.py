"""What the benchmarks share."""

import os
import platform
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import voroprune
from voroprune.evaluation.qrels import read_qrels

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

    from voroprune.parallel import workers

    with workers() as pool:
        cores = pool.threads
    return f"{cores} cores ({llvmlite.binding.get_host_cpu_name()}), {platform.system()}"


class Dataset:
    """FOLDER[:LENGTH] in BEIR layout, cut at LENGTH tokens and encoded once into the cache.

    A folder that holds corpus.npz and queries.npz, and perhaps qrels.tsv, is used as it is.
    """

    def __init__(self, folder: str) -> None:
        place, _, length = folder.partition(":")
        self.texts, self.length, self.name = Path(place), int(length or 300), Path(place).name
        self.home = CACHE / f"{self.name}-{self.length}"
        self.home.mkdir(parents=True, exist_ok=True)
        vectors = self.texts if (self.texts / "corpus.npz").exists() else self.home
        self.corpus = vectors / "corpus.npz"
        if not self.corpus.exists():
            voroprune.encode(self.texts, self.corpus, length=self.length)
        if not (vectors / "queries.npz").exists():
            voroprune.encode(self.texts, vectors / "queries.npz", as_queries=True)
        self.docs, self.queries = (
            voroprune.read(self.corpus),
            voroprune.read(vectors / "queries.npz"),
        )
        names = ("qrels.tsv", "qrels/test.tsv", "qrels/dev.tsv")
        self.qrels = next(
            (self.texts / name for name in names if (self.texts / name).exists()), None
        )
        if self.qrels:
            is_judged = np.isin(self.queries.ids.astype(str), list(read_qrels(self.qrels)))
            self.queries = self.queries.take(np.flatnonzero(is_judged))
