"""Finds the most vectors that fit a size on disk, by writing a sample as the target would be."""

from collections.abc import Iterable

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.sizes import readable_size
from voroprune.errors import InputError
from voroprune.pipeline.budget import Budget, Cut
from voroprune.pipeline.calibrate import calibrate
from voroprune.pipeline.rank import Ranked
from voroprune.pipeline.reduce import reduce
from voroprune.pipeline.reducer import Reducer
from voroprune.recognition.marks import MARK_BYTES
from voroprune.stores.base import Target

_STEPS = 4
_MARGIN = 0.005
_RECORD_HEADERS, _ARRAY_HEADER = 3000, 200


def cut_for_size(ranked: Ranked, budget: Budget, size: float, target: Target) -> Cut:
    """Estimate the cut. The store step checks the real size."""
    survey, removals = ranked.survey, ranked.removals(budget)
    fewest, most = int(removals.fewest.sum()), int(removals.most.sum())
    if not len(sampled := np.sort(survey.sampled)):
        return removals.cut_for(most)

    def bytes_of(reducer: Reducer, batches: Iterable[Collection]) -> int:
        if (found := target.with_codec(reducer.codec).bytes_for(batches)) is None:
            raise InputError(f"{target.name}: a server does not tell its size; use keep instead")
        return found

    def sample_size(reducer: Reducer) -> tuple[int, int]:
        return bytes_of(reducer, reduce(ranked, reducer, sampled)), reducer.counts[sampled].sum()

    # Some bytes grow with the documents, whatever those keep, and the others with the vectors.
    reducer = calibrate(ranked, budget, removals.cut_for(fewest))
    empty = bytes_of(reducer, (batch[:0] for batch in reduce(ranked, reducer, sampled[:1])))
    least_bytes, least_vectors = sample_size(reducer)
    least = empty + (least_bytes - empty) * np.count_nonzero(survey.lengths) / len(sampled)
    if (smallest := least + _record_bytes(ranked, reducer, target)) > size:
        raise InputError(
            f"{target.name}: it takes {readable_size(smallest)} with the fewest vectors allowed; "
            "give a larger size"
        )
    total, row_bytes = fewest, float(survey.row_bytes(ranked.codec))
    for _ in range(_STEPS):
        room = max(0, size - least - _record_bytes(ranked, reducer, target)) * (1 - _MARGIN)
        previous, total = total, min(most, fewest + int(room / row_bytes))
        if abs(total - previous) <= total * _MARGIN / 2:
            break
        reducer = calibrate(ranked, budget, removals.cut_for(total))
        sample_bytes, vectors = sample_size(reducer)
        if vectors > least_vectors and sample_bytes > least_bytes:
            row_bytes = (sample_bytes - least_bytes) / (vectors - least_vectors)
    return removals.cut_for(total)


def _record_bytes(ranked: Ranked, reducer: Reducer, target: Target) -> float:
    """Estimate what the target's record will take. Its arrays hardly compress."""
    method = reducer.method
    arrays = method.learned
    if method.holds_vectors(method.settings, arrays):
        arrays = method.portable([], ranked.engine.workers)[1]
    size = _RECORD_HEADERS + sum(array.nbytes + _ARRAY_HEADER for array in arrays.values())
    marks = min(len(ranked.survey.lengths), target.most_marks)
    return (size + MARK_BYTES * marks) * target.record_growth
