"""Search a full and a shrunk collection with the same queries, and compare the results."""

import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from voroprune import progress
from voroprune.collection import Collection, Source, checked_batches
from voroprune.errors import InputError, require_whole
from voroprune.evaluation.contest import DEEPEST, Contest, Scored
from voroprune.evaluation.measures import RECALL_DEPTH, Evaluation, compare_hits
from voroprune.evaluation.qrels import Qrels
from voroprune.evaluation.questions import Questions
from voroprune.evaluation.search import Hits, require_width, search
from voroprune.inputs import Documents, opened
from voroprune.parallel import workers
from voroprune.paths import PathLike
from voroprune.stores.base import Block, Store, numbered

EXHAUSTIVE_DOCUMENTS = 20_000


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
    """Compare MaxSim search on two versions of the same documents.

    :param queries: vectors, in any form that documents may take; or texts: a file, a BEIR folder,
        a list or a dict by id.
    :param model: encodes texts. The default is the one that `full` records.
    :param ids: what `qrels` calls each document of `full`, in order: a list or a file.
    :param min_grade: the least grade that MRR and recall count as relevant.
    :param exhaustive: score all of `small` even if it is large, not just each query's competitors.
    :param device: `cpu` or `cuda`, for the exhaustive searches.
    """
    require_whole("min_grade", min_grade, 1)
    if qrels is None and min_grade != 1:
        raise InputError("min_grade applies to relevance labels; give qrels, or drop it")
    are_plain = [
        not isinstance(docs, str | os.PathLike | Collection | Mapping) for docs in (full, small)
    ]
    with opened(full, "full") as full_source, opened(small, "small") as small_source:
        questions = Questions.read(queries, qrels, full_source, model, ids)
        count = len(full_source.sizes()) if isinstance(full_source, Store) else _size(full)
        is_large = count > EXHAUSTIVE_DOCUMENTS and not exhaustive
        depth = DEEPEST if is_large else RECALL_DEPTH if questions.labels else 10
        before = questions.search(full_source, depth, threads, device)
        after = (
            _outline(small_source)
            if is_large
            else search(questions.queries, small_source, depth, threads, device)
        )
        before, numbers = _aligned(before, after, small_source.name, are_plain)
        notes = questions.unmatched(before, full_source)
        if is_large:
            contest = Contest(questions, before)
            after = _rescored(contest, small_source, numbers, after.lengths, threads)
            notes += contest.notes
        else:
            after = after._replace(top=np.append(numbers, -1)[after.top])
    if after.vectors > before.vectors:
        notes.append("The second collection is the larger one; the full one belongs first.")
    compared = compare_hits(before, after, questions.queries, questions.labels, min_grade)
    return replace(compared, notes=tuple(notes))


def _size(docs: Documents) -> int:
    return len(docs) if isinstance(docs, Sized) else 0


def _outline(source: Source) -> Hits:
    """Ids and lengths, without a search."""
    batches = progress.counted(checked_batches(source), "Checking")
    ids, lengths = zip(
        *((batch.ids, batch.without_padding().lengths) for batch in batches), strict=True
    )
    return Hits(np.empty((0, 0), int), np.concatenate(ids), np.concatenate(lengths))


def _rescored(
    contest: Contest, source: Source, numbers: np.ndarray, lengths: np.ndarray, threads: int | None
) -> Hits:
    def scored(block: Block) -> Scored:
        first, batch = block
        require_width(source.name, batch, contest.questions.queries)
        return contest.scored(batch.without_padding(), numbers[first : first + len(batch)])

    with workers(threads) as pool:
        blocks = numbered(progress.counted(source.batches(), "Searching", len(numbers)))
        return contest.hits(pool.map(scored, blocks), lengths)


def _aligned(
    before: Hits, after: Hits, name: str, are_plain: list[bool]
) -> tuple[Hits, np.ndarray]:
    """`before` with the ids that labels use, and its number for each document of `after`."""
    if len(before.ids) != len(after.ids):
        raise InputError(
            f"{name}: it has {len(after.ids):,} documents and the full collection "
            f"{len(before.ids):,}; give two versions of the same documents"
        )
    numbers = np.arange(len(before.ids))
    if np.array_equal(before.ids, after.ids):
        return before, numbers
    ids, other_ids = before.ids.astype(str), after.ids.astype(str)
    order, other_order = np.argsort(ids), np.argsort(other_ids)
    if np.array_equal(ids[order], other_ids[other_order]):
        numbers[other_order] = order
        return before, numbers
    # Plain arrays cannot have ids, and stand for the other side's documents in order.
    if any(are_plain) and (after.lengths <= before.lengths).all():
        return before._replace(ids=other_ids) if are_plain[0] else before, numbers
    raise InputError(
        f"{name}: its document {np.setdiff1d(other_ids, ids)[0].item()!r} is not in the full "
        "collection; give both versions the same ids"
    )
