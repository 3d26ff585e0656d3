"""Refit: take Ward's cells, then move each cell's vector to where it best restores MaxSim."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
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
    Storing,
    is_array,
)
from voroprune.methods.merging import merged
from voroprune.methods.refit.check import Check, HeldOut, Verdict, halves
from voroprune.methods.refit.fit import fit, level
from voroprune.methods.refit.geometry import Geometry
from voroprune.methods.refit.migration import SPREAD, earlier_plan
from voroprune.methods.refit.norms import AUTO, Norms
from voroprune.methods.refit.pool import pool_size
from voroprune.methods.refit.probes import Drawn, Probes
from voroprune.methods.ward import ward_plan
from voroprune.parallel import Workers


class Effort(NamedTuple):
    """The probes of each kind for each token, and the rounds of the fit."""

    common: float
    variants: float
    near: float
    rounds: int


_EFFORTS = {"fast": Effort(0.5, 2, 0, 1), "normal": Effort(1, 1, 3, 2), "high": Effort(4, 2, 8, 4)}

_OWN_ARRAYS = {"norms", "axis", "trust", "radius", SPREAD}
_USUAL_CELL = 8  # tokens to a vector; smaller cells need fewer probes
_FEWEST_DOCUMENTS = 8  # the mean of fewer is their subject, and not the model's

_PULL = 1.5
"""Toward the start, in a usual cell. It grows with a cell's size, as its probes do. In a narrow
cone it grows up to the square of that, since a wrong guess at the queries costs more there."""
_TRUSTS, _TRUSTS_WITH_LOG = (0.0, 0.25, 1.0), (0.0, 0.5, 2.0)
"""What a run chooses from. The pull is divided by it, so 0 leaves Ward's vectors."""
_LEAST_GAIN, _MORE_IN_CONE = 0.1, 0.2
"""How much of Ward's error a fit must remove, since probes are only a guess at queries."""


Setting = tuple[float, float]
"""A trust and a radius."""


class _Fit(NamedTuple):
    """A document's cells, with vectors of any length."""

    centres: np.ndarray
    vectors: np.ndarray
    cells: np.ndarray


class Refit(Method):
    options = ("norms", "probes", "effort")
    merges = takes_queries = True

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        super().__init__(settings, learned, corpus)
        self._effort = _EFFORTS[settings.effort or "normal"]
        self._norms = Norms(str(learned["norms"]), learned["axis"])
        self._probes = Probes.from_arrays(learned) if "origin" in learned else None

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, pool: Workers) -> dict[str, np.ndarray]:
        if isinstance(settings.probes, int):
            raise InputError(
                "the method 'refit' takes a query log as probes, not a count; set effort, or "
                "choose the method 'voronoi'"
            )
        rng, width = np.random.default_rng(settings.seed), max(1, corpus.width)
        none = np.empty((0, width), np.float32)

        def drawn(vectors: np.ndarray) -> np.ndarray:
            return directions(widened(vectors[rng.permutation(len(vectors))[: pool_size(width)]]))

        logs = [drawn(log) for log in (settings.probes, corpus.queries) if log is not None]
        log = drawn(np.concatenate([none, *logs]))
        tokens = drawn(corpus.sample.values) if len(corpus.sample) else np.ones((1, width), "f4")
        geometry, axis = Geometry.of(tokens)
        norms = corpus.norms(settings)
        is_alone = len(corpus.sample) < (1 if logs else _FEWEST_DOCUMENTS)
        # Protected tokens must stay as they are, and a few documents are likely to join others.
        keeps_scale = settings.protect or is_alone or corpus.keeps_scale
        is_open = norms == "unit" and not settings.norms and not keeps_scale
        learned = {"norms": np.array(AUTO if is_open else norms), "axis": axis}
        if is_alone:
            return learned
        has_pool = _EFFORTS[settings.effort or "normal"].near > 0
        return learned | Probes.of(geometry, tokens, log, has_pool, rng, pool).arrays()

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        width, spread = max(1, width), learned.get(SPREAD, np.zeros(()))
        return (
            str(learned["norms"]) in (*NORMS, AUTO)
            and is_array(learned["axis"], (width,), np.float32)
            and is_array(learned["trust"], (), np.float64)
            and is_array(spread, (), np.float64)
            and learned["radius"].shape == ()
            and bool(min(learned["trust"], spread) >= 0 and learned["radius"] > 0)
            and (learned.keys() <= _OWN_ARRAYS or Probes.from_arrays(learned).is_sound(width))
        )

    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan:
        if SPREAD in self.learned:
            rows = directions(document) if self._norms.normalises else document
            return earlier_plan(rows, float(self.learned[SPREAD]), self.settings.protect)
        return ward_plan(document, self.settings.protect)

    def calibrate(
        self, examples: Sequence[Example], pool: Workers, stored: Storing
    ) -> dict[str, float]:
        """The trust and the radius that do best on held-out probes, as the target stores them."""
        if not examples:
            return {"trust": 1.0, "radius": np.inf if self._norms.name == "free" else 1.0}
        longest = max(row_norms(example.document).max() for example in examples)
        norms, has_log = self._norms, bool(self._probes and len(self._probes.log))
        unit, trusts = (
            1.0 if norms.normalises else longest,
            _TRUSTS_WITH_LOG if has_log else _TRUSTS,
        )

        def tried(example: Example) -> tuple[HeldOut, list[_Fit]]:
            probes, drawn = self._drawn(example.document, example.kept, 2)
            seen, unseen = halves(drawn)
            fits = [self._fitted(example, trust, lambda: (probes, seen)) for trust in trusts]
            return HeldOut.of(unseen, probes), fits

        held, versions = zip(*pool.map(tried, examples), strict=True)
        documents = [example.document for example in examples]
        check = Check(held, map(directions, documents) if norms.normalises else documents, unit)
        verdicts, heights = {}, {}
        for trust, fits in zip(trusts, zip(*versions, strict=True), strict=True):
            vectors = [fitted.vectors for fitted in fits]
            heights[trust] = check(vectors, unit).height
            gain = heights[trust] / heights[0] if heights[0] > 0 else 1
            for radius in norms.radii(np.concatenate(vectors), longest, gain):
                small = stored(list(map(partial(self._finished, radius), fits, examples)))
                verdicts[trust, radius] = check(small, unit if radius == np.inf else 1)
        shared = self._probes.geometry.shared if self._probes else 0
        trust, radius = _chosen(verdicts, has_log, shared, is_mixed=norms.name == "unit")
        return {"trust": trust, "radius": radius}

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        example, trust = Example(document, plan, count), float(self.learned["trust"])
        fitted = self._fitted(example, trust, lambda: self._drawn(document, count))
        return self._finished(float(self.learned["radius"]), fitted, example)

    def carried(self, rows: np.ndarray) -> np.ndarray:
        return self._norms.carried(rows, float(self.learned["radius"]))

    def notes(self) -> list[str]:
        radius, notes = float(self.learned["radius"]), []
        if not self.learned["trust"]:
            notes.append("On a sample the fit was not clearly better, so Ward's vectors are kept.")
        if self._norms.divides_all(radius):
            notes.append(
                f"Scores are divided by {radius:.3g}, which adds to Mean Error but changes no "
                "ranking. Add documents only through this run's profile (--save-profile)."
            )
        return notes

    def _drawn(self, document: np.ndarray, count: int, times: int = 1) -> tuple[Probes, Drawn]:
        tokens = directions(document)
        probes = self._probes or Probes.of_document(tokens)
        share = min(1, len(tokens) / count / _USUAL_CELL)
        common, variants, near, _ = self._effort
        amounts = common * share, max(1, variants * share), near * share
        return probes, probes.drawn(tokens, *(times * amount for amount in amounts))

    def _fitted(
        self, example: Example, trust: float, draw: Callable[[], tuple[Probes, Drawn]]
    ) -> _Fit:
        document, plan, count = example
        protect, is_unit = min(self.settings.protect, count), self._norms.normalises
        rows, scale = (directions(document), 1.0) if is_unit else scaled_down(document)
        if not trust:
            centres, means, cells = merged(rows, plan, count, protect)
            return _Fit(centres, means * np.float64(scale), cells)
        probes, (asked, common) = draw()
        geometry, groups = probes.geometry, grouped(asked)
        # Ward lengthens a mean. For the part that all tokens share, that only adds a bias.
        centres, means, cells = merged(rows, plan, count, protect, lift=1 - geometry.shared)
        targets, start = nearest(geometry.coloured(rows), groups)[0], geometry.coloured(means)
        pull = _PULL * (len(rows) / count / _USUAL_CELL) ** (1 + geometry.shared) / trust
        vectors = fit(start, protect, asked, groups, targets, self._effort.rounds, pull)
        upward = probes.origin * len(probes.origin)  # which raises every score by about 1
        level(vectors, protect, asked[:common], groups, targets, upward)
        return _Fit(centres, geometry.whitened(vectors) * np.float64(scale), cells)

    def _finished(self, radius: float, fitted: _Fit, example: Example) -> Reduction:
        vectors = self._norms.fitted(fitted.vectors, radius)
        if protect := min(self.settings.protect, example.kept):
            vectors[:protect] = self._norms.carried(example.document[:protect], radius)
        return Reduction(fitted.centres, vectors, fitted.cells)


def _chosen(
    verdicts: dict[Setting, Verdict], has_log: bool, shared: float, is_mixed: bool
) -> Setting:
    """The best setting that is safely better than the first, which is Ward's.

    :param is_mixed: some vectors stay undivided, and must gain little more on these than on Ward's.
    """
    first, ward = next(iter(verdicts.items()))
    least_gain = _LEAST_GAIN + (0 if has_log else _MORE_IN_CONE * shared)
    better = [
        (trust, radius)
        for (trust, radius), verdict in verdicts.items()
        if verdict.error < (1 - least_gain) * ward.error
        and (has_log or verdict.meanless_error < ward.meanless_error)
        and not (is_mixed and radius > 1 and verdict.match < 0.96 * ward.match)
    ]
    return min(better, key=lambda setting: verdicts[setting].error, default=first)
