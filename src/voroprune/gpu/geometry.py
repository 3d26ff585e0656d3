"""`methods.refit.geometry` for padded batches on the device."""

import torch

from voroprune.gpu.batches import Batch
from voroprune.gpu.device import uploaded
from voroprune.gpu.products import products
from voroprune.gpu.rows import directions, dots, norms
from voroprune.methods.refit.geometry import NEAR_WEIGHT, PROBE_SHARES


def centred(rows: torch.Tensor, batch: Batch, unit: float) -> torch.Tensor:
    """If `unit` is 0, each document is measured in its own spread."""
    offsets = rows - rows.sum(1, keepdim=True, dtype=torch.float64) / batch.lengths[:, None, None]
    if unit:
        return _clipped(offsets / unit, batch)
    spreads = torch.maximum(_median(norms(offsets), batch), _median(norms(rows), batch) / 100)
    return _clipped(offsets / spreads, batch)


def as_probes(
    tokens: torch.Tensor, batch: Batch, mean: torch.Tensor, units: torch.Tensor
) -> torch.Tensor:
    shares = uploaded(PROBE_SHARES, tokens.device)[batch.places % len(PROBE_SHARES)]
    return directions(_clipped((tokens - shares[:, None] * mean) / units, batch))


def cell_distances(rows: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """Between the first `sizes` rows of each document."""
    documents, places, _ = rows.shape
    gram = products(rows, sizes, rows, sizes, rows.new_zeros((documents, places, places)))
    halves = gram.diagonal(dim1=1, dim2=2) / 2
    weights = (halves / halves.amax(1, keepdim=True).clamp(min=1e-30)) ** 6 + 1e-9
    weights *= torch.arange(places, device=rows.device) < sizes[:, None]
    weights *= NEAR_WEIGHT * sizes[:, None] / weights.sum(1, keepdim=True).clamp(min=1e-9)
    apart = (halves[:, :, None] + halves[:, None]).sub_(gram).clamp_(max=1e4)
    squares = apart.masked_fill_(apart <= 1e-5, 0).square_()
    least = torch.minimum(weights[:, :, None], weights[:, None])
    return least.addcmul_(squares, squares).mul_(squares)


def folded(vectors: torch.Tensor, factors: torch.Tensor, axis: torch.Tensor) -> torch.Tensor:
    across = vectors - dots(vectors, axis) * axis
    lengths = (norms(across) * factors).clamp(max=1)
    return (directions(across) * lengths + (1 - lengths**2).sqrt() * axis).float()


def _clipped(rows: torch.Tensor, batch: Batch) -> torch.Tensor:
    return rows.clamp(-1e12, 1e12).float() * batch.mask[..., None]


def _median(values: torch.Tensor, batch: Batch) -> torch.Tensor:
    rising = values.masked_fill(~batch.mask[..., None], torch.inf).sort(dim=1).values
    lengths = batch.lengths[:, None, None].long()
    return (rising.gather(1, (lengths - 1) // 2) + rising.gather(1, lengths // 2)) / 2
