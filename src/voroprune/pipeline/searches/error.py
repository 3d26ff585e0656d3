"""Finds the smallest collection whose Mean Error stays within a bound, for any method."""

from voroprune.pipeline.budget import Budget, Cut
from voroprune.pipeline.calibrate import calibrate
from voroprune.pipeline.rank import Ranked
from voroprune.pipeline.reduce import reduce_sample
from voroprune.pipeline.sample_metrics import SampleMetrics

_STANDARD_ERRORS = 3
_PRECISION = 1 / 256


def cut_for_error(ranked: Ranked, budget: Budget, bound: float, metrics: SampleMetrics) -> Cut:
    """Bisect on the number of vectors, shrinking only the sample at each try."""
    removals = ranked.removals(budget)
    low, high = int(removals.fewest.sum()), int(removals.most.sum())
    while high - low > high * _PRECISION:
        middle = (low + high) // 2
        reducer = calibrate(ranked, budget, removals.cut_for(middle))
        error = metrics.errors(reduce_sample(ranked, reducer)).mean
        if error.value + _STANDARD_ERRORS * error.standard_error <= bound:
            high = middle
        else:
            low = middle + 1
    return removals.cut_for(high)
