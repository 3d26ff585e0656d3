"""Temporary folders, and arrays that are memory-mapped to a file when they are large."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike

SPILL_BYTES = 16 << 20
_PREFIX = "voroprune-scratch-"


def spilled(shape: tuple[int, ...], dtype: DTypeLike, path: Path | None = None) -> np.ndarray:
    """Return a zeroed array, mapped to `path` if given, or to a temporary file if it is large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size or (path is None and size <= SPILL_BYTES):
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() if path is None else path.open("w+b") as file:
        # Reserving the space makes a full disk an error here, and not a crash at a later write.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype, "r+", shape=shape)


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield a private temporary folder. If this process is killed, the next one removes it."""
    sweep()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX) as home,
        FileLock(Path(home, "lock"), thread_local=False),
    ):
        (folder := Path(home, "work")).mkdir(0o700)
        yield folder


def sweep() -> None:
    """Remove the scratch folders whose lock no process holds any more."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/work"):
        with suppress(OSError):  # The folder may be in use, or may just have gone.
            owner = folder.parent.lstat().st_uid
            if not hasattr(os, "getuid") or owner == os.getuid():
                with FileLock(folder.with_name("lock"), blocking=False):
                    shutil.rmtree(folder.parent)
