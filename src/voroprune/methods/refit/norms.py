"""The lengths that fitted vectors are stored at.

Folding stores vectors of any length at length 1. It divides them all by one radius, which changes
no ranking, and fills each up along the direction that the corpus uses least.
"""

from typing import NamedTuple

import numpy as np

from voroprune.core.collection import row_norms
from voroprune.kernels.cpu import kernel
from voroprune.kernels.cpu.rows import directions, dot, scaled_down
from voroprune.methods.base import at_unit_length

AUTO = "auto"
"""The default for unit vectors: folded as far as measures best."""


class Norms(NamedTuple):
    name: str
    axis: np.ndarray

    @property
    def normalises(self) -> bool:
        """Whether tokens are brought to length 1 first, as a cosine store would."""
        return self.name in ("unit", AUTO)

    def radii(self, vectors: np.ndarray, longest: float, gain: float) -> list[float]:
        """Return the radii that a run may choose from, given its `vectors` of free length.

        :param longest: the greatest length of a token.
        :param gain: how many times the scores of Ward's vectors these reach.
        """
        if self.name == "free":
            return [np.inf]
        widest = float(np.quantile(row_norms(vectors), 0.99))
        if self.name == "folded":
            return [max(widest, longest)]
        level = min(max(gain, 1), widest)
        radii = np.round([1, level, widest if self.name == AUTO else np.sqrt(level)], 2)
        return np.unique(np.maximum(radii, 1)).tolist()

    def divides_all(self, radius: float) -> bool:
        return self.name == "folded" or (self.name == AUTO and radius > 1)

    def fitted(self, vectors: np.ndarray, radius: float) -> np.ndarray:
        if radius == np.inf:
            return vectors
        is_sphere = self.normalises and radius == 1
        return directions(vectors) if is_sphere else self._folded(vectors, radius)

    def carried(self, rows: np.ndarray, radius: float) -> np.ndarray:
        rows = at_unit_length(rows) if self.normalises else rows
        return self._folded(rows, radius) if self.divides_all(radius) else rows

    def _folded(self, rows: np.ndarray, radius: float) -> np.ndarray:
        small, scale = scaled_down(rows)
        return _folded(small, scale / radius, self.axis)


@kernel
def _folded(vectors: np.ndarray, factor: float, axis: np.ndarray) -> np.ndarray:
    """Scale each vector by `factor`, and bring it to length 1 by its component along `axis`."""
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
