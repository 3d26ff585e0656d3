"""Zong and Piwowarski's pruning: remove the tokens that can never win a query under ReLU.

Token z is dominated if some y >= 0 solves sum_j y_j (d_j - z) = z. That test is lossless. Their
lossy form applies it to a document's leading singular directions, as many as a share of the
singular values allows. A token that is dominated in k of them is so in fewer too, which gives each
token the share below which it goes, and so a budget can set that share.
"""

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
from scipy.optimize import linprog, nnls

from voroprune.methods.base import Corpus, Settings, require_short
from voroprune.methods.scorer import Scorer

LONGEST = 2048
_NOISE = 1e-6  # of the largest singular value: what rounding to float32 leaves
_LEAST_LOSS = 1e-9


class Dominance(Scorer):
    own_cut = _LEAST_LOSS / 2

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        super().__init__(settings, learned, corpus)
        require_short(corpus, LONGEST, settings)

    def worth(self, document: np.ndarray, *token_data: np.ndarray) -> np.ndarray:
        """Return the share of the singular values to ignore before a token is dominated."""
        points, shares = principal(document)
        depths = np.array([_depth(points, *item) for item in enumerate(_evident_depths(points))])
        lengths = np.sqrt(np.cumsum(points**2, axis=1))[np.arange(len(points)), depths - 1]
        # Within a document, the longer of two tokens of one depth is nearer to winning.
        worth = 1 - np.append(0, shares)[depths] + _LEAST_LOSS + lengths * 1e-5
        for token in np.flatnonzero(depths == points.shape[1]).tolist():
            worth[token] *= not is_dominated(points, token)
        return np.maximum(worth, 0)


def principal(document: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens along the singular directions, and the values' cumulative shares."""
    rows = document.astype(np.float64)
    points, values, _ = np.linalg.svd(rows / np.abs(rows).max(), full_matrices=False)
    values = values[values > _NOISE * values[0]]
    return points[:, : len(values)], np.minimum(np.cumsum(values) / values.sum(), 1)


def is_dominated(points: np.ndarray, token: int) -> bool:
    """Solve the paper's linear program with HiGHS."""
    offsets = (points - points[token]).T
    return linprog(np.zeros(len(points)), A_eq=offsets, b_eq=points[token]).status == 0


def _depth(points: np.ndarray, token: int, most: int) -> int:
    """Find the largest number of leading directions in which a token is dominated.

    The search tests the same system by non-negative least squares, which is far quicker than a
    linear program. Only a removal that claims to be lossless is put to `is_dominated`.
    """

    def wins(depth: int) -> bool:
        point = points[token, :depth]
        offsets = (points[:, :depth] - point).T
        try:
            weights, residual = nnls(offsets, point)
        except RuntimeError:  # out of iterations
            return not is_dominated(points[:, :depth], token)
        # Huge weights would only be making something of the rounding between two copies.
        return residual > 1e-8 * np.linalg.norm(point) or weights.sum() > 1e6

    return bisect_left(range(1, most + 1), True, key=wins)


def _evident_depths(points: np.ndarray) -> np.ndarray:
    """Bound each token's depth: with one direction more, it wins its own direction."""
    bounds = np.full(len(points), points.shape[1])
    products = np.zeros((len(points), len(points)))
    for depth, column in enumerate(points.T):
        products += np.outer(column, column)
        own = products.diagonal()
        bounds[(own >= products.max(axis=1)) & (own > 0) & (bounds > depth)] = depth
        if (bounds <= depth).all():
            break
    return bounds
