"""Each query with its real competitors: the documents that rank highest in the full collection.

Only those can reach the top ten of a shrunk version, short of severe damage. So the full
collection is scored once, and each smaller one on a small share of the pairs.
"""

from collections.abc import Iterable

import numpy as np

from voroprune.collection import Collection
from voroprune.evaluation.measures import NDCG, Evaluation, compare_hits, per_query, top_overlap
from voroprune.evaluation.questions import Questions
from voroprune.evaluation.search import Hits
from voroprune.kernels.maxsim import PairScorer
from voroprune.ragged import Ragged

DEEPEST = 1000
_SHALLOWEST = 100
PAIRS = 150_000

Scored = dict[str, np.ndarray]
"""The `places` of some pairs in the flattened hits, and their `scores`."""


def depth_for(queries: int, pairs: int = PAIRS) -> int:
    """How many competitors each of this many queries can afford."""
    return min(max(pairs // queries, _SHALLOWEST), DEEPEST)


class Contest:
    """:ivar numbers: those of all competitors, rising."""

    def __init__(self, questions: Questions, full: Hits) -> None:
        self.questions, self.full = questions, full
        queries, flat = questions.queries, full.top.ravel()
        self._scorer = PairScorer(
            queries.vectors, queries.lengths, np.result_type(queries.vectors, "f4")
        )
        places = np.argsort(flat, kind="stable")[np.count_nonzero(flat < 0) :]
        self.numbers, counts = np.unique(flat[places], return_counts=True)
        self._places = Ragged(places, counts)
        self._ndcg = per_query(full, queries, questions.labels)[NDCG] if questions.labels else None

    @property
    def notes(self) -> list[str]:
        if (depth := self.full.top.shape[1]) >= np.count_nonzero(self.full.lengths):
            return []
        return [f"Each query was scored on its {depth:,} best documents of the full collection."]

    def scored(self, batch: Collection, numbers: np.ndarray) -> Scored:
        """For shrunk documents without padding, and their numbers in the full collection."""
        found = np.minimum(np.searchsorted(self.numbers, numbers), len(self.numbers) - 1)
        rivals = np.flatnonzero(self.numbers[found] == numbers)
        places = self._places.take(found[rivals])
        queries = places.values // self.full.top.shape[1]
        return {
            "places": places.values,
            "scores": self._scorer(batch, rivals[places.owners()], queries),
        }

    def hits(self, parts: Iterable[Scored], lengths: np.ndarray) -> Hits:
        """Each query's competitors in their new order. Of equals the earlier wins, as in search."""
        scores = np.full(self.full.top.shape, -np.inf)
        for part in parts:
            scores.ravel()[part["places"]] = part["scores"]
        order = np.lexsort([self.full.top, -scores], axis=1)
        top = np.take_along_axis(np.where(scores > -np.inf, self.full.top, -1), order, 1)
        return self.full._replace(top=top, lengths=lengths)

    def evaluation(self, small: Hits) -> Evaluation:
        return compare_hits(self.full, small, self.questions.queries, self.questions.labels)

    def overlaps(self, small: Hits) -> tuple[np.ndarray, np.ndarray]:
        """For each query: what `small` reaches, and what the full collection does."""
        shares = top_overlap(self.full.top[:, :10], small.top[:, :10])
        return shares, np.ones_like(shares)

    def ndcgs(self, small: Hits) -> tuple[np.ndarray, np.ndarray]:
        """The same, for each judged query."""
        assert self._ndcg is not None
        return per_query(small, self.questions.queries, self.questions.labels)[NDCG], self._ndcg
