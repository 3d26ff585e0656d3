"""Refit: take Ward's cells, then move each cell's vector to where it best restores MaxSim."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from voroprune.core.collection import row_norms
from voroprune.core.parallel import Workers
from voroprune.core.ragged import Ragged
from voroprune.errors import InputError
from voroprune.kernels.cpu.nearest import nearest
from voroprune.kernels.cpu.products import grouped
from voroprune.kernels.cpu.rows import directions, scaled_down, widened
from voroprune.methods import EFFORTS, NORMS
from voroprune.methods.base import (
    Corpus,
    Example,
    Method,
    Plan,
    Reduction,
    Settings,
    Storing,
    is_array,
    require_choice,
)
from voroprune.methods.merging import merged
from voroprune.methods.refit.check import Check, HeldOut, Verdict, halves
from voroprune.methods.refit.fit import fit, level
from voroprune.methods.refit.geometry import Geometry
from voroprune.methods.refit.later import neutral_probes, stretch_for
from voroprune.methods.refit.migration import SPREAD, earlier_plan
from voroprune.methods.refit.norms import AUTO, Norms
from voroprune.methods.refit.pool import pool_size
from voroprune.methods.refit.probes import TOKEN_CLOUD, Drawn, Probes
from voroprune.methods.ward import ward_plan


class Effort(NamedTuple):
    """How many probes of each kind a token gets, and how many rounds the fit takes."""

    common: float
    variants: float
    near: float
    rounds: int

    def without_pool(self) -> "Effort":
        return Effort(2 * self.common, self.variants + self.near, 0, self.rounds)


_EFFORTS = {"fast": Effort(0.5, 2, 0, 1), "normal": Effort(1, 1, 3, 2), "high": Effort(4, 2, 8, 4)}

_OWN_ARRAYS = {"norms", "axis", "trust", "radius", SPREAD}
_USUAL_CELL = 8  # tokens for each vector; smaller cells need fewer probes
_FEWEST_DOCUMENTS = 8  # with fewer, the mean reflects their subject and not the model

_PULL = 1.5
"""The ridge penalty toward Ward's vector in a usual cell. It grows with the cell's size, as the
probes do, and in a narrow cone up to its square, since wrong probes cost more there."""
_TRUSTS, _TRUSTS_WITH_LOG = (0.0, 0.25, 1.0), (0.0, 0.5, 2.0)
"""A run chooses one of these trusts. The pull is divided by it, so 0 leaves Ward's vectors."""
_LEAST_GAIN, _MORE_IN_CONE = 0.1, 0.2
"""How much of Ward's error a fit must remove, since probes are only a guess at queries."""


Setting = tuple[float, float]
"""A trust and a radius."""


class _Fit(NamedTuple):
    """A document's cells, with vectors of any length.

    :param mean: the mean token of the corpus, at the document's scale.
    """

    centres: np.ndarray
    vectors: np.ndarray
    cells: np.ndarray
    mean: np.ndarray | float = 0.0

    def stretched(self, share: float) -> "_Fit":
        return self._replace(vectors=self.vectors + share * (self.vectors - self.mean))


class Refit(Method):
    options: ClassVar = {"norms": None, "probes": None, "effort": None}
    merges = takes_queries = True

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        super().__init__(settings, learned, corpus)
        self._effort = _effort_of(settings)
        if TOKEN_CLOUD in learned:
            self._effort = self._effort.without_pool()
        self._norms = Norms(str(learned["norms"]), learned["axis"])
        self._probes = Probes.from_arrays(learned) if "origin" in learned else None

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        super().check_options(options)
        require_choice("effort", options["effort"], EFFORTS)
        if isinstance(options["probes"], int):
            raise InputError(
                "the method 'refit' takes a query log as probes, not a count; set effort, or "
                "choose the method 'voronoi'"
            )

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, workers: Workers) -> dict[str, np.ndarray]:
        rng, width = np.random.default_rng(settings.seed), max(1, corpus.width)
        empty, drawn = np.empty((0, width), np.float32), partial(_unit_sample, rng)
        logs = [
            drawn(log) for log in (settings.options["probes"], corpus.queries) if log is not None
        ]
        log = drawn(np.concatenate([empty, *logs]))
        tokens = drawn(corpus.sample.values) if len(corpus.sample) else np.ones((1, width), "f4")
        geometry, axis = Geometry.of(tokens)
        norms = corpus.norms(settings)
        has_no_corpus = len(corpus.sample) < (1 if logs else _FEWEST_DOCUMENTS)
        # Protected tokens must stay as they are, and a few documents are likely to join others.
        keeps_scale = settings.protect or has_no_corpus or corpus.keeps_scale
        may_fold = norms == "unit" and not settings.options["norms"] and not keeps_scale
        learned = {"norms": np.array(AUTO if may_fold else norms), "axis": axis}
        if has_no_corpus:
            return learned
        has_pool = _effort_of(settings).near > 0
        return learned | Probes.of(geometry, tokens, log, has_pool, rng, workers).arrays()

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
            and is_array(learned.get("stretch", np.zeros(())), (), np.float64)
            and (learned.keys() <= _OWN_ARRAYS or Probes.are_sound(learned, width))
        )

    @classmethod
    def holds_vectors(cls, settings: Settings, learned: Mapping[str, np.ndarray]) -> bool:
        return "tokens" in learned or settings.options["probes"] is not None

    def portable(
        self, examples: Sequence[Example], workers: Workers
    ) -> tuple[Settings, dict[str, np.ndarray]]:
        settings, trust = self.settings.without_probes(), float(self.learned["trust"])
        learned = {name: array for name, array in self.learned.items() if name in _OWN_ARRAYS}
        if not self._probes or not trust:
            return settings, learned
        learned |= self._probes.portable_arrays()
        if not (examples := [each for each in examples if each.kept < len(each.document)]):
            return settings, learned
        later = Refit(settings, learned, Corpus(Ragged.of([], np.float32), 0, False))
        radius = float(self.learned["radius"])

        def fit_both(example: Example) -> tuple[np.ndarray, _Fit, _Fit]:
            document, _, count = example
            neutral = neutral_probes(*self._drawn(document, count, 2), directions(document))
            return neutral, self._fit(example), later._fit(example)

        neutral, own_fits, fits = zip(*workers.map(fit_both, examples), strict=True)

        def score(fits: Sequence[_Fit], stretch: float) -> float:
            total = 0.0
            for probes, fitted, example in zip(neutral, fits, examples, strict=True):
                vectors = self._norms.fitted(fitted.stretched(stretch).vectors, radius)
                total += (probes @ self._protected(vectors, example, radius).T).max(axis=1).mean()
            return total

        stretch = stretch_for(score(own_fits, 0), partial(score, fits))
        return settings, learned | {"stretch": np.array(stretch)}

    @classmethod
    def restored(
        cls, settings: Settings, learned: dict[str, np.ndarray], corpus: Corpus, workers: Workers
    ) -> dict[str, np.ndarray]:
        """Rebuild the probes from corpus tokens, which restores the first run's scale of scores.

        That is not possible if the first run had queries too.
        """
        has_no_corpus = len(corpus.sample) < _FEWEST_DOCUMENTS
        if learned.get("log_count", 1) or SPREAD in learned or has_no_corpus:
            return learned
        rng, geometry = np.random.default_rng(settings.seed), Probes.from_arrays(learned).geometry
        tokens = _unit_sample(rng, corpus.sample.values)
        has_pool = _effort_of(settings).near > 0
        own = {name: learned[name] for name in _OWN_ARRAYS & learned.keys()}
        return own | Probes.of(geometry, tokens, tokens[:0], has_pool, rng, workers).arrays()

    @property
    def norms(self) -> str:
        radius = float(self.learned["radius"])
        if radius == np.inf:
            return "free"
        return "folded" if self._norms.divides_all(radius) else "unit"

    @property
    def folding_axis(self) -> np.ndarray | None:
        return self._norms.axis if self.norms == "folded" else None

    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan:
        if SPREAD in self.learned:
            rows = directions(document) if self._norms.normalises else document
            return earlier_plan(rows, float(self.learned[SPREAD]), self.settings.protect)
        return ward_plan(document, self.settings.protect)

    def calibrate(
        self, examples: Sequence[Example], workers: Workers, stored: Storing
    ) -> dict[str, float]:
        """Choose the trust and the radius that do best on held-out probes, once stored."""
        if not examples:
            return {"trust": 1.0, "radius": np.inf if self._norms.name == "free" else 1.0}
        longest = max(row_norms(example.document).max() for example in examples)
        norms, has_log = self._norms, bool(self._probes and len(self._probes.log))
        unit = 1.0 if norms.normalises else longest
        trusts = _TRUSTS_WITH_LOG if has_log else _TRUSTS

        def fit_each_trust(example: Example) -> tuple[HeldOut, list[_Fit]]:
            probes, drawn = self._drawn(example.document, example.kept, 2)
            training, held_out = halves(drawn)
            fits = [self._fitted(example, trust, lambda: (probes, training)) for trust in trusts]
            return HeldOut.of(held_out, probes), fits

        held, versions = zip(*workers.map(fit_each_trust, examples), strict=True)
        documents = [example.document for example in examples]
        check = Check(held, map(directions, documents) if norms.normalises else documents, unit)
        verdicts, mean_scores = {}, {}
        for trust, fits in zip(trusts, zip(*versions, strict=True), strict=True):
            vectors = [fitted.vectors for fitted in fits]
            mean_scores[trust] = check(vectors, unit).mean_score
            gain = mean_scores[trust] / mean_scores[0] if mean_scores[0] > 0 else 1
            for radius in norms.radii(np.concatenate(vectors), longest, gain):
                small = stored(list(map(partial(self._finished, radius), fits, examples)))
                verdicts[trust, radius] = check(small, unit if radius == np.inf else 1)
        shared = self._probes.geometry.shared if self._probes else 0
        trust, radius = _best_setting(verdicts, has_log, shared, is_mixed=norms.name == "unit")
        return {"trust": trust, "radius": radius}

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        fitted = self._fit(example := Example(document, plan, count))
        if "stretch" in self.learned:
            fitted = fitted.stretched(float(self.learned["stretch"]))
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
                "ranking. Later documents must be shrunk alike."
            )
        return notes

    def _fit(self, example: Example) -> _Fit:
        draw = partial(self._drawn, example.document, example.kept)
        return self._fitted(example, float(self.learned["trust"]), draw)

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
        probes, (queries, common) = draw()
        geometry, groups = probes.geometry, grouped(queries)
        # Ward lengthens a mean. For the part that all tokens share, that only adds a bias.
        centres, means, cells = merged(rows, plan, count, protect, lift=1 - geometry.shared)
        targets, start = nearest(geometry.coloured(rows), groups)[0], geometry.coloured(means)
        pull = _PULL * (len(rows) / count / _USUAL_CELL) ** (1 + geometry.shared) / trust
        vectors = fit(start, protect, queries, groups, targets, self._effort.rounds, pull)
        upward = probes.origin * len(probes.origin)  # which raises every score by about 1
        level(vectors, protect, queries[:common], groups, targets, upward)
        factor = np.float64(scale)
        return _Fit(centres, geometry.whitened(vectors) * factor, cells, geometry.mean * factor)

    def _finished(self, radius: float, fitted: _Fit, example: Example) -> Reduction:
        vectors = self._protected(self._norms.fitted(fitted.vectors, radius), example, radius)
        return Reduction(fitted.centres, vectors, fitted.cells)

    def _protected(self, vectors: np.ndarray, example: Example, radius: float) -> np.ndarray:
        if protect := min(self.settings.protect, example.kept):
            vectors[:protect] = self._norms.carried(example.document[:protect], radius)
        return vectors


def _effort_of(settings: Settings) -> Effort:
    return _EFFORTS[settings.options["effort"] or "normal"]


def _unit_sample(rng: np.random.Generator, vectors: np.ndarray) -> np.ndarray:
    chosen = rng.permutation(len(vectors))[: pool_size(vectors.shape[1])]
    return directions(widened(vectors[chosen]))


def _best_setting(
    verdicts: dict[Setting, Verdict], has_log: bool, shared: float, is_mixed: bool
) -> Setting:
    """Return the best setting that is safely better than the first, which is Ward's.

    :param is_mixed: some vectors are not divided by the radius, so the others' best scores must
        stay near Ward's.
    """
    first, ward = next(iter(verdicts.items()))
    least_gain = _LEAST_GAIN + (0 if has_log else _MORE_IN_CONE * shared)
    better = [
        (trust, radius)
        for (trust, radius), verdict in verdicts.items()
        if verdict.error < (1 - least_gain) * ward.error
        and (has_log or verdict.centred_error < ward.centred_error)
        and not (is_mixed and radius > 1 and verdict.match < 0.96 * ward.match)
    ]
    return min(better, key=lambda setting: verdicts[setting].error, default=first)
