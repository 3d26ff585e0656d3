"""What every method is: learn from a sample, rank one document, reduce one document."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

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


class Corpus(NamedTuple):
    """What a method may know of the whole collection.

    :param sample: non-empty documents without padding, chosen and ordered by their content.
    :param longest: the most vectors in one document.
    """

    sample: Ragged
    longest: int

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

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus) -> dict[str, np.ndarray]:
        """What a profile must record, for later documents to be treated alike."""
        return {}

    @abstractmethod
    def rank(self, document: np.ndarray) -> Plan: ...

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        return Reduction(np.sort(plan.order[-count:]))

    def notes(self) -> list[str]:
        """What the report should tell the user about this run."""
        return []
