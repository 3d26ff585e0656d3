"""What the benchmarks share."""

import platform
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import voroprune
from voroprune import Collection

DOCS = Path(__file__).parents[1] / "docs"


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


def encoded(folder: Path, cache: Path, length: int) -> tuple[Collection, Collection, Path | None]:
    """The documents, queries and qrels of a BEIR folder, which is encoded once into `cache`.

    A folder that holds corpus.npz and queries.npz, and perhaps qrels.tsv, is used as it is.
    """
    from voroprune.evaluation.qrels import read_qrels

    vectors = folder if (folder / "corpus.npz").exists() else cache / f"{folder.name}-{length}"
    if not (vectors / "corpus.npz").exists():
        voroprune.encode(folder, vectors / "corpus.npz", length=length)
    if not (vectors / "queries.npz").exists():
        voroprune.encode(folder, vectors / "queries.npz", as_queries=True)
    docs, queries = (voroprune.read(vectors / name) for name in ("corpus.npz", "queries.npz"))
    candidates = (folder / name for name in ("qrels.tsv", "qrels/test.tsv", "qrels/dev.tsv"))
    qrels = next((path for path in candidates if path.exists()), None)
    if qrels:
        judged = read_qrels(qrels)
        named = zip(queries.ids.astype(str).tolist(), queries, strict=True)
        queries = voroprune.read({name: query for name, query in named if name in judged})
    return docs, queries, qrels
