"""Counts the bytes of files, and reads and writes sizes such as `2GB`."""

import re
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

from voroprune.errors import InputError

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?")


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def total_bytes(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def parsed_size(size: object) -> int:
    """Return the bytes meant by a whole number, or by text such as `2GB` or `1.5 GiB`."""
    match = _SIZE.fullmatch(str(size).strip().lower()) if isinstance(size, str | Integral) else None
    if match:
        number, prefix, is_binary = match.groups()
        power = "kmgt".index(prefix) + 1 if prefix else 0
        if 1 <= (count := float(number) * (1024 if is_binary else 1000) ** power) < 2**63:
            return int(count)
    raise InputError(f"size must be a number of bytes such as 2GB or 1.5GiB, not {size!r}")
