"""Prepares for later documents: a profile without vectors, and a way to recognise shrunk ones."""

from dataclasses import replace

import numpy as np

from voroprune.core.parallel import start_workers
from voroprune.core.ragged import Ragged, spans
from voroprune.kernels.cpu.rows import widened
from voroprune.methods.base import Corpus, Example, Method
from voroprune.pipeline.budget import Budget, Removals
from voroprune.pipeline.profile import Profile, Sequel
from voroprune.recognition import Recogniser
from voroprune.recognition.look import Look

_LOOK_ROWS = 1 << 16
_CUT_ROWS = 1 << 15


def sequel_of(
    profile: Profile,
    method: Method,
    examples: list[Example],
    full: Ragged,
    shrunk: Ragged,
    marks: np.ndarray,
    threads: int,
) -> Sequel:
    """Build a run's sequel from its sample, both `full` and `shrunk`."""
    recogniser = Recogniser(np.sort(marks), look_of(method, profile.budget, full, shrunk))
    if not method.holds_vectors(profile.settings, profile.learned):
        return Sequel(None, recogniser)
    with start_workers(threads) as workers:
        settings, learned = method.portable(examples, workers)
        portable = replace(profile, settings=settings, learned=learned, sequel=None)
        if method.ranks_by_probes and len(full) and np.isfinite(profile.cut.cost):
            # Other probes give other costs, so the cut moves to where it keeps as much.
            first = next(spans(full.lengths, _CUT_ROWS))
            documents = Ragged(widened(full[first].values), full.lengths[first])
            corpus = Corpus(documents, int(documents.lengths.max()), False)
            plain = settings.method_class()(settings, learned, corpus)
            each = [plan.costs for plan in workers.map(plain.rank, documents)]
            costs = Ragged.of(each, each[0].dtype)
            indices = np.arange(len(costs), dtype=np.uint64)
            removals = Removals(costs, indices, profile.budget, settings.protect)
            portable = replace(portable, cut=removals.cut_for(int(shrunk.lengths[first].sum())))
    return Sequel(portable, recogniser)


def look_of(method: Method, budget: Budget, full: Ragged, shrunk: Ragged) -> Look | None:
    first = next(spans(full.lengths, _LOOK_ROWS))
    # These budgets also cut a document that repeats nothing, so only its length can tell.
    longest = budget.max_per_doc or (
        2 * shrunk.lengths.max(initial=0) if budget.per_doc else np.inf
    )
    return Look.learned(full[first], shrunk[first], method.folding_axis, float(longest))
