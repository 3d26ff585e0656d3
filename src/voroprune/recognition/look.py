"""What shrunk documents look like, for those that a user shrank and then gave to an engine.

Folded vectors lean along one axis, which full ones do not. Without folding, the sign is weaker: a
shrunk document has no two vectors that are much alike, as most full ones have.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from voroprune.core.ragged import Ragged
from voroprune.kernels.cpu.rows import directions, widened

_LOOKED_AT = 256  # leading vectors of a document
_FEWEST_VECTORS, _FEWEST_EXAMPLES = 3, 8
_USELESS_CHANCE = 0.85
_NEARLY = np.array([0.6, 0, 0, 0.7])
"""As shares of the bounds. An engine's quantisation makes a short document's quartiles jump."""


class Sign(IntEnum):
    """How far one document by itself seems to be shrunk."""

    EMPTY = 0
    NO = 1
    UNCLEAR = 2
    LIKELY = 3
    VERY_LIKELY = 4
    SURE = 5


class Look(NamedTuple):
    """:param axis: for folded vectors, the one that they lean along; else empty.
    :param bounds: the least lean of a shrunk document; or else its least `_distances`.
    :param chance: how often a full document may reach those; `near_chance`, come near them.
    :param longest: the most vectors that a shrunk document may have.
    :param telling_length: the number of vectors from which on none was seen to.
    """

    axis: np.ndarray
    bounds: np.ndarray
    chance: float = 0.0
    near_chance: float = 0.0
    longest: float = np.inf
    telling_length: float = 0.0

    @staticmethod
    def learned(
        full: Ragged, shrunk: Ragged, axis: np.ndarray | None, longest: float
    ) -> "Look | None":
        """From two versions of the same non-empty documents. None if they look the same."""
        if axis is not None and len(full):
            tokens = directions(widened(full.values)) @ axis
            before = max(_leans(full, axis).max(), tokens.mean() + 3 * tokens.std())
            if (after := np.quantile(_leans(shrunk, axis), 0.01)) > before:
                return Look(axis, np.array([before + (after - before) / 4]))
        chosen = np.flatnonzero(shrunk.lengths >= _FEWEST_VECTORS)
        if not len(chosen):
            return None
        full, shrunk = full.take(chosen), shrunk.take(chosen)
        low, usual = np.quantile(_distances(shrunk), [0.01, 0.5], axis=0)
        bounds = np.maximum(low - (usual - low) / 4, 0.7 * low)
        bounds *= 1 if len(chosen) >= _FEWEST_EXAMPLES else _NEARLY  # a few show too narrow a range
        distances = _distances(full)
        passes, nears = ((distances >= share * bounds).all(axis=1) for share in (1, _NEARLY))
        # Later documents may be shorter than these, and so repeat themselves less.
        starts = (document[:length] for document, length in zip(full, shrunk.lengths, strict=True))
        short = shrunk.lengths[(_distances(starts) >= bounds).all(axis=1)]
        telling = 2.0 * max(short.max(initial=8), full.lengths[passes].max(initial=0))
        chance, near_chance = _chance(passes), _chance(nears & ~passes)
        look = Look(np.empty(0, np.float32), bounds, chance, near_chance, longest, telling)
        return look if chance < _USELESS_CHANCE else None

    def signs(self, documents: Ragged) -> np.ndarray:
        """Of non-empty documents."""
        if len(self.axis):
            is_alike = documents.values.shape[1] == len(self.axis)
            leans = _leans(documents, self.axis) if is_alike else np.full(len(documents), -np.inf)
            return np.where(leans > self.bounds[0], Sign.SURE, Sign.NO)
        signs = np.full(len(documents), Sign.UNCLEAR)
        chosen = np.flatnonzero(documents.lengths >= _FEWEST_VECTORS)
        distances = _distances(documents.take(chosen))
        is_like, is_near = ((distances >= s * self.bounds).all(axis=1) for s in (1, _NEARLY))
        is_long = documents.lengths[chosen] >= self.telling_length
        signs[chosen] = np.select(
            [is_like & is_long, is_like, is_near],
            [Sign.VERY_LIKELY, Sign.LIKELY, Sign.UNCLEAR],
            Sign.NO,
        )
        return np.where(documents.lengths > self.longest, Sign.NO, signs)

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"look_{name}": np.asarray(value) for name, value in self._asdict().items()}

    @staticmethod
    def popped(arrays: dict[str, np.ndarray]) -> "Look | None":
        if "look_axis" not in arrays:
            return None
        axis, bounds, *numbers = (arrays.pop(f"look_{name}") for name in Look._fields)
        bounds = bounds.astype(np.float64).reshape(1 if axis.size else 4)
        return Look(axis.astype(np.float32).ravel(), bounds, *map(float, numbers))


def _chance(happened: np.ndarray) -> float:
    """Generous, since later documents may differ from these, and these may be few."""
    return float(0.004 + 1.5 * (happened.sum() + 0.5) / (len(happened) + 1))


def _leans(documents: Ragged, axis: np.ndarray) -> np.ndarray:
    along = directions(widened(documents.values)) @ axis
    return np.bincount(documents.owners(), along, len(documents)) / documents.lengths


def _distances(documents: Iterable[np.ndarray]) -> np.ndarray:
    """From each vector to its nearest: the least, the lower quartile, the median and the mean."""
    found = []
    for document in documents:
        rows = directions(widened(document[:_LOOKED_AT]))
        np.fill_diagonal(cosines := rows @ rows.T, -1)
        nearest = np.sort(np.maximum(1 - cosines.max(axis=1), 0))
        found.append([*nearest[[0, len(rows) // 4, len(rows) // 2]], nearest.mean()])
    return np.array(found, np.float64).reshape(-1, 4)
