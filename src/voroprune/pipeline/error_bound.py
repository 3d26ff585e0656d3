"""Finds the smallest collection whose Mean Error stays within a bound, for any method."""

import numpy as np

from voroprune.budget import Cut, Removals
from voroprune.evaluation.mean_error import ErrorGauge
from voroprune.kernels.rows import widened
from voroprune.methods.base import Method, Settings
from voroprune.parallel import Workers, workers
from voroprune.pipeline.passes import Plans, Reducer, as_stored, calibrate
from voroprune.pipeline.survey import Survey
from voroprune.ragged import Ragged

_STANDARD_ERRORS = 3
_PRECISION = 1 / 256


def cut_within(
    bound: float, removals: Removals, method: Method, plans: Plans, survey: Survey, pool: Workers
) -> Cut:
    """Bisect on the number of vectors, shrinking only the sample at each try."""
    sample = survey.corpus.sample
    low, high = int(removals.fewest.sum()), int(removals.most.sum())
    if low == high:
        return Cut()
    gauge = _gauge(survey, method.settings, pool)
    latest: dict[int, np.ndarray] = {}
    calibration: dict[str, float] = {}

    def is_within(total: int) -> bool:
        nonlocal calibration
        counts = removals.counts(removals.cut_for(total))
        previous, calibration = calibration, calibrate(method, survey, plans, counts, pool)
        if calibration != previous:
            latest.clear()
        reducer = Reducer(method, plans, counts)

        def shrunk(i: int) -> np.ndarray:
            number = survey.sampled[i]
            if len(latest.get(i, ())) != counts[number]:
                rows, vectors, _ = reducer.document(number, widened(sample[i]))
                kept = sample[i][rows]
                latest[i] = kept if vectors is None else as_stored(vectors, kept)
            return latest[i]

        documents = list(pool.map(shrunk, range(len(sample))))
        error = gauge(Ragged(np.concatenate(documents), counts[survey.sampled]))
        return error.value + _STANDARD_ERRORS * error.standard_error <= bound

    while high - low > high * _PRECISION:
        middle = (low + high) // 2
        if is_within(middle):
            high = middle
        else:
            low = middle + 1
    return removals.cut_for(high)


def mean_error(
    survey: Survey, shrunk: dict[int, np.ndarray], settings: Settings, threads: int | None
) -> float:
    """The report's figure, from what became of the sampled documents."""
    if not shrunk:
        return 0.0
    documents = [shrunk[number] for number in survey.sampled.tolist()]
    after = Ragged(np.concatenate(documents), np.array([len(document) for document in documents]))
    with workers(threads) as pool:
        return _gauge(survey, settings, pool)(after).value


def _gauge(survey: Survey, settings: Settings, pool: Workers) -> ErrorGauge:
    population = int(np.count_nonzero(survey.lengths))
    return ErrorGauge(survey.corpus.sample, population, settings.seed, settings.relu, pool)
