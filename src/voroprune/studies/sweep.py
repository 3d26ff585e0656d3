"""Tries many budgets on one collection. Without queries, only its sample is shrunk."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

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
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.calibrate import calibrate
from voroprune.pipeline.learn import learn
from voroprune.pipeline.rank import Ranked, rank
from voroprune.pipeline.reduce import reduce_sample
from voroprune.pipeline.reducer import Memo, Reducer
from voroprune.pipeline.request import Request
from voroprune.pipeline.sample_metrics import SampleMetrics
from voroprune.pipeline.searches.quality import search_trial
from voroprune.pipeline.settings import settings_for
from voroprune.pipeline.survey import Survey, take_survey
from voroprune.runtime.engine import Engine, started
from voroprune.stores import target_like


class Outcome(NamedTuple):
    """The result of one method at one budget.

    :param vectors: how many the whole collection would keep.
    :param sample: the survey's sample, shrunk and as it would be stored.
    :param hits: the search results, if there are queries.
    """

    reducer: Reducer
    vectors: int
    sample: Collection
    errors: Errors
    hits: Hits | None

    def lightened(self) -> "Outcome":
        """Return a copy without the sample's vectors and the memo, so that many fit in memory."""
        blank = Collection(np.zeros((len(self.sample.vectors), 1), np.float16), self.sample.lengths)
        return self._replace(reducer=replace(self.reducer, memo=None), sample=blank)


@dataclass(frozen=True)
class Study:
    """A surveyed collection, on which any method and budget can be tried.

    :param request: says how the source's own format would store and score the vectors.
    """

    survey: Survey
    request: Request
    engine: Engine
    metrics: SampleMetrics
    baseline: Baseline | None
    notes: list[str]

    @property
    def source(self) -> Source:
        return self.survey.source

    def ranked(self, settings: Settings, indices: np.ndarray | None = None) -> Ranked:
        request, survey = replace(self.request, settings=settings), self.survey
        if request.needs:
            survey = take_survey(self.source, self.engine, request.needs)
        method = learn(survey, request, self.engine)
        return replace(rank(survey, method, request, self.engine, indices), memo=Memo())

    def reducers(
        self,
        settings: Settings,
        shares: Iterable[float],
        per_doc: bool = False,
        also: Sequence[int] = (),
    ) -> Iterator[tuple[Ranked, Reducer, int]]:
        """Yield a reducer for each share, with the number of vectors that it would keep in all.

        With queries it can shrink any document, and else those of the sample and `also`.
        """
        survey, total = self.survey, int(self.survey.lengths.sum())
        indices = np.unique(np.concatenate([survey.sampled, also]).astype(np.int64))
        is_whole = self.baseline is not None or survey.lengths[indices].sum() > 0.75 * total
        ranked = self.ranked(settings, None if is_whole else indices)
        counted = np.arange(len(survey.lengths)) if is_whole else survey.sampled
        for share in shares:
            budget = Budget(share, per_doc=per_doc)
            reducer = calibrate(ranked, budget, ranked.removals(budget, counted).direct_cut())
            kept = reducer.counts[counted].sum() / survey.lengths[counted].sum()
            yield ranked, reducer, round(kept * total)

    def sweep(
        self, settings: Settings, shares: Iterable[float], per_doc: bool = False
    ) -> Iterator[Outcome]:
        threads = self.engine.workers.threads
        metrics = SampleMetrics(self.survey, settings, threads) if settings.relu else self.metrics
        for ranked, reducer, vectors in self.reducers(settings, shares, per_doc):
            hits = search_trial(ranked, reducer, self.baseline) if self.baseline else None
            sample = reduce_sample(ranked, reducer)
            yield Outcome(reducer, vectors, sample, metrics.errors(sample), hits)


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
        survey = take_survey(source, engine)
        if not len(survey.sample):
            raise InputError(f"{source.name}: there are no vectors to study")
        request = Request(settings_for(None, {}), vocabulary=vocabulary)
        request = replace(request, codec=like.codec, metric=like.metric) if like else request
        metrics = SampleMetrics(survey, request.settings, engine.workers.threads)
        workers = engine.workers
        baseline = Baseline(query_set, source, workers, has_trials=True) if query_set else None
        notes = mixture_notes(source, docs) + (baseline.notes if baseline else [])
        yield Study(survey, request, engine, metrics, baseline, notes)
