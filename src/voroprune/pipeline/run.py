"""One run of the pipeline, from a source and checked options to shrunk batches and a report."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from voroprune import progress
from voroprune.budget import Budget, Cut, Removals, share_of
from voroprune.collection import POSITIONS, Collection, Source
from voroprune.errors import InputError
from voroprune.methods import method_named
from voroprune.methods.base import Settings
from voroprune.parallel import Workers
from voroprune.pipeline.error_bound import cut_within, mean_error
from voroprune.pipeline.passes import (
    Piece,
    Plans,
    Reducer,
    calibrate,
    each_piece,
    examples,
    rank_piece,
)
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.ranking import Ranking
from voroprune.pipeline.result import Report
from voroprune.pipeline.survey import survey
from voroprune.ragged import Ragged


class Run:
    """A surveyed source, and the method that has learned from it or from a profile."""

    def __init__(
        self, source: Source, settings: Settings, pool: Workers, profile: Profile | None = None
    ) -> None:
        self._source = source
        self._pool = pool
        self._profile = profile
        self.survey = survey(source, pool)
        corpus = self.survey.corpus
        if isinstance(settings.probes, np.ndarray):
            self._require_width(settings.probes.shape[1], "the probes")
        if profile:
            self._require_width(profile.width, "the profile")
        kind = method_named(str(settings.method))
        learned = profile.learned if profile else kind.learn(settings, corpus, pool)
        self._method = kind(settings, learned, corpus)
        self._shrunk_sample: dict[int, np.ndarray] = {}

    def plans(self) -> Plans:
        return self._ranked(partial(rank_piece, self._method))

    def ranking(self) -> Ranking:
        def ranked(piece: Piece) -> Plans:
            plans, tokens = rank_piece(self._method, piece), piece.tokens
            rows = plans.order.values + np.repeat(tokens.offsets[:-1], tokens.lengths)
            return Plans(Ragged(tokens.token_data[POSITIONS][rows], tokens.lengths), plans.costs)

        plans = self._ranked(ranked)
        return Ranking(plans.order, plans.costs, self.survey.digests, self._method.settings)

    def decide(self, plans: Plans, budget: Budget) -> tuple[Profile, np.ndarray]:
        """The profile of this run, and how many vectors each document keeps."""
        settings = self._method.settings
        removals = Removals(plans.costs, self.survey.digests, budget, settings.protect)
        if self._profile:
            return self._profile, removals.counts(self._profile.cut)
        cut = Cut()
        if budget.max_error is not None:
            cut = cut_within(
                budget.max_error, removals, self._method, plans, self.survey, self._pool
            )
        elif budget.keep is not None:
            cut = removals.cut_for(int(share_of(self.survey.lengths.sum(), budget.keep)))
        counts = removals.counts(cut)
        calibrate(self._method, self.survey, plans, counts, self._pool)
        return Profile(
            settings, budget, cut, self.survey.corpus.width, self._method.learned
        ), counts

    def reduced(self, plans: Plans, counts: np.ndarray, budget: Budget) -> Iterator[Collection]:
        reducer = Reducer(self._method, plans, counts, budget.keeps_all)
        sampled = np.sort(self.survey.sampled)

        def reduce(piece: Piece) -> Collection:
            small = reducer.piece(piece)
            start, stop = np.searchsorted(sampled, [piece.first, piece.first + len(small)])
            for number in sampled[start:stop].tolist():
                self._shrunk_sample[number] = small[number - piece.first].copy()
            return small

        batches = each_piece(reduce, self._source, self.survey, self._pool)
        return progress.counted(batches, "Shrinking", len(counts))

    def report(self, plans: Plans, counts: np.ndarray, budget: Budget) -> Report:
        """For use once `reduced` has run to its end."""
        settings = self._method.settings
        before, after = int(self.survey.lengths.sum()), int(counts.sum())
        row_bytes = self.survey.corpus.width * self.survey.dtype.itemsize
        advise = partial(self._method.notes, examples(self.survey, plans, counts))
        report = Report(
            method=str(settings.method),
            documents=len(counts),
            vectors_before=before,
            vectors_after=after,
            bytes_before=before * row_bytes,
            bytes_after=after * row_bytes,
            disk_bytes_before=None,
            disk_bytes_after=None,
            budget_met=True,
            remarks=[],
            _advise=advise if after < before else list,
            _measure=partial(
                mean_error, self.survey, self._shrunk_sample, settings, self._pool.threads
            ),
        )
        if not self._profile and (reason := self._missed(budget, counts, report)):
            report.budget_met = False
            report.remarks.append(f"The budget was missed: {reason}.")
        filtered, copied = self.survey.side_data
        lists = {"Cut along with the vectors": filtered, "Copied unchanged": copied}
        report.remarks += [f"{what}: {str(names)[1:-1]}." for what, names in lists.items() if names]
        return report

    def _ranked(self, work: Callable[[Piece], Plans]) -> Plans:
        probes = self._method.settings.probes
        slowness = 1 + (len(probes) if isinstance(probes, np.ndarray) else probes or 0) // 20_000
        parts = each_piece(work, self._source, self.survey, self._pool, slowness)
        return Plans.joined(list(progress.counted(parts, "Ranking", len(self.survey.lengths))))

    def _missed(self, budget: Budget, counts: np.ndarray, report: Report) -> str | None:
        if budget.max_error is not None and report.mean_error > budget.max_error:
            cause = "max_per_doc" if budget.max_per_doc else "changing the norms"
            return f"{cause} alone takes Mean Error past the bound"
        if budget.keep is None:
            return None
        lengths = self.survey.lengths
        asked = share_of(lengths if budget.per_doc else lengths.sum(), budget.keep).sum()
        floor = max(budget.min_per_doc, self._method.settings.protect)
        if counts.sum() > asked:
            return f"it allows {asked:,} vectors, but each document keeps at least {floor:,}"
        if (allowed := budget.limits(lengths, 0)[1].sum()) < asked:
            return f"it asks for {asked:,} vectors, but max_per_doc leaves only {allowed:,}"
        return None

    def _require_width(self, width: int, owner: str) -> None:
        if self.survey.corpus.longest and width != self.survey.corpus.width:
            raise InputError(
                f"{self._source.name}: its vectors have width {self.survey.corpus.width}, and "
                f"those of {owner} {width}; both must come from one model"
            )
