"""Turns each document, its plan and its count into the vectors that are stored."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import POSITIONS, Collection, token_rows
from voroprune.core.ragged import Ragged
from voroprune.evaluation.mean_error import ErrorCap
from voroprune.methods.base import Example, Method, Plans, Reduction
from voroprune.pipeline.budget import Cut
from voroprune.pipeline.pieces import Piece
from voroprune.runtime.steps import Arrays

_MEMO_BYTES = 128 << 20
_PRECISION = 16  # a document's floor is found to one part in this many


class Memo(dict[Hashable, Reduction]):
    """Reductions that a search for the budget has made, and may need again. The oldest go first."""

    def __init__(self) -> None:
        self._bytes, self._lock = 0, threading.Lock()

    def add(self, key: Hashable, reduction: Reduction) -> None:
        with self._lock:
            if key not in self:
                self[key] = reduction
                self._bytes += _size(reduction)
            while self._bytes > _MEMO_BYTES:
                self._bytes -= _size(self.pop(next(iter(self))))


@dataclass(frozen=True)
class Reducer:
    """A calibrated method and a fitted codec, with the count that the cut leaves each document.

    :param is_done: for each document, whether it is shrunk already and stays as it is.
    :param is_copy: the budget keeps everything, so not even lengths may change.
    """

    method: Method
    plans: Plans
    cut: Cut
    counts: np.ndarray
    codec: Codec
    is_done: np.ndarray
    is_copy: bool = False
    cap: ErrorCap | None = None
    memo: Memo | None = None

    def __call__(self, piece: Piece) -> Collection:
        counts = self.counts[piece.indices]
        if self.cap is None:
            return self._stored(piece, counts)
        # Errors do not always fall as a count rises, so even one above its floor is checked.
        exceeds, reducer = self.cap.judge(piece.documents), replace(self, memo=Memo())
        while True:
            small = reducer._stored(piece, counts)
            if not (is_over := exceeds(small) & (counts < piece.tokens.lengths)).any():
                return small
            counts = np.minimum(counts + is_over * (1 + counts // _PRECISION), piece.tokens.lengths)

    def floors(self, piece: Piece) -> Arrays:
        """Find how many vectors each document needs to stay within the cap."""
        assert self.cap
        exceeds, reducer = self.cap.judge(piece.documents), replace(self, memo=Memo())
        high = piece.tokens.lengths
        low = np.minimum(high, max(1, self.method.settings.protect))
        while (is_open := high - low > high // _PRECISION).any():
            middle = np.where(is_open, np.sqrt(low * high).astype(np.int64), high)
            is_over = exceeds(reducer._stored(piece, middle)) & is_open
            low, high = np.where(is_over, middle + 1, low), np.where(is_over, high, middle)
        return {"lengths": high}

    def unstored(self, piece: Piece, counts: np.ndarray) -> Collection:
        return assemble(piece, self._reductions(piece, counts), self.method.merges)

    def _stored(self, piece: Piece, counts: np.ndarray) -> Collection:
        small = self.codec.stored(self.unstored(piece, counts), piece.tokens)
        is_done = self.is_done[piece.indices]
        return _with_origins(small, piece.given, is_done) if is_done.any() else small

    def _reductions(self, piece: Piece, counts: np.ndarray) -> list[Reduction]:
        """Reduce each document to its count, or take its reduction from the memo."""
        method, protect = self.method, self.method.settings.protect
        reductions: list[Reduction | None] = []
        tasks: dict[int, tuple[Hashable, Example]] = {}
        is_done = self.is_done[piece.indices]
        counts = np.where(is_done, piece.tokens.lengths, counts)
        examples = map(Example, piece.documents, self.plans.of(piece.indices), counts.tolist())
        for index, stays, example in zip(piece.indices.tolist(), is_done, examples, strict=True):
            document, _, count = example
            key: Hashable = index, count, method.calibration
            if count == len(document):
                is_same = self.is_copy or stays or not count
                vectors = document if is_same else method.carried(document)
                reductions.append(Reduction(np.arange(count), vectors, np.arange(count)))
                continue
            reductions.append(None if self.memo is None else self.memo.get(key))
            if reductions[-1] is None:
                tasks[len(reductions) - 1] = key, example
        fresh = method.reduce_batch([example for _, example in tasks.values()])
        for (place, (key, example)), reduction in zip(tasks.items(), fresh, strict=True):
            if reduction.vectors is not None and protect:
                reduction.vectors[:protect] = method.carried(example.document[:protect])
            if self.memo is not None:
                self.memo.add(key, reduction)
            reductions[place] = reduction
        return [reduction for reduction in reductions if reduction is not None]


def assemble(piece: Piece, reductions: list[Reduction], merges: bool) -> Collection:
    """Join a piece's reductions into a collection, with the token data of the rows that stay."""
    rows = Ragged.of([reduction.rows for reduction in reductions], np.int64)
    shifts = np.repeat(piece.tokens.offsets[:-1], rows.lengths)
    small = piece.tokens.with_rows(rows.values + shifts, rows.lengths)
    if merges:
        vectors = [r.vectors for r in reductions if r.vectors is not None]
        small.vectors[:] = _in_type(np.concatenate([small.vectors[:0], *vectors]), small.vectors)
        members = [r.members for r in reductions if r.members is not None]
        small.members = _by_position(Ragged.of(members, np.int16).values, piece)
    return small


def _with_origins(small: Collection, given: Collection, is_done: np.ndarray) -> Collection:
    """Give documents that were shrunk already their earlier positions and members back."""
    if POSITIONS in given.token_data and POSITIONS in small.token_data:
        done = given.without_padding().take(np.flatnonzero(is_done))
        old = np.asarray(done.token_data[POSITIONS])
        small.token_data[POSITIONS][np.repeat(is_done, small.lengths)] = old
    if given.members is not None and small.members is not None:
        versions = zip(given.members, small.members, is_done, strict=True)
        small.members = Ragged.of([old if stays else new for old, new, stays in versions], np.int16)
    return small


def _size(reduction: Reduction) -> int:
    return 512 + sum(array.nbytes for array in reduction if array is not None)


def _by_position(values: np.ndarray, piece: Piece) -> Ragged:
    """Spread a value for each token over the rows of the input, with -1 for padding."""
    rows = Ragged(np.full(piece.given.lengths.sum(), -1, values.dtype), piece.given.lengths)
    starts = np.repeat(rows.offsets[:-1], piece.tokens.lengths)
    rows.values[starts + piece.tokens.token_data[POSITIONS]] = values
    return rows


def _in_type(vectors: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Cast new vectors to the originals' type, avoiding infinities and zero rows (padding)."""
    limit = float(min(np.finfo(originals.dtype).max, np.finfo(vectors.dtype).max))
    stored = np.clip(vectors, -limit, limit).astype(originals.dtype)
    return np.where(token_rows(stored)[:, None], stored, originals)
