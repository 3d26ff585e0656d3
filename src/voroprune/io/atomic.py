"""Output that appears whole or not at all, and never in place of an input."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from xxhash import xxh32_hexdigest

from voroprune.errors import InputError
from voroprune.io.paths import PathLike, as_path, files_below, is_url
from voroprune.io.privacy import Privacy
from voroprune.io.swap import swapped

Rule = Callable[[Path], bool]
"""A rule tells whether a file in a target folder belongs to a collection, and may be replaced."""

_LOCK = "lock"


def check_target(
    target: PathLike, overwrite: bool, inputs: Iterable[object], is_part: Rule | None = None
) -> None:
    """Refuse a target that is unwritable, overlaps an input, or holds files that must stay.

    Those `inputs` that are not local paths are ignored.
    """
    if is_url(target):
        raise InputError("this output must be a local file, not a URL; give a path")
    target = as_path(target, "the target")
    real = target.resolve()
    for given in inputs:
        if not isinstance(given, str | os.PathLike) or is_url(given):
            continue
        source = as_path(given).resolve()
        is_same = real.exists() and source.exists() and real.samefile(source)
        if is_same or real.is_relative_to(source) or source.is_relative_to(real):
            raise InputError(
                f"{target}: the target must lie apart from {given}, which this run uses; "
                "choose another path"
            )
    if Path.cwd().is_relative_to(real):
        raise InputError(f"{target}: the working folder cannot be replaced; name a new one in it")
    if not real.exists():
        folder = nearest_folder(real)
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"{target}: {folder} is no folder that you can write to; choose one")
        return
    content = files_below(real)
    if content and not overwrite:
        raise InputError(f"{target}: it exists; choose another path, or pass --overwrite")
    for path in content:
        if not (path.is_file() if path == real else is_part and is_part(path.relative_to(real))):
            raise InputError(
                f"{target}: replacing it would delete {path}, which this output would not hold; "
                "choose another path"
            )


def nearest_folder(path: Path) -> Path:
    """Return the nearest ancestor of `path` that exists."""
    return next(folder for folder in path.parents if folder.exists())


def beside(target: Path, purpose: str) -> Path:
    """Return the path of a hidden folder near the target, the same for every run on that target."""
    real = target.resolve()
    name = f".voroprune-{purpose}-{real.name[:40]}-{_path_hash(real)}"
    # The target's own folder may have been made since an earlier run began.
    earlier = (folder / name for folder in real.parents if (folder / name).is_dir())
    return next(earlier, nearest_folder(real) / name)


@contextmanager
def claimed(folder: Path, owner: object) -> Iterator[Path]:
    """Create and lock a folder for this run. It is removed afterwards if it is left empty."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{owner}: {error.strerror}; choose a folder you can write to") from None
    if folder.is_symlink() or (hasattr(os, "getuid") and folder.stat().st_uid != os.getuid()):
        raise InputError(f"{owner}: {folder} is not your own folder; remove it")
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{owner}: another run is writing it; let that one end") from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            # Unlink the lock while it is held, so that no one locks a vanishing file.
            (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            folder.rmdir()


def clear(folder: Path) -> None:
    """Empty a claimed folder."""
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != _LOCK:
            path.unlink()


def flush(path: Path) -> None:
    """Force a file, or all files in a folder, onto the disk."""
    for file in files_below(path):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())


@contextmanager
def staged(
    target: Path, overwrite: bool, is_part: Rule | None = None, privacy: Privacy | None = None
) -> Iterator[Path]:
    """Yield a path at which to build a file or folder, and move it to `target` on success."""
    check_target(target, overwrite, (), is_part)
    real = target.resolve()
    # A rename is atomic only within one file system, so work beside the target.
    with claimed(beside(real, "partial"), target) as work:
        # The old target waits outside the work folder, which users may delete.
        new, old = work / "new", real.with_name(f"{real.name[:40]}.replaced-{_path_hash(real)}")

        def tidy() -> None:
            clear(work)
            if old.exists():
                old.rename(work / "old" if real.exists() else real)
                clear(work)

        tidy()  # A killed run may have left files behind.
        try:
            yield new
            flush(new)
            check_target(target, overwrite, (), is_part)
            privacy = Privacy.of(privacy, real)
            make_parents(real, privacy)
            privacy.apply(new, real)
            if not real.exists() or not (real.is_dir() or new.is_dir()):
                new.replace(real)
            elif not swapped(new, real):
                real.rename(old)
                new.rename(real)
        finally:
            tidy()


def make_parents(path: Path, privacy: Privacy) -> None:
    """Create the missing folders above `path`, no more open to others than `privacy` allows."""
    for folder in reversed([folder for folder in path.parents if not folder.exists()]):
        folder.mkdir(exist_ok=True)
        privacy.apply(folder, path)


def _path_hash(real: Path) -> str:
    return xxh32_hexdigest(os.fsencode(real))
