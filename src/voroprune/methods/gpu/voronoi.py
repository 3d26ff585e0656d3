"""The paper's method on the GPU, with the probes and the cost units of the CPU."""

from dataclasses import replace

import numpy as np
import torch

from voroprune.errors import InputError
from voroprune.kernels.gpu.batches import Batch
from voroprune.kernels.gpu.device import uploaded
from voroprune.kernels.gpu.greedy import removal_orders
from voroprune.kernels.gpu.products import products
from voroprune.kernels.gpu.rows import scaled_down
from voroprune.methods.gpu.base import GpuMethod
from voroprune.methods.voronoi import Static, Voronoi


class GpuVoronoi(GpuMethod, Voronoi):
    def _rank_bytes(self, places: int, width: int) -> int:
        return 4 * self._probe_count(places) * (places + 2) + 32 * places * width

    def _ranked(self, rows: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, ...]:
        settings, device, (documents, places, _) = self.settings, rows.device, rows.shape
        if "cloud" in self.learned:
            raise InputError(
                "this profile has stand-ins for its probes, which differ for each document; "
                "use the CPU, or the file that --save-profile wrote"
            )
        if device not in self._resident:
            self._resident[device] = uploaded(replace(self._probes, scale=1.0).matrix(), device)
        needed = np.array([self._probe_count(n) for n in batch.host_lengths.tolist()], np.int32)
        counts = uploaded(needed, device)
        tokens, longest = scaled_down(rows)
        table = counts.new_empty((documents, int(needed.max()), places))
        order, sums = removal_orders(
            products(self._resident[device], counts, tokens, batch.lengths, table),
            batch.lengths,
            counts,
            relu=settings.relu,
            step_size=int(self._step_size(places)),
            protect=int(settings.protect),
        )
        errors = sums.double() / counts[:, None] * self._probes.scale * longest[:, 0]
        return order, errors.cummax(1).values


class GpuStatic(GpuVoronoi, Static):
    pass
