"""Object storage, through pyarrow's file systems."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from voroprune.collection import Collection
from voroprune.errors import InputError, one_line
from voroprune.paths import is_url, without_secrets
from voroprune.stores.base import Store, Target
from voroprune.stores.file_target import FileTarget


def file_system(place: str) -> tuple[fs.FileSystem, str]:
    """The file system of a path or a URL, and the path within it."""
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
    try:
        yield
    except OSError as error:
        raise ConnectionError(f"{name}: {one_line(error)}") from None


class ObjectTarget(Target):
    """One Parquet file. It is built locally, and an object appears once its upload is complete."""

    takes_dtype = True

    def __init__(self, url: str) -> None:
        self.name, self.path, self._url = without_secrets(url), None, url
        self._system, self._root = file_system(url)
        suffix = PurePosixPath(self._root).suffix.lower()
        if suffix in (".npz", ".npy", ".lance"):
            raise InputError(f"{self.name}: only Parquet can go to object storage; name it so")
        self._object = self._root if suffix == ".parquet" else f"{self._root}/part-0.parquet"
        self._local = FileTarget(Path("local.parquet"))

    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        for given in filter(is_url, inputs):
            ours, theirs = (PurePosixPath(without_secrets(str(url))) for url in (self._url, given))
            if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
                raise InputError(f"{self.name}: the target must lie apart from this run's inputs")
        with reaching(self.name):
            found = [self._system.get_file_info(self._root)]
            if not found[0].is_file:
                below = fs.FileSelector(self._root, allow_not_found=True, recursive=True)
                found = self._system.get_file_info(below)
        for file in (info.path for info in found if info.is_file):
            if file != self._object:
                raise InputError(f"{self.name}: it holds {file}; choose another URL")
            if not overwrite:
                raise InputError(f"{self.name}: it exists; choose another URL, or pass --overwrite")

    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        with tempfile.TemporaryDirectory(prefix="voroprune-") as folder:
            self._local.build_within(batches, local := Path(folder, "new"), most_bytes)
            self.check(overwrite, ())
            with reaching(self.name), local.open("rb") as file:
                sink = self._system.open_output_stream(self._object, compression=None)
                try:
                    shutil.copyfileobj(file, sink, 8 << 20)
                    sink.close()
                except BaseException:
                    with suppress(OSError):  # pyarrow cannot abandon an upload, only complete it
                        sink.close()
                        self._system.delete_file(self._object)
                    raise

    def bytes_for(self, batches: Iterable[Collection]) -> int:
        return self._local.bytes_for(batches)

    def opened(self) -> Store:
        from voroprune.stores.parquet import ParquetStore

        return ParquetStore(self._url)
