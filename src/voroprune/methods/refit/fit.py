"""Least squares on max_k(probe . vector_k) = max_j(probe . token_j), with whitened probes.

Each round gives every probe to the vector that wins it, then takes a few conjugate-gradient
steps on each vector's own ridge regression. There is no step size to tune.
"""

import numpy as np

from voroprune.kernels.cpu import inlined, kernel, subroutine
from voroprune.kernels.cpu.nearest import by_label, nearest
from voroprune.kernels.cpu.products import GROUP
from voroprune.kernels.cpu.rows import dot

STEPS = 2


@kernel
def fit(
    start: np.ndarray,
    frozen: int,
    probes: np.ndarray,
    groups: np.ndarray,
    targets: np.ndarray,
    rounds: int,
    pull: float,
) -> np.ndarray:
    """Return the vectors, moved from `start` to give the probes their target scores.

    :param frozen: how many leading vectors compete for probes but do not move.
    :param groups: the same probes, as `grouped` lays them out.
    :param pull: the ridge penalty toward `start`. At 1, it weighs as much as a probe a dimension.
    """
    vectors, scratch = start.copy(), np.empty((3, start.shape[1]), np.float32)
    for _ in range(rounds):
        scores, winners = nearest(vectors, groups)
        won, starts = by_label(winners[0, : len(probes)], len(vectors))
        for number in range(frozen, len(vectors)):
            mine = won[starts[number] : starts[number + 1]]
            vector, slope = vectors[number], scratch[0]
            for k in range(len(vector)):
                slope[k] = np.float32(pull) * (start[number, k] - vector[k])
            for i in mine:
                _add(slope, targets[i] - scores[i], probes, i)
            _descend(vector, probes, mine, scratch, np.float32(pull))
    return vectors


@kernel
def level(
    vectors: np.ndarray,
    frozen: int,
    probes: np.ndarray,
    groups: np.ndarray,
    targets: np.ndarray,
    direction: np.ndarray,
) -> None:
    """Move the vectors together along `direction`, until these probes score right on average.

    An error that all probes share adds up over a query's tokens, while the others cancel.
    """
    scores, winners = nearest(vectors, groups[: (len(probes) + GROUP - 1) // GROUP])
    gain, weight = np.float32(0), np.float32(1)  # the 1 holds it still if probes hardly respond
    for i in range(len(probes)):
        if winners[0, i] >= frozen:
            response = _dot(direction, probes, i)
            gain += response * (targets[i] - scores[i])
            weight += response * response
    for vector in vectors[frozen:]:
        for k in range(len(vector)):
            vector[k] += gain / weight * direction[k]


@subroutine
def _descend(
    vector: np.ndarray, probes: np.ndarray, mine: np.ndarray, scratch: np.ndarray, pull: np.float32
) -> None:
    """Move one vector, given its downhill slope in `scratch[0]`."""
    slope, direction, curvature = scratch[0], scratch[1], scratch[2]
    for k in range(len(vector)):
        direction[k] = slope[k]
    steepness = dot(slope, slope)
    for _ in range(STEPS):
        if steepness < 1e-12:
            break
        for k in range(len(vector)):
            curvature[k] = pull * direction[k]
        for i in mine:
            _add(curvature, _dot(direction, probes, i), probes, i)
        stride = steepness / _dot(curvature, scratch, 1)
        _add(vector, stride, scratch, 1)
        _add(slope, -stride, scratch, 2)
        previous, steepness = steepness, dot(slope, slope)
        for k in range(len(vector)):
            direction[k] = slope[k] + steepness / previous * direction[k]


@inlined
def _dot(vector: np.ndarray, rows: np.ndarray, row: int) -> np.float32:
    total = np.float32(0)
    for k in range(len(vector)):
        total += vector[k] * rows[np.uintp(row), k]
    return total


@inlined
def _add(vector: np.ndarray, factor: np.float32, rows: np.ndarray, row: int) -> None:
    for k in range(len(vector)):
        vector[k] += factor * rows[np.uintp(row), k]
