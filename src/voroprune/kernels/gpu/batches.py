"""Documents of similar length, padded to one block that fits into free memory."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from voroprune.core.ragged import offsets_of
from voroprune.kernels.gpu.device import batch_bytes, uploaded

ALIGNMENT = 16
"""Padded lengths are multiples of this, so that kernels can load several numbers at once."""

MOST_DOCUMENTS = 1 << 15
"""In one launch. CUDA allows under 65,536 along the second axis of a grid."""

_FEWEST_DOCUMENTS = 64  # below this, another launch costs more than padding does


class Batch:
    """Some items of a ragged tensor, whose items have `all_lengths` and lie end to end."""

    def __init__(self, all_lengths: np.ndarray, indices: np.ndarray, device: torch.device) -> None:
        self.indices, self.host_lengths = indices, all_lengths[indices]
        self.lengths = uploaded(self.host_lengths, device, np.int32)
        self.places = torch.arange(_aligned(self.host_lengths.max(initial=1)), device=device)
        self.mask = self.places < self.lengths[:, None]
        starts = uploaded(offsets_of(all_lengths)[indices], device)
        self._rows = (starts[:, None] + self.places) * self.mask

    def padded(self, values: torch.Tensor) -> torch.Tensor:
        """(documents, places, ...), filled up with zeros."""
        mask = self.mask if values.ndim == 1 else self.mask[..., None]
        return values[self._rows].masked_fill_(~mask, 0)

    def fill(self, values: torch.Tensor, padded: torch.Tensor) -> None:
        """The reverse of `padded`."""
        documents, places = self.mask.nonzero(as_tuple=True)
        values[self._rows[documents, places]] = padded[documents, places].to(values.dtype)


def batches(
    lengths: np.ndarray, device: torch.device, document_bytes: Callable[[int], int]
) -> Iterator[Batch]:
    """All documents that are not empty, longest first.

    :param document_bytes: the memory that the work takes for one document of a padded length.
    """
    waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(waiting):
        places = _aligned(lengths[waiting[0]])
        alike = int(np.count_nonzero(lengths[waiting] > slots_for(places) // 2))
        room = max(1, batch_bytes(device) // document_bytes(places))
        count = min(max(alike, _FEWEST_DOCUMENTS), room, MOST_DOCUMENTS)
        yield Batch(lengths, waiting[:count], device)
        waiting = waiting[count:]


def slots_for(places: int) -> int:
    """The size of a kernel's vector with a slot for each token: a power of two."""
    return max(32, 1 << (places - 1).bit_length())


def _aligned(length: int) -> int:
    return -(-int(length) // ALIGNMENT) * ALIGNMENT
