"""Refit: merge tokens into cells, then move each cell's vector to where it best restores MaxSim.

The best vectors are longer than the tokens. To store them at length 1, they are fitted inside a
ball, divided by its radius, and filled up along an axis that the corpus hardly uses.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from voroprune.collection import row_norms
from voroprune.errors import InputError
from voroprune.kernels.nearest import nearest
from voroprune.kernels.products import grouped
from voroprune.kernels.rows import directions, scaled_down, widened
from voroprune.methods import NORMS
from voroprune.methods.base import (
    Corpus,
    Example,
    Method,
    Plan,
    Reduction,
    Settings,
    at_unit_length,
    is_array,
)
from voroprune.methods.merging import merge_plan, merged
from voroprune.methods.refit.fit import fit
from voroprune.methods.refit.geometry import (
    as_probes,
    cell_distances,
    centred,
    folded,
    spread,
    unused_axis,
)
from voroprune.methods.refit.pool import Pool, build_pool, pool_size, with_pool_probes
from voroprune.parallel import Workers


class Effort(NamedTuple):
    """Pool probes for each token, near the document and anywhere; and rounds of the fit."""

    near: int
    far: int
    rounds: int


_EFFORTS = {"fast": Effort(0, 0, 1), "normal": Effort(5, 3, 4), "high": Effort(20, 12, 8)}

FULL_EFFORT_CELL = 8  # tokens to a vector; smaller cells need fewer probes
_LEAST_RADIUS = 1.02  # below this, filling up a vector adds more noise than the ball takes away


class _Fit(NamedTuple):
    """A document's vectors and scores, in units of `scale`."""

    centres: np.ndarray
    cells: np.ndarray
    vectors: np.ndarray
    scale: float
    scores: np.ndarray
    targets: np.ndarray


class Refit(Method):
    options = ("norms", "probes", "effort")
    merges = True

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        super().__init__(settings, learned, corpus)
        self._effort = _EFFORTS[settings.effort or "normal"]
        self._norms = str(learned["norms"])
        self._mean, self._scale = learned["mean"], float(learned["scale"])
        self._pool = Pool(*(learned[name] for name in Pool._fields)) if self._effort.near else None

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, pool: Workers) -> dict[str, np.ndarray]:
        if isinstance(settings.probes, int):
            raise InputError(
                "the method 'refit' takes a query log as probes, not a count; set effort, or "
                "choose the method 'voronoi'"
            )
        has_pool = _EFFORTS[settings.effort or "normal"].near > 0
        if settings.probes is not None and not has_pool:
            raise InputError("effort 'fast' uses no probes but the document's own; drop one option")
        norms, rng = corpus.norms(settings), np.random.default_rng(settings.seed)

        def drawn(vectors: np.ndarray) -> np.ndarray:
            size = pool_size(corpus.width) if has_pool else 8192
            return widened(vectors[rng.permutation(len(vectors))[:size]])

        tokens = drawn(corpus.sample.values)
        if not len(tokens):
            tokens = np.ones((1, max(1, corpus.width)), np.float32)
        documents = [widened(rows) for rows in corpus.sample[:64]]
        if norms == "unit":
            tokens, documents = directions(tokens), [directions(rows) for rows in documents]
        # The mean of a few documents is mostly their topic, which their queries do share.
        mean = tokens.mean(axis=0, dtype=np.float64) * len(corpus.sample) / (len(corpus.sample) + 4)
        scale = spread(documents) if documents else 0.0  # then each document uses its own
        axis, is_unused = unused_axis(directions(tokens[:8192]))
        learned = {
            "norms": norms,
            "mean": mean,
            "scale": scale,
            "axis": axis,
            "is_unused": is_unused,
        }
        if has_pool:
            probes = as_probes(tokens, mean, scale)
            log = probes[:0] if settings.probes is None else directions(drawn(settings.probes))
            learned |= build_pool(probes, log, rng, pool)._asdict()
        return {name: np.asarray(value) for name, value in learned.items()}

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        width, has_pool = max(1, width), _EFFORTS[settings.effort or "normal"].near > 0
        return (
            str(learned["norms"]) in NORMS
            and is_array(learned["mean"], (width,), np.float64)
            and is_array(learned["axis"], (width,), np.float32)
            and is_array(learned["scale"], (), np.float64)
            and is_array(learned["is_unused"], (), np.bool_)
            and learned["radius"].shape == ()
            and bool(learned["scale"] >= 0 and learned["radius"] > 0)
            and (not has_pool or Pool(*(learned[name] for name in Pool._fields)).is_sound(width))
        )

    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan:
        rows = directions(document) if self._norms == "unit" else document
        return merge_plan(
            centred(rows, self._scale or spread([rows])), self.settings.protect, cell_distances
        )

    def calibrate(self, examples: Sequence[Example], pool: Workers) -> dict[str, float]:
        """The radius, from the lengths that the vectors take when they are free."""
        if self._norms == "free" or not examples:
            return {"radius": np.inf if self._norms == "free" else 1.0}
        if self._norms == "unit" and not self.learned["is_unused"]:
            return {"radius": 1.0}
        fits = pool.map(lambda example: self._fitted(*example, np.inf), examples)
        lengths = np.concatenate([row_norms(result.vectors) * result.scale for result in fits])
        if self._norms == "folded":
            longest_token = max(row_norms(example.document).max() for example in examples)
            return {"radius": max(np.quantile(lengths, 0.9), longest_token)}
        # Halfway to the free length, scores fall no further than they do under token pooling.
        radius = np.sqrt(np.median(lengths)).round(2)
        return {"radius": radius if radius >= _LEAST_RADIUS else 1.0}

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        radius = float(self.learned["radius"])
        result = self._fitted(document, plan, count, radius)
        if self._norms == "free" or self._is_sphere(radius):
            vectors = result.vectors * np.float64(result.scale)
        else:
            vectors = folded(result.vectors, result.scale / radius, self.learned["axis"])
        return Reduction(result.centres, vectors, result.cells)

    def carried(self, rows: np.ndarray) -> np.ndarray:
        if self._norms == "folded":
            small, scale = scaled_down(rows)
            return folded(small, scale / float(self.learned["radius"]), self.learned["axis"])
        return at_unit_length(rows) if self._norms == "unit" else rows

    def notes(self, examples: Sequence[Example]) -> list[str]:
        radius = float(self.learned["radius"])
        if self._norms == "folded":
            notes = [f"Scores are divided by {radius:.3g}: add documents only through the profile."]
            if not self.learned["is_unused"]:
                notes.append("These vectors use every direction, so folding adds noise to scores.")
            return notes
        if self._norms == "free" or not examples:
            return []
        now, free = (_noise([self._fitted(*e, r) for e in examples]) for r in (radius, np.inf))
        gain = 1 - free / now if now > 1e-4 else 0
        others = "'free' (dot-product stores)"
        others += " or 'folded' (any store)" if self.learned["is_unused"] else ""
        if gain < 0.05:
            return [f"Norms {others} would fit these documents no better."]
        return [
            f"Norms {others} would leave {gain:.0%} less error in the fit, judging by a sample; "
            "evaluate shows what that gains in search."
        ]

    def _is_sphere(self, radius: float) -> bool:
        return self._norms == "unit" and radius == 1

    def _fitted(self, document: np.ndarray, plan: Plan, count: int, radius: float) -> _Fit:
        protect = min(self.settings.protect, count)
        if self._norms == "unit":
            document = directions(document)
        rows, scale = (document, 1.0) if self._norms == "unit" else scaled_down(document)
        centres, start, cells = merged(rows, plan, count, protect)
        if protect and self._norms == "unit" and radius < np.inf:
            start[:protect] *= radius  # they are stored undivided, and compete as such
        probes = as_probes(document, self._mean, scale)
        if self._pool:
            tokens = len(rows) * min(1, len(rows) / count / FULL_EFFORT_CELL)
            near, far = int(self._effort.near * tokens), int(self._effort.far * tokens)
            probes = with_pool_probes(probes, self._pool, near, far)
        groups = grouped(probes)
        targets = nearest(rows, groups)[0][: len(probes)]
        rounds, on_sphere = self._effort.rounds, self._is_sphere(radius)
        vectors, scores = fit(
            start, protect, probes, groups, targets, rounds, radius / scale, on_sphere
        )
        return _Fit(centres, cells, vectors, scale, scores, targets)


def _noise(fits: list[_Fit]) -> float:
    """The error of the scores beyond a common factor and offset, which change no ranking."""
    scores = np.concatenate([result.scores for result in fits], dtype=np.float64)
    targets = np.concatenate([result.targets for result in fits], dtype=np.float64)
    line = np.column_stack([scores, np.ones_like(scores)])
    return float(np.std(line @ np.linalg.lstsq(line, targets)[0] - targets))
