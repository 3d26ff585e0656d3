"""Finds the best-scoring vectors for many probes at once."""

import numpy as np

from voroprune.kernels.cpu import kernel
from voroprune.kernels.cpu.products import GROUP, WIDE, four_dots, four_rows
from voroprune.kernels.cpu.simd import filled, if_above, larger, smaller, store


@kernel
def nearest(vectors: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each grouped probe's best score, and the (2, probes) indices of its best vectors."""
    scores = np.empty(len(groups) * GROUP, np.float32)
    indices = np.empty((2, len(scores)), np.int32)
    for start in range(0, len(scores), WIDE):
        group = groups[start // GROUP]
        best = second_best = filled(scores, -np.inf, WIDE)
        first = second = filled(indices, 0, WIDE)
        for row in range(0, len(vectors), 4):
            rows = four_rows(row, len(vectors))
            dots = four_dots(vectors, rows, group, start % GROUP, 0, vectors.shape[1])
            for j in range(min(4, len(vectors) - row)):
                score, number = dots[j], filled(indices, row + j, WIDE)
                second = if_above(score, second_best, if_above(score, best, first, number), second)
                first = if_above(score, best, number, first)
                second_best = larger(second_best, smaller(score, best))
                best = larger(best, score)
        store(scores, start, best)
        store(indices, start, first)
        store(indices, len(scores) + start, second)
    return scores, indices


@kernel
def by_label(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return item indices sorted by label, and where each of `count` labels starts among them."""
    starts = np.zeros(count + 2, np.int64)
    for label in labels:
        starts[label + 2] += 1
    for label in range(count):
        starts[label + 2] += starts[label + 1]
    items = np.empty(len(labels), np.int64)
    for item, label in enumerate(labels):
        items[starts[label + 1]] = item
        starts[label + 1] += 1
    return items, starts
