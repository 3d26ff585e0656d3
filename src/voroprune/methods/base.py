"""What every method is: learn from a sample, rank one document, reduce one document."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from voroprune.collection import are_unit, row_norms
from voroprune.kernels.rows import directions
from voroprune.parallel import Workers
from voroprune.ragged import Ragged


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


class Corpus(NamedTuple):
    """What a method may know of the whole collection.

    :param sample: non-empty documents without padding, chosen and ordered by their content.
    :param longest: the most vectors in one document.
    :param is_unit: whether every vector has length 1.
    """

    sample: Ragged
    longest: int
    is_unit: bool

    def norms(self, settings: Settings) -> str:
        """Unit vectors stay so unless told otherwise, since their store may normalise them."""
        return settings.norms or ("unit" if self.is_unit else "free")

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


class Method(ABC):
    """Documents arrive without padding and not empty, as float32 or float64, from many threads.

    A result may depend on the settings, on what was learned and on that document alone.
    """

    options: ClassVar[tuple[str, ...]] = ()
    """The settings that apply, besides `seed` and `protect`."""

    merges: ClassVar[bool] = False

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        self.settings = settings
        self.learned = dict(learned)

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, pool: Workers) -> dict[str, np.ndarray]:
        """What a profile must record, for later documents to be treated alike."""
        return {}

    @abstractmethod
    def rank(self, document: np.ndarray) -> Plan: ...

    def calibrate(self, examples: Sequence[Example], pool: Workers) -> dict[str, float]:
        """What depends on the budget. It is added to `learned` before `reduce` is called."""
        return {}

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        return Reduction(np.sort(plan.order[-count:]))

    def carried(self, rows: np.ndarray) -> np.ndarray:
        """What becomes of rows that are not reduced: protected ones, or a whole short document."""
        return rows

    def notes(self, examples: Sequence[Example]) -> list[str]:
        """What the report should tell the user about this run."""
        return []


def at_unit_length(rows: np.ndarray) -> np.ndarray:
    return rows if are_unit(row_norms(rows)) else directions(rows)
