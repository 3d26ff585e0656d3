"""Search a full and a shrunk collection with the same queries, and compare the results."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from voroprune.collection import Collection
from voroprune.errors import InputError, require_whole
from voroprune.evaluation.intervals import Estimate, estimate, resampled_means
from voroprune.evaluation.qrels import Labels, Qrels, read_qrels
from voroprune.evaluation.search import Hits, read_queries, search
from voroprune.inputs import Documents, opened

RECALL_DEPTH = 100
_ID_NAME = re.compile(r"(doc|document|corpus|passage|query|p|q)?[_-]?(ids?|no)", re.IGNORECASE)


@dataclass(frozen=True)
class Measure:
    """One measure on both collections.

    :param change: small minus full.
    :param retained: small as a share of full; None if full is 0.
    """

    full: float
    small: float
    change: Estimate
    retained: Estimate | None


@dataclass(frozen=True)
class Evaluation:
    """What a shrunk collection costs. Intervals are 95%, from a paired bootstrap over queries.

    :param overlap: the share of each query's top ten that is still in its top ten.
    :param measures: `nDCG@10`, `MRR@10` and `Recall@100`, over the judged queries.
    """

    queries: int
    judged_queries: int
    vectors_full: int
    vectors_small: int
    overlap: Estimate
    measures: dict[str, Measure]
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        def plain(record: Any) -> dict[str, Any]:
            fields = vars(record).items()
            return {k: v._asdict() if isinstance(v, Estimate) else v for k, v in fields}

        return plain(self) | {"measures": {k: plain(v) for k, v in self.measures.items()}}

    def __str__(self) -> str:
        judged = f" ({self.judged_queries:,} judged)" if self.measures else ""
        lines = [
            f"{'Queries':<16}{self.queries:,}{judged}; 95% intervals in brackets",
            f"{'Top-10 overlap':<16}{self.overlap.percent()}",
        ]
        for name, measure in self.measures.items():
            retained = f", retained {measure.retained.percent()}" if measure.retained else ""
            lines.append(f"{name:<16}{measure.full:.4f} -> {measure.small:.4f}{retained}")
        return "\n".join([*lines, *self.notes])


def evaluate(
    full: Documents,
    small: Documents,
    queries: Documents,
    qrels: Qrels | None = None,
    *,
    min_grade: int = 1,
    threads: int | None = None,
) -> Evaluation:
    """Compare exhaustive MaxSim search on two versions of the same documents.

    :param queries: query vectors, in any form that documents may take.
    :param min_grade: the least grade that MRR and recall count as relevant.
    """
    require_whole("min_grade", min_grade, 1)
    if qrels is None and min_grade != 1:
        raise InputError("min_grade applies to relevance labels; give qrels, or drop it")
    asked = read_queries(queries)
    if not len(asked):
        raise InputError(f"{_named(queries, 'queries')}: there are no queries; give at least one")
    if not asked.lengths.all():
        empty = asked.ids[np.argmin(asked.lengths)].item()
        raise InputError(f"{_named(queries, 'queries')}: query {empty!r} is empty; leave it out")
    labels = labels_of(asked, qrels)
    depth = RECALL_DEPTH if labels else 10
    with opened(full, "full") as full_source, opened(small, "small") as small_source:
        before = search(asked, full_source, depth, threads)
        if not before.vectors:
            raise InputError(f"{full_source.name}: there are no vectors to search")
        after = search(asked, small_source, depth, threads)
    if labels:
        _require_ids(_named(queries, "queries"), asked.ids, asked.columns)
        _require_ids(full_source.name, before.ids, before.columns)
    are_plain = [
        not isinstance(docs, str | os.PathLike | Collection | Mapping) for docs in (full, small)
    ]
    before, after = _aligned(before, after, small_source.name, are_plain)
    notes = _unmatched(labels, before.ids, _named(qrels, "qrels")) if labels else []
    if after.vectors > before.vectors:
        notes.append("The second collection is the larger one; the full one belongs first.")
    return replace(compare_hits(before, after, asked, labels, min_grade), notes=tuple(notes))


def compare_hits(
    full: Hits, small: Hits, queries: Collection, labels: Labels, min_grade: int = 1
) -> Evaluation:
    """The figures of two searches that number their documents alike."""
    measures = {}
    if labels:
        query_ids = queries.ids.astype(str).tolist()
        on_full, on_small = (
            _per_query(hits.top, query_ids, full.ids, labels, min_grade) for hits in (full, small)
        )
        measures = {name: _compared(on_full[name], on_small[name]) for name in on_full}
    overlap = estimate(resampled_means(top_overlap(full.top[:, :10], small.top[:, :10])))
    return Evaluation(len(queries), len(labels), full.vectors, small.vectors, overlap, measures)


def top_overlap(full: np.ndarray, small: np.ndarray) -> np.ndarray:
    """For each query, the share of its hits in `full` that `small` has too."""
    is_hit = full >= 0
    is_kept = (full[:, :, None] == small[:, None, :]).any(axis=2)
    return (is_kept & is_hit).sum(axis=1) / is_hit.sum(axis=1)


def _named(given: object, otherwise: str) -> str:
    return str(given) if isinstance(given, str | os.PathLike) else otherwise


def labels_of(queries: Collection, qrels: Qrels | None) -> Labels:
    """The labels of those queries that have any."""
    if qrels is None:
        return {}
    labels, query_ids = read_qrels(qrels), queries.ids.astype(str).tolist()
    judged = {query: labels[query] for query in query_ids if query in labels}
    if not judged:
        raise InputError(
            f"{_named(qrels, 'qrels')}: none of its query ids, such as {list(labels)[:3]}, is "
            f"among the queries', such as {query_ids[:3]}; give the queries the ids of the labels"
        )
    return judged


def _aligned(before: Hits, after: Hits, name: str, are_plain: list[bool]) -> tuple[Hits, Hits]:
    """Both searches with documents numbered as in `before`, which gets their ids as strings."""
    if len(before.ids) != len(after.ids):
        raise InputError(
            f"{name}: it has {len(after.ids):,} documents and the full collection "
            f"{len(before.ids):,}; give two versions of the same documents"
        )
    ids, other_ids = before.ids.astype(str), after.ids.astype(str)
    order, other_order = np.argsort(ids), np.argsort(other_ids)
    if np.array_equal(ids[order], other_ids[other_order]):
        numbers = np.full(len(ids) + 1, -1)  # the extra entry maps -1 to itself
        numbers[other_order] = order
        return before._replace(ids=ids), after._replace(top=numbers[after.top])
    # Plain arrays cannot have ids, and stand for the other side's documents in order.
    if any(are_plain) and (after.lengths <= before.lengths).all():
        return before._replace(ids=other_ids if are_plain[0] else ids), after
    raise InputError(
        f"{name}: its document {np.setdiff1d(other_ids, ids)[0].item()!r} is not in the full "
        "collection; give both versions the same ids"
    )


def _require_ids(name: str, ids: np.ndarray, columns: Iterable[str]) -> None:
    """Default ids are numbers, which numeric labels would match without meaning them."""
    unused = [column for column in columns if _ID_NAME.fullmatch(column)]
    if unused and np.array_equal(ids, np.arange(len(ids))):
        raise InputError(
            f"{name}: it has no ids, but a column {unused[0]!r}; name that 'id' in Parquet or "
            "'ids' in NumPy files"
        )


def _unmatched(labels: Labels, ids: np.ndarray, name: str) -> list[str]:
    judged = sorted({document for grades in labels.values() for document in grades})
    missing = sorted(set(judged).difference(ids.tolist()))
    if len(missing) == len(judged):
        raise InputError(
            f"{name}: none of its document ids, such as {judged[:3]}, is among the collection's, "
            f"such as {ids[:3].tolist()}; give the documents the ids of the labels"
        )
    note = f"{len(missing):,} of {len(judged):,} judged documents are not in the collection"
    return [f"{note}, such as {missing[0]!r}."] if missing else []


def _per_query(
    top: np.ndarray,
    query_ids: list[str],
    ids: np.ndarray,
    labels: Labels,
    min_grade: int,
) -> dict[str, np.ndarray]:
    import ir_measures

    # Ranks stand in for scores, so that every measure sees ties in the same order.
    run = {
        query: {str(ids[hit]): -float(place) for place, hit in enumerate(hits) if hit >= 0}
        for query, hits in zip(query_ids, top.tolist(), strict=True)
        if query in labels
    }
    names = {
        ir_measures.nDCG @ 10: "nDCG@10",
        ir_measures.RR(rel=min_grade) @ 10: "MRR@10",
        ir_measures.R(rel=min_grade) @ RECALL_DEPTH: f"Recall@{RECALL_DEPTH}",
    }
    values = {name: dict.fromkeys(labels, 0.0) for name in names.values()}
    for metric in ir_measures.iter_calc(list(names), labels, run):
        values[names[metric.measure]][metric.query_id] = metric.value
    return {name: np.array(list(by_query.values())) for name, by_query in values.items()}


def _compared(on_full: np.ndarray, on_small: np.ndarray) -> Measure:
    full, small = resampled_means(on_full), resampled_means(on_small)
    retained = estimate(small / np.where(full > 0, full, np.nan)) if full[0] else None
    return Measure(float(full[0]), float(small[0]), estimate(small - full), retained)
