"""Means over queries, with 95% bootstrap intervals."""

from typing import NamedTuple

import numpy as np

_RESAMPLES, _AT_ONCE = 2000, 100
_FEWEST = 20


class Estimate(NamedTuple):
    """A value with the two ends of its interval."""

    value: float
    low: float
    high: float

    def percent(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"

    def roughly(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


class Unknown(Estimate):
    """An estimate that is too unsure to go by, so only its range is shown."""

    __slots__ = ()

    def roughly(self) -> str:
        return f"cannot tell ({self.low:.0%} to {self.high:.0%})"


def can_tell(estimate: Estimate | None) -> bool:
    return estimate is not None and not isinstance(estimate, Unknown)


def resampled_means(values: np.ndarray) -> np.ndarray:
    """Return the mean of per-query values, followed by the mean of each bootstrap resample.

    The resamples depend only on the number of queries, so results of two calls are paired.
    """
    generator = np.random.default_rng(0)
    shape = (_AT_ONCE, len(values))
    draws = (generator.integers(len(values), size=shape) for _ in range(_RESAMPLES // _AT_ONCE))
    return np.concatenate([[values.mean()], *(values[draw].mean(axis=1) for draw in draws)])


def estimate(means: np.ndarray) -> Estimate:
    """Summarise the result of `resampled_means`, or arithmetic on such results."""
    low, high = np.nanquantile(means, [0.025, 0.975])
    return Estimate(float(means[0]), float(low), float(high))


def lower_bound(small: np.ndarray, full: np.ndarray, surprise: float) -> float:
    """Return a bound on sum(small) / sum(full) that as many new queries will meet 19 times in 20.

    :param surprise: the share that one more query might lose. A few queries can easily miss the
        rare large losses, and would then seem to agree better than they do.
    """
    # A query that finds nothing relevant has nothing to lose.
    is_informative = (full > 0) | (small > 0)
    small, full = small[is_informative], full[is_informative]
    if not full.any():
        return 0.0
    ratio = small.sum() / full.sum()
    squares = np.sum((small - ratio * full) ** 2) + (surprise * full.mean()) ** 2
    return float(min(ratio, 1) - _standard_errors(len(full)) * np.sqrt(squares) / full.sum())


def queries_needed(target: float, surprise: float) -> int:
    """Return how many queries keep the margin of `lower_bound` within half the allowed loss."""
    return max(_FEWEST, int(np.ceil(2 * _standard_errors(100) * surprise / (1 - target))))


def _standard_errors(count: int) -> float:
    """Return Student's 99.5% quantile. The new queries' own noise lowers that to about 96%."""
    from scipy.special import stdtrit

    return float(stdtrit(max(1, count - 1), 0.995))
