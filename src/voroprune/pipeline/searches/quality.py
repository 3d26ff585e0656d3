"""Finds the smallest collection whose search quality is, with confidence, at least a target."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voroprune.errors import InputError
from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.intervals import lower_bound, queries_needed
from voroprune.evaluation.measures import FEWEST_DOCUMENTS
from voroprune.evaluation.query_set import QuerySet
from voroprune.evaluation.search import Hits
from voroprune.pipeline.budget import Budget, Choice, Cut, share_of
from voroprune.pipeline.calibrate import calibrate
from voroprune.pipeline.rank import Ranked
from voroprune.pipeline.reduce import reduce
from voroprune.pipeline.reducer import Reducer

_MOST_TRIALS = 8
_LARGEST_SHARE = 0.98
_SLOPE = -0.85
_CLOSE = 0.16  # in log odds of the loss: about a tenth of the size


class Goal(NamedTuple):
    """A measure of search quality that a budget can ask for.

    :param surprise: the share that one more query might lose, for `lower_bound`.
    :param usual: the log odds of the loss at half of the vectors, which gives the first guess.
    """

    name: str
    values: Callable[[Baseline, Hits], tuple[np.ndarray, np.ndarray]]
    surprise: float
    usual: float


GOALS = {
    "min_overlap": Goal("top-10 overlap", Baseline.overlaps, 0.2, -2.6),
    "min_ndcg": Goal("share of nDCG@10", Baseline.ndcgs, 0.5, -4.7),
}


def require_queries(budget: Budget, query_set: QuerySet) -> None:
    """Refuse missing labels or too few queries, before the full collection is searched."""
    if budget.min_ndcg is not None and not query_set.labels:
        raise InputError("min_ndcg needs relevance labels; give qrels, or use min_overlap instead")
    if budget.min_ndcg is not None:
        _require_enough(budget, len(query_set.labels), "judged queries")
    else:
        _require_enough(budget, len(query_set.queries), "different queries")


def require_informative_baseline(budget: Budget, baseline: Baseline) -> None:
    """Refuse a search whose results on the full collection say too little to meet the goal."""
    if budget.min_ndcg is not None:
        count = np.count_nonzero(baseline.ndcgs(baseline.full)[1])
        _require_enough(budget, int(count), "queries that find a relevant document")
    elif np.count_nonzero(baseline.full.lengths) < FEWEST_DOCUMENTS:
        raise InputError(
            f"with under {FEWEST_DOCUMENTS} documents the top ten hardly changes, whatever is "
            "lost; use min_ndcg or keep instead"
        )


def _require_enough(budget: Budget, have: int, kind: str) -> None:
    option = budget.goals[0]
    target = getattr(budget, option)
    if have < (need := queries_needed(target, GOALS[option].surprise)):
        raise InputError(
            f"{have:,} {kind} are too few to tell whether {option} {target:g} is met; "
            f"give at least {need:,}, or a lower target"
        )


def cut_for_quality(ranked: Ranked, budget: Budget, baseline: Baseline) -> Choice:
    """Find the harshest cut whose lower confidence bound meets the budget's quality."""
    option, removals = budget.goals[0], ranked.removals(budget)
    goal, target = GOALS[option], getattr(budget, option)
    total = int(ranked.survey.lengths.sum())
    tried: dict[float, tuple[Cut, float, float]] = {}

    def bound_at(share: float) -> float:
        cut = removals.cut_for(int(share_of(total, share)))
        hits = search_trial(ranked, calibrate(ranked, budget, cut), baseline)
        small, full = goal.values(baseline, hits)
        tried[share] = cut, lower_bound(small, full, goal.surprise), small.sum() / (full.sum() or 1)
        return tried[share][1]

    share = smallest_share(bound_at, target, goal.usual, removals.fewest.sum() / total)
    if share not in tried:
        bound_at(share)
    cut, bound, value = tried[share]
    count = int(np.count_nonzero(goal.values(baseline, baseline.full)[1]))
    remarks = [
        f"On {count:,} queries the {goal.name} is {value:.1%}, and its lower bound {bound:.1%}."
    ]
    if bound < target:
        remarks.append(
            f"The budget was missed: even the largest index falls short of {target:.1%}."
        )
    elif value - bound > (1 - target) / 2:
        needed = count * (3 * (value - bound) / (1 - target)) ** 2
        remarks.append(
            f"Most of the allowed loss went to doubt. About {needed:,.0f} queries would cut that "
            "to a third, and allow a smaller index."
        )
    return Choice(cut, tuple(remarks), bound >= target)


def search_trial(ranked: Ranked, reducer: Reducer, baseline: Baseline) -> Hits:
    """Return the search results at one cut, without keeping the shrunk documents."""
    name = ranked.survey.source.name
    if (candidates := baseline.candidates) is not None:
        hits = baseline.search(candidates).add(reduce(ranked, reducer, candidates, True)).hits(name)
        if baseline.is_settled(hits):
            return hits._replace(lengths=reducer.counts)
    return baseline.search().add(reduce(ranked, reducer, is_trial=True)).hits(name)


def smallest_share(
    bound_at: Callable[[float], float], target: float, usual: float, least: float
) -> float:
    """Return the smallest share that met the target in a trial, or else 1.

    Trials are slow. The loss is nearly linear in the share when both are taken as log odds, so a
    secant needs only two or three.
    """
    allowed, lowest = _log_odds(1 - target), _log_odds(min(max(least, 1e-4), _LARGEST_SHARE))
    aim, highest = allowed - _CLOSE / 2, _log_odds(_LARGEST_SHARE)
    place = (aim - usual) / _SLOPE
    failed, passed, latest = None, None, None
    for _ in range(_MOST_TRIALS):
        place = min(max(place, lowest), highest)
        trial = place, _log_odds(1 - bound_at(_share(place)))
        if trial[1] <= allowed:
            passed = trial
            if place == lowest or trial[1] > allowed - _CLOSE:
                break
        else:
            failed = trial
            if place == highest:
                break
        if failed and passed:
            if _share(passed[0]) < 1.08 * _share(failed[0]):
                break
            part = (failed[1] - aim) / (failed[1] - passed[1])
            place = failed[0] + min(max(part, 0.1), 0.9) * (passed[0] - failed[0])
        else:
            slope = (trial[1] - latest[1]) / (place - latest[0]) if latest else _SLOPE
            place += min(max((aim - trial[1]) / min(max(slope, -1.5), -0.3), -2.5), 2.5)
        latest = trial
    return _share(passed[0]) if passed else 1.0


def _log_odds(share: float) -> float:
    share = min(max(share, 1e-6), 1 - 1e-6)
    return math.log(share / (1 - share))


def _share(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))
