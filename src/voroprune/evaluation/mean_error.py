"""Mean Error: how far MaxSim moves for a random unit probe, on average over documents."""

from typing import NamedTuple

import numpy as np

from voroprune.kernels.maxsim import Scorer
from voroprune.parallel import Workers
from voroprune.ragged import Ragged, spans

_PRODUCTS = 1 << 25
_FRESH = 1  # sets these probes apart from those that a method draws from the same seed


class MeanError(NamedTuple):
    value: float
    standard_error: float


class ErrorGauge:
    """Measures Mean Error on a sample of documents, with probes that no method has seen.

    :param population: how many documents the sample stands for.
    """

    def __init__(
        self, sample: Ragged, population: int, seed: int, relu: bool, pool: Workers
    ) -> None:
        count = int(np.clip(_PRODUCTS // max(1, len(sample.values)), 1024, 8192))
        probes = np.random.default_rng([seed, _FRESH]).normal(size=(count, sample.values.shape[1]))
        probes /= np.linalg.norm(probes, axis=1, keepdims=True)
        self._scorer = Scorer(probes, np.ones(count, int), np.result_type(sample.values, "f4"))
        self._unsampled = 1 - len(sample) / population
        self._relu = relu
        self._pool = pool
        self._before = self._scores(sample)

    def __call__(self, shrunk: Ragged) -> MeanError:
        errors = np.abs(self._before - self._scores(shrunk))  # (documents, probes)
        unit = float(errors.max()) or 1.0  # squares of large errors would overflow
        by_document, by_probe = (np.mean(errors / unit, axis, np.float64) for axis in (1, 0))
        variance = self._unsampled * by_document.var() / errors.shape[0]
        variance += by_probe.var() / errors.shape[1]
        return MeanError(float(by_probe.mean() * unit), float(np.sqrt(variance) * unit))

    def _scores(self, documents: Ragged) -> np.ndarray:
        pieces = (documents[span] for span in spans(documents.lengths, 1024))
        parts = self._pool.map(lambda piece: self._scorer(piece.values, piece.lengths), pieces)
        scores = np.concatenate(list(parts))
        return np.maximum(scores, 0) if self._relu else scores
