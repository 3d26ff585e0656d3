"""Least squares on max_k(probe . vector_k) = max_j(probe . token_j).

Each round gives every probe to the vector that wins it, then takes a few conjugate-gradient
steps on each vector's own ridge regression. There is no step size to tune.
"""

import numpy as np

from voroprune.kernels import inlined, kernel, subroutine
from voroprune.kernels.nearest import by_label, nearest

PULL = np.float32(0.8)  # toward the start, as a weight in probes
STEPS = 2


@kernel
def fit(
    start: np.ndarray,
    frozen: int,
    probes: np.ndarray,
    groups: np.ndarray,
    targets: np.ndarray,
    rounds: int,
    radius: float,
    on_sphere: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The best vectors seen, so never worse than `start`, and their score for each probe.

    :param frozen: how many leading vectors compete for probes but do not move.
    :param groups: `probes`, grouped.
    :param radius: the greatest length of a vector; its exact length if `on_sphere`.
    """
    vectors, best, best_scores, least = start.copy(), start, targets, np.inf
    for vector in vectors[frozen:]:
        _shorten(vector, np.float32(radius))
    scratch = np.empty((4, start.shape[1]), np.float32)
    for done in range(rounds + 1):
        scores, winners = nearest(vectors, groups)
        loss = 0.0
        for i in range(len(probes)):
            loss += (targets[i] - scores[i]) ** 2
        if loss < least:
            best, best_scores, least = vectors.copy(), scores[: len(probes)], loss
        if done == rounds:
            break
        won, starts = by_label(winners[0, : len(probes)], len(vectors))
        for number in range(frozen, len(vectors)):
            mine = won[starts[number] : starts[number + 1]]
            vector, slope = vectors[number], scratch[0]
            for k in range(len(vector)):
                slope[k] = PULL * (start[number, k] - vector[k])
            for i in mine:
                _add(slope, targets[i] - scores[i], probes, i)
            _descend(vector, probes, mine, scratch, np.float32(radius), on_sphere)
    return best, best_scores


@subroutine
def _descend(
    vector: np.ndarray,
    probes: np.ndarray,
    mine: np.ndarray,
    scratch: np.ndarray,
    radius: np.float32,
    on_sphere: bool,
) -> None:
    """Move one vector, given its downhill slope in `scratch[0]`."""
    slope, direction, curvature, normal = scratch[0], scratch[1], scratch[2], scratch[3]
    length = np.sqrt(_square(vector)) + np.float32(1e-30)
    outward = _dot(vector, scratch, 0) / length
    # A vector that presses on the sphere moves along it, and that pressure adds to the pull.
    is_held = on_sphere or (outward > 0 and length > np.float32(0.999) * radius)
    pull = PULL + (max(outward, np.float32(0)) / length if is_held else np.float32(0))
    for k in range(len(vector)):
        normal[k] = vector[k] / length if is_held else np.float32(0)
        slope[k] -= outward * normal[k]
        direction[k] = slope[k]
    steepness = _square(slope)
    for _ in range(STEPS):
        if steepness < 1e-12:
            break
        for k in range(len(vector)):
            curvature[k] = pull * direction[k]
        for i in mine:
            _add(curvature, _dot(direction, probes, i), probes, i)
        _add(curvature, -_dot(curvature, scratch, 3), scratch, 3)
        stride = steepness / _dot(curvature, scratch, 1)
        _add(vector, stride, scratch, 1)
        _add(slope, -stride, scratch, 2)
        previous, steepness = steepness, _square(slope)
        for k in range(len(vector)):
            direction[k] = slope[k] + steepness / previous * direction[k]
    _shorten(vector, radius)


@inlined
def _shorten(vector: np.ndarray, radius: np.float32) -> None:
    length = np.sqrt(_square(vector))
    if length > radius:
        for k in range(len(vector)):
            vector[k] *= radius / length


@inlined
def _dot(vector: np.ndarray, rows: np.ndarray, row: int) -> np.float32:
    total = np.float32(0)
    for k in range(len(vector)):
        total += vector[k] * rows[np.uintp(row), k]
    return total


@inlined
def _square(vector: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(vector)):
        total += vector[k] * vector[k]
    return total


@inlined
def _add(vector: np.ndarray, factor: np.float32, rows: np.ndarray, row: int) -> None:
    for k in range(len(vector)):
        vector[k] += factor * rows[np.uintp(row), k]
