"""Output that appears whole or not at all, and never in place of an input."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from voroprune.errors import InputError
from voroprune.paths import PathLike, as_path


def check_target(target: PathLike, overwrite: bool, inputs: Iterable[object]) -> None:
    """Refuse a target that would harm something. Those `inputs` that are not paths are ignored."""
    target = as_path(target, "the target")
    real = target.resolve()
    for given in inputs:
        if not isinstance(given, str | os.PathLike):
            continue
        source = as_path(given).resolve()
        is_same = real.exists() and source.exists() and real.samefile(source)
        if is_same or real.is_relative_to(source) or source.is_relative_to(real):
            raise InputError(
                f"{target}: the target must lie apart from {given}, which this run uses; "
                "choose another path"
            )
    if target.suffix.lower() == ".npy":
        raise InputError(f"{target}: one .npy file is not enough; name a folder or a .npz file")
    if not real.exists():
        folder = _nearest_folder(real)
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"{target}: {folder} is no folder that you can write to; choose one")
        return
    content = [path for path in real.rglob("*") if not path.is_dir()] if real.is_dir() else [real]
    if content and not overwrite:
        raise InputError(f"{target}: it exists; choose another path, or pass --overwrite")
    for path in content:
        if not _is_replaceable(path, real):
            raise InputError(
                f"{target}: replacing it would delete {path}, which is no part of a collection; "
                "choose another path"
            )


def _is_replaceable(file: Path, target: Path) -> bool:
    """Whether `file` is the target itself, or of a kind that we write into such a folder."""
    if file.parent != target:
        return file == target and file.is_file()
    if file.suffix == ".npy":
        return (target / "vectors.npy").exists()
    return file.match("part-*.parquet")


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in path.parents if folder.exists())


@contextmanager
def staged(target: Path, overwrite: bool) -> Iterator[Path]:
    """A path at which to build a file or folder; it becomes `target` if the block succeeds."""
    check_target(target, overwrite, ())
    real = target.resolve()
    # A rename is atomic only within one file system, so work beside the target.
    parent = _nearest_folder(real)
    try:
        workshop = Path(tempfile.mkdtemp(prefix=".voroprune-partial-", dir=parent))
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}; choose a folder you can write to") from None
    new, old = workshop / "new", workshop / "old"
    try:
        yield new
        for file in new.iterdir() if new.is_dir() else [new]:
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        check_target(target, overwrite, ())
        real.parent.mkdir(parents=True, exist_ok=True)
        if real.exists() and (real.is_dir() or new.is_dir()):
            real.rename(old)
        new.replace(real)
    finally:
        if old.exists() and not real.exists():
            old.rename(real)
        shutil.rmtree(workshop, ignore_errors=True)
