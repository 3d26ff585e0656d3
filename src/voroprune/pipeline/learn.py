"""The learn step: the method takes what it needs of the whole corpus from the survey's sample."""

import numpy as np

from voroprune.errors import InputError
from voroprune.io.tokens import vocabulary_of
from voroprune.methods.base import Corpus, Method
from voroprune.pipeline.request import Request
from voroprune.pipeline.survey import Survey
from voroprune.runtime.engine import Engine
from voroprune.stores.base import UNSET


def learn(survey: Survey, request: Request, engine: Engine) -> Method:
    """Return the method, ready to rank. With a profile, it has learned already."""
    settings, budget, profile = request.settings, request.budget, request.profile
    kind, sample = settings.method_class(request.device), survey.sample
    corpus = Corpus(
        sample=sample,
        longest=int(survey.lengths.max(initial=0)),
        is_unit=survey.is_unit,
        metric=request.metric or getattr(survey.source, "metric", None),
        frequencies=survey.frequencies,
        vocabulary=vocabulary_of(sample, request.vocabulary) if "token_ids" in kind.needs else None,
        queries=None if request.fit_queries is None else request.fit_queries.vectors,
        keeps_scale=budget.max_error is not None or budget.max_doc_error is not None,
    )
    _require_widths(survey, request)
    if profile is None:
        has_default_norms = settings.options.get("norms", 0) is None
        if corpus.metric == UNSET and not corpus.is_unit and has_default_norms:
            raise InputError(
                f"{survey.source.name}: its vectors differ in length, and the store's metric is "
                "unknown; pass --norms free if you search by dot product, or --norms unit if by "
                "cosine"
            )
        learned = kind.learn(settings, corpus, engine.workers)
        if not isinstance(learned, dict) or not all(map(_is_storable, learned.values())):
            raise InputError(
                f"the method {settings.method!r}: learn must return a dict of NumPy arrays, "
                "which a profile can store"
            )
    elif request.is_regrown and not survey.is_done.any():  # the engine encoded everything again
        learned = kind.restored(settings, profile.learned, corpus, engine.workers)
    else:
        learned = profile.learned
    return kind(settings, learned, corpus)


def _is_storable(array: object) -> bool:
    return isinstance(array, np.ndarray | np.generic) and not array.dtype.hasobject


def _require_widths(survey: Survey, request: Request) -> None:
    probes = request.settings.options.get("probes")
    widths = {
        "the queries": None if request.fit_queries is None else request.fit_queries.width,
        "the probes": probes.shape[1] if isinstance(probes, np.ndarray) else None,
        "the profile": request.profile.width if request.profile else None,
    }
    for owner, width in widths.items() if len(survey.sample) else ():
        if width not in (None, survey.sample.width):
            raise InputError(
                f"{survey.source.name}: its vectors have width {survey.sample.width}, and those "
                f"of {owner} {width}; both must come from one model"
            )
