"""`shrink` and `rank` as users call them. They check the call, and hand it to the pipeline."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

from numpy.typing import ArrayLike, DTypeLike

from voroprune.core.collection import Collection, Source
from voroprune.core.models import recorded_model, require_same_model
from voroprune.core.sizes import parsed_size
from voroprune.documents.inputs import Documents, opened, store_of
from voroprune.errors import InputError
from voroprune.evaluation.query_set import QuerySet
from voroprune.io.atomic import check_target
from voroprune.io.paths import PathLike
from voroprune.io.privacy import Privacy
from voroprune.io.qrels import Qrels
from voroprune.methods import MethodLike
from voroprune.methods.base import Settings
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.forecast import Forecast, forecast
from voroprune.pipeline.learn import learn
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.queries import split_queries, without_repeats
from voroprune.pipeline.rank import make_ranking
from voroprune.pipeline.ranking import Ranking
from voroprune.pipeline.request import Request
from voroprune.pipeline.result import Shrunk
from voroprune.pipeline.searches.quality import require_queries
from voroprune.pipeline.settings import read_options, require_agreement, settings_for
from voroprune.pipeline.shrink import run
from voroprune.pipeline.survey import take_survey
from voroprune.runtime.engine import started
from voroprune.stores import float_codec, open_target
from voroprune.stores.address import local_path
from voroprune.stores.base import Store, record_of


@overload
def shrink(
    docs: Documents, target: PathLike | None = None, *, dry_run: Literal[True], **options: Any
) -> Forecast: ...
@overload
def shrink(
    docs: Documents,
    target: PathLike | None = None,
    *,
    keep: float | None = None,
    size: int | str | None = None,
    min_overlap: float | None = None,
    queries: Documents | None = None,
    profile: Profile | PathLike | None = None,
    method: MethodLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Shrunk: ...
def shrink(
    docs: Documents,
    target: PathLike | None = None,
    *,
    keep: float | None = None,
    size: int | str | None = None,
    min_overlap: float | None = None,
    queries: Documents | None = None,
    profile: Profile | PathLike | None = None,
    method: MethodLike | None = None,
    overwrite: bool = False,
    max_error: float | None = None,
    min_ndcg: float | None = None,
    per_doc: bool | None = None,
    min_per_doc: int | None = None,
    max_per_doc: int | None = None,
    max_doc_error: float | None = None,
    protect: int | None = None,
    qrels: Qrels | None = None,
    model: str | None = None,
    norms: str | None = None,
    effort: str | None = None,
    probes: int | Documents | None = None,
    seed: int | None = None,
    relu: bool | None = None,
    step_size: int | None = None,
    beam_width: int | None = None,
    stopwords: PathLike | Sequence[str] | None = None,
    vocabulary: PathLike | None = None,
    ranking: Ranking | PathLike | None = None,
    save_profile: PathLike | None = None,
    dtype: DTypeLike | None = None,
    nbits: int | None = None,
    mask: Iterable[Any] | None = None,
    ids: ArrayLike | PathLike | None = None,
    threads: int | None = None,
    device: str = "cpu",
    engine: str = "local",
    address: str | None = None,
    work_dir: PathLike | None = None,
    dry_run: bool = False,
    **options: Any,
) -> Shrunk | Forecast:
    """Give each document fewer vectors, under one budget for the whole collection.

    Returns the smaller collection, with its `report` and its `profile`.

    >>> from voroprune.demo import load_sample
    >>> small = shrink(load_sample()[0], keep=0.25)
    >>> len(small), round(small.report.kept, 2)
    (334, 0.25)

    :param docs: a path or a URL, a Collection, a padded 3-D batch, or a list, dict or iterator of
        (m, d) arrays or tensors. All-zero rows are padding.
    :param target: where to write the result, a batch at a time.
    :param keep: the share of vectors to keep.
    :param size: keep as many as fit into this many bytes of `target`, such as "2GB".
    :param min_overlap: keep as few as give this top-10 overlap on `queries`, with confidence.
    :param queries: some inform `refit`, and the others measure the result. They are given as in
        `evaluate`.
    :param profile: an earlier run's method, settings and cut: its profile, or its target. With no
        budget at all, a source that was shrunk is its own. Shrunk documents are left alone.
    :param method: `refit` (the default), `voronoi`, `ward`, one of the paper's baselines, or your
        own subclass of `Scorer` or `Method`.
    :param overwrite: replace `target` and `save_profile` if they exist.

    Other budgets, and limits on any:

    :param max_error: keep as few vectors as hold Mean Error within this bound.
    :param min_ndcg: keep as few as give this share of the full collection's nDCG@10 under `qrels`.
    :param per_doc: keep the share `keep` of every document.
    :param min_per_doc: the fewest vectors that a document keeps. The default is 1.
    :param max_per_doc: the most vectors that a document keeps.
    :param max_doc_error: a bound on each document's own Mean Error.
    :param protect: how many leading tokens of each document stay as they are.
    :param qrels: relevance labels for `queries`.
    :param model: encodes `queries` that are texts.

    Options of the methods:

    :param norms: the lengths of merged vectors: `unit`, `free` or `folded`. By default,
        unit vectors stay so, and are folded as far as measures best.
    :param effort: for `refit`: `fast`, `normal` (the default) or `high`.
    :param probes: for `voronoi`, a count or an (n, d) array; for `refit`, a log of query vectors.
    :param seed: decides which probes are drawn.
    :param relu: for `voronoi`, count a negative score as 0.
    :param step_size: for `voronoi`, the tokens removed before cells are redrawn.
    :param beam_width: for `voronoi-beam`, how many sets of tokens it follows.
    :param stopwords: for `stopwords`, your own list or its file.
    :param vocabulary: the model's vocab.txt or tokenizer.json, if `docs` has only token ids.
    :param ranking: the result of `rank` on these documents, so that they are not ranked again.
    :param options: the `Method.options` of your own method.

    Input, output and running:

    :param save_profile: where to save the run's profile.
    :param dtype: the float type of the result.
    :param nbits: the bits a dimension in a PLAID target.
    :param mask: for each document, true or 1 where a row is a token.
    :param ids: those of a list's documents; for a path, what `qrels` calls its documents.
    :param threads: how many cores to use. The default is all.
    :param device: `cpu`, or `cuda` for `voronoi`, `ward` and `voronoi-static`.
    :param engine: `local` or `ray`.
    :param address: the Ray cluster to join. By default, one is started here.
    :param work_dir: where checkpoints go. The default is beside the target.
    :param dry_run: write nothing, and return a `Forecast` of time, memory and size.
    """
    # Open the source and the target, and refuse a target that would harm anything.
    store = store_of(docs)
    privacy, record, output = Privacy.of(store or docs), record_of(store or docs), None
    inputs = [local_path(given) for given in (docs, ranking, profile, probes, queries, qrels, ids)]
    inputs += store.files if store else ()  # which may be links to anywhere
    if target is not None:
        output = open_target(target, store, dtype=dtype, nbits=nbits, privacy=privacy)
        output.check(overwrite, [*inputs, save_profile])
    elif size is not None or nbits is not None:
        raise InputError(f"{'nbits' if size is None else 'size'} describes a target; give one")
    if save_profile is not None:
        check_target(save_profile, overwrite, [*inputs, output and output.path])

    # Settle the method and the budget, which a profile or a ranking may bring.
    options |= dict(method=method, norms=norms, effort=effort, probes=probes, seed=seed, relu=relu)
    options |= dict(protect=protect, step_size=step_size)
    options |= dict(beam_width=beam_width, stopwords=stopwords)
    limits: dict[str, Any] = dict(keep=keep, min_overlap=min_overlap, min_ndcg=min_ndcg)
    limits |= dict(size=None if size is None else parsed_size(size), max_error=max_error)
    limits |= dict(max_per_doc=max_per_doc, max_doc_error=max_doc_error)
    has_budget = any(given is not None for given in (*limits.values(), profile, ranking))
    limits |= dict(per_doc=per_doc, min_per_doc=min_per_doc)
    if isinstance(ranking, str | os.PathLike):
        ranking = Ranking.load(ranking)
    if isinstance(profile, str | os.PathLike):
        profile = Profile.load(profile, method)
    if is_regrown := bool(record and record.profile) and not has_budget:
        profile = Profile.carried_by(record, store.name if store else "docs", method)
    settings, budget = _settle(read_options(**options), read_options(**limits), ranking, profile)
    is_stale = ranking is not None and ranking.settings.protect != settings.protect
    request = Request(
        settings=settings,
        budget=budget,
        profile=profile,
        ranking=None if is_stale else ranking,
        target=output,
        overwrite=overwrite,
        codec=output.codec if output else float_codec(dtype),
        metric=(output and output.metric) or (store and store.metric) or None,
        vocabulary=vocabulary,
        device=device,
        record=record,
        is_regrown=is_regrown,
        privacy=privacy,
        query_privacy=Privacy.of(local_path(probes)),
    )
    _check(request)
    if queries is None:
        _require_no_query_options(request, qrels, model, ids if store else None)

    own_ids: Any = None if store else ids
    given = output.reading(store) if output and store else store or docs
    with opened(given, mask=mask, ids=own_ids) as source:
        _require_one_model(source, profile, probes)
        if queries is not None:
            names: Any = ids if store else None
            query_set = QuerySet.read(queries, qrels, source, model, names)
            request = _with_queries(request, query_set, Privacy.of(local_path(queries)))
        if dry_run:
            with started(source, threads=threads) as running:
                return forecast(source, request, running)
        with started(source, output, threads, engine, address, work_dir, device) as running:
            small = run(source, request, running)
    if save_profile is not None:
        _save_profile(small.profile, save_profile, request)
    if is_stale:
        small.report.remarks.append(
            "Protected tokens change the cells, so the documents were ranked again; "
            f"a ranking made with protect {settings.protect} saves that time."
        )
    return small


def rank(
    docs: Documents,
    *,
    probes: int | Documents | None = None,
    seed: int = 0,
    protect: int = 0,
    relu: bool = False,
    step_size: int = 1,
    mask: Iterable[Any] | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Ranking:
    """Find the order in which the paper's method removes tokens, for `shrink` to cut at any budget.

    >>> from voroprune.demo import load_sample
    >>> docs = load_sample()[0][:20]
    >>> round(shrink(docs, keep=0.1, ranking=rank(docs)).report.kept, 2)
    0.1

    The options mean what they do in `shrink`.
    """
    options = read_options(
        probes=probes, seed=seed, protect=protect, relu=relu, step_size=step_size
    )
    request = Request(settings_for("voronoi", options), device=device)
    _check(request)
    with opened(docs, mask=mask) as source, started(source, threads=threads) as engine:
        _require_one_model(source, None, probes)
        survey = take_survey(source, engine)
        ranking = make_ranking(survey, learn(survey, request, engine), engine)
    privacy = Privacy.of(source if isinstance(source, Store) else docs, local_path(probes))
    return replace(ranking, privacy=privacy)


def _settle(
    options: dict[str, Any],
    limits: dict[str, Any],
    ranking: Ranking | None,
    profile: Profile | None,
) -> tuple[Settings, Budget]:
    """Return the run's settings and budget. Options must agree with a profile or a ranking."""
    budget = Budget(**limits)
    if profile is not None:
        if extra := [*budget.goals, *["ranking"] * (ranking is not None)]:
            raise InputError(f"a profile is a budget and a method; drop {extra[0]} or the profile")
        recorded = profile.settings.as_dict() | vars(profile.budget)
        require_agreement(options | limits, recorded, "profile")
        return profile.settings, profile.budget
    if ranking is not None:
        recorded = ranking.settings.as_dict()
        recorded["protect"] = options.get("protect", recorded["protect"])
        require_agreement(options, recorded, "ranking")
        options = recorded
    settings = settings_for(options.pop("method", None), options)
    budget.check(settings.protect, settings.method_class().own_cut is not None)
    return settings, budget


def _check(request: Request) -> None:
    """Refuse options that do not go together, before anything is read or started."""
    settings, profile, target = request.settings, request.profile, request.target
    settings.method_class(request.device)
    if request.vocabulary is not None and "token_ids" not in request.needs:
        raise InputError(f"vocabulary does not apply to the method {settings.method!r}; drop it")
    norms = (profile.learned if profile else settings.options).get("norms")
    if target and target.metric == "cosine" and str(norms) == "free":
        raise InputError(
            f"{target.name}: it normalises vectors, which would undo norms 'free'; "
            "use 'unit' or 'folded'"
        )


def _require_no_query_options(request: Request, qrels: object, model: object, ids: object) -> None:
    if request.seeks_quality:
        raise InputError(f"{request.budget.goals[0]} is measured on queries; give some")
    if qrels is not None or model is not None:
        raise InputError("qrels and model go with queries; give those too")
    if ids is not None:
        raise InputError("a stored collection keeps its own ids; drop ids, which serves qrels only")


def _with_queries(request: Request, query_set: QuerySet, privacy: Privacy) -> Request:
    """Add the queries to the request, split into those for the fit and those for the test."""
    query_set, goal = without_repeats(query_set), request.budget if request.seeks_quality else None
    if goal:
        require_queries(goal, query_set)
    can_learn = request.settings.method_class().takes_queries and not request.has_profile
    test, fit = split_queries(query_set, goal, can_learn)
    privacy = Privacy.of(request.query_privacy, fit and privacy)
    return replace(request, test_queries=test, fit_queries=fit, query_privacy=privacy)


def _save_profile(profile: Profile, path: PathLike, request: Request) -> None:
    try:
        profile.save(path, overwrite=request.overwrite)
    except OSError as error:
        whole = request.target and f"; {request.target.name} is complete, and serves as a profile"
        reason = f"{path}: the profile was not saved ({error.strerror}){whole or ''}"
        raise OSError(error.errno, reason) from None


def _require_one_model(source: Source, profile: Profile | None, probes: object) -> None:
    others = [(profile.model, "the profile")] if profile else []
    if isinstance(probes, str | os.PathLike) and not str(probes).lower().endswith(".npy"):
        probes = store_of(probes)
    if isinstance(probes, Store | Collection):
        others.append((recorded_model(probes), "the probes"))
    for model, owner in others:
        if model:
            require_same_model(recorded_model(source), model, source.name, owner)
