"""Ward's clustering on the GPU, with the cells and the cost units of the CPU."""

from collections.abc import Sequence

import numpy as np
import torch

from voroprune.core.collection import UNIT_TOLERANCE
from voroprune.core.ragged import Ragged
from voroprune.kernels.gpu.batches import Batch, batches
from voroprune.kernels.gpu.device import default_device, uploaded, working
from voroprune.kernels.gpu.merging import merge_plans, merged
from voroprune.kernels.gpu.products import products
from voroprune.kernels.gpu.rows import directions, norms, scaled_down
from voroprune.methods.base import Example, Reduction
from voroprune.methods.gpu.base import GpuMethod, wide_type
from voroprune.methods.ward import Ward


class GpuWard(GpuMethod, Ward):
    def reduce_batch(self, examples: Sequence[Example]) -> list[Reduction]:
        if not examples:
            return []
        documents, plans, kept = zip(*examples, strict=True)
        lengths, counts = np.array([len(rows) for rows in documents]), np.array(kept)
        with working(device := default_device()):
            vectors = uploaded(np.concatenate(documents), device)
            fields = [uploaded(np.concatenate(part), device) for part in zip(*plans, strict=True)]
            found = self.reduce_tensors(vectors, lengths, fields, counts)
            sizes = counts, counts, lengths
            parts = [Ragged(part.cpu().numpy(), n) for part, n in zip(found, sizes, strict=True)]
        # Copies, so that a remembered reduction holds on to nothing large.
        return [Reduction(*map(np.copy, reduction)) for reduction in zip(*parts, strict=True)]

    def reduce_tensors(
        self,
        vectors: torch.Tensor,
        lengths: np.ndarray,
        plans: list[torch.Tensor],
        counts: np.ndarray,
    ) -> list[torch.Tensor]:
        order, heirs, width = plans[0].long(), plans[2].long(), vectors.shape[1]
        centres, members = order.new_empty(int(counts.sum())), torch.empty_like(order)
        small = vectors.new_empty((len(centres), width), dtype=wide_type(vectors))
        for batch in batches(lengths, vectors.device, lambda places: 96 * places * width):
            kept = Batch(counts, batch.indices, vectors.device)
            plan = batch.padded(order), batch.padded(heirs)
            found = self._reduced(batch.padded(vectors), *plan, batch, kept)
            kept.fill(centres, found[0])
            kept.fill(small, found[1])
            batch.fill(members, found[2])
        return [centres, small, members]

    def _rank_bytes(self, places: int, width: int) -> int:
        return 4 * places * places + 48 * places * width

    def _ranked(self, rows: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, ...]:
        documents, places, _ = rows.shape
        protect = min(int(self.settings.protect), places)
        rows, sizes = directions(rows).roll(-protect, 1), (batch.lengths - protect).clamp(min=0)
        cosines = products(rows, sizes, rows, sizes, rows.new_zeros((documents, places, places)))
        return merge_plans(cosines.sub_(1).square_(), batch, protect)

    def _reduced(
        self,
        given: torch.Tensor,
        order: torch.Tensor,
        heirs: torch.Tensor,
        batch: Batch,
        kept: Batch,
    ) -> tuple[torch.Tensor, ...]:
        protect, is_unit = int(self.settings.protect), self.learned["is_unit"]
        rows, scales = (directions(given), 1.0) if is_unit else scaled_down(given)
        centres, means, cells = merged(rows, batch, order, heirs, kept, protect)
        # The plug-ins bypass the pipeline, so the rows that it would carry over are set here.
        is_whole = (kept.lengths == batch.lengths)[:, None]
        is_carried = (kept.mask & (is_whole | (kept.places < protect)))[..., None]
        carried = given[:, : len(kept.places)]
        if is_unit:
            carried = _at_unit_length(carried, is_carried)
        return centres, torch.where(is_carried, carried, means * scales), cells


def _at_unit_length(rows: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """A document's rows stay as they are if all those in `mask` have length 1 already."""
    are_unit = (((norms(rows) - 1).abs() < UNIT_TOLERANCE) | ~mask).all(1, keepdim=True)
    return torch.where(are_unit, rows, directions(rows))
