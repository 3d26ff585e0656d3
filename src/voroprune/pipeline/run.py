"""One method on one source: what it learned, its plans, and the passes that use them."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import Collection, Source
from voroprune.core.ragged import spans
from voroprune.errors import InputError
from voroprune.io.paths import PathLike
from voroprune.io.tokens import vocabulary_of
from voroprune.methods import method_named
from voroprune.methods.base import Corpus, Example, Reduction, Settings
from voroprune.pipeline.pieces import OnPieces, Piece
from voroprune.pipeline.plans import Plans, plan_types, rank_piece, rank_positions
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.ranking import Ranking
from voroprune.pipeline.reducer import Memo, Reducer, assembled
from voroprune.pipeline.survey import Survey, identity, survey
from voroprune.recognition import Recogniser
from voroprune.runtime.engine import Engine
from voroprune.runtime.steps import Step, changed
from voroprune.stores.base import UNSET, Store, shards_of

_EXAMPLES, _EXAMPLE_ROWS = 64, 4096


class Run:
    """:param codec: how the result will be stored.
    :param metric: how it will be scored there, if that is known.
    :param outline: an earlier run's survey of this source, for a method that needs no token data.
    :param queries: those that the method may learn from. See `Corpus`, also for `keeps_scale`.
    :param recogniser: finds the documents that are shrunk already, which a profile leaves alone.
    :param is_regrown: the profile is the source's own, so the source is its whole corpus.
    """

    def __init__(
        self,
        source: Source,
        settings: Settings,
        engine: Engine,
        profile: Profile | None = None,
        codec: Codec | None = None,
        metric: str | None = None,
        vocabulary: PathLike | None = None,
        outline: Survey | None = None,
        device: str = "cpu",
        queries: Collection | None = None,
        keeps_scale: bool = False,
        recogniser: Recogniser | None = None,
        is_regrown: bool = False,
    ) -> None:
        self.source, self.engine, self.codec = source, engine, codec or Codec()
        kind = method_named(str(settings.method), device)
        self.survey = seen = (
            outline
            if outline and not kind.needs
            else survey(source, engine, kind.needs, recogniser, profile is not None)
        )
        longest = int(seen.lengths.max(initial=0))
        texts = vocabulary_of(seen.sample, vocabulary) if "token_ids" in kind.needs else None
        metric = metric or getattr(source, "metric", None)
        self.queries, log = queries, None if queries is None else queries.vectors
        corpus = Corpus(
            seen.sample, longest, seen.is_unit, metric, seen.frequencies, texts, log, keeps_scale
        )
        if queries is not None:
            self._require_width(queries.width, "the queries")
        if isinstance(settings.probes, np.ndarray):
            self._require_width(settings.probes.shape[1], "the probes")
        if profile:
            self._require_width(profile.width, "the profile")
        elif metric == UNSET and not (seen.is_unit or settings.norms) and "norms" in kind.options:
            raise InputError(
                f"{source.name}: its vectors differ in length, and the store's metric is unknown; "
                "pass --norms free if you search by dot product, or --norms unit if by cosine"
            )
        learned = profile.learned if profile else kind.learn(settings, corpus, engine.pool)
        if is_regrown and not seen.is_done.any():  # the engine has encoded everything again
            learned = kind.restored(settings, learned, corpus, engine.pool)
        self.method = kind(settings, learned, corpus)
        self._is_calibrated = profile is not None
        self.plan_types = plan_types(self.method, seen.sample.vectors.dtype)
        self.plan_bytes = sum(dtype.itemsize for dtype in self.plan_types.values())

    def plans(self, indices: np.ndarray | None = None, ranking: Ranking | None = None) -> Plans:
        """Of all documents; or of those with these rising numbers, while the rest seem empty."""
        lengths = self.survey.lengths
        if indices is None and self.survey.is_done.any():
            indices = np.flatnonzero(~self.survey.is_done)
        if indices is not None:
            lengths = np.zeros_like(lengths)
            lengths[indices] = self.survey.lengths[indices]
        plans = Plans.blank(self.engine, lengths, self.plan_types)
        if ranking is not None:
            ranking.fill(plans, self.survey, self.source.name)
            return plans
        if indices is not None and not len(indices):
            return plans
        work = partial(rank_piece, self.method)
        return plans.fill(self.each("rank", "Ranking", work, indices, self._rank_key))

    def unranked(self) -> Plans:
        """Stand-ins, for a budget that removes nothing."""
        return Plans.blank(self.engine, self.survey.lengths, self.plan_types)

    def ranking(self) -> Ranking:
        types = self.plan_types | {"order": np.dtype(np.int32)}
        parts = self.each("rank", "Ranking", partial(rank_positions, self.method))
        plans = Plans.blank(self.engine, self.survey.lengths, types).fill(parts)
        return Ranking(plans.order, plans.costs, self.survey.digests, self.method.settings)

    def reducer(
        self, plans: Plans, counts: np.ndarray, memo: Memo | None = None, is_copy: bool = False
    ) -> Reducer:
        """With the method and the form adjusted to these counts, on a few sampled documents."""
        method, piece = self.method, self.example_piece
        if not self._is_calibrated:
            examples = [] if is_copy else self.examples(plans, counts)
            method = method.calibrated(examples, self.engine.pool, self._stored_examples)
        plain = Reducer(method, plans, counts, Codec(), is_copy)
        codec = self.codec.fitted(
            lambda: plain.unstored(piece, counts[piece.indices]), piece.tokens
        )
        return Reducer(
            method, plans, counts, codec, is_copy, memo=memo, is_done=self.survey.is_done
        )

    def reduced(self, reducer: Reducer, indices: np.ndarray | None = None) -> Iterator[Collection]:
        key = [self.reducer_key(reducer), reducer.counts, identity(self.source)]
        return self.each("reduce", "Shrinking", reducer, indices, key, reducer.codec)

    def reducer_key(self, reducer: Reducer) -> object:
        cap = reducer.cap and reducer.cap.bound
        own = reducer.method.calibration, reducer.codec, reducer.is_copy, reducer.is_done
        return [self._rank_key, *own, cap]

    def shrunk_sample(self, reducer: Reducer) -> Collection:
        sample, sampled = self.survey.sample, self.survey.sampled
        parts = spans(sample.lengths, self._piece_rows(len(sample.vectors)))
        return Collection.concatenate(
            self.engine.pool.map(lambda span: reducer(Piece.of(sample[span], sampled[span])), parts)
        )

    def examples(self, plans: Plans, counts: np.ndarray) -> list[Example]:
        piece = self.example_piece
        return list(
            map(Example, piece.documents, plans.of(piece.indices), counts[piece.indices].tolist())
        )

    @cached_property
    def example_piece(self) -> Piece:
        first = next(spans(self.survey.sample.lengths[:_EXAMPLES], _EXAMPLE_ROWS))
        return Piece.of(self.survey.sample[first], self.survey.sampled[first])

    def each(
        self,
        name: str,
        description: str,
        work: Callable[[Piece], Any],
        indices: np.ndarray | None = None,
        key: object = None,
        codec: Codec | None = None,
    ) -> Iterator[Any]:
        """The joined results of `work` for each shard. Only a whole pass has checkpoints."""
        seen, source = self.survey, self.source
        lengths = seen.lengths if indices is None else seen.lengths[indices]
        shards = seen.shards if indices is None else shards_of(indices, lengths * seen.sample.width)
        work_checked = OnPieces(work, seen.digests, source.name)
        rows, key = self._piece_rows(int(lengths.sum())), key if indices is None else None
        step = Step(name, source, shards, work_checked, rows, key, codec or Codec())
        yield from self.engine.results(step, description)
        if isinstance(source, Store) and source.stamp() != seen.stamp:
            raise changed(source.name)

    def _stored_examples(self, reductions: list[Reduction]) -> Collection:
        tokens = self.example_piece.tokens
        small = assembled(self.example_piece, reductions, self.method.merges)
        return self.codec.fitted(lambda: small, tokens).stored(small, tokens)

    @property
    def _rank_key(self) -> object:
        side_data = identity(self.source) if self.method.needs else None
        kind = type(self.method).__name__
        return [self.survey.digests, kind, self.method.settings, self.method.learned, side_data]

    def _piece_rows(self, total: int) -> int:
        """Progress and Ctrl-C wait for the end of a piece, and a small job needs every worker."""
        return self.method.piece_rows(1 + total // (4 * self.engine.pool.threads))

    def _require_width(self, width: int, owner: str) -> None:
        if len(sample := self.survey.sample) and width != sample.width:
            raise InputError(
                f"{self.source.name}: its vectors have width {sample.width}, and those of {owner} "
                f"{width}; both must come from one model"
            )
