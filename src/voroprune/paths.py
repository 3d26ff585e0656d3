"""Paths as users give them."""

import os
from pathlib import Path
from typing import TypeAlias

from voroprune.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(given: object, name: str = "a path") -> Path:
    """With `~` expanded, as a shell would have done."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a string or a Path, not {type(given).__name__}")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises at a name like '~old')
