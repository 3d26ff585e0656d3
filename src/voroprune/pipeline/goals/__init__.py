"""From a budget to a cut: at once for a share, and by trials for an error, a size or a quality."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from voroprune.evaluation.mean_error import ErrorCap
from voroprune.pipeline.budget import Budget, Cut, Removals
from voroprune.pipeline.plans import Plans
from voroprune.pipeline.reducer import Memo, Reducer
from voroprune.pipeline.run import Run


@dataclass
class Choice:
    cut: Cut
    reducer: Reducer
    remarks: list[str] = field(default_factory=list)
    is_met: bool = True


class Trials:
    """Tries budgets on one run's plans. What two of them share is computed once."""

    def __init__(self, run: Run, plans: Plans, budget: Budget) -> None:
        self.run, self.plans, self.budget = run, plans, budget
        self.removals = self._removals()
        self.fewest, self.most = int(self.removals.fewest.sum()), int(self.removals.most.sum())
        self._memo = Memo() if budget.is_search and not run.engine.cluster else None

    def keeping(self, total: int) -> Choice:
        return self.at(self.removals.cut_for(total))

    def at(self, cut: Cut) -> Choice:
        counts = self.removals.counts(cut)
        # A search that ends at keeping everything must give back what it was given.
        is_whole = self.budget.keeps_all or (
            self.budget.is_search and cut == Cut() and not self.budget.max_per_doc
        )
        return Choice(cut, self.run.reducer(self.plans, counts, self._memo, is_whole))

    def direct(self, cut: Cut | None = None) -> Choice:
        """For a profile's cut, or a budget that needs no search."""
        choice = self.at(self._plain_cut(self.removals) if cut is None else cut)
        if self.budget.max_doc_error is None:
            return choice
        run, settings = self.run, self.run.method.settings
        cap = ErrorCap(
            self.budget.max_doc_error, run.survey.sample.vectors, settings.seed, settings.relu
        )
        # Calibration depends on the counts, which the cap raises. Then it stays as it is.
        counts, piece = choice.reducer.counts.copy(), run.example_piece
        for _ in range(2):
            floors = replace(choice.reducer, cap=cap).floors(piece)["lengths"]
            counts[piece.indices] = np.maximum(
                self.removals.counts(choice.cut)[piece.indices], floors
            )
            choice.reducer = run.reducer(self.plans, counts, is_copy=self.budget.keeps_all)
        capped = replace(choice.reducer, cap=cap)
        parts = run.each("floors", "Capping", capped.floors, key=run.reducer_key(capped))
        removals = self._removals(np.concatenate([part["lengths"] for part in parts]))
        cut = self._plain_cut(removals) if cut is None else cut
        return Choice(cut, replace(capped, counts=removals.counts(cut)))

    def _plain_cut(self, removals: Removals) -> Cut:
        if self.budget.keep is not None:
            return removals.cut_at(self.budget.keep)
        if self.budget.max_doc_error is not None:
            return Cut(math.inf)
        own_cut = None if self.budget.max_per_doc else self.run.method.own_cut
        return Cut() if own_cut is None else Cut(own_cut)

    def _removals(self, floors: np.ndarray | int = 0) -> Removals:
        digests, protect = self.run.survey.digests, self.run.method.settings.protect
        return Removals(self.plans.costs, digests, self.budget, protect, floors)
