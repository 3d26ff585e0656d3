"""Finds the GPU, lets threads take turns on it, and moves arrays to it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import triton

from voroprune.errors import InputError

IS_INTERPRETED = bool(triton.knobs.runtime.interpret)
"""With TRITON_INTERPRET=1 the kernels run on the CPU, slowly, on tensors in host memory."""

_MOST_BYTES = 16 << 30  # A larger batch keeps no more of the GPU busy.
_lock = threading.RLock()


def default_device() -> torch.device:
    if IS_INTERPRETED:
        return torch.device("cpu")
    if not torch.cuda.is_available() or torch.version.hip:
        cause = "finds no NVIDIA GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"the device 'cuda' is not available: torch {cause}; use the device 'cpu', or a "
            "machine with a GPU and a CUDA build of torch"
        )
    if torch.cuda.get_device_capability(0) < (8, 0):
        raise InputError(
            f"the {torch.cuda.get_device_name(0)} has no TF32 tensor cores; use the device 'cpu', "
            "or a card of compute capability 8.0 or more"
        )
    return torch.device("cuda", 0)


@contextmanager
def working(device: torch.device) -> Iterator[None]:
    """Give the GPU to one thread at a time, since each sizes its batches to all free memory."""
    current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    with _lock, current, torch.no_grad(), torch.autocast(device.type, enabled=False):
        try:
            yield
        except torch.OutOfMemoryError:
            raise InputError(
                "the GPU is out of memory; free some, use fewer probes, or use the device 'cpu'"
            ) from None


def batch_bytes(device: torch.device) -> int:
    """Return a third of the free memory, since torch may not reuse the previous batch's block."""
    if device.type != "cuda":
        return 1 << 28
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min((torch.cuda.mem_get_info(device)[0] + cached) // 3, _MOST_BYTES)


def uploaded(array: np.ndarray, device: torch.device, dtype: Any = None) -> torch.Tensor:
    dtype = np.dtype(dtype or array.dtype).newbyteorder("=")
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)


class Resident(dict[Any, Any]):
    """A cache of what stays on the GPU. A pickled copy, as for a Ray worker, starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, ()
