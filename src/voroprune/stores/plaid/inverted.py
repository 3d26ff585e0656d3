"""Builds an inverted file out of core: each centroid's distinct pids, rising."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from voroprune.core.ragged import Ragged, offsets_of
from voroprune.io.spill import spilled
from voroprune.kernels.cpu import kernel


def inverted_file(
    codes: Callable[[], Iterator[Ragged]], centroids: int, dtype: type, scratch: Path
) -> tuple[np.ndarray, np.ndarray]:
    """All pids, backed by the file `scratch`, and the length of each centroid's list.

    :param codes: reads each document's codes, a batch at a time. It is called twice.
    """

    def enter(places: np.ndarray, pids: np.ndarray) -> None:
        latest, first = np.full(centroids, -1), 0
        for batch in codes():
            _enter(batch.values, batch.lengths, first, latest, places, pids)
            first += len(batch)

    lengths = np.zeros(centroids, np.int64)
    enter(lengths, np.empty(0, dtype))
    pids = spilled((int(lengths.sum()),), dtype, scratch)
    enter(offsets_of(lengths), np.asarray(pids))
    return pids, lengths


@kernel
def _enter(
    codes: np.ndarray,
    lengths: np.ndarray,
    first: int,
    latest: np.ndarray,
    places: np.ndarray,
    pids: np.ndarray,
) -> None:
    """Advance the place of each centroid that a document uses; with no `pids`, that just counts."""
    start = 0
    for pid, length in enumerate(lengths, first):
        for code in codes[start : start + length]:
            if latest[code] != pid:
                if len(pids):
                    pids[places[code]] = pid
                latest[code] = pid
                places[code] += 1
        start += length
