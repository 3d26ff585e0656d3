"""Exact MaxSim on the GPU."""

from typing import Any

import numpy as np
import torch

from voroprune.errors import InputError, speaking_of_queries
from voroprune.kernels.gpu.batches import Batch, batches
from voroprune.kernels.gpu.device import default_device, uploaded, working
from voroprune.kernels.gpu.products import nearest
from voroprune.kernels.gpu.tensors import Tokens, device_for


class GpuScorer:
    """Hold queries on the GPU, to score any number of documents against them."""

    def __init__(self, vectors: Any, lengths: np.ndarray, device: Any = None) -> None:
        self._device = device or default_device()
        self._vectors = self._as_tensor(vectors).float()
        self._queries = Batch(lengths, np.arange(len(lengths)), self._device)
        self._rows = self._queries.padded(torch.arange(max(1, len(vectors)), device=self._device))

    def __call__(self, vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        with working(self._device):
            return self.scores(vectors, lengths).cpu().numpy()

    def scores(self, vectors: Any, lengths: np.ndarray) -> torch.Tensor:
        """Return (documents, queries) scores. Pass no padding. An empty document scores 0."""
        vectors, (tokens, width) = self._as_tensor(vectors), self._vectors.shape
        scores = self._vectors.new_zeros((len(lengths), len(self._rows)))
        if not tokens:
            return scores
        query_bytes = 12 * tokens + 16 * self._rows.numel()
        for batch in batches(lengths, self._device, lambda n: 8 * n * width + query_bytes):
            best = nearest(self._vectors, batch.padded(vectors).float(), batch.lengths)[0]
            terms = torch.where(self._queries.mask, best[:, self._rows], 0)
            # Summing in float64 lets copies of a document tie, whatever their batch's shape.
            sums = terms.sum(2, dtype=torch.float64).float()
            scores[uploaded(batch.indices, self._device)] = sums
        return scores

    def _as_tensor(self, vectors: Any) -> torch.Tensor:
        tensor = vectors if torch.is_tensor(vectors) else uploaded(vectors, self._device)
        if tensor.dtype == torch.float64:
            raise InputError(
                "the device 'cuda' does not score in float64; convert the vectors to float32, or "
                "use the device 'cpu'"
            )
        return tensor


def tensor_maxsim(queries: Any, docs: Any) -> torch.Tensor:
    """Return (queries, documents) scores on the device of `docs`. Queries may be a Collection."""
    with working(device := device_for(docs)):
        tokens = Tokens.of(docs, device)
        with speaking_of_queries("queries"):
            is_collection = hasattr(queries, "lengths")
            query_tokens = queries if is_collection else Tokens.of(queries, device, "queries")
        width, query_width = tokens.vectors.shape[1], query_tokens.vectors.shape[1]
        if width != query_width and width and query_width:
            raise InputError(
                f"docs: the documents have width {width} and the queries {query_width}; "
                "encode both with one model"
            )
        scorer = GpuScorer(query_tokens.vectors, query_tokens.lengths, device)
        return scorer.scores(tokens.vectors, tokens.lengths).T.contiguous().to(docs[0].device)
