"""Measures a report's slow figures on the sample, when they are asked for."""

from functools import cached_property

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.parallel import start_workers
from voroprune.core.ragged import Ragged
from voroprune.evaluation.intervals import Estimate
from voroprune.evaluation.mean_error import ErrorEstimator, Errors, MeanError, Tail
from voroprune.evaluation.pseudo import OverlapEstimator
from voroprune.methods.base import Settings
from voroprune.pipeline.survey import Survey

_NO_ERRORS = Errors(MeanError(0.0, 0.0), Tail(0.0, 0.0), Tail(0.0, 0.0), np.empty(0))


class SampleMetrics:
    """Judges shrunk versions of the sample. The full sample is scored at most once."""

    def __init__(self, survey: Survey, settings: Settings, threads: int | None) -> None:
        self.sample: Collection = survey.sample
        self._population = int(np.count_nonzero(survey.lengths * ~survey.is_done))
        self._settings, self._threads = settings, threads

    def errors(self, shrunk: Ragged) -> Errors:
        with start_workers(self._threads) as workers:
            return self._errors(shrunk, workers) if len(shrunk) else _NO_ERRORS

    def overlap(self, shrunk: Ragged) -> Estimate | None:
        with start_workers(self._threads) as workers:
            return self._overlap(shrunk, workers)

    @cached_property
    def _errors(self) -> ErrorEstimator:
        seed, relu = self._settings.seed, self._settings.relu
        with start_workers(self._threads) as workers:
            return ErrorEstimator(self.sample, self._population, seed, relu, workers)

    @cached_property
    def _overlap(self) -> OverlapEstimator:
        with start_workers(self._threads) as workers:
            return OverlapEstimator(self.sample, self._population, workers)
