"""The first pass: check every document, count and identify it, and draw a sample."""

import heapq
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from voroprune import progress
from voroprune.collection import TOKEN_DATA, Collection, Source, are_unit, checked_batches
from voroprune.errors import InputError
from voroprune.kernels.rows import widened
from voroprune.methods.base import Corpus
from voroprune.parallel import Workers
from voroprune.ragged import Ragged

MAX_LENGTH = 1 << 15
"""The most vectors in a document, so that a row's number fits 16 bits."""

_SAMPLE_DOCUMENTS = 1024
_SAMPLE_VALUES = 1 << 24


@dataclass(frozen=True)
class Survey:
    """A collection in outline.

    :param lengths: each document's number of vectors, without padding.
    :param digests: a hash of each document's vectors.
    :param sampled: the numbers of the documents in `corpus.sample`.
    :param side_data: the names of arrays that were taken to be for each token, and of the rest.
    """

    lengths: np.ndarray
    digests: np.ndarray
    sampled: np.ndarray
    corpus: Corpus
    side_data: tuple[list[str], list[str]]

    @property
    def dtype(self) -> np.dtype:
        return self.corpus.sample.values.dtype


def survey(source: Source, pool: Workers) -> Survey:
    lengths, digests = [], []
    sample = _Sample()
    done, is_unit = 0, True
    batches = progress.counted(checked_batches(source), "Checking")
    for tokens, batch_digests, batch_is_unit in pool.map(_identified, batches):
        if tokens.lengths.max(initial=0) > MAX_LENGTH:
            raise InputError(
                f"{source.name}: document {tokens.ids[tokens.lengths.argmax()].item()!r} has "
                f"{tokens.lengths.max():,} vectors, and the limit is {MAX_LENGTH:,}; split it"
            )
        sample.offer(tokens, batch_digests, done)
        lengths.append(tokens.lengths)
        digests.append(batch_digests)
        done, is_unit = done + len(tokens), is_unit and batch_is_unit
    sampled, documents = sample.drawn(tokens.vectors[:0])
    all_lengths = np.concatenate(lengths)
    corpus = Corpus(documents, int(all_lengths.max(initial=0)), is_unit)
    side_data = [name for name in tokens.token_data if name not in TOKEN_DATA], list(tokens.columns)
    return Survey(all_lengths, np.concatenate(digests), sampled, corpus, side_data)


def digests_of(documents: Ragged) -> np.ndarray:
    """Hashes of widened documents, so the same for float16 vectors and their float32 copies."""
    return np.array([xxh3_64_intdigest(document.ravel().data) for document in documents], np.uint64)


def _identified(batch: Collection) -> tuple[Collection, np.ndarray, bool]:
    tokens = batch.without_padding()
    vectors = widened(tokens.vectors)
    with np.errstate(over="ignore"):
        is_unit = are_unit(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))
    return tokens, digests_of(Ragged(vectors, tokens.lengths)), is_unit


class _Sample:
    """The documents with the lowest digests: as good as random, and blind to their order."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, np.ndarray]] = []
        self._values = 0
        self._highest = int(np.iinfo(np.uint64).max)

    def offer(self, tokens: Collection, digests: np.ndarray, first: int) -> None:
        for i in np.flatnonzero((digests <= self._highest) & (tokens.lengths > 0)).tolist():
            if int(digests[i]) > self._highest:
                continue
            heapq.heappush(self._heap, (-int(digests[i]), first + i, tokens[i].copy()))
            self._values += tokens[i].size
            while len(self._heap) > _SAMPLE_DOCUMENTS or (
                self._values > _SAMPLE_VALUES and len(self._heap) > 1
            ):
                negated, _, document = heapq.heappop(self._heap)
                self._highest, self._values = -negated, self._values - document.size

    def drawn(self, blank: np.ndarray) -> tuple[np.ndarray, Ragged]:
        entries = sorted(self._heap, reverse=True)
        vectors = np.concatenate([blank, *(document for _, _, document in entries)])
        lengths = np.array([len(document) for _, _, document in entries], np.int64)
        return np.array([number for _, number, _ in entries], np.int64), Ragged(vectors, lengths)
