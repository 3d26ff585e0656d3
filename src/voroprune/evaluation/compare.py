"""Search a full and a shrunk collection with the same queries, and compare the results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.models import recorded_model, require_same_model
from voroprune.core.parallel import start_workers
from voroprune.core.strings import as_text
from voroprune.documents.files import mixture_notes
from voroprune.documents.inputs import Documents, opened
from voroprune.errors import InputError, require_whole
from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.catalog import Catalog
from voroprune.evaluation.measures import Evaluation
from voroprune.evaluation.query_set import QuerySet
from voroprune.evaluation.search import require_width
from voroprune.io.paths import PathLike
from voroprune.io.qrels import Qrels


def evaluate(
    full: Documents,
    small: Documents,
    queries: Documents,
    qrels: Qrels | None = None,
    *,
    model: str | None = None,
    ids: PathLike | Sequence[Any] | None = None,
    min_grade: int = 1,
    exhaustive: bool = False,
    threads: int | None = None,
    device: str = "cpu",
) -> Evaluation:
    """Search a full and a shrunk collection by exact MaxSim, and measure what was lost.

    :param full: the documents before shrinking, as anything that `read` takes.
    :param small: the same documents after shrinking.
    :param queries: vectors, given in any way that documents may be. Or texts, given as a file, a
        BEIR folder, a list or a dict by id.
    :param qrels: relevance labels, as a TREC or BEIR file, a {query: {document: grade}} dict or
        (query, document, grade) rows. Without them, only top-10 overlap is measured.
    :param model: the model that encodes text queries. The default is the one that `full` records.
    :param ids: what `qrels` calls each document of `full`, in order, as a list or a file.
    :param min_grade: the least grade that MRR and recall count as relevant.
    :param threads: the number of worker threads. The default is one for each core.
    :param device: where to score, which is `cpu` or `cuda`.
    :param exhaustive: has no effect, since both versions are always searched whole.

    >>> import voroprune
    >>> from voroprune.demo import load_sample
    >>> docs, queries, qrels = load_sample()
    >>> small = voroprune.shrink(docs, keep=0.5)
    >>> result = voroprune.evaluate(docs, small, queries, qrels)
    >>> result.measures["nDCG@10"].retained.value > 0.9
    True
    """
    require_whole("min_grade", min_grade, 1)
    if qrels is None and min_grade != 1:
        raise InputError("min_grade applies to relevance labels; give qrels, or drop it")
    are_plain = [
        not isinstance(docs, str | os.PathLike | Collection | Mapping) for docs in (full, small)
    ]
    with (
        opened(full, "full") as full_source,
        opened(small, "small") as small_source,
        start_workers(threads) as workers,
    ):
        models = recorded_model(full_source), recorded_model(small_source)
        require_same_model(*models, small_source.name, "this version")
        # If the full version does not record its model, the small one may.
        model_source = small_source if models[1] and not models[0] else full_source
        query_set = QuerySet.read(queries, qrels, model_source, model, ids)
        for source in (full_source, small_source):
            require_width(source.name, next(source.batches()), query_set.queries)
        catalogs = Catalog.of(full_source), Catalog.of(small_source)
        catalog, indices = _match_documents(*catalogs, small_source.name, are_plain)
        baseline = Baseline(query_set, full_source, workers, device, catalog)
        after, notes = baseline.searched(small_source, indices), baseline.notes
        notes += mixture_notes(full_source, full) + mixture_notes(small_source, small)
    if after.vectors > baseline.full.vectors:
        notes.append("The second collection is the larger one; the full one belongs first.")
    return replace(baseline.evaluation(after, min_grade), notes=tuple(notes))


def _match_documents(
    before: Catalog, after: Catalog, name: str, are_plain: list[bool]
) -> tuple[Catalog, np.ndarray]:
    """Return `before` with the ids that labels use, and its index for each `after` document."""
    if len(before.ids) != len(after.ids):
        raise InputError(
            f"{name}: it has {len(after.ids):,} documents and the full collection "
            f"{len(before.ids):,}; give two versions of the same documents"
        )
    indices = np.arange(len(before.ids))
    if np.array_equal(before.ids, after.ids):
        return before, indices
    ids, other_ids = as_text(before.ids), as_text(after.ids)
    order, other_order = np.argsort(ids), np.argsort(other_ids)
    if np.array_equal(ids[order], other_ids[other_order]):
        indices[other_order] = order
        return before, indices
    # Plain arrays cannot have ids, and stand for the other side's documents in order.
    if any(are_plain) and (after.lengths <= before.lengths).all():
        return replace(before, ids=other_ids) if are_plain[0] else before, indices
    raise InputError(
        f"{name}: its document {min({*other_ids.tolist()} - {*ids.tolist()})!r} is not in the full "
        "collection; give both versions the same ids"
    )
