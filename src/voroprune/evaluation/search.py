"""Exhaustive search, a batch of documents at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from voroprune.core import progress
from voroprune.core.collection import Collection, Source, batch_rows, checked_batches
from voroprune.core.models import recorded_model, require_same_model
from voroprune.core.parallel import Workers, workers
from voroprune.documents.files import gathered
from voroprune.documents.inputs import Documents, opened
from voroprune.errors import InputError, speaking_of_queries
from voroprune.evaluation.catalog import Catalog
from voroprune.kernels.cpu import inlined, kernel
from voroprune.kernels.cpu.maxsim import Scorer
from voroprune.kernels.gpu import is_gpu

RECALL_DEPTH = 100
_CACHED_VALUES = 1 << 16  # of documents, so that they stay in cache while all queries pass
_SCORES_AT_ONCE = 1 << 21


class Hits(NamedTuple):
    """The result of searching a collection.

    :param top: (queries, depth) document numbers, best first; -1 where there are too few.
    :param names: what relevance labels call each document, if not by its id.
    :param grouped: where passages share a name, `top` with only the best passage of each.
    :param selves: the ids of the queries that are also documents, which they must not find.
    """

    top: np.ndarray
    ids: np.ndarray
    lengths: np.ndarray
    names: np.ndarray | None = None
    grouped: np.ndarray | None = None
    selves: frozenset[str] = frozenset()

    @property
    def vectors(self) -> int:
        return int(self.lengths.sum())

    def named(self, query: int, depth: int) -> list[str]:
        """What relevance labels call that query's best documents."""
        row = (self.top if self.grouped is None else self.grouped)[query, :depth]
        names = self.ids if self.names is None else self.names
        return [str(name) for name in names[row[row >= 0]].tolist()]


def maxsim(
    queries: Documents, docs: Documents, *, threads: int | None = None, device: str = "cpu"
) -> Any:
    """Exact (queries, documents) scores. Padding is ignored, and an empty document scores 0.

    They are an array; or for tensors and the device `cuda`, a tensor where the documents are.
    """
    if is_gpu(device):
        from voroprune.kernels.gpu.maxsim import tensor_maxsim
        from voroprune.kernels.gpu.tensors import are_tensors

        if are_tensors(docs):
            return tensor_maxsim(queries if are_tensors(queries) else read_queries(queries), docs)
    with opened(docs) as source, workers(threads) as pool:
        scoring = _Scoring(read_queries(queries, source), pool, device)
        parts = scoring(progress.counted(checked_batches(source), "Searching"))
        return np.concatenate([scores.T for _, scores in parts], axis=1)


def read_queries(queries: Documents, source: Source | None = None) -> Collection:
    """:param source: the documents, which must be of the same model."""
    place = place_of(queries, "queries")
    with speaking_of_queries(place):
        asked = gathered(queries, "queries").without_padding()
    if source is not None:
        require_width(source.name, next(source.batches()), asked)
        require_same_model(recorded_model(source), recorded_model(asked), place, "the queries")
    return asked


def place_of(given: object, otherwise: str) -> str:
    """What a message calls an input."""
    return str(given) if isinstance(given, str | os.PathLike) else otherwise


def require_width(name: str, docs: Collection, queries: Collection) -> None:
    if docs.width != queries.width and docs.width and queries.width:
        raise InputError(
            f"{name}: the documents have width {docs.width} and the queries {queries.width}; "
            "encode both with one model"
        )


class Search:
    """Each query's best documents in one version of a collection. Empty ones are never found.

    :param catalog: of the full version, so that every version settles ties alike.
    :param is_judged: go as deep as the measures of relevance do, and not just to ten.
    :param indices: the catalog's number for each document that will come, if the order differs.
    :param depth: go at least this deep.
    """

    def __init__(
        self,
        queries: Collection,
        catalog: Catalog,
        is_judged: bool,
        pool: Workers,
        device: str = "cpu",
        indices: np.ndarray | None = None,
        depth: int = 0,
    ) -> None:
        self._catalog, self._scoring = catalog, _Scoring(queries, pool, device)
        self._order = catalog.precedence
        ranks = np.argsort(self._order)
        self._ranks = ranks if indices is None else ranks[indices]
        self._lengths, self._done = np.zeros_like(catalog.lengths), 0
        # One place more is for the query itself, where that is also a document.
        shape = len(queries), max(depth, RECALL_DEPTH + 1 if is_judged else 10)
        groups = [np.arange(len(ranks))]
        if is_judged and catalog.groups is not None:
            groups.append(catalog.groups[self._order])
        self._lists = [(group, np.full(shape, -1), np.full(shape, -np.inf)) for group in groups]

    def add(self, batches: Iterable[Collection]) -> "Search":
        """Score the next documents."""
        for lengths, scores in self._scoring(batches):
            ranks = self._ranks[self._done : self._done + len(lengths)]
            self._done += len(lengths)
            if len(ranks) == len(lengths):
                scores[lengths == 0] = -np.inf
                self._lengths[self._order[ranks]] = lengths
                for leaders in self._lists:
                    _admit(scores, ranks, *leaders)
        return self

    def hits(self, name: str) -> Hits:
        if self._done != len(self._ranks):
            raise InputError(f"{name}: it changed during the run; run again once it is at rest")
        top, *grouped = (np.append(self._order, -1)[ranks] for _, ranks, _ in self._lists)
        return Hits(top, self._catalog.ids, self._lengths, self._catalog.names, *grouped)


class _Scoring:
    """Queries that score batches. Yields the lengths and the scores of a few documents at once."""

    def __init__(self, queries: Collection, pool: Workers, device: str) -> None:
        self._queries, self._pool, self._is_gpu = queries, pool, is_gpu(device)
        self._scorer: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    def __call__(self, batches: Iterable[Collection]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        batches = iter(batches)
        first, queries = next(batches), self._queries
        scorer = self._scorer = self._scorer or self._scorer_for(first)
        # With few queries, larger pieces keep the cost of handing them out small.
        rows = _CACHED_VALUES * max(1, 1024 // max(1, len(queries.vectors))) // max(1, first.width)
        rows = max(1, min(rows, _SCORES_AT_ONCE // max(1, len(queries))))
        rows = batch_rows(first.width) if self._is_gpu else rows

        def score(piece: Collection) -> tuple[np.ndarray, np.ndarray]:
            tokens = piece.without_padding()
            return tokens.lengths, scorer(tokens.vectors, tokens.lengths)

        pieces = (piece for batch in chain([first], batches) for piece in batch.batches(rows))
        return self._pool.map(score, pieces)

    def _scorer_for(self, docs: Collection) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        vectors, lengths = self._queries.vectors, self._queries.lengths
        require_width("docs", docs, self._queries)
        if self._is_gpu:
            from voroprune.kernels.gpu.maxsim import GpuScorer

            return GpuScorer(vectors, lengths)
        return Scorer(vectors, lengths, np.result_type(docs.vectors, vectors, np.float32))


@kernel
def _admit(
    scores: np.ndarray, ranks: np.ndarray, groups: np.ndarray, top: np.ndarray, best: np.ndarray
) -> None:
    """Documents go by their rank in a tie, and `top` holds one at most of each group."""
    for query in range(len(top)):
        held, held_scores = top[query], best[query]
        for document, rank in enumerate(ranks):
            score, place = scores[document, query], len(held) - 1
            if _loses(score, rank, held_scores[place], held[place]):
                continue
            for other in range(place):
                if held[other] >= 0 and groups[held[other]] == groups[rank]:
                    place = other
            if _loses(score, rank, held_scores[place], held[place]):
                continue
            while place and not _loses(score, rank, held_scores[place - 1], held[place - 1]):
                held[place], held_scores[place] = held[place - 1], held_scores[place - 1]
                place -= 1
            held[place], held_scores[place] = rank, score


@inlined
def _loses(score: float, rank: int, other_score: float, other_rank: int) -> bool:
    return score < other_score or (score == other_score and rank > other_rank)
