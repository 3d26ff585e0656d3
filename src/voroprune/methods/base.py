"""The interface of a method: it learns from a sample, ranks documents, and reduces them."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from voroprune.core.collection import are_unit, row_norms
from voroprune.core.parallel import Workers
from voroprune.core.ragged import Ragged
from voroprune.errors import InputError
from voroprune.kernels.cpu.rows import directions
from voroprune.kernels.gpu import is_gpu
from voroprune.methods import METHODS, NORMS, gpu_method
from voroprune.methods.checks import plan_fault, reduction_fault

_PIECE_ROWS = 4096

WHOLE_SHARD = 1 << 30
"""As `piece_rows`, this asks for a shard at once, however many batches it is read in."""


@dataclass(frozen=True, eq=False)
class Settings:
    """A method by name, and all that decides how it ranks and reduces a document.

    :param protect: how many leading tokens of a document stay as they are.
    :param options: a value for each of the method's own `Method.options`.
    :param kind: the method's class. It is None for an outside method that only a profile has named.
    """

    method: str
    seed: int = 0
    protect: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    kind: "type[Method] | None" = field(default=None, repr=False)

    @property
    def is_outside(self) -> bool:
        return self.method not in METHODS

    @property
    def relu(self) -> bool:
        """Whether a negative score counts as 0, which Mean Error must then follow."""
        return bool(self.options.get("relu"))

    def method_class(self, device: str = "cpu") -> "type[Method]":
        if self.kind is None:
            raise InputError(
                f"the profile was made with the outside method {self.method!r}, and a profile "
                "never runs code by itself; if you trust that method, name it with --method"
            )
        return gpu_method(self.method) if is_gpu(device) else self.kind

    def as_dict(self) -> dict[str, Any]:
        return {"method": self.method, "seed": self.seed, "protect": self.protect, **self.options}

    def without_probes(self) -> "Settings":
        return replace(
            self, options={o: None if o == "probes" else v for o, v in self.options.items()}
        )

    def to_record(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the settings as JSON fields, and the probes apart if they are an array."""
        if isinstance(probes := self.options.get("probes"), np.ndarray):
            return self.without_probes().as_dict(), {"probes": probes}
        return self.as_dict(), {}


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
        """Choose the lengths of merged vectors. Unit stays unit, as a store may normalise."""
        is_unit = self.metric == "cosine" or (self.is_unit and self.metric != "dot")
        return settings.options["norms"] or ("unit" if is_unit else "free")

    @property
    def width(self) -> int:
        return self.sample.values.shape[1]


class Plan(NamedTuple):
    """The steps by which one document goes down to a single vector.

    :param order: every row, first removed first. Protected rows come last.
    :param costs: the cost of each step, in sorted order; infinite where a row is never removed.
    :param heirs: for a method that merges, the row that takes over at each step. The last entry
        is not used, and may be any row.
    """

    order: np.ndarray
    costs: np.ndarray
    heirs: np.ndarray | None = None


@dataclass(frozen=True)
class Plans:
    """The plans of many documents, end to end. Those of a large collection are backed by files."""

    order: Ragged
    costs: Ragged
    heirs: Ragged | None = None

    def __getitem__(self, document: int) -> Plan:
        return next(self.of(np.array([document])))

    def of(self, indices: np.ndarray) -> Iterator[Plan]:
        """Yield copies, which hold on to nothing large."""
        parts = [p.take(indices) for p in (self.order, self.costs, self.heirs) if p is not None]
        return map(Plan, *(Ragged(np.array(part.values), part.lengths) for part in parts))


class Reduction(NamedTuple):
    """One document, made smaller.

    :param rows: in sorted order, the index of each vector's row, or of its most central one.
    :param vectors: the new vectors, unless they are those rows as they were.
    :param members: for a method that merges, the index of the vector that stands for each row.
    """

    rows: np.ndarray
    vectors: np.ndarray | None = None
    members: np.ndarray | None = None


class Example(NamedTuple):
    """A document with its plan, and the number of vectors that the budget leaves it."""

    document: np.ndarray
    plan: Plan
    kept: int


Storing = Callable[[list[Reduction]], Ragged]
"""Turns a reduction of each example into the vectors that the target would give back."""


class Method:
    """A way to shrink documents. A subclass needs only `rank`; `Scorer` is simpler still.

    Documents arrive without padding and not empty, as float32 or float64, from many threads. A
    result may depend on the settings, on what was learned and on that document alone.

    >>> class Thin(Method):  # keeps every second token for as long as it can
    ...     def rank(self, document):
    ...         costs = np.arange(len(document)) % 2.0
    ...         order = np.argsort(costs, kind="stable")
    ...         return Plan(order, np.append(costs[order[:-1]], np.inf))
    >>> import voroprune
    >>> voroprune.shrink([np.eye(6)], keep=0.5, method=Thin).positions[0].tolist()
    [1, 3, 5]
    """

    options: ClassVar[Mapping[str, Any]] = {}
    """The method's own keywords of `shrink`, with their defaults. A profile stores them as JSON."""

    needs: ClassVar[tuple[str, ...]] = ()
    """The names of the token data that `rank` gets after the document."""

    own_cut: ClassVar[float | None] = None
    """With no budget, removals that cost less than this are made."""

    merges: ClassVar[bool] = False
    """Whether plans have `heirs`, and reductions have `vectors` and `members`."""

    takes_queries: ClassVar[bool] = False
    """Whether `learn` makes use of `Corpus.queries`."""

    ranks_by_probes: ClassVar[bool] = False
    """Whether costs change with the probes, so that `portable` needs a cut of its own."""

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        self.settings = settings
        self.learned = dict(learned)
        self.calibration: tuple[float, ...] = ()

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        """Raise an `InputError` at a value that the method cannot take."""
        require_choice("norms", options.get("norms"), NORMS)

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, workers: Workers) -> dict[str, np.ndarray]:
        """Return what the method needs of the corpus. A profile keeps it for later documents."""
        return {}

    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan:
        """Return the plan of an (m, d) document, with m entries in each of its arrays."""
        raise InputError(f"the method {self.settings.method!r} must define rank or rank_batch")

    def rank_batch(self, documents: Ragged, *token_data: Ragged) -> Plans:
        plans: list[Any] = [self.rank(*parts) for parts in zip(documents, *token_data, strict=True)]
        if self.settings.is_outside:
            for plan, length in zip(plans, documents.lengths.tolist(), strict=True):
                self._refuse("rank", plan_fault(plan, length, self.settings.protect, self.merges))
        types = (np.int64, documents.values.dtype, np.int64)[: 3 if self.merges else 2]
        return Plans(*(Ragged.of([p[i] for p in plans], dtype) for i, dtype in enumerate(types)))

    def calibrate(
        self, examples: Sequence[Example], workers: Workers, stored: Storing
    ) -> dict[str, float]:
        """Return the values that depend on the budget. `reduce` finds them in `learned`."""
        return {}

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        """Shrink a document to `count` vectors. By default, the plan's last rows stay."""
        return Reduction(np.sort(plan.order[-count:]))

    def reduce_batch(self, examples: Sequence[Example]) -> list[Reduction]:
        reductions = [self.reduce(*example) for example in examples]
        if self.settings.is_outside:
            for reduction, (document, _, count) in zip(reductions, examples, strict=True):
                self._refuse("reduce", reduction_fault(reduction, document, count, self.merges))
        return reductions

    def carried(self, rows: np.ndarray) -> np.ndarray:
        """Return what becomes of rows that are not reduced: protected ones, or a short document."""
        return rows

    def notes(self) -> list[str]:
        """Return what the report should tell the user about this run."""
        return []

    @property
    def norms(self) -> str | None:
        """The lengths that vectors get: `unit`, `folded` or `free`; None if they keep theirs."""
        return None

    @property
    def folding_axis(self) -> np.ndarray | None:
        return None

    # The next four serve profiles.

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        """Check learned arrays that come from a file, since kernels check no index."""
        return True

    @classmethod
    def holds_vectors(cls, settings: Settings, learned: Mapping[str, np.ndarray]) -> bool:
        """Say whether it learned corpus or query vectors, which `portable` must replace."""
        return False

    def portable(
        self, examples: Sequence[Example], workers: Workers
    ) -> tuple[Settings, dict[str, np.ndarray]]:
        """Return settings and arrays that give like results, with stand-ins for those vectors."""
        return self.settings, self.learned

    @classmethod
    def restored(
        cls, settings: Settings, learned: dict[str, np.ndarray], corpus: Corpus, workers: Workers
    ) -> dict[str, np.ndarray]:
        """Return portable arrays with the vectors of this corpus in place of their stand-ins."""
        return learned

    # The rest serve the pipeline.

    def calibrated(self, examples: Sequence[Example], workers: Workers, stored: Storing) -> Self:
        """Return a copy that has learned what `calibrate` finds."""
        method, values = copy(self), self.calibrate(examples, workers, stored)
        method.learned = self.learned | {name: np.array(value) for name, value in values.items()}
        method.calibration = tuple(map(float, values.values()))
        return method

    def piece_rows(self, fair_share: int) -> int:
        """Return how many vectors a worker should take at once."""
        probes = self.settings.options.get("probes")
        slowness = 1 + (len(probes) if isinstance(probes, np.ndarray) else probes or 0) // 20_000
        return min(1 + _PIECE_ROWS // slowness, fair_share)

    def code(self) -> object:
        """Return a key that changes when an outside method is edited, to void its checkpoints."""
        if not self.settings.is_outside:
            return type(self).__name__
        with suppress(OSError, TypeError):
            return inspect.getsource(inspect.getmodule(type(self)) or type(self))
        return id(type(self))

    def _refuse(self, function: str, fault: str | None) -> None:
        if fault:
            raise InputError(f"the method {self.settings.method!r}: {function} must return {fault}")


def require_choice(option: str, value: object, choices: Sequence[str]) -> None:
    if value not in (None, *choices):
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}")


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
