"""The base of the GPU methods, which work on ragged tensors and give the pipeline arrays."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import torch

from voroprune.core.ragged import Ragged
from voroprune.errors import InputError
from voroprune.kernels.gpu.batches import Batch, batches
from voroprune.kernels.gpu.device import Resident, default_device, uploaded, working
from voroprune.methods.base import WHOLE_SHARD, Corpus, Method, Plans, Settings
from voroprune.methods.merging import BLOCK

LONGEST = BLOCK
"""The most vectors in a document: a kernel holds a few registers for each."""


class GpuMethod(Method):
    """A mixin that goes before a CPU method, whose settings and learned arrays it uses."""

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        _require_short(corpus.longest)
        super().__init__(settings, learned, corpus)
        self._resident = Resident()

    def piece_rows(self, fair_share: int) -> int:
        return WHOLE_SHARD

    def rank_batch(self, documents: Ragged, *token_data: Ragged) -> Plans:
        with working(device := default_device()):
            plans = self.rank_tensors(uploaded(documents.values, device), documents.lengths)
            return Plans(*(Ragged(part.cpu().numpy(), documents.lengths) for part in plans))

    def rank_tensors(self, vectors: torch.Tensor, lengths: np.ndarray) -> list[torch.Tensor]:
        """Return the fields of `Plan` for documents that lie end to end."""
        _require_short(int(lengths.max(initial=0)))
        types = [torch.int64, wide_type(vectors), *[torch.int64] * self.merges]
        plans = [vectors.new_empty(len(vectors), dtype=dtype) for dtype in types]
        width = vectors.shape[1]
        for batch in batches(lengths, vectors.device, lambda n: self._rank_bytes(n, width)):
            for whole, part in zip(plans, self._ranked(batch.padded(vectors), batch), strict=True):
                batch.fill(whole, part)
        return plans

    def reduce_tensors(
        self,
        vectors: torch.Tensor,
        lengths: np.ndarray,
        plans: list[torch.Tensor],
        counts: np.ndarray,
    ) -> list[torch.Tensor]:
        """Return the method's fields of `Reduction` for all documents, end to end."""
        rows = plans[0].new_empty(int(counts.sum()))
        for batch in batches(lengths, vectors.device, lambda places: 64 * places):
            kept = Batch(counts, batch.indices, vectors.device)
            is_kept = batch.mask & (batch.places >= (batch.lengths - kept.lengths)[:, None])
            kept.fill(rows, torch.where(is_kept, batch.padded(plans[0]), LONGEST).sort().values)
        return [rows]

    @abstractmethod
    def _rank_bytes(self, places: int, width: int) -> int:
        """Return the memory that `_ranked` takes for one document."""

    @abstractmethod
    def _ranked(self, rows: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, ...]:
        """Return the fields of `Plan`, each of shape (documents, places)."""


def wide_type(vectors: torch.Tensor) -> torch.dtype:
    return torch.promote_types(vectors.dtype, torch.float32)


def _require_short(longest: int) -> None:
    if longest > LONGEST:
        raise InputError(
            f"the device 'cuda' takes documents of up to {LONGEST:,} vectors, and one has "
            f"{longest:,}; split it, or use the device 'cpu'"
        )
