"""`--dry-run`: time, memory and output size, from a run on a sample."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import psutil

from voroprune.core.collection import Collection, Source
from voroprune.core.display import Shown
from voroprune.core.sizes import readable_size
from voroprune.errors import InputError
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.goals import Trials
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.run import Run
from voroprune.pipeline.survey import SAMPLE_VALUES, survey
from voroprune.runtime.engine import Engine
from voroprune.stores import base
from voroprune.stores.base import Store, Target, selected

Result = TypeVar("Result")

_RUNS = 64
_DOCUMENT_BYTES = 150  # lengths, digests, limits and counts, and ids while they are compared
_READS = 3


@dataclass(frozen=True, repr=False)
class Forecast(Shown):
    """Estimates for a run with the same options, on this machine's `threads`."""

    documents: int
    vectors_before: int
    vectors_after: int
    seconds: float
    threads: int
    memory_bytes: int
    output_bytes: int
    work_bytes: int
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def facts(self) -> dict[str, str]:
        units = (("h", 3600), ("min", 60), ("s", 1))
        unit, size = next((pair for pair in units if self.seconds >= 2 * pair[1]), units[-1])
        return {
            "Documents": f"{self.documents:,}",
            "Vectors": f"about {self.vectors_before:,} -> {self.vectors_after:,}",
            "Time": f"about {self.seconds / size:.3g} {unit} with --threads {self.threads}",
            "Memory": f"about {readable_size(self.memory_bytes)}",
            "Output": f"about {readable_size(self.output_bytes)}",
            "Work files": f"about {readable_size(self.work_bytes)}" if self.work_bytes else "",
        }


def forecast(
    source: Source,
    start: Callable[..., Run],
    engine: Engine,
    budget: Budget,
    target: Target | None,
    profile: Profile | None,
) -> Forecast:
    """:param start: makes the run for a source."""
    if not profile and budget.is_search:
        raise InputError(
            f"a dry run cannot search for {budget.goals[0]} and needs keep; see 'curve'"
        )
    sizes = source.sizes() if isinstance(source, Store) else _sizes(source)
    indices = _spread(sizes)
    if not sizes[indices].sum():
        raise InputError(f"{source.name}: there are no vectors to judge by")
    sample = Collection.concatenate(selected(source, indices))
    sample.name, scale = source.name, sizes.sum() / sizes[indices].sum()

    def shrunk(docs: Collection) -> tuple[Run, Collection, float, float]:
        run, learning = _timed(lambda: start(docs))
        plans, ranking = _timed(run.plans)
        reducer = Trials(run, plans, budget).direct(profile.cut if profile else None).reducer
        small, reducing = _timed(lambda: Collection.concatenate(run.reduced(reducer)))
        if budget.max_doc_error is not None:
            reducing += _timed(lambda: list(run.each("floors", "Capping", reducer.floors)))[1]
        run.codec = reducer.codec
        return run, small, learning, ranking + reducing

    shrunk(sample.take(np.flatnonzero(sample.lengths)[:4]))  # kernels load on first use
    run, small, learning, working = shrunk(sample)
    working += _timed(lambda: survey(sample, engine))[1] / 2  # half of that is drawing its sample
    read, reading = _timed(lambda: sum(len(b.vectors) for b in islice(source.batches(), 8)))
    working += _READS * reading * len(sample.vectors) / max(1, read) / engine.pool.threads
    empty, written = 0, len(small.vectors) * run.codec.row_bytes(small.width, small.vectors.dtype)
    if target:
        target.codec = run.codec
        size, writing = _timed(lambda: target.bytes_for([small]))
        empty, written = target.bytes_for([small[:0]]) or 0, size or written
        working += 2 * writing
    before, output = int(run.survey.lengths.sum() * scale), int((written - empty) * scale)
    has_checkpoints = target and isinstance(source, Store) and sizes.sum() > base.SHARD_VALUES
    # The real run's sample is larger than this one, and is held as read, sorted and shrunk.
    held = 3 * min(SAMPLE_VALUES, int(sizes.sum())) * sample.vectors.itemsize
    memory = psutil.Process().memory_info().rss + held + _DOCUMENT_BYTES * len(sizes)
    return Forecast(
        documents=len(sizes),
        vectors_before=before,
        vectors_after=int(len(small.vectors) * scale),
        seconds=float(learning + working * scale),
        threads=engine.pool.threads,
        memory_bytes=memory + (0 if target else 2 * output),
        output_bytes=empty + output,
        work_bytes=2 * run.plan_bytes * before + output * target.copies
        if target and has_checkpoints
        else 0,
        notes=(f"Estimated from {len(sample):,} documents. Nothing was written.",),
    )


def _sizes(source: Source) -> np.ndarray:
    return np.concatenate([batch.lengths * batch.width for batch in source.batches()])


def _spread(sizes: np.ndarray) -> np.ndarray:
    """Short runs of documents from all over the collection, about a shard in all."""
    count = int(len(sizes) * min(1, base.SHARD_VALUES / max(1, sizes.sum())))
    runs = max(1, min(_RUNS, count))
    starts = np.arange(runs) * len(sizes) // runs
    return np.unique(
        np.minimum(starts[:, None] + np.arange(-(-max(count, 1) // runs)), len(sizes) - 1)
    )[: len(sizes)]


def _timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
