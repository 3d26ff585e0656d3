"""Exact MaxSim, which sums each query token's best dot product with a document."""

import numpy as np
from numpy.typing import DTypeLike

from voroprune.kernels.cpu import kernel
from voroprune.kernels.cpu.products import GROUP, WIDE, four_dots, four_rows, grouped
from voroprune.kernels.cpu.rows import widened
from voroprune.kernels.cpu.simd import larger, load, store


class MaxSimScorer:
    """Hold queries in the kernel's layout, to score any number of documents against them."""

    def __init__(self, vectors: np.ndarray, lengths: np.ndarray, dtype: DTypeLike) -> None:
        self._groups = grouped(np.ascontiguousarray(vectors, dtype))
        self._owners = np.repeat(np.arange(len(lengths)), lengths)
        self._count = len(lengths)

    def __call__(self, vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return (documents, queries) scores. Pass no padding. An empty document scores 0."""
        scores = np.zeros((len(lengths), self._count), self._groups.dtype)
        rows = widened(vectors).astype(scores.dtype, copy=False)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        _add_best(rows, owners, self._groups, self._owners, scores)
        return scores


@kernel
def _add_best(
    vectors: np.ndarray,
    documents: np.ndarray,
    groups: np.ndarray,
    queries: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add each query token's best product with each document to `scores`.

    `documents` and `queries` give the owner of each document vector and of each query token.
    """
    best = np.empty((len(scores), WIDE), scores.dtype)
    for first in range(0, len(queries), WIDE):
        group = groups[first // GROUP]
        best[:] = -np.inf
        for row in range(0, len(vectors), 4):
            rows = four_rows(row, len(vectors))
            dots = four_dots(vectors, rows, group, first % GROUP, 0, vectors.shape[1])
            for j in range(4):
                at = documents[rows[j]] * WIDE
                store(best, at, larger(load(best, at, WIDE), dots[j]))
        for lane in range(min(WIDE, len(queries) - first)):
            query = np.uintp(queries[first + lane])
            for document in range(len(scores)):
                if best[document, lane] > -np.inf:
                    scores[document, query] += best[document, lane]
