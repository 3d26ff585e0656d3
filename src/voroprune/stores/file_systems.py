"""Reaches local folders and object storage alike, through pyarrow's file systems."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from voroprune.errors import InputError, one_line
from voroprune.io.paths import is_url, without_secrets


def file_system(place: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of a path or a URL, and the path within it."""
    if not is_url(place):
        return fs.LocalFileSystem(), Path(place).absolute().as_posix()
    try:
        system, path = fs.FileSystem.from_uri(place)
    except (pa.ArrowException, OSError) as error:
        reason = one_line(error).replace(place, without_secrets(place))
        raise InputError(f"{without_secrets(place)}: {reason}; check the URL") from None
    return system, path.rstrip("/")


@contextmanager
def reaching(name: str) -> Iterator[None]:
    """Report an OS error in the block as a ConnectionError that names the store."""
    try:
        yield
    except OSError as error:
        raise ConnectionError(f"{name}: {one_line(error)}") from None
