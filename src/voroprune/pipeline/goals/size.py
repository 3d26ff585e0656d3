"""Finds the most vectors that fit a size on disk, by writing a sample as the target would be."""

from collections.abc import Iterable

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.sizes import readable_size
from voroprune.errors import InputError
from voroprune.pipeline.goals import Choice, Trials
from voroprune.recognition.marks import MARK_BYTES
from voroprune.stores.base import Target

_STEPS = 4
_MARGIN = 0.005
_RECORD_HEADERS, _ARRAY_HEADER = 3000, 200


def within_size(size: float, trials: Trials, target: Target) -> Choice:
    """The result is an estimate, which the writer checks."""
    run = trials.run
    indices = np.sort(run.survey.sampled)
    if not len(indices):
        return trials.keeping(trials.most)

    def measured(batches: Iterable[Collection]) -> int:
        if (found := target.bytes_for(batches)) is None:
            raise InputError(f"{target.name}: a server does not tell its size; use keep instead")
        return found

    def sampled(choice: Choice) -> tuple[int, int]:
        """The bytes and the vectors of the sample."""
        target.codec = choice.reducer.codec
        return measured(run.reduced(choice.reducer, indices)), choice.reducer.counts[indices].sum()

    # Bytes grow with the documents, whatever those keep, and with the vectors.
    choice = trials.keeping(trials.fewest)
    empty = measured(batch[:0] for batch in run.reduced(choice.reducer, indices[:1]))
    least_bytes, least_vectors = sampled(choice)
    least = empty + (least_bytes - empty) * np.count_nonzero(run.survey.lengths) / len(indices)
    if (smallest := least + _record_bytes(choice, trials, target)) > size:
        raise InputError(
            f"{target.name}: it takes {readable_size(smallest)} with the fewest vectors allowed; "
            "give a larger size"
        )
    total, row_bytes = trials.fewest, float(run.survey.row_bytes(run.codec))
    for _ in range(_STEPS):
        room = max(0, size - least - _record_bytes(choice, trials, target)) * (1 - _MARGIN)
        previous, total = total, min(trials.most, trials.fewest + int(room / row_bytes))
        choice = trials.keeping(total)
        if abs(total - previous) <= total * _MARGIN / 2:
            break
        sample_bytes, vectors = sampled(choice)
        if vectors > least_vectors and sample_bytes > least_bytes:
            row_bytes = (sample_bytes - least_bytes) / (vectors - least_vectors)
    return choice


def _record_bytes(choice: Choice, trials: Trials, target: Target) -> float:
    """About what the target's record will take. Its arrays hardly compress."""
    method = choice.reducer.method
    arrays = method.learned
    if method.holds_vectors(method.settings, arrays):
        arrays = method.portable([], trials.run.engine.pool)[1]
    size = _RECORD_HEADERS + sum(array.nbytes + _ARRAY_HEADER for array in arrays.values())
    marks = min(len(trials.run.survey.lengths), target.most_marks)
    return (size + MARK_BYTES * marks) * target.record_growth
