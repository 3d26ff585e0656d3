"""Finds the smallest collection whose Mean Error stays within a bound, for any method."""

from voroprune.pipeline.figures import SampleMetrics
from voroprune.pipeline.goals import Choice, Trials

_STANDARD_ERRORS = 3
_PRECISION = 1 / 256


def within_error(bound: float, trials: Trials, metrics: SampleMetrics) -> Choice:
    """Bisect on the number of vectors, shrinking only the sample at each try."""
    run, low, high = trials.run, trials.fewest, trials.most
    while high - low > high * _PRECISION:
        middle = (low + high) // 2
        shrunk = run.shrunk_sample(trials.keeping(middle).reducer)
        error = metrics.errors(shrunk).mean
        if error.value + _STANDARD_ERRORS * error.standard_error <= bound:
            high = middle
        else:
            low = middle + 1
    return trials.keeping(high)
