"""Judges versions of a few documents on probes that none of them was fitted on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from voroprune.kernels.nearest import nearest
from voroprune.kernels.products import grouped
from voroprune.kernels.rows import widened
from voroprune.methods.refit.geometry import Geometry
from voroprune.methods.refit.probes import Drawn

_QUERY_TOKENS = 16


class HeldOut(NamedTuple):
    """One document's probes in the model's own coordinates, and its scores for them."""

    groups: np.ndarray
    targets: np.ndarray
    common: int

    @staticmethod
    def of(drawn: Drawn, geometry: Geometry, document: np.ndarray, unit: float) -> "HeldOut":
        blank = HeldOut(grouped(geometry.coloured(drawn.probes)), drawn.probes[:, 0], drawn.common)
        return blank._replace(targets=blank.scores(document, unit))

    def scores(self, rows: np.ndarray, unit: float) -> np.ndarray:
        """:param unit: a length of the rows' own size, which keeps scores within float32."""
        rows = (widened(rows) / np.float64(unit)).astype(np.float32)
        return nearest(rows, self.groups)[0][: len(self.targets)]


def halves(drawn: Drawn) -> tuple[Drawn, Drawn]:
    """Every second probe, and the others."""
    first, second = (np.ascontiguousarray(drawn.probes[start::2]) for start in (0, 1))
    return Drawn(first, (drawn.common + 1) // 2), Drawn(second, drawn.common // 2)


def all_scores(
    documents: Iterable[np.ndarray], checks: Sequence[HeldOut], unit: float
) -> np.ndarray:
    pairs = zip(documents, checks, strict=True)
    return np.concatenate([check.scores(rows, unit) for rows, check in pairs], dtype=np.float64)


def match_score(documents: Iterable[np.ndarray], checks: Sequence[HeldOut]) -> float:
    """The mean score of the probes that resemble their unit documents, as a top hit's do."""
    pairs = zip(documents, checks, strict=True)
    return float(np.mean([check.scores(rows, 1)[check.common :].mean() for rows, check in pairs]))


def query_error(documents: Iterable[np.ndarray], checks: Sequence[HeldOut], unit: float) -> float:
    """The error of a query's score, beyond a common factor and offset, which change no ranking.

    What a document gets wrong for all of its probes counts once for every token of the query.
    """
    scores = all_scores(documents, checks, unit)
    targets = np.concatenate([check.targets for check in checks], dtype=np.float64)
    scores, targets = scores - scores.mean(), targets - targets.mean()
    errors = scores * max(0, scores @ targets) / (scores @ scores or 1) - targets
    each = np.split(errors, np.cumsum([len(check.targets) for check in checks])[:-1])
    shared = [own[: max(1, check.common)].mean() for own, check in zip(each, checks, strict=True)]
    return float(np.sqrt(errors.var() + _QUERY_TOKENS * np.var(shared)))
