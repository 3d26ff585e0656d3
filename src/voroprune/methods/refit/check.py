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
    """Every second probe, and the others."""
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
    """:param error: of a query's score; `meanless_error` is the same if queries lack the mean.
    :param height: the mean score; `match` is that of the probes which resemble their document.
    """

    error: float
    meanless_error: float
    height: float
    match: float


class Check:
    """A `unit` is a length of the documents' own size, which keeps their scores within float32."""

    def __init__(
        self, held: Sequence[HeldOut], documents: Iterable[np.ndarray], unit: float
    ) -> None:
        self._held = held
        self._targets = self._scores(documents, unit)
        self._owners = np.repeat(np.arange(len(held)), [own.size for own in held])
        self._is_common = np.concatenate([np.arange(own.size) < own.common for own in held])

    def __call__(self, documents: Iterable[np.ndarray], unit: float) -> Verdict:
        scores = self._scores(documents, unit)
        error, meanless_error = map(self._error, scores, self._targets)
        return Verdict(error, meanless_error, scores[0].mean(), scores[0, ~self._is_common].mean())

    def _scores(self, documents: Iterable[np.ndarray], unit: float) -> np.ndarray:
        pairs = zip(self._held, documents, strict=True)
        return np.hstack([own.scores(rows, unit) for own, rows in pairs])

    def _error(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """What is left beyond a common factor and offset, which change no ranking.

        What a document gets wrong for all of its probes counts once for every token of a query.
        """
        scores, targets = scores - scores.mean(), targets - targets.mean()
        errors = scores * max(0, scores @ targets) / (scores @ scores or 1) - targets
        counts = np.bincount(self._owners, self._is_common)
        shared = np.bincount(self._owners, errors * self._is_common) / np.maximum(counts, 1)
        return float(np.sqrt(errors.var() + _QUERY_TOKENS * shared.var()))
