"""The two passes that do the work, rank and reduce, on pieces of the source in parallel."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from voroprune.collection import POSITIONS, Collection, Source, token_rows
from voroprune.errors import InputError
from voroprune.kernels.rows import widened
from voroprune.methods.base import Example, Method, Plan, Reduction
from voroprune.parallel import Workers
from voroprune.pipeline.survey import Survey, digests_of
from voroprune.ragged import Ragged, spans

Result = TypeVar("Result")

_PIECE_ROWS = 4096
_EXAMPLES, _EXAMPLE_ROWS = 64, 4096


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
    :param documents: their vectors, as methods take them.
    :param first: the number of the first document in the source.
    :param padded_lengths: each document's rows in the input.
    """

    tokens: Collection
    documents: Ragged
    first: int
    padded_lengths: np.ndarray


def each_piece(
    work: Callable[[Piece], Result],
    source: Source,
    survey: Survey,
    pool: Workers,
    slowness: int = 1,
) -> Iterator[Result]:
    """Read the source again, and make sure that it still is what the survey saw.

    :param slowness: makes pieces smaller, since progress and Ctrl-C wait for the end of one.
    """
    changed = InputError(f"{source.name}: it changed during the run; run again once it is at rest")
    # Even a small job should reach every worker.
    rows = min(1 + _PIECE_ROWS // slowness, 1 + int(survey.lengths.sum()) // (4 * pool.threads))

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
        documents = Ragged(widened(tokens.vectors), tokens.lengths)
        if not np.array_equal(digests_of(documents), survey.digests[first : first + len(part)]):
            raise changed
        return work(Piece(tokens, documents, first, part.lengths))

    return pool.map(run, numbered())


def rank_piece(method: Method, piece: Piece) -> Plans:
    documents = piece.documents
    plans = [method.rank(document) for document in documents if len(document)]

    def joined(arrays: list, dtype: np.dtype | type) -> Ragged:
        return Ragged(Ragged.of(arrays, dtype).values, documents.lengths)

    return Plans(
        joined([plan.order for plan in plans], np.int16),
        joined([plan.costs for plan in plans], documents.values.dtype),
        joined([plan.heirs for plan in plans], np.int16) if method.merges else None,
    )


class Reducer:
    """A method, with the counts that a budget has chosen."""

    def __init__(
        self, method: Method, plans: Plans, counts: np.ndarray, is_copy: bool = False
    ) -> None:
        """:param is_copy: the budget keeps everything, so not even lengths may change."""
        self._method = method
        self._plans = plans
        self._counts = counts
        self._is_copy = is_copy

    def document(self, number: int, document: np.ndarray) -> Reduction:
        """If the method merges, the result always has vectors and members."""
        count, method = int(self._counts[number]), self._method
        if count == len(document):
            vectors = document if self._is_copy or not count else method.carried(document)
            return Reduction(np.arange(count), vectors, np.arange(count))
        reduction = method.reduce(document, self._plans[number], count)
        if reduction.vectors is not None and (protect := method.settings.protect):
            reduction.vectors[:protect] = method.carried(document[:protect])
        return reduction

    def piece(self, piece: Piece) -> Collection:
        reductions = [self.document(*item) for item in enumerate(piece.documents, piece.first)]
        rows = Ragged.of([reduction.rows for reduction in reductions], np.int64)
        shifts = np.repeat(piece.tokens.offsets[:-1], rows.lengths)
        small = piece.tokens.with_rows(rows.values + shifts, rows.lengths)
        if self._method.merges:
            vectors = [r.vectors for r in reductions if r.vectors is not None]
            small.vectors[:] = as_stored(
                np.concatenate([small.vectors[:0], *vectors]), small.vectors
            )
            members = [r.members for r in reductions if r.members is not None]
            small.members = _by_position(Ragged.of(members, np.int16).values, piece)
        return small


def calibrate(
    method: Method, survey: Survey, plans: Plans, counts: np.ndarray, pool: Workers
) -> dict[str, float]:
    """Let the method adjust to the budget, and return what it settled on."""
    calibration = method.calibrate(examples(survey, plans, counts), pool)
    method.learned.update({name: np.array(value) for name, value in calibration.items()})
    return calibration


def examples(survey: Survey, plans: Plans, counts: np.ndarray) -> list[Example]:
    """The first few sampled documents, copied so that they hold on to nothing large."""
    sample = survey.corpus.sample
    first = next(spans(sample.lengths[:_EXAMPLES], _EXAMPLE_ROWS))
    return [
        Example(widened(document), deepcopy(plans[number]), int(counts[number]))
        for document, number in zip(sample[first], survey.sampled[first].tolist(), strict=True)
    ]


def _by_position(values: np.ndarray, piece: Piece) -> Ragged:
    """A value for each token, as one for each row of the input; -1 for padding."""
    rows = Ragged(np.full(piece.padded_lengths.sum(), -1, values.dtype), piece.padded_lengths)
    starts = np.repeat(rows.offsets[:-1], piece.tokens.lengths)
    rows.values[starts + piece.tokens.token_data[POSITIONS]] = values
    return rows


def as_stored(vectors: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """New vectors in the type of the originals: finite, and never a zero row, which is padding."""
    limit = float(min(np.finfo(originals.dtype).max, np.finfo(vectors.dtype).max))
    stored = np.clip(vectors, -limit, limit).astype(originals.dtype)
    return np.where(token_rows(stored)[:, None], stored, originals)
