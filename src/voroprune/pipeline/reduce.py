"""The reduce step: every document gets the vectors that its count allows, as they are stored."""

from collections.abc import Iterator

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.ragged import spans
from voroprune.pipeline.pieces import Piece, map_pieces, piece_rows
from voroprune.pipeline.rank import Ranked, rank_key
from voroprune.pipeline.reducer import Reducer
from voroprune.pipeline.survey import identity


def reduce(
    ranked: Ranked, reducer: Reducer, indices: np.ndarray | None = None, is_trial: bool = False
) -> Iterator[Collection]:
    """Yield the shards of all documents, or of those with these sorted indices, as they are needed.

    :param is_trial: the result is only measured, so it is not worth checkpoints.
    """
    survey, engine = ranked.survey, ranked.engine
    key: object = [reducer_key(ranked, reducer), reducer.counts, identity(survey.source)]
    if is_trial and not engine.cluster:  # a cluster hands results over in checkpoints
        key = None
    name = "trial" if is_trial else "reduce"
    return map_pieces(name, reducer, survey, ranked.method, engine, indices, key, reducer.codec)


def reduce_sample(ranked: Ranked, reducer: Reducer) -> Collection:
    """Reduce the survey's sample, which is in memory."""
    sample, sampled = ranked.survey.sample, ranked.survey.sampled
    parts = spans(sample.lengths, piece_rows(ranked.method, len(sample.vectors), ranked.engine))
    pieces = ranked.engine.workers.map(lambda at: reducer(Piece.of(sample[at], sampled[at])), parts)
    return Collection.concatenate(pieces)


def reducer_key(ranked: Ranked, reducer: Reducer) -> object:
    """Return all that a reducer's results depend on, apart from its counts."""
    own = reducer.method.calibration, reducer.codec, reducer.is_copy, reducer.is_done
    return [rank_key(ranked.survey, ranked.method), *own, reducer.cap and reducer.cap.bound]
