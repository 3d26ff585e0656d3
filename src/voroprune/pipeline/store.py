"""The store step: write the shards to the target or join them in memory, and make the profile."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.models import recorded_model
from voroprune.core.ragged import Ragged
from voroprune.errors import InputError
from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.search import Hits
from voroprune.io.privacy import Privacy
from voroprune.pipeline.calibrate import calibrate, examples_at
from voroprune.pipeline.layout import rewritten
from voroprune.pipeline.profile import LazySequel, Profile
from voroprune.pipeline.rank import Ranked, require_space
from voroprune.pipeline.reduce import reduce, reduce_sample
from voroprune.pipeline.reducer import Reducer
from voroprune.pipeline.request import Request
from voroprune.pipeline.result import with_profile
from voroprune.pipeline.searches.size import cut_for_size
from voroprune.pipeline.sequel import look_of, sequel_of
from voroprune.stores.base import Target, among
from voroprune.stores.local import TooLargeError
from voroprune.stores.record import Record, RecordBuilder, looks_of

_MOST_RETRIES = 3


class Output(NamedTuple):
    """What was stored, and what was measured while it was written.

    :param sample: the survey's sample, as the result has it.
    :param hits: the test queries' results, if there are any.
    """

    content: Collection | Target
    profile: Profile
    record: Record
    vectors: int
    sample: Ragged
    hits: Hits | None


def store(
    shards: Iterable[Collection],
    ranked: Ranked,
    reducer: Reducer,
    request: Request,
    baseline: Baseline | None,
    is_second: bool,
) -> Output:
    """Write the shards as they are made, so that the result need not fit in memory.

    :raises TooLargeError: instead of leaving a target that is over the budget's size.
    """
    survey, target = ranked.survey, request.target and request.target.with_codec(reducer.codec)
    require_space(survey, ranked.method, request, ranked.engine, int(reducer.counts.sum()))
    search, look = baseline.search() if baseline else None, None
    if target and len(survey.lengths) > target.most_marks:  # the look decides which marks it keeps
        look = (request.profile and request.profile.recogniser.look) or look_of(
            reducer.method, request.budget, survey.sample, reduce_sample(ranked, reducer)
        )
    sample: dict[int, np.ndarray] = {}
    looks, sizes, outputs = [], [], list[Output]()

    def observed() -> Iterator[Collection]:
        sampled, first = np.sort(survey.sampled), 0
        for shard in rewritten(shards, survey.layout):
            for index in among(sampled, first, first + len(shard)).tolist():
                sample[index] = shard[index - first].copy()
            if look:
                looks.append(looks_of(shard, look))
            if search:
                search.add([shard])
            sizes.append(len(shard.vectors))
            first += len(shard)
            yield from shard.batches()

    def conclude(content: Collection | Target, written: Record) -> Output:
        documents = [sample[index] for index in survey.sampled.tolist()]
        lengths = np.array([len(document) for document in documents], np.int64)
        shrunk = Ragged(np.concatenate(documents or [survey.sample.vectors]), lengths)
        all_looks = np.concatenate(looks) if looks else None
        record = _record(written, all_looks, ranked, reducer, request)
        profile = _profile(ranked, reducer, request, shrunk, record, is_second)
        hits = search.hits(survey.source.name) if search else None
        return Output(content, profile, record, sum(sizes), shrunk, hits)

    if target is None:
        builder = RecordBuilder()
        return conclude(Collection.concatenate(builder.noting(observed())), builder.record())

    def amend(written: Record) -> Record:
        outputs.append(output := conclude(target, written))
        return with_profile(output.record, output.profile)

    most_bytes = math.inf if request.profile else request.budget.size or math.inf
    target.save(observed(), request.overwrite, most_bytes, amend)
    return outputs[-1]


def store_smaller(
    error: TooLargeError,
    ranked: Ranked,
    request: Request,
    baseline: Baseline | None,
    is_second: bool,
) -> tuple[Reducer, Output]:
    """Cut and store again, aiming lower each time, after a target came out over its size."""
    budget, size, excess = request.budget, request.budget.size or 0, 0.0
    assert request.target
    for _ in range(_MOST_RETRIES):
        excess += 1.5 * (error.size - size) + size / 500
        cut = cut_for_size(ranked, budget, size - excess, request.target)
        reducer = calibrate(ranked, budget, cut)
        try:
            shards = reduce(ranked, reducer)
            return reducer, store(shards, ranked, reducer, request, baseline, is_second)
        except TooLargeError as again:
            error = again
    raise InputError("no number of vectors that was tried fits that size; give a larger one")


def _record(
    written: Record, looks: np.ndarray | None, ranked: Ranked, reducer: Reducer, request: Request
) -> Record:
    """Say in the record which documents are shrunk, and where they came from."""
    is_shrunk = ranked.survey.was_shrunk | (not reducer.is_copy)
    record = written.with_shrunk(is_shrunk, looks).descended(request.record, ranked.survey.marks)
    if reducer.is_copy and is_shrunk.any() and request.record:  # they keep their earlier profile
        return replace(record, profile=request.record.profile, look=request.record.look)
    return record


def _profile(
    ranked: Ranked,
    reducer: Reducer,
    request: Request,
    shrunk: Ragged,
    record: Record,
    is_second: bool,
) -> Profile:
    survey, method = ranked.survey, reducer.method
    profile = request.profile or Profile(
        settings=method.settings,
        budget=request.budget,
        cut=reducer.cut,
        width=survey.sample.width,
        learned=method.learned,
        model=recorded_model(survey.source),
        is_second=is_second,
        privacy=Privacy.of(request.privacy, request.query_privacy),
    )
    if profile.sequel:
        return profile
    examples = [] if reducer.is_copy else examples_at(ranked, reducer.counts)
    marks, threads = record.shrunk, ranked.engine.workers.threads
    make = partial(sequel_of, profile, method, examples, survey.sample, shrunk, marks, threads)
    return replace(profile, sequel=LazySequel(make))
