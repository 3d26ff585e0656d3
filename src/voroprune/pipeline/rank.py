"""The rank step: every document gets a plan, with the cost of each vector that it could lose."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import POSITIONS
from voroprune.core.ragged import Ragged
from voroprune.methods.base import Method, Plans
from voroprune.pipeline.budget import Budget, Removals, share_of
from voroprune.pipeline.pieces import Piece, map_pieces
from voroprune.pipeline.ranking import Ranking
from voroprune.pipeline.reducer import Memo, Reducer
from voroprune.pipeline.request import Request
from voroprune.pipeline.survey import Survey, identity
from voroprune.runtime.engine import Engine
from voroprune.runtime.steps import Arrays


@dataclass(frozen=True)
class Ranked:
    """A ranked collection, on which any budget can be cut.

    :param is_calibrated: the method came from a profile, and must stay as it is.
    :param memo: reductions that several trials may share.
    :param capped: under `max_doc_error`, the reducer that the documents' `floors` hold for.
    """

    survey: Survey
    method: Method
    plans: Plans
    codec: Codec
    engine: Engine
    is_calibrated: bool = False
    memo: Memo | None = None
    capped: Reducer | None = None
    floors: np.ndarray | int = 0

    def removals(self, budget: Budget, among: np.ndarray | None = None) -> Removals:
        """Return the removals that the budget allows, in all documents or in those given."""
        costs, digests = self.plans.costs, self.survey.digests
        if among is not None:
            costs, digests = costs.take(among), digests[among]
        return Removals(costs, digests, budget, self.method.settings.protect, self.floors)


def rank(
    survey: Survey,
    method: Method,
    request: Request,
    engine: Engine,
    indices: np.ndarray | None = None,
) -> Ranked:
    """Rank the documents that are not shrunk already, or only those at these sorted indices.

    The others get empty plans.
    """
    budget, lengths = request.budget, survey.lengths
    require_space(survey, method, request, engine, int(share_of(lengths.sum(), budget.keep or 0)))
    if indices is None and survey.is_done.any() and not budget.keeps_all:
        indices = np.flatnonzero(~survey.is_done)
    if indices is not None:
        lengths = np.zeros_like(lengths)
        lengths[indices] = survey.lengths[indices]
    plans = _blank_plans(lengths, plan_types(method, survey), engine)
    if request.ranking is not None:
        request.ranking.fill(plans, survey)
    elif lengths.any() and not budget.keeps_all:
        work, key = partial(_rank_piece, method), rank_key(survey, method)
        _fill(plans, map_pieces("rank", work, survey, method, engine, indices, key))
    # A cluster's workers cannot share a memo.
    memo = Memo() if budget.is_search and not engine.cluster else None
    return Ranked(survey, method, plans, request.codec, engine, request.has_profile, memo)


def make_ranking(survey: Survey, method: Method, engine: Engine) -> Ranking:
    """Rank for the user, whose orders are positions in the input, padding included."""
    types = plan_types(method, survey) | {"order": np.dtype(np.int32)}
    plans = _blank_plans(survey.lengths, types, engine)
    _fill(plans, map_pieces("rank", partial(_rank_positions, method), survey, method, engine))
    return Ranking(plans.order, plans.costs, survey.digests, method.settings)


def rank_key(survey: Survey, method: Method) -> object:
    """Return all that the plans depend on, which names their checkpoints."""
    token_data = identity(survey.source) if method.needs else None
    return [survey.digests, method.code(), method.settings.to_record(), method.learned, token_data]


def plan_types(method: Method, survey: Survey) -> dict[str, np.dtype]:
    return _types(method, survey.sample.vectors.dtype)


def plan_bytes(method: Method, survey: Survey) -> int:
    """Return the size of the plans for each vector."""
    return sum(dtype.itemsize for dtype in plan_types(method, survey).values())


def require_space(
    survey: Survey, method: Method, request: Request, engine: Engine, vectors: int
) -> None:
    """Refuse now a run whose plans, and a result of that many vectors, would fill a disk."""
    plans = int(survey.lengths.sum()) * plan_bytes(method, survey)
    engine.require_space(request.target, plans, vectors * survey.row_bytes(request.codec))


def _types(method: Method, dtype: np.dtype) -> dict[str, np.dtype]:
    types = {"order": np.dtype(np.int16), "costs": np.result_type(dtype, np.float32)}
    return types | ({"heirs": np.dtype(np.int16)} if method.merges else {})


def _blank_plans(lengths: np.ndarray, types: dict[str, np.dtype], engine: Engine) -> Plans:
    arrays = {name: engine.array(name, int(lengths.sum()), dtype) for name, dtype in types.items()}
    return Plans(**{name: Ragged(array, lengths) for name, array in arrays.items()})


def _fill(plans: Plans, shards: Iterable[Arrays]) -> None:
    start = 0
    for shard in shards:
        for name in shard.keys() - {"lengths"}:
            getattr(plans, name).values[start : start + len(shard[name])] = shard[name]
        start += len(shard["order"])


def _rank_piece(method: Method, piece: Piece) -> Arrays:
    lengths = piece.documents.lengths
    token_data = [Ragged(piece.tokens.token_data[name], lengths) for name in method.needs]
    filled = np.flatnonzero(lengths)
    plans = method.rank_batch(*(rows.take(filled) for rows in (piece.documents, *token_data)))
    types = _types(method, piece.documents.values.dtype)
    return {"lengths": lengths} | {
        name: getattr(plans, name).values.astype(dtype, copy=False) for name, dtype in types.items()
    }


def _rank_positions(method: Method, piece: Piece) -> Arrays:
    shard, tokens = _rank_piece(method, piece), piece.tokens
    return shard | {"order": tokens.token_data[POSITIONS][shard["order"] + tokens.starts()]}
