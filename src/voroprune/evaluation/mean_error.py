"""Mean Error: how far MaxSim moves for a random unit probe, on average over documents."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voroprune.core.parallel import Workers
from voroprune.core.ragged import Ragged, spans
from voroprune.kernels.cpu.maxsim import MaxSimScorer

_PRODUCTS = 1 << 25
_CAP_PROBES, _CAP_STANDARD_ERRORS = 4096, 4
# These join the seed, so that the probes differ from each other and from a method's.
_FRESH, _CAP = 1, 2


class MeanError(NamedTuple):
    """An estimate of Mean Error, with its standard error."""

    value: float
    standard_error: float


class Tail(NamedTuple):
    """The 99th percentile and the maximum of some errors."""

    p99: float
    max: float


class Errors(NamedTuple):
    """Mean Error, with the 99th percentile and the maximum of the errors behind it.

    :param by_document: the tail of the documents' own means over the probes.
    :param by_probe: the tail of the errors of single probes on single documents.
    :param means: each document's mean over the probes.
    """

    mean: MeanError
    by_document: Tail
    by_probe: Tail
    means: np.ndarray


class _Probes:
    """Score documents against random unit probes of the same width as `like`."""

    def __init__(self, count: int, like: np.ndarray, seed: list[int], relu: bool) -> None:
        probes = np.random.default_rng(seed).normal(size=(count, like.shape[1]))
        probes /= np.linalg.norm(probes, axis=1, keepdims=True)
        self._scorer = MaxSimScorer(probes, np.ones(count, int), np.result_type(like, np.float32))
        self._relu = relu

    def __call__(self, documents: Ragged) -> np.ndarray:
        scores = self._scorer(documents.values, documents.lengths)
        return np.maximum(scores, 0) if self._relu else scores


class ErrorEstimator:
    """Measure Mean Error on a sample of documents, with probes that no method has seen.

    :param population: how many documents the sample stands for.
    """

    def __init__(
        self, sample: Ragged, population: int, seed: int, relu: bool, workers: Workers
    ) -> None:
        count = int(np.clip(_PRODUCTS // max(1, len(sample.values)), 1024, 8192))
        self._probes = _Probes(count, sample.values, [seed, _FRESH], relu)
        self._unsampled = 1 - len(sample) / population
        self._before = self._scores(sample, workers)

    def __call__(self, shrunk: Ragged, workers: Workers) -> Errors:
        errors = np.abs(self._before - self._scores(shrunk, workers))  # (documents, probes)
        unit = float(errors.max()) or 1.0  # The squares of large errors would overflow.
        by_document, by_probe = (np.mean(errors / unit, axis, np.float64) for axis in (1, 0))
        variance = self._unsampled * by_document.var() / errors.shape[0]
        variance += by_probe.var() / errors.shape[1]
        mean = MeanError(float(by_probe.mean() * unit), float(np.sqrt(variance) * unit))
        means = np.asarray(by_document * unit)
        return Errors(mean, _tail(means), _tail(errors), means)

    def _scores(self, documents: Ragged, workers: Workers) -> np.ndarray:
        documents = Ragged(documents.values, documents.lengths)
        pieces = (documents[span] for span in spans(documents.lengths, 1024))
        return np.concatenate(list(workers.map(self._probes, pieces)))


class ErrorCap:
    """A bound on each document's own Mean Error, with a margin for the probes' sampling noise."""

    def __init__(self, bound: float, like: np.ndarray, seed: int, relu: bool) -> None:
        self.bound = bound
        self._probes = _Probes(_CAP_PROBES, like, [seed, _CAP], relu)

    def judge(self, documents: Ragged) -> Callable[[Ragged], np.ndarray]:
        """Return a function that tells which of these documents, once shrunk, exceed the bound."""
        before = self._probes(documents)

        def exceeds(shrunk: Ragged) -> np.ndarray:
            errors = np.abs(before - self._probes(shrunk), dtype=np.float64)
            with np.errstate(over="ignore"):
                margin = _CAP_STANDARD_ERRORS * errors.std(1) / np.sqrt(_CAP_PROBES)
            return errors.mean(1) + margin > self.bound

        return exceeds


def _tail(errors: np.ndarray) -> Tail:
    return Tail(float(np.quantile(errors, 0.99)), float(errors.max()))
