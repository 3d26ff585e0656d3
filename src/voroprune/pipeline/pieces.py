"""A pass over the surveyed documents, which hands them to the workers a few at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import POSITIONS, Collection
from voroprune.core.digests import digests_of
from voroprune.core.ragged import Ragged
from voroprune.kernels.cpu.rows import widened
from voroprune.methods.base import Method
from voroprune.pipeline.survey import Survey
from voroprune.runtime.engine import Engine
from voroprune.runtime.steps import Step, changed
from voroprune.stores.base import Store, shards_of

# Documents this short take more time in Python than in kernels, and threads that pass the
# interpreter back and forth for them are slower than one alone.
_SHORT = 8
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Piece:
    """A few documents, as one worker gets them.

    :param tokens: the documents without padding, each vector with its position in the input.
    :param documents: their vectors in float32 or float64, as methods take them.
    :param indices: where the documents stand in the source.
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


def map_pieces(
    name: str,
    work: Callable[[Piece], Any],
    survey: Survey,
    method: Method,
    engine: Engine,
    indices: np.ndarray | None = None,
    key: object = None,
    codec: Codec | None = None,
) -> Iterator[Any]:
    """Run `work` on all documents, or on those with these sorted indices. Yields a result a shard.

    :param name: one of the engine's `STAGES`.
    :param key: all that the results depend on. Only a whole pass with a key has checkpoints.
    :param codec: the codec of the collections which `work` returns.
    """
    source, lengths, shards = survey.source, survey.lengths, survey.shards
    if indices is not None:
        lengths, key = lengths[indices], None
        shards = shards_of(indices, lengths * survey.sample.width)
    checked = partial(_checked, work, survey.digests, source.name)
    rows = piece_rows(method, int(lengths.sum()), engine)
    yield from engine.results(Step(name, source, shards, checked, rows, key, codec or Codec()))
    if isinstance(source, Store) and source.stamp() != survey.stamp:
        raise changed(source.name)


def piece_rows(method: Method, total: int, engine: Engine) -> int:
    """Choose a small piece size, since Ctrl-C waits for a piece and every worker needs one."""
    return method.piece_rows(1 + total // (4 * engine.workers.threads))


def _checked(
    work: Callable[[Piece], Any],
    digests: np.ndarray,
    name: str,
    batch: Collection,
    indices: np.ndarray,
) -> Any:
    """Run `work`, once the documents are known to be the ones that the survey saw."""
    piece, is_known = Piece.of(batch, indices), indices.max(initial=-1) < len(digests)
    if not is_known or not np.array_equal(digests_of(piece.documents), digests[indices]):
        raise changed(name)
    with _one_at_a_time if len(batch.vectors) < _SHORT * len(batch) else nullcontext():
        return work(piece)
