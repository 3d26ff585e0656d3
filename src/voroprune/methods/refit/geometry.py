"""Coordinates in which probes spread evenly, so that the fit works alike for every model.

A step of length 1 then changes scores equally in every direction. Without that, the direction of a
narrow cone would be cheap to move along, though it shifts every score of a document at once.
"""

from typing import NamedTuple

import numpy as np

from voroprune.methods.base import is_array

RANK = 32
"""The directions that get a scale of their own. The rest differ little, and share one."""

_MOST_VALUES = 1 << 19


class Geometry(NamedTuple):
    """The map between the model's coordinates and the whitened ones.

    :param mean: the mean of the unit tokens.
    :param basis: the leading directions of their second moment, as rows.
    :param gains: what probes are multiplied by along each of those, and then along all others.
    """

    mean: np.ndarray
    basis: np.ndarray
    gains: np.ndarray

    @staticmethod
    def of(tokens: np.ndarray) -> tuple["Geometry", np.ndarray]:
        """Fit it to shuffled unit tokens. Also return the direction that they use least."""
        mean, width = tokens.mean(axis=0, dtype=np.float64).astype(np.float32), tokens.shape[1]
        tokens = tokens[: max(2 * RANK, _MOST_VALUES // width)]
        _, sizes, axes = np.linalg.svd(tokens, full_matrices=False)
        rank, energies = min(RANK, width // 2, len(axes)), np.square(sizes) / len(tokens)
        # A few tokens miss directions that others use, so each gets a share of the spread.
        unseen = max(1 - mean @ mean, 1e-3) / (len(tokens) + width)
        energies = np.append(energies[:rank], energies[rank:].sum() / (width - rank)) + unseen
        gains = ((width * energies) ** -0.5).astype(np.float32)
        geometry = Geometry(mean, axes[:rank].copy(), gains)
        if len(axes) == width:
            return geometry, axes[-1].copy()
        # Fewer tokens than dimensions leave some direction wholly unused.
        emptiest = np.argmin(np.square(axes).sum(axis=0))
        axis = (np.arange(width) == emptiest) - axes[:, emptiest] @ axes
        return geometry, axis / np.linalg.norm(axis)

    @staticmethod
    def plain(width: int) -> "Geometry":
        """Return the identity map, for a model of which nothing is known."""
        empty = np.empty((0, width), np.float32)
        return Geometry(np.zeros(width, np.float32), empty, np.ones(1, np.float32))

    @property
    def shared(self) -> float:
        """The part of a token's energy that lies in the mean: near 1 in a narrow cone."""
        return float(self.mean @ self.mean)

    def is_sound(self, width: int) -> bool:
        return (
            is_array(self.mean, (width,), np.float32)
            and is_array(self.basis, (len(self.basis), width), np.float32)
            and is_array(self.gains, (len(self.basis) + 1,), np.float32)
            and bool((self.gains > 0).all())
        )

    def whitened(self, rows: np.ndarray) -> np.ndarray:
        """Map probes to whitened coordinates, or vectors back from them."""
        return self._scaled(rows, self.gains)

    def coloured(self, rows: np.ndarray) -> np.ndarray:
        """Map vectors to where whitened probes give them their usual scores."""
        return self._scaled(rows, 1 / self.gains)

    def _scaled(self, rows: np.ndarray, gains: np.ndarray) -> np.ndarray:
        result = ((rows @ self.basis.T) * (gains[:-1] - gains[-1])) @ self.basis
        result += gains[-1] * rows
        return result
