"""What a file holds, for `voroprune info`."""

from pathlib import Path
from typing import Any

import numpy as np

from voroprune.core import progress
from voroprune.core.collection import are_unit, checked_batches, row_norms
from voroprune.io.versioned import kind_of
from voroprune.recognition import Recogniser
from voroprune.recognition.census import Census
from voroprune.stores.base import Store, record_of


def summarise(store: Store) -> dict[str, Any]:
    """Return facts about a collection, a ranking or a profile. A collection is also checked."""
    if store.path and store.format == "npz" and (kind := kind_of(store.path)):
        return _summarise_saved(store.path, kind)
    parts, shortest, longest, rows = [], np.inf, 0.0, 0
    recogniser, signs = record.recogniser if (record := record_of(store)) else Recogniser(), []
    for batch in progress.counted(checked_batches(store), "Reading"):
        tokens = batch.without_padding()
        norms = row_norms(tokens.vectors)
        shortest, longest = norms.min(initial=shortest), norms.max(initial=longest)
        parts.append(tokens.lengths)
        rows += len(batch.vectors)
        if recogniser:
            signs.append(recogniser.signs(tokens))
    lengths = np.concatenate(parts)
    vectors = int(lengths.sum())
    facts = {
        "format": store.format,
        "documents": len(lengths),
        "empty_documents": int((lengths == 0).sum()),
        "vectors": vectors,
        "padding_rows": rows - vectors,
        "width": batch.width,
        "dtype": batch.vectors.dtype.name,
        "vector_bytes": vectors * (store.row_bytes or batch.width * batch.vectors.itemsize),
        "disk_bytes": store.disk_bytes(),
        "metric": store.metric,
        "nbits": store.nbits,
        "token_data": list(batch.token_data),
        "columns": list(batch.columns),
    }
    if vectors:
        facts |= {
            "shortest_document": int(lengths.min()),
            "mean_document": float(lengths.mean()),
            "longest_document": int(lengths.max()),
            "least_norm": float(shortest),
            "greatest_norm": float(longest),
            "unit_vectors": are_unit(np.array([shortest, longest])),
        }
    if recogniser:
        census = Census.by(np.concatenate(signs), recogniser)
        facts |= {
            "shrunk_documents": int(census.is_shrunk.sum()),
            "unshrunk_documents": int(census.is_full.sum()),
            "warning": census.warning(store.name),
        }
    return facts


def _summarise_saved(path: Path, kind: str) -> dict[str, Any]:
    from voroprune.pipeline.profile import Profile
    from voroprune.pipeline.ranking import Ranking

    facts: dict[str, Any]
    if kind == "ranking":
        ranking = Ranking.load(path)
        settings = ranking.settings.as_dict()
        facts = {"documents": len(ranking), "vectors": len(ranking.order.values)}
    else:
        profile = Profile.load(path)
        settings = profile.settings.as_dict()
        facts = {"width": profile.width, **vars(profile.budget)}
    if isinstance(settings.get("probes"), np.ndarray):
        settings = settings | {"probes": len(settings["probes"])}
    return {"format": kind, **facts, **settings, "disk_bytes": path.stat().st_size}
