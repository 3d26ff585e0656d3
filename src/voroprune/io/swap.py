"""Exchanges two paths in one step, for which Python has no function."""

import ctypes
import os
import sys
from pathlib import Path

_HERE = -100  # AT_FDCWD
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS


def swapped(first: Path, second: Path) -> bool:
    """False, with nothing changed, where the system or the file system cannot do it."""
    if sys.platform == "win32":
        return False
    system, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(system, "renameat2"):
        return not system.renameat2(_HERE, one, _HERE, other, _EXCHANGE)
    return hasattr(system, "renamex_np") and not system.renamex_np(one, other, _EXCHANGE)
