"""Means over queries, with 95% bootstrap intervals."""

from typing import NamedTuple

import numpy as np

_RESAMPLES, _AT_ONCE = 2000, 100


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def percent(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def resampled_means(values: np.ndarray) -> np.ndarray:
    """For (queries,) values: the mean, then its value on each resample of the queries.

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
