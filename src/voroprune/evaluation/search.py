"""Exhaustive search, a batch of documents at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Literal, NamedTuple, overload

import numpy as np

from voroprune.core import progress
from voroprune.core.collection import Collection, Source, batch_rows, checked_batches
from voroprune.core.models import recorded_model, require_same_model
from voroprune.core.parallel import Workers, start_workers
from voroprune.documents.files import load_all
from voroprune.documents.inputs import Documents, opened
from voroprune.errors import InputError, speaking_of_queries
from voroprune.evaluation.catalog import Catalog
from voroprune.kernels.cpu import inlined, kernel
from voroprune.kernels.cpu.maxsim import MaxSimScorer
from voroprune.kernels.gpu import is_gpu

if TYPE_CHECKING:
    import torch

RECALL_DEPTH = 100
# This many document values stay in the CPU's cache while all queries pass over them.
_CACHED_VALUES = 1 << 16
_SCORES_AT_ONCE = 1 << 21


class Hits(NamedTuple):
    """The result of searching a collection.

    :param top: (queries, depth) document indices, best first, padded with -1 if there are too few.
    :param names: what relevance labels call each document, if not by its id.
    :param grouped: where passages share a name, `top` with only the best passage of each name.
    :param selves: the ids of the queries that are also documents, and must not find themselves.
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
        """Return what relevance labels call the best documents of the query at this index."""
        row = (self.top if self.grouped is None else self.grouped)[query, :depth]
        names = self.ids if self.names is None else self.names
        return [str(name) for name in names[row[row >= 0]].tolist()]


@overload
def maxsim(
    queries: Documents, docs: Documents, *, threads: int | None = ..., device: Literal["cpu"] = ...
) -> np.ndarray: ...
@overload
def maxsim(
    queries: Documents, docs: Documents, *, threads: int | None = ..., device: str
) -> "np.ndarray | torch.Tensor": ...
def maxsim(
    queries: Documents, docs: Documents, *, threads: int | None = None, device: str = "cpu"
) -> "np.ndarray | torch.Tensor":
    """Return the exact MaxSim score of every query with every document, as (queries, documents).

    Padding is ignored, and an empty document scores 0.

    :param queries: the queries' vectors, as anything that `read` takes.
    :param docs: the documents, likewise.
    :param threads: the number of worker threads. The default is one for each core.
    :param device: where to score, which is `cpu` or `cuda`. With `cuda`, documents that are
        tensors give a tensor on their own device. In every other case the result is an array.

    >>> import voroprune
    >>> from voroprune.demo import load_sample
    >>> docs, queries, _ = load_sample()
    >>> voroprune.maxsim(queries[:2], docs[:5]).shape
    (2, 5)
    """
    if is_gpu(device):
        from voroprune.kernels.gpu.maxsim import tensor_maxsim
        from voroprune.kernels.gpu.tensors import are_tensors

        if are_tensors(docs):
            return tensor_maxsim(queries if are_tensors(queries) else read_queries(queries), docs)
    with opened(docs) as source, start_workers(threads) as workers:
        scoring = _Scoring(read_queries(queries, source), workers, device)
        parts = scoring(progress.counted(checked_batches(source), "Searching"))
        return np.concatenate([scores.T for _, scores in parts], axis=1)


def read_queries(queries: Documents, source: Source | None = None) -> Collection:
    """Load query vectors without padding, and check that they fit the documents of `source`."""
    place = place_of(queries, "queries")
    with speaking_of_queries(place):
        vectors = load_all(queries, "queries").without_padding()
    if source is not None:
        require_width(source.name, next(source.batches()), vectors)
        require_same_model(recorded_model(source), recorded_model(vectors), place, "the queries")
    return vectors


def place_of(given: object, otherwise: str) -> str:
    """Return what a message calls an input, which is its path if it has one."""
    return str(given) if isinstance(given, str | os.PathLike) else otherwise


def require_width(name: str, docs: Collection, queries: Collection) -> None:
    if docs.width != queries.width and docs.width and queries.width:
        raise InputError(
            f"{name}: the documents have width {docs.width} and the queries {queries.width}; "
            "encode both with one model"
        )


class Search:
    """Collect each query's best documents in one version of a collection, skipping empty ones.

    :param catalog: the full version's catalog, so that every version settles ties alike.
    :param is_judged: rank as deep as the measures of relevance need, and not just to ten.
    :param indices: the catalog's index for each document that will come, if the order differs.
    :param depth: rank at least this deep.
    """

    def __init__(
        self,
        queries: Collection,
        catalog: Catalog,
        is_judged: bool,
        workers: Workers,
        device: str = "cpu",
        indices: np.ndarray | None = None,
        depth: int = 0,
    ) -> None:
        self._catalog, self._scoring = catalog, _Scoring(queries, workers, device)
        self._order = catalog.precedence
        ranks = np.argsort(self._order)
        self._ranks = ranks if indices is None else ranks[indices]
        self._lengths, self._done = np.zeros_like(catalog.lengths), 0
        # One extra place allows for the query itself, where that is also a document.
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
        """Return the results, once all documents of the collection `name` have been added."""
        if self._done != len(self._ranks):
            raise InputError(f"{name}: it changed during the run; run again once it is at rest")
        top, *grouped = (np.append(self._order, -1)[ranks] for _, ranks, _ in self._lists)
        return Hits(top, self._catalog.ids, self._lengths, self._catalog.names, *grouped)


class _Scoring:
    """Score batches against queries, yielding the lengths and scores of a few documents at once."""

    def __init__(self, queries: Collection, workers: Workers, device: str) -> None:
        self._queries, self._workers, self._is_gpu = queries, workers, is_gpu(device)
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
        return self._workers.map(score, pieces)

    def _scorer_for(self, docs: Collection) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        vectors, lengths = self._queries.vectors, self._queries.lengths
        require_width("docs", docs, self._queries)
        if self._is_gpu:
            from voroprune.kernels.gpu.maxsim import GpuScorer

            return GpuScorer(vectors, lengths)
        return MaxSimScorer(vectors, lengths, np.result_type(docs.vectors, vectors, np.float32))


@kernel
def _admit(
    scores: np.ndarray, ranks: np.ndarray, groups: np.ndarray, top: np.ndarray, best: np.ndarray
) -> None:
    """Insert documents into each query's top list, with ties by rank and one entry per group."""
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
