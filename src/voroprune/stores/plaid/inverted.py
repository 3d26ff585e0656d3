"""Builds an inverted file out of core. It lists each centroid's distinct pids, sorted."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from voroprune.core.ragged import Ragged, offsets_of
from voroprune.io.spill import spilled
from voroprune.kernels.cpu import kernel


def inverted_file(
    codes: Callable[[], Iterator[Ragged]], centroids: int, dtype: type, scratch: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Return all lists of pids end to end, backed by the file `scratch`, and their lengths.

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
    """Add each document to the lists of its centroids. If `pids` is empty, only count them."""
    start = 0
    for pid, length in enumerate(lengths, first):
        for code in codes[start : start + length]:
            if latest[code] != pid:
                if len(pids):
                    pids[places[code]] = pid
                latest[code] = pid
                places[code] += 1
        start += length
