"""`shrink` and `rank`: the pipeline as users call it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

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
from voroprune.methods import method_named
from voroprune.methods.base import Settings
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.goals.quality import require_queries, seeks_quality
from voroprune.pipeline.history import History, recogniser_for
from voroprune.pipeline.job import Job
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.queries import distinct, divided
from voroprune.pipeline.ranking import Ranking
from voroprune.pipeline.result import Shrunk
from voroprune.pipeline.run import Run
from voroprune.pipeline.settings import (
    checked_settings,
    read_probes,
    read_stopwords,
    require_agreement,
)
from voroprune.runtime.engine import started
from voroprune.stores import float_codec, open_target
from voroprune.stores.address import local_path
from voroprune.stores.base import Store, Target, record_of


def shrink(
    docs: Documents,
    target: PathLike | None = None,
    *,
    keep: float | None = None,
    max_error: float | None = None,
    size: int | str | None = None,
    min_overlap: float | None = None,
    min_ndcg: float | None = None,
    profile: Profile | PathLike | None = None,
    per_doc: bool | None = None,
    min_per_doc: int | None = None,
    max_per_doc: int | None = None,
    max_doc_error: float | None = None,
    protect: int | None = None,
    queries: Documents | None = None,
    qrels: Qrels | None = None,
    model: str | None = None,
    method: str | None = None,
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
    overwrite: bool = False,
    threads: int | None = None,
    device: str = "cpu",
    engine: str = "local",
    address: str | None = None,
    work_dir: PathLike | None = None,
    dry_run: bool = False,
) -> Any:
    """Give each document fewer vectors, under one budget for the whole collection.

    Returns a `Collection` with a `report` and a `profile`; or for a `dry_run`, only estimates.

    :param docs: a path or a URL, a Collection, a padded 3-D batch, or a list, dict or iterator of
        (m, d) arrays or tensors. All-zero rows are padding.
    :param target: where to write the result, a batch at a time.
    :param keep: the share of vectors to keep; of each document if `per_doc`, else of all.
    :param max_error: keep as few vectors as hold Mean Error within this bound.
    :param size: keep as many as fit into this many bytes of `target`, such as "2GB".
    :param min_overlap: keep as few as give this top-10 overlap on `queries`, with confidence.
    :param min_ndcg: the same, for this share of the full collection's nDCG@10 under `qrels`.
    :param profile: an earlier run's method, settings and cut: its profile, or its target. With no
        budget at all, a source that was shrunk is its own. Shrunk documents are left alone.
    :param max_doc_error: a bound on each document's own Mean Error.
    :param protect: leading tokens of each document that stay as they are.
    :param queries: some inform `refit`, and the others measure the result. They are given as in
        `evaluate`, like `qrels` and `model`.
    :param method: `refit` (the default), `voronoi`, `ward`, or one of the paper's baselines.
    :param norms: the lengths of merged vectors: `unit`, `free` or `folded`. By default,
        unit vectors stay so, and are folded as far as measures best.
    :param effort: for `refit`: `fast`, `normal` (the default) or `high`.
    :param probes: for `voronoi`, a count or an (n, d) array; for `refit`, a log of query vectors.
    :param relu: for `voronoi`, count a negative score as 0.
    :param step_size: for `voronoi`, the tokens removed before cells are redrawn.
    :param vocabulary: the model's vocab.txt or tokenizer.json, if `docs` has only token ids.
    :param ranking: the result of `rank` on these documents, so that they are not ranked again.
    :param dtype: the float type of the result; `nbits` is the bits a dimension in a PLAID target.
    :param mask: for each document, true or 1 where a row is a token.
    :param ids: those of a list's documents; for a path, what `qrels` calls its documents.
    :param overwrite: replace `target` and `save_profile` if they exist.
    :param device: `cpu`, or `cuda` for `voronoi`, `ward` and `voronoi-static`.
    :param engine: `local`, or `ray`, which joins the cluster at `address` or else starts one.
    :param work_dir: where checkpoints go. The default is beside the target.
    """
    store = store_of(docs)
    inputs = [local_path(given) for given in (docs, ranking, profile, probes, queries, qrels, ids)]
    inputs += store.files if store else ()  # which may be links to anywhere
    output = None if target is None else open_target(target, store, dtype=dtype, nbits=nbits)
    privacy = Privacy.of(store or docs)
    if output:
        output.privacy = privacy
        output.check(overwrite, [*inputs, save_profile])
    elif size is not None or nbits is not None:
        raise InputError(f"{'nbits' if size is None else 'size'} describes a target; give one")
    if save_profile is not None:
        check_target(save_profile, overwrite, [*inputs, output and output.path])
    if isinstance(ranking, str | os.PathLike):
        ranking = Ranking.load(ranking)
    if isinstance(profile, str | os.PathLike):
        profile = Profile.load(profile)
    options = _given(method=method, probes=read_probes(probes), seed=seed, protect=protect)
    options |= _given(relu=relu, step_size=step_size, norms=norms, effort=effort)
    options |= _given(beam_width=beam_width, stopwords=read_stopwords(stopwords))
    limits = _given(keep=keep, max_error=max_error, min_overlap=min_overlap, min_ndcg=min_ndcg)
    limits |= _given(size=None if size is None else parsed_size(size), max_doc_error=max_doc_error)
    limits |= _given(per_doc=per_doc, min_per_doc=min_per_doc, max_per_doc=max_per_doc)
    record = record_of(store or docs)
    has_budget = bool(limits.keys() - {"per_doc", "min_per_doc"}) or profile or ranking is not None
    is_regrown = bool(record and record.profile) and not has_budget
    if is_regrown:
        profile = Profile.carried_by(record, store.name if store else "docs")
    settings, budget = _settled(options, limits, ranking, profile)
    kind = method_named(str(settings.method), device)  # before anything is read or started
    if vocabulary is not None and "token_ids" not in kind.needs:
        raise InputError(f"vocabulary does not apply to the method {settings.method!r}; drop it")
    _require_storable(settings, profile, output)
    goal = budget if seeks_quality(budget, profile) else None
    if goal and queries is None:
        raise InputError(f"{budget.goals[0]} is measured on queries; give some")
    if queries is None and not (qrels is model is None):
        raise InputError("qrels and model go with queries; give those too")
    if store and ids is not None and queries is None:
        raise InputError("a stored collection keeps its own ids; drop ids, which serves qrels only")
    names: Any = ids if store else None
    own_ids: Any = None if store else ids
    is_stale = ranking is not None and ranking.settings.protect != settings.protect

    given = output.reading(store) if output and store else store or docs
    with opened(given, mask=mask, ids=own_ids) as source:
        _require_one_model(source, profile, probes)
        query_set = informing = None
        if queries is not None:
            query_set = distinct(QuerySet.read(queries, qrels, source, model, names))
            if goal:
                require_queries(budget, query_set)
            query_set, informing = divided(query_set, goal, kind.takes_queries and not profile)
        place = () if dry_run else (engine, address, work_dir, device)
        with started(source, None if dry_run else output, threads, *place) as running:
            start = partial(
                Run,
                settings=settings,
                engine=running,
                profile=profile,
                codec=output.codec if output else float_codec(dtype),
                metric=(output and output.metric) or (store and store.metric) or None,
                vocabulary=vocabulary,
                device=device,
                queries=informing,
                keeps_scale=not (budget.max_error is budget.max_doc_error is None),
                recogniser=recogniser_for(record, profile),
                is_regrown=is_regrown,
            )
            if dry_run:
                from voroprune.pipeline.forecast import forecast

                return forecast(source, start, running, budget, output, profile)
            run, saved = start(source), None if is_stale else ranking
            history = History.of(source, record, run.survey, budget, profile)
            if run.survey.is_done.any():
                _require_sparing(source.name, queries, nbits)
            privacies = privacy, Privacy.of(local_path(probes), informing and local_path(queries))
            small: Shrunk = Job(
                run, budget, history, output, overwrite, profile, saved, query_set, *privacies
            ).done(save_profile)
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
    """The Voronoi order of every document, for `shrink` to cut at any budget.

    The options mean what they do in `shrink`.
    """
    settings = Settings("voronoi", read_probes(probes), seed, protect, relu, step_size)
    settings = checked_settings(settings)
    with opened(docs, mask=mask) as source, started(source, threads=threads) as engine:
        _require_one_model(source, None, probes)
        ranking = Run(source, settings, engine, device=device).ranking()
    privacy = Privacy.of(source if isinstance(source, Store) else docs, local_path(probes))
    return replace(ranking, privacy=privacy)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _settled(
    options: dict[str, Any],
    limits: dict[str, Any],
    ranking: Ranking | None,
    profile: Profile | None,
) -> tuple[Settings, Budget]:
    """The options of the run: those of a profile or a ranking, which the given must not oppose."""
    settings, budget = Settings(**options), Budget(**limits)
    if profile is not None:
        if extra := [*budget.goals, *["ranking"] * (ranking is not None)]:
            raise InputError(f"a profile is a budget and a method; drop {extra[0]} or the profile")
        require_agreement(options, profile.settings, "profile")
        require_agreement(limits, profile.budget, "profile")
        return profile.settings, profile.budget
    if ranking is not None:
        protect = options.get("protect", ranking.settings.protect)
        settings = replace(ranking.settings, protect=protect)
        require_agreement(options, settings, "ranking")
    settings = checked_settings(settings)
    budget.check(settings.protect, method_named(str(settings.method)).own_cut is not None)
    return settings, budget


def _require_one_model(source: Source, profile: Profile | None, probes: object) -> None:
    others = [(profile.model, "the profile")] if profile else []
    if isinstance(probes, str | os.PathLike) and not str(probes).lower().endswith(".npy"):
        probes = store_of(probes)
    if isinstance(probes, Store | Collection):
        others.append((recorded_model(probes), "the probes"))
    for model, owner in others:
        if model:
            require_same_model(recorded_model(source), model, source.name, owner)


def _require_sparing(name: str, queries: Documents | None, nbits: int | None) -> None:
    """For a run that leaves some documents as they are."""
    if queries is not None:
        raise InputError(
            f"{name}: it is shrunk already, so queries have no full version to measure against; "
            "drop them, and use 'evaluate' with the full collection"
        )
    if nbits is not None:
        raise InputError(
            f"{name}: its shrunk documents stay byte for byte; drop nbits, and change the bits in "
            "a run of its own, with keep 1"
        )


def _require_storable(settings: Settings, profile: Profile | None, target: Target | None) -> None:
    norms = profile.learned.get("norms") if profile else settings.norms
    if target and target.metric == "cosine" and str(norms) == "free":
        raise InputError(
            f"{target.name}: it normalises vectors, which would undo norms 'free'; "
            "use 'unit' or 'folded'"
        )
