"""Keeps output no more open to other users than the input that it was made from."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from voroprune.io.paths import as_path, files_below, is_url

_GROUP, _OTHERS = 0o070, 0o007
_READ, _WRITE, _ENTER = 0o444, 0o222, 0o111


class _Barrier(NamedTuple):
    """The limits that one input file or folder puts on other users.

    :param withheld: the permission bits that it denies.
    :param group: the id of the group that owns it.
    :param folder: its path, if it is a folder. A folder already guards any output inside it.
    """

    withheld: int
    group: int
    folder: Path | None


@dataclass(frozen=True)
class Privacy:
    """The permissions that some inputs deny to other users, and that output must deny too."""

    _barriers: frozenset[_Barrier] = frozenset()

    @staticmethod
    def of(*inputs: object) -> "Privacy":
        """Combine the limits of paths and of objects with a `privacy`. Anything else has none."""
        barriers: set[_Barrier] = set()
        for given in inputs:
            if isinstance(given, str | os.PathLike) and not is_url(given):
                barriers |= _barriers(as_path(given))
            else:
                own = given if isinstance(given, Privacy) else getattr(given, "privacy", Privacy())
                barriers |= own._barriers
        return Privacy(frozenset(barriers))

    def apply(self, made: Path, place: Path) -> None:
        """Restrict the file or folder `made` and all in it, before it moves to `place`."""
        withheld, group = 0, made.stat().st_gid
        for barrier in self._barriers:
            if barrier.folder not in place.resolve().parents:
                # To an input of another group, the members of the output's group count as others.
                strangers = barrier.withheld << 3 & _GROUP if barrier.group != group else 0
                withheld |= barrier.withheld | strangers
        for path in [made, *made.rglob("*")] if withheld else ():
            path.chmod(path.stat().st_mode & ~withheld)


def _barriers(path: Path) -> set[_Barrier]:
    # Locks hold no data, and some libraries make theirs private.
    files = [file.resolve() for file in files_below(path) if not file.name.endswith("lock")]
    files = [file for file in files if file.exists()]
    parents = {file.parent for file in files}
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    return {_barrier(file, None) for file in files} | {_barrier(f, f) for f in folders}


def _barrier(path: Path, folder: Path | None) -> _Barrier:
    status = path.stat()
    allowed = status.st_mode & (_ENTER if folder else _READ)
    withheld = sum(users for users in (_GROUP, _OTHERS) if not allowed & users)
    unwritable = 0 if folder else ~status.st_mode & _WRITE & (_GROUP | _OTHERS)
    return _Barrier(withheld | unwritable, status.st_gid, folder)
