"""The calibrate step: the method and the codec adjust to a cut, on a few sampled documents."""

from dataclasses import replace

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import Collection
from voroprune.core.ragged import spans
from voroprune.evaluation.mean_error import ErrorCap
from voroprune.methods.base import Example, Reduction
from voroprune.pipeline.budget import Budget, Cut
from voroprune.pipeline.pieces import Piece, map_pieces
from voroprune.pipeline.rank import Ranked
from voroprune.pipeline.reduce import reducer_key
from voroprune.pipeline.reducer import Reducer, assemble
from voroprune.pipeline.request import Request
from voroprune.pipeline.survey import Survey

_EXAMPLES, _EXAMPLE_ROWS = 64, 4096


def calibrate(ranked: Ranked, budget: Budget, cut: Cut) -> Reducer:
    """Return what turns documents into their result at this cut."""
    counts = ranked.removals(budget).counts(cut)
    if ranked.capped:  # the floors hold only for the calibration that they were measured with
        return replace(ranked.capped, cut=cut, counts=counts)
    # A search that ends at keeping everything must give back what it was given.
    is_copy = budget.keeps_all or (budget.is_search and cut == Cut() and not budget.max_per_doc)
    return _calibrated_for(ranked, cut, counts, is_copy)


def settled_cut(ranked: Ranked, request: Request) -> Cut:
    """Return the cut of a profile, or of a budget that needs no search."""
    if request.profile:
        return request.profile.cut
    return ranked.removals(request.budget).direct_cut(ranked.method.own_cut)


def apply_error_cap(ranked: Ranked, request: Request) -> Ranked:
    """Under `max_doc_error`, find how many vectors each document needs to stay within it."""
    budget, survey, settings = request.budget, ranked.survey, request.settings
    if budget.max_doc_error is None:
        return ranked
    cut = settled_cut(ranked, request)
    cap = ErrorCap(budget.max_doc_error, survey.sample.vectors, settings.seed, settings.relu)
    reducer = calibrate(ranked, budget, cut)
    piece, uncapped = _examples(survey), reducer.counts
    # Calibration depends on the counts, which the cap raises. After two rounds it stays as it is.
    for _ in range(2):
        floors, counts = replace(reducer, cap=cap).floors(piece)["lengths"], uncapped.copy()
        counts[piece.indices] = np.maximum(counts[piece.indices], floors)
        reducer = _calibrated_for(ranked, cut, counts, budget.keeps_all)
    capped = replace(reducer, cap=cap)
    key = reducer_key(ranked, capped)
    shards = map_pieces("floors", capped.floors, survey, ranked.method, ranked.engine, key=key)
    return replace(ranked, capped=capped, floors=np.concatenate([s["lengths"] for s in shards]))


def examples_at(ranked: Ranked, counts: np.ndarray) -> list[Example]:
    """Return the documents that calibration uses, each with its plan and its count."""
    piece = _examples(ranked.survey)
    plans, kept = ranked.plans.of(piece.indices), counts[piece.indices].tolist()
    return list(map(Example, piece.documents, plans, kept))


def _calibrated_for(ranked: Ranked, cut: Cut, counts: np.ndarray, is_copy: bool) -> Reducer:
    method, piece = ranked.method, _examples(ranked.survey)

    def as_stored(reductions: list[Reduction]) -> Collection:
        small = assemble(piece, reductions, ranked.method.merges)
        return ranked.codec.fitted(lambda: small, piece.tokens).stored(small, piece.tokens)

    if not ranked.is_calibrated:
        examples = [] if is_copy else examples_at(ranked, counts)
        method = method.calibrated(examples, ranked.engine.workers, as_stored)
    plain = Reducer(method, ranked.plans, cut, counts, Codec(), ranked.survey.is_done, is_copy)
    codec = ranked.codec.fitted(lambda: plain.unstored(piece, counts[piece.indices]), piece.tokens)
    return replace(plain, codec=codec, memo=ranked.memo)


def _examples(survey: Survey) -> Piece:
    first = next(spans(survey.sample.lengths[:_EXAMPLES], _EXAMPLE_ROWS))
    return Piece.of(survey.sample[first], survey.sampled[first])
