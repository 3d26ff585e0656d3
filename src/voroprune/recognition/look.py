"""What shrunk documents look like, for those that a user shrank and then gave to an engine.

Folded vectors lean along one axis, and full ones do not. Without folding, the sign is weaker: a
shrunk document has no two vectors that are much alike, while most full documents have.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from voroprune.core.ragged import Ragged
from voroprune.kernels.cpu.rows import directions, widened

_MAX_VECTORS = 256  # Only this many leading vectors of a document are compared.
_FEWEST_VECTORS, _FEWEST_EXAMPLES = 3, 8
_USELESS_CHANCE = 0.85
_NEARLY = np.array([0.6, 0, 0, 0.7])
"""These shares of the bounds count as near. Quantisation shifts a short document's quartiles."""


class Sign(IntEnum):
    """How strongly one document, taken by itself, seems to be shrunk."""

    EMPTY = 0
    NO = 1
    UNCLEAR = 2
    LIKELY = 3
    VERY_LIKELY = 4
    SURE = 5


class Look(NamedTuple):
    """A test of whether a document looks shrunk, learned from examples.

    :param axis: the axis that folded vectors lean along. It is empty if they are not folded.
    :param bounds: a shrunk document's least lean, or without an axis its least `_distances`.
    :param chance: how often a full document may reach the bounds.
    :param near_chance: how often a full document may come near them without reaching them.
    :param longest: the most vectors that a shrunk document may have.
    :param telling_length: the length from which no full document was seen to reach the bounds.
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
        """Learn from two versions of non-empty documents, or return None if they look alike."""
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
        # A few examples show too narrow a range, so their bounds are loosened.
        bounds *= 1 if len(chosen) >= _FEWEST_EXAMPLES else _NEARLY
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
        """Return a `Sign` for each document. None of them may be empty."""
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
        """Rebuild a look from what `arrays()` stored, if any, and remove those entries."""
        if "look_axis" not in arrays:
            return None
        axis, bounds, *scalars = (arrays.pop(f"look_{name}") for name in Look._fields)
        bounds = bounds.astype(np.float64).reshape(1 if axis.size else 4)
        return Look(axis.astype(np.float32).ravel(), bounds, *map(float, scalars))


def _chance(happened: np.ndarray) -> float:
    """Estimate a probability on the high side, since the examples may be few or untypical."""
    return float(0.004 + 1.5 * (happened.sum() + 0.5) / (len(happened) + 1))


def _leans(documents: Ragged, axis: np.ndarray) -> np.ndarray:
    """Return each document's mean cosine with the axis."""
    along = directions(widened(documents.values)) @ axis
    return np.bincount(documents.owners(), along, len(documents)) / documents.lengths


def _distances(documents: Iterable[np.ndarray]) -> np.ndarray:
    """Return each document's least, lower-quartile, median and mean nearest-vector distance."""
    summaries = []
    for document in documents:
        rows = directions(widened(document[:_MAX_VECTORS]))
        np.fill_diagonal(cosines := rows @ rows.T, -1)
        nearest = np.sort(np.maximum(1 - cosines.max(axis=1), 0))
        summaries.append([*nearest[[0, len(rows) // 4, len(rows) // 2]], nearest.mean()])
    return np.array(summaries, np.float64).reshape(-1, 4)
