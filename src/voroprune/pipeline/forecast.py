"""Estimates time, memory and output size for `--dry-run`, from a run on a sample."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import psutil

from voroprune.codecs.base import Codec
from voroprune.core.collection import Collection, Source
from voroprune.core.display import Printable
from voroprune.core.sizes import readable_size
from voroprune.errors import InputError
from voroprune.pipeline.calibrate import apply_error_cap, calibrate, settled_cut
from voroprune.pipeline.learn import learn
from voroprune.pipeline.rank import Ranked, plan_bytes, rank
from voroprune.pipeline.reduce import reduce
from voroprune.pipeline.request import Request
from voroprune.pipeline.survey import SAMPLE_VALUES, take_survey
from voroprune.runtime.engine import Engine
from voroprune.stores import base
from voroprune.stores.base import Store, selected

Result = TypeVar("Result")

_RUNS = 64
_DOCUMENT_BYTES = 150  # lengths, digests, limits and counts, and ids while they are compared
_READS = 3


@dataclass(frozen=True, repr=False)
class Forecast(Printable):
    """What `shrink` would take and give with these options here, as `dry_run` estimates it."""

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


def forecast(source: Source, request: Request, engine: Engine) -> Forecast:
    """Run the steps on about one shard, and scale what they took to the whole source."""
    budget, target, profile = request.budget, request.target, request.profile
    if not profile and budget.is_search:
        raise InputError(
            f"a dry run cannot search for {budget.goals[0]} and needs a share to keep; see 'curve'"
        )
    sizes = source.sizes() if isinstance(source, Store) else _sizes(source)
    indices = _sample_indices(sizes)
    if not sizes[indices].sum():
        raise InputError(f"{source.name}: there are no vectors to judge by")
    sample = Collection.concatenate(selected(source, indices))
    sample.name, scale = source.name, sizes.sum() / sizes[indices].sum()

    def shrunk(docs: Collection) -> tuple[Ranked, Codec, Collection, float, float]:
        trial, start = replace(request, target=None, ranking=None), time.perf_counter()
        survey = take_survey(docs, engine, trial.needs, trial.recogniser, trial.has_profile)
        method, learned_at = learn(survey, trial, engine), time.perf_counter()
        ranked, rank_time = _timed(
            lambda: apply_error_cap(rank(survey, method, trial, engine), trial)
        )
        reducer = calibrate(ranked, budget, settled_cut(ranked, trial))
        small, reduce_time = _timed(lambda: Collection.concatenate(reduce(ranked, reducer)))
        return ranked, reducer.codec, small, learned_at - start, rank_time + reduce_time

    shrunk(sample.take(np.flatnonzero(sample.lengths)[:4]))  # kernels load on first use
    ranked, codec, small, learn_time, work_time = shrunk(sample)
    work_time += _timed(lambda: take_survey(sample, engine))[1] / 2  # the other half draws a sample
    rows_read, read_time = _timed(lambda: sum(len(b.vectors) for b in islice(source.batches(), 8)))
    read_time *= len(sample.vectors) / max(1, rows_read)
    work_time += _READS * read_time / engine.workers.threads
    empty, written = 0, len(small.vectors) * codec.row_bytes(small.width, small.vectors.dtype)
    if target:
        writer = target.with_codec(codec)
        size, write_time = _timed(lambda: writer.bytes_for([small]))
        empty, written = writer.bytes_for([small[:0]]) or 0, size or written
        work_time += 2 * write_time
    before, output = int(ranked.survey.lengths.sum() * scale), int((written - empty) * scale)
    plans = before * plan_bytes(ranked.method, ranked.survey)
    has_checkpoints = target and isinstance(source, Store) and sizes.sum() > base.SHARD_VALUES
    # The real run's sample is larger than this one, and is held as read, sorted and shrunk.
    held = 3 * min(SAMPLE_VALUES, int(sizes.sum())) * sample.vectors.itemsize
    memory = psutil.Process().memory_info().rss + held + _DOCUMENT_BYTES * len(sizes)
    return Forecast(
        documents=len(sizes),
        vectors_before=before,
        vectors_after=int(len(small.vectors) * scale),
        seconds=float(learn_time + work_time * scale),
        threads=engine.workers.threads,
        memory_bytes=memory + (0 if target else 2 * output),
        output_bytes=empty + output,
        work_bytes=2 * plans + output * target.copies if target and has_checkpoints else 0,
        notes=(f"Estimated from {len(sample):,} documents. Nothing was written.",),
    )


def _sizes(source: Source) -> np.ndarray:
    return np.concatenate([batch.lengths * batch.width for batch in source.batches()])


def _sample_indices(sizes: np.ndarray) -> np.ndarray:
    """Choose short runs of documents from all over the collection, about a shard in all."""
    count = int(len(sizes) * min(1, base.SHARD_VALUES / max(1, sizes.sum())))
    runs = max(1, min(_RUNS, count))
    starts = np.arange(runs) * len(sizes) // runs
    indices = starts[:, None] + np.arange(-(-max(count, 1) // runs))
    return np.unique(np.minimum(indices, len(sizes) - 1))


def _timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
