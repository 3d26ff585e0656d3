"""What every method is: learn from a sample, rank one document, reduce one document."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from voroprune.core.collection import are_unit, row_norms
from voroprune.core.parallel import Workers
from voroprune.core.ragged import Ragged
from voroprune.errors import InputError
from voroprune.kernels.cpu.rows import directions

_PIECE_ROWS = 4096

WHOLE_SHARD = 1 << 30
"""As `piece_rows`, this asks for a shard at once, however many batches it is read in."""


@dataclass(frozen=True, eq=False)
class Settings:
    """The options that decide how a document is ranked and reduced."""

    method: str | None = None
    probes: int | np.ndarray | None = None
    seed: int = 0
    protect: int = 0
    relu: bool = False
    step_size: int = 1
    norms: str | None = None
    effort: str | None = None
    beam_width: int | None = None
    stopwords: list[str] | None = None


class Corpus(NamedTuple):
    """What a method may know of the whole collection.

    :param sample: non-empty documents without padding, chosen and ordered by their content.
    :param longest: the most vectors in one document.
    :param is_unit: whether the vectors have length 1, or nearly.
    :param metric: how the store that gets the result scores, if that is known.
    :param frequencies: for a method that needs token ids: each id, and how many documents have it.
    :param queries: the vectors of the user's queries that a method may learn from.
    :param keeps_scale: the budget bounds errors in scores, so they must not all be divided.
    """

    sample: Ragged
    longest: int
    is_unit: bool
    metric: str | None = None
    frequencies: np.ndarray = np.empty((2, 0), np.int64)
    vocabulary: Mapping[int, str] | None = None
    queries: np.ndarray | None = None
    keeps_scale: bool = False

    def norms(self, settings: Settings) -> str:
        """Unit vectors stay so if their store is unknown, since it may normalise them."""
        is_unit = self.metric == "cosine" or (self.is_unit and self.metric != "dot")
        return settings.norms or ("unit" if is_unit else "free")

    @property
    def width(self) -> int:
        return self.sample.values.shape[1]


class Plan(NamedTuple):
    """One document's way down to a single vector.

    :param order: every row, first removed first. Protected rows come last.
    :param costs: the rising cost of each step; infinite where a row is never removed.
    :param heirs: for a method that merges, the row that takes over at each step.
    """

    order: np.ndarray
    costs: np.ndarray
    heirs: np.ndarray | None = None


class Reduction(NamedTuple):
    """One document, made smaller.

    :param rows: in rising order, the row that each vector is, or is most central to it.
    :param vectors: the new vectors, unless they are those rows as they were.
    :param members: for a method that merges, the vector that stands for each row.
    """

    rows: np.ndarray
    vectors: np.ndarray | None = None
    members: np.ndarray | None = None


class Example(NamedTuple):
    """A sampled document, with the number of vectors that the budget leaves it."""

    document: np.ndarray
    plan: Plan
    kept: int


Storing = Callable[[list[Reduction]], Ragged]
"""Turns a reduction of each example into the vectors that the target would give back."""


class Method(ABC):
    """Documents arrive without padding and not empty, as float32 or float64, from many threads.

    A result may depend on the settings, on what was learned and on that document alone.
    """

    options: ClassVar[tuple[str, ...]] = ()
    """The settings that apply, besides `seed` and `protect`."""

    needs: ClassVar[tuple[str, ...]] = ()
    """The token data that `rank` gets after the document."""

    own_cut: ClassVar[float | None] = None
    """With no budget, removals that cost less than this are made."""

    merges: ClassVar[bool] = False

    takes_queries: ClassVar[bool] = False
    """Whether `learn` makes use of `Corpus.queries`."""

    ranks_by_probes: ClassVar[bool] = False
    """Whether costs change with the probes, and so in `portable`."""

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        self.settings = settings
        self.learned = dict(learned)
        self.calibration: tuple[float, ...] = ()

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, pool: Workers) -> dict[str, np.ndarray]:
        """What a profile must record, for later documents to be treated alike."""
        return {}

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        """Whether arrays from a file are such as `learn` gives. Kernels check no index."""
        return True

    @classmethod
    def holds_vectors(cls, settings: Settings, learned: Mapping[str, np.ndarray]) -> bool:
        """Whether corpus or query vectors are among these. If so, the method has `portable`."""
        return False

    def portable(
        self, examples: Sequence[Example], pool: Workers
    ) -> tuple[Settings, dict[str, np.ndarray]]:
        """Settings and arrays that give like results, with stand-ins for those vectors."""
        return self.settings, self.learned

    @classmethod
    def restored(
        cls, settings: Settings, learned: dict[str, np.ndarray], corpus: Corpus, pool: Workers
    ) -> dict[str, np.ndarray]:
        """Portable arrays, with the vectors of this full corpus in place of their stand-ins."""
        return learned

    @property
    def norms(self) -> str | None:
        """The lengths that vectors get: `unit`, `folded` or `free`; None if they keep theirs."""
        return None

    @property
    def folding_axis(self) -> np.ndarray | None:
        return None

    @abstractmethod
    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan: ...

    def rank_all(self, documents: Ragged, *token_data: Ragged) -> list[Plan]:
        return [self.rank(*parts) for parts in zip(documents, *token_data, strict=True)]

    def reduce_all(self, examples: Sequence[Example]) -> list[Reduction]:
        return [self.reduce(*example) for example in examples]

    def piece_rows(self, fair_share: int) -> int:
        """How many vectors a worker should take at once."""
        probes = self.settings.probes
        slowness = 1 + (len(probes) if isinstance(probes, np.ndarray) else probes or 0) // 20_000
        return min(1 + _PIECE_ROWS // slowness, fair_share)

    def calibrated(self, examples: Sequence[Example], pool: Workers, stored: Storing) -> Self:
        """A copy that has learned what `calibrate` finds."""
        method, found = copy(self), self.calibrate(examples, pool, stored)
        method.learned = self.learned | {name: np.array(value) for name, value in found.items()}
        method.calibration = tuple(map(float, found.values()))
        return method

    def calibrate(
        self, examples: Sequence[Example], pool: Workers, stored: Storing
    ) -> dict[str, float]:
        """What depends on the budget. `reduce` finds it in `learned`."""
        return {}

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        return Reduction(np.sort(plan.order[-count:]))

    def carried(self, rows: np.ndarray) -> np.ndarray:
        """What becomes of rows that are not reduced: protected ones, or a whole short document."""
        return rows

    def notes(self) -> list[str]:
        """What the report should tell the user about this run."""
        return []


def require_short(corpus: Corpus, limit: int, settings: Settings) -> None:
    if corpus.longest > limit:
        raise InputError(
            f"the method {settings.method!r} takes documents of up to {limit:,} vectors, and one "
            f"has {corpus.longest:,}; split it, or choose another method"
        )


def is_array(array: np.ndarray, shape: tuple[int, ...], *dtypes: type) -> bool:
    return array.shape == shape and array.dtype in dtypes and bool(np.isfinite(array).all())


def at_unit_length(rows: np.ndarray) -> np.ndarray:
    return rows if are_unit(row_norms(rows)) else directions(rows)
