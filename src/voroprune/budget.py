"""Budgets turn the cost of each removal into a number of vectors for each document."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from voroprune.errors import InputError, require_whole
from voroprune.kernels import kernel
from voroprune.ragged import Ragged


@dataclass(frozen=True)
class Budget:
    """What the user asked for. The floor and the cap come before the share or the error."""

    keep: float | None = None
    max_error: float | None = None
    per_doc: bool = False
    min_per_doc: int = 1
    max_per_doc: int | None = None

    @property
    def keeps_all(self) -> bool:
        return self.keep == 1 and self.max_per_doc is None

    def check(self, protect: int) -> None:
        if self.keep is not None and self.max_error is not None:
            raise InputError("keep and max_error are two budgets; give one")
        if self.keep is None and self.max_error is None and self.max_per_doc is None:
            raise InputError("give a budget: keep, max_error, max_per_doc or profile")
        if self.keep is not None and not (_is_number(self.keep) and 0 < self.keep <= 1):
            raise InputError(
                f"keep must be a share above 0 and at most 1, not {self.keep!r}; "
                "0.25 keeps a quarter"
            )
        if self.max_error is not None and not (_is_number(self.max_error) and self.max_error >= 0):
            raise InputError(f"max_error must be a number of at least 0, not {self.max_error!r}")
        if self.per_doc and self.keep is None:
            raise InputError("per_doc gives each document the same share; give keep as well")
        require_whole("min_per_doc", self.min_per_doc, 1)
        if self.max_per_doc is not None:
            require_whole("max_per_doc", self.max_per_doc, 1)
            if self.max_per_doc < max(self.min_per_doc, protect):
                raise InputError("max_per_doc is below min_per_doc or protect; raise it")

    def limits(self, lengths: np.ndarray, protect: int) -> tuple[np.ndarray, np.ndarray]:
        """The fewest and the most vectors that each document may keep."""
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


class Removals:
    """Every removal on offer in a corpus.

    :param costs: for each document, the rising cost of having one vector fewer.
    """

    def __init__(self, costs: Ragged, digests: np.ndarray, budget: Budget, protect: int) -> None:
        self._costs = costs
        self._digests = digests
        self.fewest, self.most = budget.limits(costs.lengths, protect)

    def counts(self, cut: Cut) -> np.ndarray:
        """How many vectors each document keeps."""
        without_ties, with_ties = self._left(cut.cost, True), self._left(cut.cost, False)
        some_ties = np.maximum(with_ties - cut.ties, without_ties)
        digest = np.uint64(cut.digest)
        return np.select(
            [self._digests < digest, self._digests == digest], [without_ties, some_ties], with_ties
        )

    def cut_for(self, total: int) -> Cut:
        """The cut that keeps `total` vectors, or as near as floors and caps allow.

        Identical documents are cut alike, which may take a few more.
        """
        total = max(total, int(self.fewest.sum()))
        if total >= self.most.sum():
            return Cut()
        # Costs are not negative, so their bit patterns rise with them.
        low, high = 0, int(np.float64(np.inf).view(np.int64))
        while low < high:
            middle = (low + high) // 2
            if self._left(np.int64(middle).view(np.float64), True).sum() <= total:
                high = middle
            else:
                low = middle + 1
        cost = float(np.int64(low).view(np.float64))
        with_ties = self._left(cost, False)
        ties = with_ties - self._left(cost, True)
        digests, first, copies = np.unique(self._digests[ties > 0], True, return_counts=True)
        offered = ties[ties > 0][first] * copies
        excess = with_ties.sum() - total - (np.cumsum(offered) - offered)
        last = np.flatnonzero(excess > 0)[-1]
        return Cut(cost, int(digests[last]), int(-(-excess[last] // copies[last])))

    def _left(self, cost: float, removes_ties: bool) -> np.ndarray:
        left = _dearer(self._costs.values, self._costs.offsets, float(cost), removes_ties)
        return np.clip(left, self.fewest, self.most)


def share_of(total: np.ndarray | int, share: float) -> np.ndarray:
    """To the nearest whole number, halves up."""
    return np.floor(np.multiply(total, float(share)) + 0.5).astype(np.int64)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@kernel
def _dearer(costs: np.ndarray, offsets: np.ndarray, cost: float, strictly: bool) -> np.ndarray:
    """How many of each document's rising costs reach `cost`."""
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
