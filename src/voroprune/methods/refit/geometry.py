"""The space that refit clusters in, and the axis that it folds spare length onto."""

import numpy as np

from voroprune.collection import row_norms
from voroprune.kernels import kernel
from voroprune.kernels.rows import directions, dot

_WHOLE = np.ones(1)
NEAR_WEIGHT = 0.3
PROBE_SHARES = np.array([0.6, 1.2, 0.0, 0.9, 0.3])
_UNUSED = 0.25  # of the average direction's energy; ColBERTv2's least-used one has under 0.1


@kernel
def _shifted(rows: np.ndarray, mean: np.ndarray, unit: float, shares: np.ndarray) -> np.ndarray:
    """Each row less its share of the mean, as float32 in `unit`s, clipped to stay squarable."""
    result, factor = np.empty(rows.shape, np.float32), 1 / unit
    for i in range(len(rows)):
        share = shares[i % len(shares)]
        for k in range(rows.shape[1]):
            result[i, k] = min(max((rows[i, k] - share * mean[k]) * factor, -1e12), 1e12)
    return result


def spread(documents: list[np.ndarray]) -> float:
    """How far a token usually lies from its document's mean; never 0, even for copies alone."""
    norms = np.concatenate([row_norms(rows) for rows in documents])
    radii = [row_norms(rows - rows.mean(axis=0, dtype=np.float64)) for rows in documents]
    return float(max(np.median(np.concatenate(radii)), np.median(norms) / 100))


def centred(rows: np.ndarray, unit: float) -> np.ndarray:
    return _shifted(rows, np.add.reduce(rows, 0, np.float64) / len(rows), unit, _WHOLE)


def as_probes(tokens: np.ndarray, mean: np.ndarray, unit: float) -> np.ndarray:
    """Tokens made into likely query vectors.

    Text queries lack the mean that document tokens share, and image queries have it, so the probes
    range from one to the other.
    """
    return directions(_shifted(tokens, mean, unit, PROBE_SHARES))


def cell_distances(rows: np.ndarray) -> np.ndarray:
    """What Ward's method takes as the squared distances between rows centred on their mean.

    With a as half the squared distance, in units of `spread`, it is a^6 + 0.3 w a^2. The first
    term decides large cells: one vector can stand for many fairly close tokens, but not for two
    far ones. The second decides among near copies. Its weight w favours tokens far from their
    document's mean, which have large Voronoi cells and are the terms that it is found by.
    """
    return _from_products(rows @ rows.T)


@kernel
def _from_products(products: np.ndarray) -> np.ndarray:
    halves, weights = np.empty(len(products), np.float32), np.empty(len(products), np.float32)
    farthest, total = 1e-30, 0.0
    for i in range(len(products)):
        halves[i] = products[i, i] / 2
        farthest = max(farthest, halves[i])
    for i in range(len(products)):
        weights[i] = (halves[i] / farthest) ** 6 + 1e-9
        total += weights[i]
    for i in range(len(products)):
        weights[i] *= NEAR_WEIGHT * len(products) / total
    for i, row in enumerate(products):
        for j in range(len(row)):
            # The limits keep the powers within float32's normal range.
            apart = min(halves[i] + halves[j] - row[j], np.float32(1e4))
            square = apart * apart if apart > np.float32(1e-5) else np.float32(0)
            row[j] = square * (square * square + min(weights[i], weights[j]))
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
