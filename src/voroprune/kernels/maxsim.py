"""Exact MaxSim: for each query token its best product with a document, summed over the query."""

import numpy as np
from numpy.typing import DTypeLike

from voroprune.kernels import kernel
from voroprune.kernels.products import GROUP, WIDE, four_dots, four_rows, grouped
from voroprune.kernels.rows import widened
from voroprune.kernels.simd import filled, larger, load, store
from voroprune.ragged import Ragged, offsets_of


class Scorer:
    """Queries, laid out once, that score any number of documents."""

    def __init__(self, vectors: np.ndarray, lengths: np.ndarray, dtype: DTypeLike) -> None:
        self._groups = grouped(np.ascontiguousarray(vectors, dtype))
        self._owners = np.repeat(np.arange(len(lengths)), lengths)
        self._count = len(lengths)

    def __call__(self, vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """(documents, queries) scores of documents without padding. An empty one scores 0."""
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


class PairScorer:
    """Queries, laid out once, that each score a few chosen documents."""

    def __init__(self, vectors: np.ndarray, lengths: np.ndarray, dtype: DTypeLike) -> None:
        # Each query is filled up with zero rows, whose best product adds nothing.
        self._starts = offsets_of(-(-lengths // WIDE) * WIDE)
        padded = np.zeros((self._starts[-1], vectors.shape[1]), dtype)
        shifts = np.repeat(self._starts[:-1] - offsets_of(lengths)[:-1], lengths)
        padded[np.arange(len(vectors)) + shifts] = vectors
        self._groups = grouped(padded)

    def __call__(self, docs: Ragged, documents: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """The score of each pair. An empty document scores minus infinity."""
        rows = widened(docs.values).astype(self._groups.dtype, copy=False)
        return _pair_scores(rows, docs.offsets, documents, self._groups, self._starts, queries)


@kernel
def _pair_scores(
    vectors: np.ndarray,
    offsets: np.ndarray,
    documents: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    queries: np.ndarray,
) -> np.ndarray:
    scores, lanes = np.zeros(len(documents), vectors.dtype), np.empty(WIDE, vectors.dtype)
    for pair, query in enumerate(queries):
        stop = offsets[documents[pair] + 1]
        for first in range(starts[query], starts[query + 1], WIDE):
            group, best = groups[first // GROUP], filled(lanes, -np.inf, WIDE)
            for row in range(offsets[documents[pair]], stop, 4):
                rows = four_rows(row, stop)
                dots = four_dots(vectors, rows, group, first % GROUP, 0, vectors.shape[1])
                best = larger(larger(best, larger(dots[0], dots[1])), larger(dots[2], dots[3]))
            store(lanes, 0, best)
            for lane in lanes:
                scores[pair] += lane
    return scores
