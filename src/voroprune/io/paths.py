"""Paths as users give them."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from voroprune.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(given: object, name: str = "a path") -> Path:
    """With `~` expanded, as a shell would have done."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a string or a Path, not {type(given).__name__}")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises at a name like '~old')


def is_url(given: object) -> bool:
    return isinstance(given, str) and bool(re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", given))


def without_secrets(url: str) -> str:
    """A URL as messages may show it: no password, and no query."""
    return re.sub(r"(?<=://).*@", "", url).partition("?")[0]


def files_below(path: Path) -> list[Path]:
    """The files of a folder at any depth, also through links; or the file itself."""
    if not path.is_dir():
        return [path]
    files = []
    for folder, below, names in os.walk(path, followlinks=True):
        real = Path(folder).resolve()
        below[:] = [name for name in below if not real.is_relative_to((real / name).resolve())]
        files += [Path(folder, name) for name in names]
    return sorted(files)
