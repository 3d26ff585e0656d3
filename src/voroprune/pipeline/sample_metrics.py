"""The figures of a report that cost time. They are measured on the sample, when asked for."""

from functools import cached_property

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.parallel import workers
from voroprune.core.ragged import Ragged
from voroprune.evaluation.intervals import Estimate
from voroprune.evaluation.mean_error import ErrorEstimator, Errors, MeanError, Tail
from voroprune.evaluation.pseudo import OverlapEstimator
from voroprune.methods.base import Settings
from voroprune.pipeline.survey import Survey

_NO_ERRORS = Errors(MeanError(0.0, 0.0), Tail(0.0, 0.0), Tail(0.0, 0.0), np.empty(0))


class SampleMetrics:
    """Judge shrunk versions of the sample. The sample itself is scored once at most."""

    def __init__(self, survey: Survey, settings: Settings, threads: int | None) -> None:
        self.sample: Collection = survey.sample
        self._population = int(np.count_nonzero(survey.lengths * ~survey.is_done))
        self._settings, self._threads = settings, threads

    def errors(self, shrunk: Ragged) -> Errors:
        with workers(self._threads) as pool:
            return self._errors(shrunk, pool) if len(shrunk) else _NO_ERRORS

    def overlap(self, shrunk: Ragged) -> Estimate | None:
        with workers(self._threads) as pool:
            return self._overlap(shrunk, pool)

    @cached_property
    def _errors(self) -> ErrorEstimator:
        seed, relu = self._settings.seed, self._settings.relu
        with workers(self._threads) as pool:
            return ErrorEstimator(self.sample, self._population, seed, relu, pool)

    @cached_property
    def _overlap(self) -> OverlapEstimator:
        with workers(self._threads) as pool:
            return OverlapEstimator(self.sample, self._population, pool)
