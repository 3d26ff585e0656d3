"""Exchanges two paths in one step, for which Python has no function."""

import ctypes
import os
import sys
from pathlib import Path

_AT_FDCWD = -100
_EXCHANGE = 2  # This is RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS.


def swapped(first: Path, second: Path) -> bool:
    """Swap two paths atomically. Return False, with nothing changed, where that is unsupported."""
    if sys.platform == "win32":
        return False
    system, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(system, "renameat2"):
        return not system.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE)
    return hasattr(system, "renamex_np") and not system.renamex_np(one, other, _EXCHANGE)
