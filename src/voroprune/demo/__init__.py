"""A packaged sample of real ColBERTv2 vectors, and a run on it. NOTICE says where it is from."""

from pathlib import Path
from typing import Any

import numpy as np

from voroprune.collection import Collection
from voroprune.evaluation.measures import RECALL_DEPTH, compare_hits
from voroprune.evaluation.search import search
from voroprune.methods import MAIN_METHODS
from voroprune.pipeline import shrink
from voroprune.sizes import readable_size
from voroprune.tokens import VOCABULARY

_SHARES = (0.5, 0.25, 0.125)


def load_sample() -> tuple[Collection, Collection, dict[str, dict[str, int]]]:
    """Documents, queries and qrels. A query is a docstring's first line; its answer, the rest."""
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


def run_demo(threads: int | None = None) -> tuple[dict[str, Any], str]:
    """Shrink the sample by each method to several sizes. Returns the figures and their table."""
    docs, queries, qrels = load_sample()
    full, labels = search(queries, docs, RECALL_DEPTH, threads), qrels
    runs = []
    rows = [("Method", "Kept", "Vectors", "Size", "Mean Error", "Top-10 overlap", "nDCG@10")]
    for share in _SHARES:
        for method in MAIN_METHODS:
            small = shrink(docs, keep=share, method=method, threads=threads)
            hits = search(queries, small, RECALL_DEPTH, threads)
            report, cost = small.report, compare_hits(full, hits, queries, labels)
            runs.append({"report": report.to_dict(), "evaluation": cost.to_dict()})
            rows.append(
                (
                    method,
                    f"{report.kept:.1%}",
                    f"{report.vectors_after:,}",
                    readable_size(report.bytes_after),
                    f"{report.mean_error:.4f}",
                    f"{cost.overlap.value:.1%}",
                    f"{cost.measures['nDCG@10'].small:.3f}",
                )
            )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"{len(docs)} docstrings of Python's standard library as ColBERTv2 vectors, "
        f"and {len(queries)} queries.",
        f"In full: {len(docs.vectors):,} vectors, {readable_size(docs.vectors.nbytes)}, "
        f"nDCG@10 {cost.measures['nDCG@10'].full:.3f}.",
        "",
        *("  ".join(map(str.rjust, row, widths)) for row in rows),
        "",
        "Top-10 overlap is the share of the full index's top ten that is still found.",
        "On your own vectors: voroprune shrink SOURCE TARGET --keep 0.25",
    ]
    return {"runs": runs}, "\n".join(lines)
