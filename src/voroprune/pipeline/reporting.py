"""The report step: say what the run saved and cost, and whether it met its budget."""

import shlex

import numpy as np

from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.measures import FEWEST_DOCUMENTS
from voroprune.methods.base import Settings
from voroprune.pipeline.budget import Choice, share_of
from voroprune.pipeline.rank import Ranked
from voroprune.pipeline.reducer import Reducer
from voroprune.pipeline.report import Report
from voroprune.pipeline.request import Request
from voroprune.pipeline.sample_metrics import SampleMetrics
from voroprune.pipeline.store import Output
from voroprune.stores.base import Store, Target


def make_report(
    ranked: Ranked,
    reducer: Reducer,
    output: Output,
    request: Request,
    choice: Choice,
    baseline: Baseline | None,
    metrics: SampleMetrics,
) -> Report:
    survey, target, method = ranked.survey, request.target, reducer.method
    store = survey.source if isinstance(survey.source, Store) else None
    before, done = int(survey.lengths.sum()), int(np.count_nonzero(survey.is_done))
    is_second = output.profile.is_second and not reducer.is_copy
    measured = None
    if baseline and output.hits and np.count_nonzero(survey.lengths) >= FEWEST_DOCUMENTS:
        measured = baseline.evaluation(output.hits)

    remarks = [*choice.remarks, *_query_remarks(request, baseline)]
    remarks += store.remarks if store else ()
    if done:
        others = np.count_nonzero(survey.lengths) - done
        remarks.append(
            f"{done:,} documents were shrunk already, and are left as they were. "
            + (f"The errors are those of the other {others:,}." if others else "None is new.")
        )
    if is_second:
        remarks.append(
            "The source was shrunk already, and these figures come on top of what that cost. "
            "One run on the full collection loses less, and lets you add documents."
        )
    if missed := not request.profile and _why_missed(survey.lengths, output, request, metrics):
        remarks.append(f"The budget was missed: {missed}.")
    remarks += _storage_remarks(ranked, request)
    if output.vectors < before:
        remarks += method.notes()

    return Report(
        method=request.settings.method,
        documents=len(survey.lengths),
        vectors_before=before,
        vectors_after=output.vectors,
        bytes_before=before * survey.source_row_bytes,
        bytes_after=output.vectors * survey.row_bytes(reducer.codec),
        disk_bytes_before=store.disk_bytes() if store else None,
        disk_bytes_after=target.disk_bytes() if target else None,
        budget_met=choice.is_met and not missed,
        left_alone=done,
        norms=None if reducer.is_copy else method.norms,
        how_to_add=_how_to_add(target, request.settings) if target and not is_second else None,
        measured=measured,
        remarks=remarks,
        _metrics=metrics,
        _shrunk=output.sample,
    )


def _how_to_add(target: Target, settings: Settings) -> str:
    line, method = target.how_to_add(), settings.method
    if not settings.is_outside:
        return line
    # A profile imports nothing by itself, so the line must name the method.
    if line.startswith(command := "voroprune shrink "):
        return f"{command}--method {shlex.quote(method)} {line.removeprefix(command)}"
    return line.replace(target.later, f"{target.later[:-1]}, method={method!r})")


def _query_remarks(request: Request, baseline: Baseline | None) -> list[str]:
    count = len(request.fit_queries or ())
    remarks = [f"{count:,} of the queries informed the fit."] if count else []
    if count and request.test_queries is None:
        remarks.append("Ten or more would measure the result too.")
    return remarks + (baseline.notes if baseline else [])


def _storage_remarks(ranked: Ranked, request: Request) -> list[str]:
    filtered, copied = ranked.survey.side_data
    lists = {"Cut along with the vectors": filtered, "Copied unchanged": copied}
    lists["Rewritten for the new lengths"] = list(ranked.survey.layout)
    remarks = [f"{what}: {str(names)[1:-1]}." for what, names in lists.items() if names]
    if request.target:
        remarks += [f"Written to {request.target.name}.", *request.target.remarks]
    if resumed := ranked.engine.resumed:
        remarks.append(f"Shards taken from an earlier run's checkpoints: {resumed:,}.")
    return remarks


def _why_missed(
    lengths: np.ndarray, output: Output, request: Request, metrics: SampleMetrics
) -> str | None:
    budget, kept = request.budget, output.vectors
    if budget.max_error is not None and metrics.errors(output.sample).mean.value > budget.max_error:
        cause = "max_per_doc" if budget.max_per_doc else "the way the target stores vectors"
        return f"{cause} alone takes Mean Error past the bound"
    if budget.keep is None:
        return None
    asked = share_of(lengths if budget.per_doc else lengths.sum(), budget.keep).sum()
    if kept > asked and budget.max_doc_error is not None:
        is_close = kept <= 1.001 * asked
        return None if is_close else f"it allows {asked:,} vectors, but max_doc_error needs more"
    if kept > asked:
        floor = max(budget.min_per_doc, request.settings.protect)
        return f"it allows {asked:,} vectors, but each document keeps at least {floor:,}"
    if (allowed := budget.limits(lengths, 0)[1].sum()) < asked:
        return f"it asks for {asked:,} vectors, but max_per_doc leaves only {allowed:,}"
    return None
