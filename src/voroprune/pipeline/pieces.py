"""A few documents, as a method's worker gets them."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from voroprune.core.collection import POSITIONS, Collection
from voroprune.core.digests import digests_of
from voroprune.core.ragged import Ragged
from voroprune.kernels.cpu.rows import widened
from voroprune.runtime.steps import changed

# Documents this short take more time in Python than in kernels, and threads that pass the
# interpreter back and forth for them are slower than one alone.
_SHORT = 8
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Piece:
    """:param tokens: the documents without padding, each vector with its position in the input.
    :param documents: their vectors, as methods take them.
    :param indices: those of the documents in the source.
    :param given: the documents as they came.
    """

    tokens: Collection
    documents: Ragged
    indices: np.ndarray
    given: Collection

    @staticmethod
    def of(batch: Collection, indices: np.ndarray) -> "Piece":
        positions = (np.arange(len(batch.vectors)) - batch.starts()).astype(np.int32)
        marked = batch.replaced(token_data=batch.token_data | {POSITIONS: positions}, members=None)
        tokens = marked.without_padding()
        return Piece(tokens, Ragged(widened(tokens.vectors), tokens.lengths), indices, batch)


@dataclass(frozen=True)
class OnPieces:
    """A step's work. It makes sure that the documents still are what the survey saw."""

    work: Callable[[Piece], Any]
    digests: np.ndarray
    name: str

    def __call__(self, batch: Collection, indices: np.ndarray) -> Any:
        piece = Piece.of(batch, indices)
        is_known = indices.max(initial=-1) < len(self.digests)
        if not is_known or not np.array_equal(digests_of(piece.documents), self.digests[indices]):
            raise changed(self.name)
        is_tiny = len(batch.vectors) < _SHORT * len(batch)
        with _one_at_a_time if is_tiny else nullcontext():
            return self.work(piece)
