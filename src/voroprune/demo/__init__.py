"""A packaged sample of real ColBERTv2 vectors, and a run on it. NOTICE says where it is from."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.core.collection import Collection
from voroprune.core.display import aligned
from voroprune.io.paths import PathLike
from voroprune.io.tokens import VOCABULARY


def load_sample() -> tuple[Collection, Collection, dict[str, dict[str, int]]]:
    """Return documents, queries and qrels. A docstring's first line is the query for the rest."""
    with np.load(Path(__file__).with_name("sample.npz")) as arrays:

        def collection(name: str) -> Collection:
            vectors = arrays[f"{name}_vectors"].astype(np.float32)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            return Collection(
                vectors.astype(np.float16),
                arrays[f"{name}_lengths"],
                arrays[f"{name}_ids"],
                {"token_ids": arrays[f"{name}_token_ids"]},
                metadata={VOCABULARY: arrays[VOCABULARY]},
            )

        docs, queries = collection("corpus"), collection("queries")
    return docs, queries, {str(name): {str(name): 1} for name in queries.ids}


def run_demo(
    page: PathLike | None = None, overwrite: bool = False, threads: int | None = None
) -> tuple[dict[str, Any], str]:
    """Shrink the sample by each method to several sizes. Returns the figures and their table."""
    from voroprune.page import report

    docs, queries, qrels = load_sample()
    page = page or Path(tempfile.mkdtemp(prefix="voroprune-"), "demo.html")
    written = report(docs, page, queries, qrels, overwrite=overwrite, threads=threads)
    points = sorted(written.curve.points, key=lambda point: -point.keep)
    curve = replace(written.curve, points=[p for p in points if p.keep in (0.5, 0.25, 0.125)])
    lines = [
        f"{len(docs)} docstrings of Python's standard library as ColBERTv2 vectors, "
        f"and {len(queries)} queries.",
        f"In full: {len(docs.vectors):,} vectors, nDCG@10 {curve.ndcg:.4f}.",
        "",
        *aligned(curve.tables()[0]),
        "",
        "Top-10 overlap is the share of the full index's top ten that is still found.",
        f"Charts, and each token's fate: {written.path.as_uri()}",
        "On your own vectors: voroprune shrink SOURCE TARGET --keep 0.25",
    ]
    return written.to_dict(), "\n".join(lines)
