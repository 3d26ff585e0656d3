"""The figures that compare two searches with the same queries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.display import Printable
from voroprune.evaluation.intervals import Estimate, estimate, resampled_means
from voroprune.evaluation.search import RECALL_DEPTH, Hits
from voroprune.io.qrels import Labels

NDCG = "nDCG@10"
FEWEST_DOCUMENTS = 12
"""With fewer documents than this, top-10 overlap says nothing."""


@dataclass(frozen=True)
class Measure:
    """One measure of relevance, such as nDCG@10, on the full and on the small collection.

    :param change: the small collection's value minus the full one's.
    :param retained: the small one's value as a share of the full one's, or None if that is 0.
    """

    full: float
    small: float
    change: Estimate
    retained: Estimate | None


@dataclass(frozen=True, repr=False)
class Evaluation(Printable):
    """What shrinking cost in search quality, as `evaluate` returns it. Print it for a summary.

    Each estimate has a `value`, and the `low` and `high` ends of a 95% interval from a paired
    bootstrap over the queries.

    :param overlap: the mean share of a query's top ten that is still in its top ten.
    :param measures: `nDCG@10`, `MRR@10` and `Recall@100` over the judged queries, by name. It is
        empty without relevance labels.
    :param queries: the number of queries that were searched.
    :param judged_queries: how many of them have relevance labels.
    :param vectors_full: the number of vectors in the full collection.
    :param vectors_small: the number of vectors in the shrunk collection.
    :param notes: warnings and remarks about the inputs.

    >>> import voroprune
    >>> from voroprune.demo import load_sample
    >>> docs, queries, qrels = load_sample()
    >>> result = voroprune.evaluate(docs, docs, queries, qrels)
    >>> result.overlap
    Estimate(value=1.0, low=1.0, high=1.0)
    >>> list(result.measures)
    ['nDCG@10', 'MRR@10', 'Recall@100']
    """

    queries: int
    judged_queries: int
    vectors_full: int
    vectors_small: int
    overlap: Estimate
    measures: dict[str, Measure]
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain values that JSON can hold."""

        def plain(record: Any) -> dict[str, Any]:
            fields = vars(record).items()
            return {k: v._asdict() if isinstance(v, Estimate) else v for k, v in fields}

        return plain(self) | {"measures": {k: plain(v) for k, v in self.measures.items()}}

    def facts(self) -> dict[str, str]:
        judged = f" ({self.judged_queries:,} judged)" if self.measures else ""
        facts = {
            "Queries": f"{self.queries:,}{judged}; 95% intervals in brackets",
            "Top-10 overlap": self.overlap.percent(),
        }
        for name, measure in self.measures.items():
            retained = f", retained {measure.retained.percent()}" if measure.retained else ""
            facts[name] = f"{measure.full:.4f} -> {measure.small:.4f}{retained}"
        return facts


def compare_hits(
    full: Hits, small: Hits, queries: Collection, labels: Labels, min_grade: int = 1
) -> Evaluation:
    """Compare two searches whose indices refer to the same documents."""
    measures = {}
    if labels:
        on_full, on_small = (
            per_query(full._replace(top=hits.top, grouped=hits.grouped), queries, labels, min_grade)
            for hits in (full, small)
        )
        measures = {name: _compare_measure(on_full[name], on_small[name]) for name in on_full}
    overlap = estimate(resampled_means(top_overlap(full.top[:, :10], small.top[:, :10])))
    return Evaluation(len(queries), len(labels), full.vectors, small.vectors, overlap, measures)


def top_overlap(full: np.ndarray, small: np.ndarray) -> np.ndarray:
    """Return, for each query, the share of its hits in `full` that `small` has too."""
    is_hit = full >= 0
    is_kept = (full[:, :, None] == small[:, None, :]).any(axis=2)
    return (is_kept & is_hit).sum(axis=1) / is_hit.sum(axis=1)


def per_query(
    hits: Hits, queries: Collection, labels: Labels, min_grade: int | None = None
) -> dict[str, np.ndarray]:
    """Return each measure's value for each judged query, or without `min_grade` only nDCG@10's."""
    import ir_measures

    depth, run = 10 if min_grade is None else RECALL_DEPTH, {}
    for index, query in enumerate(map(str, queries.ids.tolist())):
        if query in labels:
            own = query if query in hits.selves else None
            found = [name for name in hits.named(index, depth + 1) if name != own][:depth]
            # Ranks stand in for scores, so that every measure sees ties in the same order.
            run[query] = {name: float(depth - rank) for rank, name in enumerate(found)}
    names = {ir_measures.nDCG @ 10: NDCG}
    if min_grade is not None:
        names[ir_measures.RR(rel=min_grade) @ 10] = "MRR@10"
        names[ir_measures.R(rel=min_grade) @ RECALL_DEPTH] = f"Recall@{RECALL_DEPTH}"
    values = {name: dict.fromkeys(labels, 0.0) for name in names.values()}
    for metric in ir_measures.iter_calc(list(names), labels, run):
        values[names[metric.measure]][metric.query_id] = metric.value
    return {name: np.array(list(by_query.values())) for name, by_query in values.items()}


def _compare_measure(on_full: np.ndarray, on_small: np.ndarray) -> Measure:
    full, small = resampled_means(on_full), resampled_means(on_small)
    retained = estimate(small / np.where(full > 0, full, np.nan)) if full[0] else None
    return Measure(float(full[0]), float(small[0]), estimate(small - full), retained)
