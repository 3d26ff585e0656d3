"""The space that refit clusters in, and the axis that it folds spare length onto."""

import numpy as np

from voroprune.kernels import kernel
from voroprune.kernels.rows import directions, dot

WHOLE = np.ones(1)
_PROBE_SHARES = np.array([0.6, 1.2, 0.0, 0.9, 0.3])
_UNUSED = 0.25  # of the average direction's energy; ColBERTv2's least-used one has under 0.1


@kernel
def centred(rows: np.ndarray, mean: np.ndarray, unit: float, shares: np.ndarray) -> np.ndarray:
    """Each row less its share of the mean, as float32 in `unit`s, clipped to stay squarable."""
    result, factor = np.empty(rows.shape, np.float32), 1 / unit
    for i in range(len(rows)):
        share = shares[i % len(shares)]
        for k in range(rows.shape[1]):
            result[i, k] = min(max((rows[i, k] - share * mean[k]) * factor, -1e12), 1e12)
    return result


def as_probes(tokens: np.ndarray, mean: np.ndarray, unit: float) -> np.ndarray:
    """Tokens made into likely query vectors.

    Text queries lack the mean that document tokens share, and image queries have it, so the probes
    range from one to the other.
    """
    return directions(centred(tokens, mean, unit, _PROBE_SHARES))


def cell_distances(rows: np.ndarray) -> np.ndarray:
    """What Ward's method takes as the squared distances between these centred rows.

    One vector can stand for many fairly close tokens, but not for two far ones. The sixth power
    makes a cell's widest pairs decide its cost.
    """
    return _sixth_powers(rows @ rows.T)


@kernel
def _sixth_powers(products: np.ndarray) -> np.ndarray:
    half, one = np.float32(0.5), np.float32(1)
    squares, inverses = np.empty(len(products), np.float32), np.empty(len(products), np.float32)
    for i in range(len(products)):
        squares[i] = products[i, i]
        inverses[i] = one / np.sqrt(squares[i]) if squares[i] > 1e-12 else 0
    for i, row in enumerate(products):
        is_at_origin = inverses[i] == 0
        for j in range(len(row)):
            apart = half * (squares[i] + squares[j]) - row[j]
            turned = (
                apart
                if is_at_origin & (inverses[j] == 0)
                else one - row[j] * (inverses[i] * inverses[j])
            )
            # The limits keep the power within float32's normal range.
            distance = min(max(half * (apart + turned), np.float32(1e-5)), np.float32(1e4))
            cube = distance * distance * distance
            row[j] = cube * cube
    return products


def unused_axis(tokens: np.ndarray) -> tuple[np.ndarray, bool]:
    """The direction that unit `tokens` use least, and whether they show it to be nearly unused."""
    energies, axes = np.linalg.eigh(tokens.T @ tokens)
    is_unused = len(tokens) >= 4 * len(axes) and energies[0] < _UNUSED * energies.mean()
    return axes[:, 0].copy(), bool(is_unused)


@kernel
def folded(vectors: np.ndarray, factor: float, axis: np.ndarray) -> np.ndarray:
    """`factor` times each vector, brought to length 1 by its component along `axis`."""
    result = np.empty_like(vectors)
    for i, row in enumerate(result):
        along = dot(vectors[i], axis)
        for k in range(len(row)):
            row[k] = vectors[i, k] - along * axis[k]
        length = np.sqrt(np.float64(dot(row, row)))
        shrink = min(factor, 1 / length) if length else 0.0
        slack = np.sqrt(max(0.0, 1 - (shrink * length) ** 2))
        for k in range(len(row)):
            row[k] = shrink * row[k] + slack * axis[k]
    return result
