"""Divides the user's queries into those that inform the fit and those that measure the result."""

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.digests import digests_of
from voroprune.core.ragged import Ragged
from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.intervals import queries_needed
from voroprune.evaluation.query_set import QuerySet
from voroprune.kernels.cpu.rows import widened
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.request import Request
from voroprune.pipeline.searches.quality import GOALS, require_informative_baseline
from voroprune.pipeline.survey import Survey
from voroprune.runtime.engine import Engine

_FEWEST_MEASURED, _MOST_MEASURED = 5, 300


def without_repeats(query_set: QuerySet) -> QuerySet:
    """Drop repeated queries. A copy adds no evidence, and could land in both fit and test."""
    firsts = np.sort(np.unique(_digests(query_set.queries), return_index=True)[1])
    return query_set.only(firsts)


def split_queries(
    query_set: QuerySet, goal: Budget | None, can_learn: bool
) -> tuple[QuerySet | None, Collection | None]:
    """Split the queries into those that measure the result and those, if any, for the fit.

    :param goal: a quality budget. It gets more test queries, since fewer make the index larger.
    """
    count = len(query_set.queries)
    if goal:
        option = goal.goals[0]
        needed = queries_needed(getattr(goal, option), GOALS[option].surprise)
        test_count = max(count - count // 4, 3 * needed) if can_learn else count
    elif not can_learn:
        test_count = _MOST_MEASURED
    elif count < 2 * _FEWEST_MEASURED:
        return None, query_set.queries
    else:
        test_count = min(max(count // 4, _FEWEST_MEASURED), _MOST_MEASURED)
    test = query_set.fewer(test_count)
    others = np.flatnonzero(~np.isin(_digests(query_set.queries), _digests(test.queries)))
    return test, query_set.queries.take(others) if can_learn and len(others) else None


def search_full(survey: Survey, request: Request, engine: Engine) -> Baseline | None:
    """Search the full collection with the test queries, if there are any."""
    is_sought = request.seeks_quality
    if request.test_queries is None or not (survey.lengths.any() or is_sought):
        return None
    baseline = Baseline(request.test_queries, survey.source, engine.workers, has_trials=is_sought)
    if is_sought:
        require_informative_baseline(request.budget, baseline)
    return baseline


def _digests(queries: Collection) -> np.ndarray:
    return digests_of(Ragged(widened(queries.vectors), queries.lengths))
