"""Checks documents that users hold as tensors, and lays them end to end on the GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from voroprune.core.collection import not_floats
from voroprune.core.ragged import offsets_of
from voroprune.errors import InputError
from voroprune.kernels.gpu.device import default_device, uploaded


def are_tensors(docs: Any) -> bool:
    """Return whether `docs` is a padded 3-D tensor, or a list of 2-D ones."""
    if isinstance(docs, list | tuple):
        return bool(docs) and all(torch.is_tensor(doc) and doc.ndim == 2 for doc in docs)
    return torch.is_tensor(docs) and docs.ndim == 3 and len(docs) > 0


def device_for(docs: Sequence[torch.Tensor]) -> torch.device:
    """Return the GPU that the tensors are on, or else the default one."""
    return docs[0].device if docs[0].is_cuda else default_device()


class Tokens(NamedTuple):
    """Documents on the GPU, laid end to end without their padding.

    :param rows: each vector's row in the padded input, counted through all documents.
    :param padded_lengths: the number of rows that each document had in the input.
    """

    vectors: torch.Tensor
    lengths: np.ndarray
    rows: torch.Tensor
    padded_lengths: np.ndarray

    @staticmethod
    def of(docs: Any, device: torch.device, name: str = "docs") -> "Tokens":
        if torch.is_tensor(docs):
            values, sizes = docs.flatten(0, 1), np.full(len(docs), docs.shape[1])
        elif len({(doc.shape[1], doc.device) for doc in docs}) > 1:
            raise InputError(
                f"{name}: the tensors differ in width or device; encode all with one model"
            )
        else:
            values, sizes = torch.cat(list(docs)), np.array([len(doc) for doc in docs])
        if not values.is_floating_point():
            raise not_floats(f"{name}: the tensors are {values.dtype}")
        values, offsets = values.detach().to(device), offsets_of(sizes)
        if len(broken := (~values.isfinite().all(1)).nonzero()):
            row = int(broken[0])
            document = np.searchsorted(offsets, row, "right") - 1
            raise InputError(
                f"{name}: document {document} has NaN or infinity in row "
                f"{row - offsets[document]}; encode it again or leave it out"
            )
        rows = (values != 0).any(1).nonzero()[:, 0].contiguous()
        lengths = torch.searchsorted(rows, uploaded(offsets, device)).diff().cpu().numpy()
        return Tokens(values if len(rows) == len(values) else values[rows], lengths, rows, sizes)
