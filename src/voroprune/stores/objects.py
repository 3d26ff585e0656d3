"""Writes to object storage, such as S3."""

import ctypes
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import pyarrow as pa
from pyarrow import fs

from voroprune.core.collection import Collection
from voroprune.errors import InputError
from voroprune.io.paths import is_url, without_secrets
from voroprune.io.spill import scratch
from voroprune.stores.base import FIRST_PART, Store, Target
from voroprune.stores.file_systems import file_system, reaching
from voroprune.stores.file_target import FileTarget
from voroprune.stores.local import TooLargeError
from voroprune.stores.record import Record

_PARTIAL = ".voroprune-partial-"
_CHUNK_BYTES = 64 << 20


class ObjectTarget(Target):
    """One Parquet file, which is built locally and appears only once its upload is complete."""

    takes_dtype = True
    guards_full = False

    def __init__(self, url: str) -> None:
        self.name, self.path, self._url = without_secrets(url), None, url
        self._system, self._root = file_system(url)
        suffix = PurePosixPath(self._root).suffix.lower()
        if suffix in (".npz", ".npy", ".lance"):
            raise InputError(f"{self.name}: only Parquet can go to object storage; name it so")
        self._object = self._root if suffix == ".parquet" else f"{self._root}/{FIRST_PART}"
        self._local = FileTarget(Path("local.parquet"))
        self.most_marks, self.record_growth = self._local.most_marks, self._local.record_growth

    def needs(self, record: Record) -> bool:
        return self._object != self._root or self._local.needs(record)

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
        files = [i.path for i in found if i.is_file and not i.base_name.startswith(_PARTIAL)]
        if others := [file for file in files if file != self._object]:
            raise InputError(f"{self.name}: it holds {others[0]}; choose another URL")
        if files and not overwrite:
            raise InputError(f"{self.name}: it exists; choose another URL, or pass --overwrite")
        # A file that the user names is replaced as asked, so only a folder is checked.
        if files and self._object != self._root:
            self.require_replaceable()

    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        from voroprune.stores.parquet import write_parquet

        with scratch() as folder:
            write_parquet(batches, local := folder / "new", self.record)
            if (size := local.stat().st_size) > most_bytes:
                raise TooLargeError(size)
            self.check(overwrite, ())
            upload = _upload_in_place if self._system.type_name == "s3" else _upload_beside
            with reaching(self.name), local.open("rb") as file:
                upload(file, self._system, self._object)

    def bytes_for(self, batches: Iterable[Collection]) -> int:
        return self._local.bytes_for(batches)

    def opened(self) -> Store:
        from voroprune.stores.parquet import ParquetStore

        return ParquetStore(self._url)


def _upload_in_place(file: BinaryIO, system: fs.FileSystem, path: str) -> None:
    """Upload straight to S3, which shows only complete objects and cannot move one over 5 GB."""
    sink = system.open_output_stream(path, compression=None)
    try:
        _copy(file, sink)
    except BaseException:
        # Pyarrow cannot abort an upload, and completes it when the stream is freed, so leak it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(sink))
        raise
    sink.close()


def _upload_beside(file: BinaryIO, system: fs.FileSystem, path: str) -> None:
    """Upload under another name and then move, since opening a file may empty it at once."""
    partial = str(PurePosixPath(path).with_name(_PARTIAL + secrets.token_hex(8)))
    try:
        with system.open_output_stream(partial, compression=None) as sink:
            _copy(file, sink)
        try:
            system.move(partial, path)
        except NotImplementedError:  # Azure cannot move without a hierarchical namespace.
            system.copy_file(partial, path)
    finally:
        with suppress(OSError):
            system.delete_file(partial)


def _copy(file: BinaryIO, sink: pa.NativeFile) -> None:
    while chunk := file.read(_CHUNK_BYTES):
        sink.write(chunk)
        sink.flush()  # Otherwise all that the network has yet to take would wait in memory.
