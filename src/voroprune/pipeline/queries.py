"""Divides the user's queries into those that inform the fit and those that measure the result."""

import numpy as np

from voroprune.budget import Budget
from voroprune.collection import Collection
from voroprune.digests import digests_of
from voroprune.evaluation.intervals import queries_needed
from voroprune.evaluation.questions import Questions
from voroprune.kernels.rows import widened
from voroprune.pipeline.goals.quality import GOALS
from voroprune.ragged import Ragged

_FEWEST_MEASURED, _MOST_MEASURED = 5, 300


def distinct(questions: Questions) -> Questions:
    """A log repeats its popular queries. A copy is no new evidence, nor may it cross sides."""
    firsts = np.sort(np.unique(_digests(questions.queries), return_index=True)[1])
    return questions.only(firsts)


def divided(
    questions: Questions, goal: Budget | None, can_learn: bool
) -> tuple[Questions | None, Collection | None]:
    """The queries that measure, and the others, if any.

    :param goal: a budget that is chosen by quality, where every query less costs size.
    """
    count = len(questions.queries)
    if goal:
        option = goal.goals[0]
        needed = queries_needed(getattr(goal, option), GOALS[option].surprise)
        held = max(count - count // 4, 3 * needed) if can_learn else count
    elif not can_learn:
        held = _MOST_MEASURED
    elif count < 2 * _FEWEST_MEASURED:
        return None, questions.queries
    else:
        held = min(max(count // 4, _FEWEST_MEASURED), _MOST_MEASURED)
    measuring = questions.fewer(held)
    others = np.flatnonzero(~np.isin(_digests(questions.queries), _digests(measuring.queries)))
    return measuring, questions.queries.take(others) if can_learn and len(others) else None


def _digests(queries: Collection) -> np.ndarray:
    return digests_of(Ragged(widened(queries.vectors), queries.lengths))
