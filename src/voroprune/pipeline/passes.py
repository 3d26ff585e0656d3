"""The two passes that do the work, rank and reduce, on pieces of the source in parallel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from voroprune.collection import POSITIONS, Collection, Source, token_rows, widened
from voroprune.errors import InputError
from voroprune.methods.base import Method, Plan, Reduction
from voroprune.parallel import Workers
from voroprune.pipeline.survey import Survey, digests_of
from voroprune.ragged import Ragged

Result = TypeVar("Result")

_PIECE_ROWS = 2048


@dataclass(frozen=True)
class Plans:
    """The plans of many documents, in a few bytes a token."""

    order: Ragged
    costs: Ragged
    heirs: Ragged | None = None

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, document: int) -> Plan:
        heirs = None if self.heirs is None else self.heirs[document]
        return Plan(self.order[document], self.costs[document], heirs)

    @staticmethod
    def joined(parts: list["Plans"]) -> "Plans":
        heirs = [part.heirs for part in parts if part.heirs is not None]
        return Plans(
            Ragged.joined(part.order for part in parts),
            Ragged.joined(part.costs for part in parts),
            Ragged.joined(heirs) if heirs else None,
        )


@dataclass(frozen=True)
class Piece:
    """A few documents, as a worker gets them.

    :param tokens: the documents without padding, each vector with its position in the input.
    :param first: the number of the first document in the source.
    :param padded_lengths: each document's rows in the input.
    """

    tokens: Collection
    first: int
    padded_lengths: np.ndarray

    def documents(self) -> Ragged:
        """The vectors as methods take them."""
        return Ragged(np.require(widened(self.tokens.vectors), None, "W"), self.tokens.lengths)


def each_piece(
    work: Callable[[Piece], Result], source: Source, survey: Survey, pool: Workers
) -> Iterator[Result]:
    """Read the source again, and make sure that it still is what the survey saw."""
    changed = InputError(f"{source.name}: it changed during the run; run again once it is at rest")
    # Even a small job should reach every worker.
    rows = min(_PIECE_ROWS, 1 + int(survey.lengths.sum()) // (4 * pool.threads))

    def numbered() -> Iterator[tuple[Collection, int]]:
        first = 0
        for batch in source.batches():
            for part in batch.batches(rows):
                yield part, first
                first += len(part)
        if first != len(survey.lengths):
            raise changed

    def run(item: tuple[Collection, int]) -> Result:
        part, first = item
        positions = np.arange(len(part.vectors)) - np.repeat(part.offsets[:-1], part.lengths)
        part.token_data[POSITIONS] = positions.astype(np.int32)
        tokens = part.without_padding()
        if not np.array_equal(digests_of(tokens), survey.digests[first : first + len(part)]):
            raise changed
        return work(Piece(tokens, first, part.lengths))

    return pool.map(run, numbered())


def rank_piece(method: Method, piece: Piece) -> Plans:
    documents = piece.documents()
    plans = [method.rank(document) for document in documents if len(document)]

    def joined(arrays: list, dtype: np.dtype | type) -> Ragged:
        return Ragged(Ragged.of(arrays, dtype).values, documents.lengths)

    return Plans(
        joined([plan.order for plan in plans], np.int16),
        joined([plan.costs for plan in plans], documents.values.dtype),
        joined([plan.heirs for plan in plans], np.int16) if method.merges else None,
    )


def reduce_document(method: Method, document: np.ndarray, plan: Plan, count: int) -> Reduction:
    if count == len(document):
        return Reduction(np.arange(count), None, np.arange(count))
    return method.reduce(document, plan, count)


def reduce_piece(method: Method, plans: Plans, counts: np.ndarray, piece: Piece) -> Collection:
    tokens = piece.tokens
    reductions = [
        reduce_document(method, document, plans[number], int(counts[number]))
        for number, document in enumerate(piece.documents(), piece.first)
    ]
    rows = Ragged.of([reduction.rows for reduction in reductions], np.int64)
    shifts = np.repeat(tokens.offsets[:-1], rows.lengths)
    small = tokens.with_rows(rows.values + shifts, rows.lengths)
    if method.merges:
        for vectors, reduction in zip(small, reductions, strict=True):
            if reduction.vectors is not None:
                vectors[:] = as_stored(reduction.vectors, vectors)
        members = [r.members for r in reductions if r.members is not None]
        small.members = _by_position(Ragged.of(members, np.int16).values, piece)
    return small


def _by_position(values: np.ndarray, piece: Piece) -> Ragged:
    """A value for each token, as one for each row of the input; -1 for padding."""
    rows = Ragged(np.full(piece.padded_lengths.sum(), -1, values.dtype), piece.padded_lengths)
    starts = np.repeat(rows.offsets[:-1], piece.tokens.lengths)
    rows.values[starts + piece.tokens.token_data[POSITIONS]] = values
    return rows


def as_stored(vectors: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """New vectors in the type of the originals: finite, and never a zero row, which is padding."""
    limit = np.finfo(originals.dtype).max
    stored = np.clip(vectors, -limit, limit).astype(originals.dtype)
    return np.where(token_rows(stored)[:, None], stored, originals)
