"""The cut step: find the one cost below which every removal in the corpus is made."""

from voroprune.evaluation.baseline import Baseline
from voroprune.pipeline.budget import Choice
from voroprune.pipeline.calibrate import settled_cut
from voroprune.pipeline.rank import Ranked
from voroprune.pipeline.request import Request
from voroprune.pipeline.sample_metrics import SampleMetrics
from voroprune.pipeline.searches.error import cut_for_error
from voroprune.pipeline.searches.quality import cut_for_quality
from voroprune.pipeline.searches.size import cut_for_size


def choose_cut(
    ranked: Ranked, request: Request, baseline: Baseline | None, metrics: SampleMetrics
) -> Choice:
    """Return the budget's cut: at once for a share, by trials for an error, size or quality."""
    budget = request.budget
    if request.profile:
        return Choice(settled_cut(ranked, request))
    if budget.max_error is not None:
        return Choice(cut_for_error(ranked, budget, budget.max_error, metrics))
    if budget.size is not None and request.target:
        return Choice(cut_for_size(ranked, budget, budget.size, request.target))
    if baseline and request.seeks_quality:
        return cut_for_quality(ranked, budget, baseline)
    return Choice(settled_cut(ranked, request))
