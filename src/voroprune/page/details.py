"""The page's close-ups: the queries hurt most, and the documents of its viewer."""

import json
import re
from typing import Any

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.display import printable
from voroprune.io.tokens import kind_of, texts_of, vocabulary_of
from voroprune.pipeline.budget import Budget, Removals
from voroprune.pipeline.reducer import Reducer
from voroprune.studies.cells import Grid, cell_shares, token_errors
from voroprune.studies.sweep import Outcome, Study

_DOCUMENTS = 24
_TOKENS = 40_000
_BYTES = 3_500_000  # of the page's 5 MB; as JSON in HTML, one character may take 12


def short(text: object, most: int = 60) -> str:
    text = printable(str(text)[: most + 1])
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def hurt_queries(
    study: Study, outcome: Outcome, vocabulary: dict[int, str] | None, count: int
) -> list[dict[str, Any]]:
    """Return the queries that lose most nDCG@10, and among equals those of least overlap."""
    if study.baseline is None or outcome.hits is None:
        return []
    query_set, overlaps = study.baseline.query_set, study.baseline.overlaps(outcome.hits)[0]
    ids = list(map(str, query_set.queries.ids.tolist()))
    vocabulary = vocabulary_of(query_set.queries) or vocabulary
    pairs = zip(*study.baseline.ndcgs(outcome.hits), strict=True) if query_set.labels else ()
    ndcgs = dict(zip(query_set.labels, pairs, strict=True))
    losses = [before - after for after, before in (ndcgs.get(id_, (0, 0)) for id_ in ids)]
    return [
        {
            "id": ids[i],
            "text": _sentence(query_set.queries[i : i + 1], vocabulary),
            "overlap": overlaps[i],
            "ndcg": ndcgs.get(ids[i]),
        }
        for i in np.lexsort([overlaps, np.negative(losses)])[:count].tolist()
    ]


def viewer_data(
    study: Study,
    reducers: dict[str, Reducer],
    worst: list[int],
    vocabulary: dict[int, str] | None,
    grid: Grid | None,
) -> dict[str, Any]:
    """Describe typical documents of the sample and the `worst`, as far as the page has room.

    :param reducers: `prune` of the method voronoi, and `merge` of one that merges.
    """
    sample, sampled = study.survey.sample, study.survey.sampled
    counts = {name: _counts_by_percent(study, reducer) for name, reducer in reducers.items()}
    documents, tokens, size = [], 0, 0
    for place in list(dict.fromkeys([0, *worst, *range(len(sample))]))[:_DOCUMENTS]:
        if tokens + sample.lengths[place] > _TOKENS:
            continue
        plans = {name: reducer.plans[sampled[place]] for name, reducer in reducers.items()}
        texts = texts_of(sample[place : place + 1], vocabulary)
        document = {
            "place": place,
            "id": short(sample.ids[place]),
            "texts": texts and [short(text, 24) for text in texts],
            "errors": [_rounded(error) for error in token_errors(plans["prune"])],
            "shares": [_rounded(share) for share in cell_shares(sample[place]).tolist()],
        } | {
            name: {
                "order": plan.order.tolist(),
                "heirs": None if plan.heirs is None else plan.heirs.tolist(),
                "counts": counts[name][:, place].tolist(),
            }
            for name, plan in plans.items()
        }
        text = json.dumps(document, separators=(",", ":"))
        if size + (length := len(text) + 5 * sum(map(text.count, "<>&'"))) <= _BYTES:
            documents.append(document)
            tokens, size = tokens + sample.lengths[place], size + length
    return {"documents": documents, "grid": grid and grid._asdict()}


def _counts_by_percent(study: Study, reducer: Reducer) -> np.ndarray:
    """Return what each sampled document keeps at 1%, 2% and so on, as (100, documents)."""
    sampled = study.survey.sampled
    removals = Removals(
        reducer.plans.costs.take(sampled), study.survey.digests[sampled], Budget(), 0
    )
    return np.array([removals.counts(removals.cut_at(percent / 100)) for percent in range(1, 101)])


def _sentence(query: Collection, vocabulary: dict[int, str] | None) -> str:
    words = [text for text in texts_of(query, vocabulary) or () if kind_of(text) != "special"]
    return re.sub(r" (?=[.,;:?!)])| ##", "", " ".join(words))


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.3g}")
