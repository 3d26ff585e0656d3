"""Judges versions of a few documents on probes that none of them was fitted on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from voroprune.kernels.cpu.nearest import nearest
from voroprune.kernels.cpu.products import grouped
from voroprune.kernels.cpu.rows import widened
from voroprune.methods.refit.probes import Drawn, Probes

_QUERY_TOKENS = 16


def halves(drawn: Drawn) -> tuple[Drawn, Drawn]:
    """Split the probes into those at even and at odd indices."""
    first, second = (np.ascontiguousarray(drawn.probes[start::2]) for start in (0, 1))
    return Drawn(first, (drawn.common + 1) // 2), Drawn(second, drawn.common // 2)


class HeldOut(NamedTuple):
    """One document's probes in the model's own coordinates: as drawn, and without their mean."""

    styles: list[np.ndarray]
    size: int
    common: int

    @staticmethod
    def of(drawn: Drawn, probes: Probes) -> "HeldOut":
        styles = drawn.probes, drawn.probes - probes.origin
        groups = [grouped(probes.geometry.coloured(style)) for style in styles]
        return HeldOut(groups, len(drawn.probes), drawn.common)

    def scores(self, rows: np.ndarray, unit: float) -> np.ndarray:
        rows = (widened(rows) / np.float64(unit)).astype(np.float32)
        return np.array([nearest(rows, style)[0][: self.size] for style in self.styles], np.float64)


class Verdict(NamedTuple):
    """How one version of the documents scores on the held-out probes.

    `error` is that of a query's score, and `centred_error` the same for queries without their mean.
    `mean_score` is over all probes, and `match` over those that resemble their document.
    """

    error: float
    centred_error: float
    mean_score: float
    match: float


class Check:
    """Compares versions of the documents with the originals.

    Vectors are divided by `unit`, a length of their own size, to keep scores within float32.
    """

    def __init__(
        self, held: Sequence[HeldOut], documents: Iterable[np.ndarray], unit: float
    ) -> None:
        self._held = held
        self._targets = self._scores(documents, unit)
        self._owners = np.repeat(np.arange(len(held)), [own.size for own in held])
        self._is_common = np.concatenate([np.arange(own.size) < own.common for own in held])

    def __call__(self, documents: Iterable[np.ndarray], unit: float) -> Verdict:
        scores = self._scores(documents, unit)
        error, centred_error = map(self._error, scores, self._targets)
        return Verdict(error, centred_error, scores[0].mean(), scores[0, ~self._is_common].mean())

    def _scores(self, documents: Iterable[np.ndarray], unit: float) -> np.ndarray:
        pairs = zip(self._held, documents, strict=True)
        return np.hstack([own.scores(rows, unit) for own, rows in pairs])

    def _error(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """Return the error beyond a common factor and offset, which change no ranking.

        What a document gets wrong for all of its probes counts once for every token of a query.
        """
        scores, targets = scores - scores.mean(), targets - targets.mean()
        errors = scores * max(0, scores @ targets) / (scores @ scores or 1) - targets
        counts = np.bincount(self._owners, self._is_common)
        shared = np.bincount(self._owners, errors * self._is_common) / np.maximum(counts, 1)
        return float(np.sqrt(errors.var() + _QUERY_TOKENS * shared.var()))
