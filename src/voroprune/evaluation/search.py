"""Exhaustive search, a batch of documents at a time."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from voroprune import progress
from voroprune.collection import Collection, Source, batch_rows, checked_batches
from voroprune.errors import InputError
from voroprune.files import gathered
from voroprune.gpu import is_gpu
from voroprune.inputs import Documents, opened
from voroprune.kernels import kernel
from voroprune.kernels.maxsim import Scorer
from voroprune.parallel import workers
from voroprune.stores.base import DOCUMENT_ID

_CACHED_VALUES = 1 << 16  # of documents, so that they stay in cache while all queries pass
_SCORES_AT_ONCE = 1 << 21


class Hits(NamedTuple):
    """The result of searching a collection.

    :param top: (queries, depth) document numbers, best first; -1 where there are too few.
    :param names: what relevance labels call each document, if not by its id.
    """

    top: np.ndarray
    ids: np.ndarray
    lengths: np.ndarray
    columns: tuple[str, ...] = ()
    names: np.ndarray | None = None

    @property
    def vectors(self) -> int:
        return int(self.lengths.sum())


def maxsim(
    queries: Documents, docs: Documents, *, threads: int | None = None, device: str = "cpu"
) -> Any:
    """Exact (queries, documents) scores. Padding is ignored, and an empty document scores 0.

    They are an array; or for tensors and the device `cuda`, a tensor where the documents are.
    """
    if is_gpu(device):
        from voroprune.gpu.maxsim import tensor_maxsim
        from voroprune.gpu.tensors import are_tensors

        if are_tensors(docs):
            return tensor_maxsim(queries if are_tensors(queries) else read_queries(queries), docs)
    with opened(docs) as source:
        parts = _scored(read_queries(queries), source, threads, device)
        return np.concatenate([scores.T for _, scores in parts], axis=1)


def read_queries(queries: Documents) -> Collection:
    return gathered(queries, "queries").without_padding()


def search(
    queries: Collection, source: Source, depth: int, threads: int | None = None, device: str = "cpu"
) -> Hits:
    """Each query's best documents. Of equals the earlier wins, and empty ones are never found."""
    top = np.full((len(queries), depth), -1)
    top_scores = np.full(top.shape, -np.inf)
    ids, lengths, done = [], [], 0
    names: list[str] = []
    for batch, scores in _scored(queries, source, threads, device):
        scores[batch.lengths == 0] = -np.inf
        _admit(scores, done, top, top_scores)
        ids.append(batch.ids)
        lengths.append(batch.lengths)
        names += batch.columns[DOCUMENT_ID].tolist() if DOCUMENT_ID in batch.columns else []
        done += len(batch)
    hits = Hits(top, np.concatenate(ids), np.concatenate(lengths), tuple(batch.columns))
    is_unnamed = names and np.array_equal(hits.ids, np.arange(done))
    return hits._replace(names=np.array(names, str)) if is_unnamed else hits


def require_width(name: str, docs: Collection, queries: Collection) -> None:
    if docs.width != queries.width and docs.width and queries.width:
        raise InputError(
            f"{name}: the documents have width {docs.width} and the queries {queries.width}; "
            "encode both with one model"
        )


def _scored(
    queries: Collection, source: Source, threads: int | None, device: str
) -> Iterator[tuple[Collection, np.ndarray]]:
    batches = progress.counted(checked_batches(source), "Searching")
    first = next(batches)
    require_width(source.name, first, queries)
    # With few queries, larger pieces keep the cost of handing them out small.
    rows = _CACHED_VALUES * max(1, 1024 // max(1, len(queries.vectors))) // max(1, first.width)
    rows = max(1, min(rows, _SCORES_AT_ONCE // max(1, len(queries))))
    scorer: Callable[[np.ndarray, np.ndarray], np.ndarray]
    if is_gpu(device):
        from voroprune.gpu.maxsim import GpuScorer

        scorer, rows = GpuScorer(queries.vectors, queries.lengths), batch_rows(first.width)
    else:
        dtype = np.result_type(first.vectors, queries.vectors, np.float32)
        scorer = Scorer(queries.vectors, queries.lengths, dtype)

    def score(piece: Collection) -> tuple[Collection, np.ndarray]:
        tokens = piece.without_padding()
        return tokens, scorer(tokens.vectors, tokens.lengths)

    with workers(threads) as pool:
        pieces = (piece for batch in chain([first], batches) for piece in batch.batches(rows))
        yield from pool.map(score, pieces)


@kernel
def _admit(scores: np.ndarray, first: int, top: np.ndarray, top_scores: np.ndarray) -> None:
    for query in range(len(top)):
        for document in range(len(scores)):
            score, place = scores[document, query], top.shape[1] - 1
            if score <= top_scores[query, place]:
                continue
            while place and score > top_scores[query, place - 1]:
                top[query, place] = top[query, place - 1]
                top_scores[query, place] = top_scores[query, place - 1]
                place -= 1
            top[query, place], top_scores[query, place] = first + document, score
