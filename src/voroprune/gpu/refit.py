"""Refit on the GPU. The CPU method learns and calibrates, on a sample; this does the rest."""

from collections.abc import Sequence

import numpy as np
import torch

from voroprune.collection import UNIT_TOLERANCE
from voroprune.gpu.batches import Batch, batches
from voroprune.gpu.device import default_device, uploaded, working
from voroprune.gpu.fit import fit
from voroprune.gpu.geometry import as_probes, cell_distances, centred, folded
from voroprune.gpu.merging import merge_plans, merged
from voroprune.gpu.method import GpuMethod, wide_type
from voroprune.gpu.pool import DevicePool, with_pool_probes
from voroprune.gpu.products import nearest
from voroprune.gpu.rows import directions, norms, scaled_down
from voroprune.methods.base import Example, Reduction
from voroprune.methods.refit import FULL_EFFORT_CELL, Refit
from voroprune.ragged import Ragged


class GpuRefit(GpuMethod, Refit):
    def reduce_all(self, examples: Sequence[Example]) -> list[Reduction]:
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
        for batch in batches(lengths, vectors.device, lambda n: self._reduce_bytes(n, width)):
            kept = Batch(counts, batch.numbers, vectors.device)
            plan = batch.padded(order), batch.padded(heirs)
            found = self._reduced(batch.padded(vectors), *plan, batch, kept)
            kept.fill(centres, found[0])
            kept.fill(small, found[1])
            batch.fill(members, found[2])
        return [centres, small, members]

    def _rank_bytes(self, places: int, width: int) -> int:
        return 16 * places * places + 48 * places * width

    def _reduce_bytes(self, places: int, width: int) -> int:
        probes = places * (1 + self._effort.near + self._effort.far)
        pool = self._pool
        choosing = 16 * len(pool.entries) + 4 * places * len(pool.centroids) if pool else 0
        return (16 * probes + 96 * places) * width + choosing

    def _ranked(self, rows: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, ...]:
        protect = min(int(self.settings.protect), rows.shape[1])
        rows = centred(directions(rows) if self._norms == "unit" else rows, batch, self._scale)
        sizes = (batch.lengths - protect).clamp(min=0)
        return merge_plans(cell_distances(rows.roll(-protect, 1), sizes), batch, protect)

    def _reduced(
        self,
        given: torch.Tensor,
        order: torch.Tensor,
        heirs: torch.Tensor,
        batch: Batch,
        kept: Batch,
    ) -> tuple[torch.Tensor, ...]:
        protect, radius = int(self.settings.protect), float(self.learned["radius"])
        mean, axis, pool = self._learned_on(given.device)
        if self._norms == "unit":
            tokens = rows = directions(given)
            scales = rows.new_ones((len(rows), 1, 1), dtype=torch.float64)
        else:
            tokens, (rows, scales) = given, scaled_down(given)
        centres, start, cells = merged(rows, batch, order, heirs, kept, protect)
        if self._norms == "unit":
            start[:, :protect] *= radius  # they are stored undivided, and compete as such
        probes = as_probes(tokens, batch, mean, scales)
        if pool:
            lengths = batch.lengths.double()
            weight = lengths * (lengths / kept.lengths / FULL_EFFORT_CELL).clamp(max=1)
            near, far = (self._effort.near * weight).long(), (self._effort.far * weight).long()
            probes = with_pool_probes(probes, batch, pool, near, far)
        targets = nearest(probes, rows, batch.lengths)[0]
        radii, on_sphere = (radius / scales).float(), self._is_sphere(radius)
        rounds = self._effort.rounds
        vectors = fit(start, kept.lengths, protect, probes, targets, rounds, radii, on_sphere)
        if self._norms == "free" or on_sphere:
            vectors = vectors * scales
        else:
            vectors = folded(vectors, scales / radius, axis)

        is_whole = (kept.lengths == batch.lengths)[:, None]
        is_carried = (kept.mask & (is_whole | (kept.places < protect)))[..., None]
        carried = self._carried(given[:, : len(kept.places)], is_carried, axis)
        return centres, torch.where(is_carried, carried, vectors), cells

    def _carried(self, rows: torch.Tensor, mask: torch.Tensor, axis: torch.Tensor) -> torch.Tensor:
        if self._norms == "folded":
            small, scales = scaled_down(rows)
            return folded(small, scales / float(self.learned["radius"]), axis)
        if self._norms == "free":
            return rows
        are_unit = (((norms(rows) - 1).abs() < UNIT_TOLERANCE) | ~mask).all(1, keepdim=True)
        return torch.where(are_unit, rows, directions(rows))

    def _learned_on(
        self, device: torch.device
    ) -> tuple[torch.Tensor, torch.Tensor, DevicePool | None]:
        if device not in self._resident:
            pool = self._pool and DevicePool(*(uploaded(array, device) for array in self._pool))
            mean, axis = uploaded(self._mean, device), uploaded(self.learned["axis"], device)
            self._resident[device] = mean, axis, pool
        return self._resident[device]
