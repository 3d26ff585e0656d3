"""The queries' results in the full collection, which smaller versions are held against."""

import numpy as np

from voroprune import progress
from voroprune.collection import Source
from voroprune.evaluation.catalog import Catalog
from voroprune.evaluation.measures import NDCG, Evaluation, compare_hits, per_query, top_overlap
from voroprune.evaluation.questions import Questions
from voroprune.evaluation.search import Hits, Search
from voroprune.parallel import Workers

LARGE = 20_000
_RIVALS, _FEWEST_EACH, _MOST_EACH = 150_000, 200, 1000
_MOST_CLIMBERS = 0.005


class Contest:
    """A version is searched whole, since shrinking may lift any document into a top ten.

    :param catalog: of `source`, if that is at hand.
    :param has_trials: budgets will be tried, for which shrinking all of a large collection is slow.
    :ivar rivals: for such trials, the rising numbers of the documents that rank high for any query.
    :ivar notes: on how the labels were matched.
    """

    def __init__(
        self,
        questions: Questions,
        source: Source,
        pool: Workers,
        device: str = "cpu",
        catalog: Catalog | None = None,
        has_trials: bool = False,
    ) -> None:
        self.questions, self._pool, self._device = questions, pool, device
        self._catalog = questions.naming(catalog or Catalog.of(source), source.name)
        self.notes = questions.unmatched(self._catalog, source)
        count, depth = len(self._catalog.ids), 0
        if has_trials and count > LARGE:
            depth = min(max(_RIVALS // len(questions.queries), _FEWEST_EACH), _MOST_EACH)
        full = self.searched(source, depth=depth)
        rivals = np.unique(full.top[full.top >= 0])
        self.rivals = rivals if depth and 2 * len(rivals) < count else None
        self.full = full._replace(selves=questions.selves(full))
        if count := len(self.full.selves):
            self.notes.append(
                f"{count:,} of the queries are also documents. As in BEIR, the measures of "
                "relevance leave each out of its own results."
            )
        labels = questions.labels
        self._ndcg = per_query(self.full, questions.queries, labels)[NDCG] if labels else None

    def search(self, numbers: np.ndarray | None = None, depth: int = 0) -> Search:
        """For a version that comes in batches. See `Search`."""
        queries, is_judged = self.questions.queries, bool(self.questions.labels)
        return Search(queries, self._catalog, is_judged, self._pool, self._device, numbers, depth)

    def searched(self, source: Source, numbers: np.ndarray | None = None, depth: int = 0) -> Hits:
        batches = progress.counted(source.batches(), "Searching", len(self._catalog.ids))
        return self.search(numbers, depth).add(batches).hits(source.name)

    def is_settled(self, small: Hits) -> bool:
        """For a search of the rivals: if hardly any climbs from their lower half into a top ten,
        fewer still would from below them."""
        upper = self.full.top[:, : self.full.top.shape[1] // 2]
        is_upper = (small.top[:, :10, None] == upper[:, None]).any(axis=2)
        return bool(1 - is_upper.mean() <= _MOST_CLIMBERS)

    def evaluation(self, small: Hits, min_grade: int = 1) -> Evaluation:
        questions = self.questions
        return compare_hits(self.full, small, questions.queries, questions.labels, min_grade)

    def overlaps(self, small: Hits) -> tuple[np.ndarray, np.ndarray]:
        """For each query: what `small` reaches, and what the full collection does."""
        shares = top_overlap(self.full.top[:, :10], small.top[:, :10])
        return shares, np.ones_like(shares)

    def ndcgs(self, small: Hits) -> tuple[np.ndarray, np.ndarray]:
        """The same, for each judged query."""
        assert self._ndcg is not None
        small = small._replace(selves=self.full.selves)
        return per_query(small, self.questions.queries, self.questions.labels)[NDCG], self._ndcg
