"""Arrays that grow with the collection. Large ones live in files, which the system pages."""

import math
import os
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

SPILL_BYTES = 16 << 20


def spilled(shape: tuple[int, ...], dtype: DTypeLike, path: Path | None = None) -> np.ndarray:
    """A new array: at `path` if one is given, else in memory or, if large, a temporary file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size or (path is None and size <= SPILL_BYTES):
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() if path is None else path.open("w+b") as file:
        # With its space reserved, a full disk is an error here and not a crash at some write.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype, "r+", shape=shape)
