"""`shrink` and `rank`: the pipeline as users call it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from voroprune.budget import Budget
from voroprune.collection import Collection
from voroprune.errors import InputError
from voroprune.inputs import Documents, opened
from voroprune.methods.base import Settings
from voroprune.parallel import workers
from voroprune.paths import PathLike, as_path
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.ranking import Ranking
from voroprune.pipeline.result import Shrunk
from voroprune.pipeline.run import Run
from voroprune.pipeline.settings import checked_settings, read_probes, require_agreement
from voroprune.stores import disk_bytes, write_store
from voroprune.stores.atomic import check_target


def shrink(
    docs: Documents,
    target: PathLike | None = None,
    *,
    keep: float | None = None,
    max_error: float | None = None,
    profile: Profile | PathLike | None = None,
    per_doc: bool = False,
    min_per_doc: int = 1,
    max_per_doc: int | None = None,
    protect: int = 0,
    method: str | None = None,
    norms: str | None = None,
    effort: str | None = None,
    probes: int | Documents | None = None,
    seed: int = 0,
    relu: bool = False,
    step_size: int = 1,
    ranking: Ranking | PathLike | None = None,
    save_profile: PathLike | None = None,
    mask: Iterable[Any] | None = None,
    ids: ArrayLike | None = None,
    overwrite: bool = False,
    threads: int | None = None,
) -> Shrunk:
    """Give each document fewer vectors, under one budget for the whole collection.

    :param docs: a path, a Collection, a padded 3-D batch, or a list, dict or iterator of (m, d)
        arrays or tensors. All-zero rows are padding.
    :param target: where to write the result, a batch at a time.
    :param keep: the share of vectors to keep; of each document if `per_doc`, else of all.
    :param max_error: keep as few vectors as hold Mean Error within this bound.
    :param profile: repeat an earlier run's method, settings and cut.
    :param protect: leading tokens of each document that stay as they are.
    :param method: `refit` (the default), `voronoi` or `ward`.
    :param norms: the lengths of merged vectors: `unit`, `free` or `folded`.
    :param effort: for `refit`: `fast`, `normal` (the default) or `high`.
    :param probes: for `voronoi`, a count or an (n, d) array; for `refit`, a log of query vectors.
    :param relu: for `voronoi`, count a negative score as 0.
    :param step_size: for `voronoi`, the tokens removed before cells are redrawn.
    :param ranking: the result of `rank` on these documents, so that they are not ranked again.
    :param mask: for each document, true or 1 where a row is a token.
    :param overwrite: replace `target` and `save_profile` if they exist.
    """
    inputs = [docs, ranking, profile, probes]
    for output, other in ((target, save_profile), (save_profile, target)):
        if output is not None:
            check_target(output, overwrite, [*inputs, other])
    if isinstance(ranking, str | os.PathLike):
        ranking = Ranking.load(ranking)
    if isinstance(profile, str | os.PathLike):
        profile = Profile.load(profile)
    settings, budget = _settled(
        Settings(method, read_probes(probes), seed, protect, relu, step_size, norms, effort),
        Budget(keep, max_error, per_doc, min_per_doc, max_per_doc),
        ranking,
        profile,
    )
    with opened(docs, mask=mask, ids=ids) as source, workers(threads) as pool:
        run = Run(source, settings, pool, profile)
        plans = None if ranking is None else ranking.plans(run.survey, source.name)
        is_stale = ranking is not None and ranking.settings.protect != settings.protect
        if plans is None or is_stale:
            plans = run.plans()
        profile, counts = run.decide(plans, budget)
        batches = run.reduced(plans, counts, budget)
        content: Collection | Path
        if target is None:
            content = Collection.concatenate(batches)
        else:
            folder_format = getattr(source, "format", "npy")
            write_store(batches, target, folder_format=folder_format, overwrite=overwrite)
            content = as_path(target).absolute()
    if save_profile is not None:
        profile.save(save_profile, overwrite=overwrite)
    report = run.report(plans, counts, budget)
    report.disk_bytes_before = disk_bytes(docs) if isinstance(docs, str | os.PathLike) else None
    report.disk_bytes_after = None if target is None else disk_bytes(target)
    if is_stale:
        report.remarks.append(
            "Protected tokens change the cells, so the documents were ranked again; "
            f"a ranking made with protect {protect} saves that time."
        )
    return Shrunk(content, report, profile)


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
) -> Ranking:
    """The Voronoi order of every document, for `shrink` to cut at any budget.

    The options mean what they do in `shrink`.
    """
    settings = Settings("voronoi", read_probes(probes), seed, protect, relu, step_size)
    settings = checked_settings(settings)
    with opened(docs, mask=mask) as source, workers(threads) as pool:
        return Run(source, settings, pool).ranking()


def _settled(
    settings: Settings, budget: Budget, ranking: Ranking | None, profile: Profile | None
) -> tuple[Settings, Budget]:
    """The options of the run: those of a profile or a ranking, which the given must not oppose."""
    if profile is not None:
        if ranking is not None or budget.keep is not None or budget.max_error is not None:
            raise InputError("a profile is a budget and a method; drop keep, max_error and ranking")
        require_agreement(settings, profile.settings, "profile")
        require_agreement(budget, profile.budget, "profile")
        return profile.settings, profile.budget
    if ranking is not None:
        require_agreement(replace(settings, protect=0), ranking.settings, "ranking")
        settings = replace(ranking.settings, protect=settings.protect or ranking.settings.protect)
    settings = checked_settings(settings)
    budget.check(settings.protect)
    return settings, budget
