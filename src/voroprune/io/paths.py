"""Paths as users give them."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from voroprune.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(given: object, name: str = "a path") -> Path:
    """Return a user's path as a Path, with `~` expanded as a shell would."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a string or a Path, not {type(given).__name__}")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises at '~old'.)


def is_url(given: object) -> bool:
    return isinstance(given, str) and bool(re.match(r"[a-zA-Z][a-zA-Z0-9+]+://", given))


def without_secrets(url: str) -> str:
    """Return a URL without its password and query string, so that messages can show it."""
    return re.sub(r"(?<=://).*@", "", url).partition("?")[0]


def files_below(path: Path) -> list[Path]:
    """List a folder's files at any depth, following links. A file is listed as itself."""
    if not path.is_dir():
        return [path]
    files = []
    for folder, subfolders, names in os.walk(path, followlinks=True):
        real = Path(folder).resolve()
        # Skip links that lead back up, since they would loop forever.
        subfolders[:] = [
            name for name in subfolders if not real.is_relative_to((real / name).resolve())
        ]
        files += [Path(folder, name) for name in names]
    return sorted(files)
