"""Groups documents of similar length into padded batches that fit into the GPU's free memory."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from voroprune.core.ragged import offsets_of
from voroprune.kernels.gpu.device import batch_bytes, uploaded

ALIGNMENT = 16
"""Padded lengths are multiples of this, so that kernels can load several values at once."""

MOST_DOCUMENTS = 1 << 15
"""One launch takes at most this many, since CUDA limits a grid's second axis to 65,535."""

_FEWEST_DOCUMENTS = 64  # Below this, another launch costs more than padding does.


class Batch:
    """A padded view of the documents at `indices`, among all that lie end to end in a tensor."""

    def __init__(self, all_lengths: np.ndarray, indices: np.ndarray, device: torch.device) -> None:
        self.indices, self.host_lengths = indices, all_lengths[indices]
        self.lengths = uploaded(self.host_lengths, device, np.int32)
        self.places = torch.arange(_round_up(self.host_lengths.max(initial=1)), device=device)
        self.mask = self.places < self.lengths[:, None]
        starts = uploaded(offsets_of(all_lengths)[indices], device)
        self._rows = (starts[:, None] + self.places) * self.mask

    def padded(self, values: torch.Tensor) -> torch.Tensor:
        """Gather this batch's rows of `values` as (documents, places, ...), padded with zeros."""
        mask = self.mask if values.ndim == 1 else self.mask[..., None]
        return values[self._rows].masked_fill_(~mask, 0)

    def fill(self, values: torch.Tensor, padded: torch.Tensor) -> None:
        """Write a padded block back into `values`, which is the reverse of `padded`."""
        documents, places = self.mask.nonzero(as_tuple=True)
        values[self._rows[documents, places]] = padded[documents, places].to(values.dtype)


def batches(
    lengths: np.ndarray, device: torch.device, document_bytes: Callable[[int], int]
) -> Iterator[Batch]:
    """Yield batches that cover all non-empty documents, longest first.

    :param document_bytes: gives the memory that one document of a given padded length needs.
    """
    waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(waiting):
        places = _round_up(lengths[waiting[0]])
        alike = int(np.count_nonzero(lengths[waiting] > slots_for(places) // 2))
        room = max(1, batch_bytes(device) // document_bytes(places))
        count = min(max(alike, _FEWEST_DOCUMENTS), room, MOST_DOCUMENTS)
        yield Batch(lengths, waiting[:count], device)
        waiting = waiting[count:]


def slots_for(places: int) -> int:
    """Return the smallest power of two, from 32 up, that gives a kernel a slot for each token."""
    return max(32, 1 << (places - 1).bit_length())


def _round_up(length: int) -> int:
    return -(-int(length) // ALIGNMENT) * ALIGNMENT
