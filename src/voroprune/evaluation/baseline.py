"""Searches the full collection, to give the results that shrunk versions are compared with."""

import numpy as np

from voroprune.core import progress
from voroprune.core.collection import Source
from voroprune.core.parallel import Workers
from voroprune.evaluation.catalog import Catalog
from voroprune.evaluation.measures import NDCG, Evaluation, compare_hits, per_query, top_overlap
from voroprune.evaluation.query_set import QuerySet
from voroprune.evaluation.search import Hits, Search

LARGE = 20_000
_CANDIDATES, _FEWEST_EACH, _MOST_EACH = 150_000, 200, 1000
_MOST_CLIMBERS = 0.005


class Baseline:
    """The queries' results in the full collection, and the means to compare a shrunk version.

    A version is searched whole, since shrinking may lift any document into a top ten.

    :param catalog: the catalog of `source`, if it is already at hand.
    :param has_trials: several budgets will be tried, which is slow on all of a large collection.
    :ivar candidates: the sorted indices of every query's best documents, to which such trials may
        be limited. It is None if that would save little.
    :ivar notes: remarks on how the labels were matched to the documents.
    """

    def __init__(
        self,
        query_set: QuerySet,
        source: Source,
        workers: Workers,
        device: str = "cpu",
        catalog: Catalog | None = None,
        has_trials: bool = False,
    ) -> None:
        self.query_set, self._workers, self._device = query_set, workers, device
        self._catalog = query_set.naming(catalog or Catalog.of(source), source.name)
        self.notes = query_set.unmatched(self._catalog, source)
        count, depth = len(self._catalog.ids), 0
        if has_trials and count > LARGE:
            depth = min(max(_CANDIDATES // len(query_set.queries), _FEWEST_EACH), _MOST_EACH)
        full = self.searched(source, depth=depth)
        candidates = np.unique(full.top[full.top >= 0])
        self.candidates = candidates if depth and 2 * len(candidates) < count else None
        self.full = full._replace(selves=query_set.selves(full))
        if count := len(self.full.selves):
            self.notes.append(
                f"{count:,} of the queries are also documents. As in BEIR, the measures of "
                "relevance leave each out of its own results."
            )
        labels = query_set.labels
        self._ndcg = per_query(self.full, query_set.queries, labels)[NDCG] if labels else None

    def search(self, indices: np.ndarray | None = None, depth: int = 0) -> Search:
        """Start a `Search` of a version whose batches the caller will add."""
        queries, is_judged = self.query_set.queries, bool(self.query_set.labels)
        return Search(
            queries, self._catalog, is_judged, self._workers, self._device, indices, depth
        )

    def searched(self, source: Source, indices: np.ndarray | None = None, depth: int = 0) -> Hits:
        """Search all of one version of the collection."""
        batches = progress.counted(source.batches(), "Searching", len(self._catalog.ids))
        return self.search(indices, depth).add(batches).hits(source.name)

    def is_settled(self, small: Hits) -> bool:
        """Return whether searching only the candidates was enough.

        If hardly any climbs from their lower half into a top ten, fewer still would from below.
        """
        upper = self.full.top[:, : self.full.top.shape[1] // 2]
        is_upper = (small.top[:, :10, None] == upper[:, None]).any(axis=2)
        return bool(1 - is_upper.mean() <= _MOST_CLIMBERS)

    def evaluation(self, small: Hits, min_grade: int = 1) -> Evaluation:
        query_set = self.query_set
        return compare_hits(self.full, small, query_set.queries, query_set.labels, min_grade)

    def overlaps(self, small: Hits) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's top-10 overlap for `small`, and for the full collection (all 1)."""
        shares = top_overlap(self.full.top[:, :10], small.top[:, :10])
        return shares, np.ones_like(shares)

    def ndcgs(self, small: Hits) -> tuple[np.ndarray, np.ndarray]:
        """Return each judged query's nDCG@10 for `small`, and for the full collection."""
        assert self._ndcg is not None
        small = small._replace(selves=self.full.selves)
        return per_query(small, self.query_set.queries, self.query_set.labels)[NDCG], self._ndcg
