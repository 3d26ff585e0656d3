"""One collection under many budgets. Without queries, only its sample is shrunk."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import Collection, Source
from voroprune.documents.files import mixture_notes
from voroprune.documents.inputs import Documents, opened, store_of
from voroprune.errors import InputError
from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.mean_error import Errors
from voroprune.evaluation.query_set import QuerySet
from voroprune.evaluation.search import Hits
from voroprune.io.paths import PathLike
from voroprune.io.qrels import Qrels
from voroprune.methods.base import Settings
from voroprune.pipeline.budget import Budget, Removals
from voroprune.pipeline.figures import SampleMetrics
from voroprune.pipeline.goals.quality import search_trial
from voroprune.pipeline.reducer import Memo, Reducer
from voroprune.pipeline.run import Run
from voroprune.pipeline.survey import survey
from voroprune.runtime.engine import Engine, started
from voroprune.stores import target_like
from voroprune.stores.base import Target


class Outcome(NamedTuple):
    """One method at one budget.

    :param vectors: how many the whole collection would keep.
    :param sample: the survey's sample, shrunk and as it would be stored.
    :param hits: the search results, if there are queries.
    """

    run: Run
    reducer: Reducer
    vectors: int
    sample: Collection
    errors: Errors
    hits: Hits | None

    def lightened(self) -> "Outcome":
        """For keeping many: without the sample's vectors and what was remembered of them."""
        blank = Collection(np.zeros((len(self.sample.vectors), 1), np.float16), self.sample.lengths)
        return self._replace(reducer=replace(self.reducer, memo=None), sample=blank)


class Study:
    """:param like: a target of the source's own format, which says how vectors would be stored."""

    def __init__(
        self,
        source: Source,
        engine: Engine,
        like: Target | None = None,
        query_set: QuerySet | None = None,
        vocabulary: PathLike | None = None,
    ) -> None:
        self.source, self.engine, self.like, self.vocabulary = source, engine, like, vocabulary
        self.survey = survey(source, engine)
        if not len(self.survey.sample):
            raise InputError(f"{source.name}: there are no vectors to study")
        self.metrics = SampleMetrics(self.survey, Settings(), engine.pool.threads)
        self.baseline = (
            Baseline(query_set, source, engine.pool, has_trials=True) if query_set else None
        )
        self.notes = self.baseline.notes if self.baseline else []

    def run(self, settings: Settings) -> Run:
        codec, metric = (self.like.codec, self.like.metric) if self.like else (Codec(), None)
        return Run(
            self.source, settings, self.engine, None, codec, metric, self.vocabulary, self.survey
        )

    def reducers(
        self,
        settings: Settings,
        shares: Iterable[float],
        per_doc: bool = False,
        also: Sequence[int] = (),
    ) -> Iterator[tuple[Run, Reducer, int]]:
        """For each share: a reducer, and the total kept.

        With queries it shrinks any document, and else those of the sample and `also`.
        """
        run, seen, memo = self.run(settings), self.survey, Memo()
        indices = np.unique(np.concatenate([seen.sampled, also]).astype(np.int64))
        total = int(seen.lengths.sum())
        is_whole = self.baseline is not None or seen.lengths[indices].sum() > 0.75 * total
        plans = run.plans(None if is_whole else indices)
        voters = np.arange(len(seen.lengths)) if is_whole else seen.sampled
        for share in shares:
            budget = Budget(share, per_doc=per_doc)
            poll = Removals(
                plans.costs.take(voters), seen.digests[voters], budget, settings.protect
            )
            removals = Removals(plans.costs, seen.digests, budget, settings.protect)
            counts = removals.counts(poll.cut_at(share))
            kept = counts[voters].sum() / seen.lengths[voters].sum()
            yield run, run.reducer(plans, counts, memo, budget.keeps_all), round(kept * total)

    def sweep(
        self, settings: Settings, shares: Iterable[float], per_doc: bool = False
    ) -> Iterator[Outcome]:
        threads = self.engine.pool.threads
        metrics = SampleMetrics(self.survey, settings, threads) if settings.relu else self.metrics
        for run, reducer, vectors in self.reducers(settings, shares, per_doc):
            hits = search_trial(run, reducer, self.baseline) if self.baseline else None
            sample = run.shrunk_sample(reducer)
            yield Outcome(run, reducer, vectors, sample, metrics.errors(sample), hits)


@contextmanager
def studied(
    docs: Documents,
    queries: Documents | None = None,
    qrels: Qrels | None = None,
    *,
    model: str | None = None,
    ids: PathLike | Sequence[Any] | None = None,
    vocabulary: PathLike | None = None,
    most_queries: int | None = None,
    threads: int | None = None,
) -> Iterator[Study]:
    if queries is None and not (qrels is model is ids is None):
        raise InputError("qrels, ids and model go with queries; give those too")
    store = store_of(docs)
    like = target_like(store, Path("unwritten")) if store else None
    with (
        opened(like.reading(store) if like and store else docs) as source,
        started(source, threads=threads) as engine,
    ):
        query_set = None if queries is None else QuerySet.read(queries, qrels, source, model, ids)
        if query_set and most_queries:
            query_set = query_set.fewer(most_queries)
        study = Study(source, engine, like, query_set, vocabulary)
        study.notes = [*mixture_notes(source, docs), *study.notes]
        yield study
