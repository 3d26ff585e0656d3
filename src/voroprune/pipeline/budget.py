"""Budgets turn the cost of each removal into a number of vectors for each document."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from voroprune.core.ragged import Ragged
from voroprune.errors import InputError, require_whole
from voroprune.kernels.cpu import kernel

GOALS = ("keep", "max_error", "size", "min_overlap", "min_ndcg")
"""The budgets that set the cut. One at most may be given."""

_DIGIT_BITS = 16


@dataclass(frozen=True)
class Budget:
    """How much to keep. The limits for each document take priority over the goal."""

    keep: float | None = None
    max_error: float | None = None
    per_doc: bool = False
    min_per_doc: int = 1
    max_per_doc: int | None = None
    size: int | None = None
    min_overlap: float | None = None
    min_ndcg: float | None = None
    max_doc_error: float | None = None

    @property
    def goals(self) -> list[str]:
        return [name for name in GOALS if getattr(self, name) is not None]

    @property
    def is_search(self) -> bool:
        """Whether the cut has to be found by trials."""
        return self.goals not in ([], ["keep"])

    @property
    def is_quality(self) -> bool:
        return self.min_overlap is not None or self.min_ndcg is not None

    @property
    def keeps_all(self) -> bool:
        return self.keep == 1 and self.max_per_doc is None

    def check(self, protect: int, has_own_cut: bool = False) -> None:
        """Refuse a budget that is invalid, or missing when the method has no cut of its own."""
        if len(goals := self.goals) > 1:
            raise InputError(f"{goals[0]} and {goals[1]} are two budgets; give one")
        if not (goals or has_own_cut) and self.max_per_doc is self.max_doc_error is None:
            raise InputError(f"give a budget: {', '.join(GOALS)}, max_per_doc or profile")
        if self.keep is not None and not (_is_number(self.keep) and 0 < self.keep <= 1):
            raise InputError(
                f"keep must be a share above 0 and at most 1, not {self.keep!r}; "
                "0.25 keeps a quarter"
            )
        for name in ("max_error", "max_doc_error"):
            bound = getattr(self, name)
            if bound is not None and not (_is_number(bound) and bound >= 0):
                raise InputError(f"{name} must be a number of at least 0, not {bound!r}")
        for name in ("min_overlap", "min_ndcg"):
            share = getattr(self, name)
            if share is not None and not (_is_number(share) and 0 < share < 1):
                raise InputError(f"{name} must be a share above 0 and below 1, not {share!r}")
        if self.max_doc_error is not None and (self.is_search or self.max_per_doc):
            raise InputError("max_doc_error goes with keep or by itself; drop the other budget")
        if self.per_doc and self.keep is None:
            raise InputError("per_doc gives each document the same share; give keep as well")
        require_whole("min_per_doc", self.min_per_doc, 1)
        if self.max_per_doc is not None:
            require_whole("max_per_doc", self.max_per_doc, 1)
            if self.max_per_doc < max(self.min_per_doc, protect):
                raise InputError("max_per_doc is below min_per_doc or protect; raise it")

    def limits(self, lengths: np.ndarray, protect: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the fewest and the most vectors that each document may keep."""
        longest = int(lengths.max(initial=0))
        fewest = np.minimum(lengths, min(longest, max(self.min_per_doc, protect)))
        most = np.minimum(lengths, min(longest, self.max_per_doc or longest))
        if self.per_doc and self.keep is not None:
            fewest = most = np.clip(share_of(lengths, self.keep), fewest, most)
        return fewest, most


class Cut(NamedTuple):
    """A corpus-wide threshold: every removal that is cheaper than `cost` is made.

    Of those that cost exactly as much, documents whose digest is below `digest` make all, and
    those with that digest make `ties`. So a document's result depends on its content alone.
    """

    cost: float = -math.inf
    digest: int = 0
    ties: int = 0


class Choice(NamedTuple):
    """A cut, with what the report should say of how it was chosen."""

    cut: Cut
    remarks: tuple[str, ...] = ()
    is_met: bool = True


class Removals:
    """All the removals that a budget allows in a corpus.

    :param costs: for each document, the sorted cost of having one vector fewer.
    :param floors: what each document must keep, besides what the budget's limits say.
    """

    def __init__(
        self,
        costs: Ragged,
        digests: np.ndarray,
        budget: Budget,
        protect: int,
        floors: np.ndarray | int = 0,
    ) -> None:
        self._costs = costs
        self._digests = digests
        self._budget = budget
        limits = budget.limits(costs.lengths, protect)
        self.fewest, self.most = (np.maximum(limit, floors) for limit in limits)

    def direct_cut(self, own_cut: float | None = None) -> Cut:
        """Return the cut of a budget that needs no search. A method may have its `own_cut`."""
        budget = self._budget
        if budget.keep is not None:
            return self.cut_at(budget.keep)
        if budget.max_doc_error is not None:
            return Cut(math.inf)
        return Cut() if own_cut is None or budget.max_per_doc else Cut(own_cut)

    def cut_at(self, share: float) -> Cut:
        return self.cut_for(int(share_of(self._costs.lengths.sum(), share)))

    def counts(self, cut: Cut) -> np.ndarray:
        """Return how many vectors each document keeps at this cut."""
        without_ties, with_ties = self._left(cut.cost, True), self._left(cut.cost, False)
        some_ties = np.maximum(with_ties - cut.ties, without_ties)
        digest = np.uint64(cut.digest)
        return np.select(
            [self._digests < digest, self._digests == digest], [without_ties, some_ties], with_ties
        )

    def cut_for(self, total: int) -> Cut:
        """Return the cut that keeps `total` vectors, or as near as floors and caps allow.

        Identical documents are cut alike, which may take a few more.
        """
        total = max(total, int(self.fewest.sum()))
        if total >= self.most.sum():
            return Cut()
        cost = self._nth_cost(int(self.most.sum()) - total)
        with_ties = self._left(cost, False)
        ties = with_ties - self._left(cost, True)
        digests, first, copies = np.unique(self._digests[ties > 0], True, return_counts=True)
        offered = ties[ties > 0][first] * copies
        excess = with_ties.sum() - total - (np.cumsum(offered) - offered)
        last = np.flatnonzero(excess > 0)[-1]
        return Cut(cost, int(digests[last]), int(-(-excess[last] // copies[last])))

    def _nth_cost(self, place: int) -> float:
        """Return the cost at this place, counted from 1, among the optional removals' costs.

        Read as a sign and a magnitude, the bits of floats sort as they do. Each pass counts the
        values of the next 16 bits. Those counts add up over any split of the corpus, and nothing
        else is held.
        """
        costs = np.asarray(self._costs.values)
        bits = costs.view(f"i{costs.itemsize}")
        starts, stops = self._costs.offsets[1:] - self.most, self._costs.offsets[1:] - self.fewest
        top, known = 8 * costs.itemsize - _DIGIT_BITS, 0
        for shift in range(top, -1, -_DIGIT_BITS):
            # The lowest value that the bits down to here can have, given those above them.
            least = -(1 << _DIGIT_BITS - 1) if shift == top else known << _DIGIT_BITS
            magnitude = np.iinfo(bits.dtype).max
            reached = np.cumsum(_digit_counts(bits, starts, stops, magnitude, least, shift))
            digit = int(np.searchsorted(reached, place))
            place -= int(reached[digit - 1]) if digit else 0
            known = least + digit
        return math.copysign(float(np.array(abs(known), bits.dtype).view(costs.dtype)), known)

    def _left(self, cost: float, removes_ties: bool) -> np.ndarray:
        left = _count_costlier(
            np.asarray(self._costs.values), self._costs.offsets, float(cost), removes_ties
        )
        return np.clip(left, self.fewest, self.most)


def share_of(total: np.ndarray | int, share: float) -> np.ndarray:
    """Return that share of the total, rounded to a whole number with halves up."""
    return np.floor(np.multiply(total, float(share)) + 0.5).astype(np.int64)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@kernel
def _digit_counts(
    bits: np.ndarray, starts: np.ndarray, stops: np.ndarray, magnitude: int, least: int, shift: int
) -> np.ndarray:
    counts = np.zeros(1 << _DIGIT_BITS, np.int64)
    for document, start in enumerate(starts):
        for value in bits[start : stops[document]]:
            leading = (value if value >= 0 else -(value & magnitude)) >> shift
            if least <= leading < least + len(counts):
                counts[leading - least] += 1
    return counts


@kernel
def _count_costlier(
    costs: np.ndarray, offsets: np.ndarray, cost: float, strictly: bool
) -> np.ndarray:
    """Count how many of each document's sorted costs reach `cost`."""
    counts = np.empty(len(offsets) - 1, np.int64)
    for document in range(len(counts)):
        low, high = offsets[document], offsets[document + 1]
        while low < high:
            middle = (low + high) // 2
            if costs[middle] < cost or (strictly and costs[middle] == cost):
                low = middle + 1
            else:
                high = middle
        counts[document] = offsets[document + 1] - low
    return counts
