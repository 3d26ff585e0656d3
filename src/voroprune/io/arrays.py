"""Named .npy arrays in a folder or a .npz file, read in pieces and never unpickled."""

import errno
import io
import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from voroprune.core.strings import JSON, VARYING
from voroprune.errors import InputError, blaming, one_line
from voroprune.io.spill import spilled

# What zipfile and NumPy's header parser raise at a damaged file.
_DAMAGE = (
    zipfile.BadZipFile,
    RuntimeError,  # an encrypted member, or nesting too deep
    OverflowError,
    TypeError,
    zlib.error,
    EOFError,
    SyntaxError,
    tokenize.TokenError,
    ValueError,
)
_READ_BYTES = 4 << 20
_DEFLATION = 1032  # the most that zip's compression can achieve


class ArrayReader:
    """One array, read from first row to last."""

    def __init__(self, name: str, file: IO[bytes], size: int) -> None:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self.is_by_column, self.dtype = read_header(file)
        self.start = file.tell()
        if self.dtype.hasobject:
            raise InputError(
                f"{name!r} is a pickled object array, which could run code; save it as numbers "
                "or with astype(str)"
            )
        expected = math.prod(self.shape) * self.dtype.itemsize
        is_hollow = not expected and math.prod(filter(None, self.shape)) > 1 << 24
        if size - self.start < expected or min(self.shape, default=0) < 0 or is_hollow:
            raise InputError(f"{name!r} is cut short; copy or write the file again")
        self._file = file
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._done = 0

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Rows that come after those read so far."""
        if self.is_by_column:
            return np.ascontiguousarray(self._by_column[start:stop])
        if start > self._done:
            self._file.seek((start - self._done) * self._row_bytes, os.SEEK_CUR)
        self._done = stop
        return self._take((stop - start, *self.shape[1:]))

    def whole(self) -> np.ndarray:
        return self._by_column.copy("C") if self.is_by_column else self._take(self.shape)

    @cached_property
    def _by_column(self) -> np.ndarray:
        return self._take(self.shape[::-1]).T

    def _take(self, shape: tuple[int, ...]) -> np.ndarray:
        array = np.asarray(spilled(shape, self.dtype))
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, len(data), _READ_BYTES):
            part = data[start : start + _READ_BYTES]
            if self._file.readinto(part) != len(part):  # type: ignore[attr-defined]
                raise EOFError("an array ends early")
        return array.astype(self.dtype.newbyteorder("="), copy=False)


class _TextReader(ArrayReader):
    """Strings of varying width."""

    def __init__(self, name: str, file: IO[bytes], size: int) -> None:
        super().__init__(name, file, size)
        self._texts = np.array(json.loads(super().whole().tobytes()), VARYING)
        self.shape, self.dtype = self._texts.shape, VARYING

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self._texts[start:stop]

    def whole(self) -> np.ndarray:
        return self._texts


@contextmanager
def open_arrays(path: Path, content: bytes | None = None) -> Iterator[dict[str, ArrayReader]]:
    """The arrays at `path` by name. Any fault found inside the block is put down to `path`.

    :param content: that of a .npz file which is held elsewhere, and which `path` only names.
    """
    with reading(path), ExitStack() as stack:
        members: list[tuple[str, IO[bytes], int]]
        if content is None and path.is_dir():
            members = [
                (file.stem, stack.enter_context(file.open("rb")), file.stat().st_size)
                for file in array_files(path)
            ]
        else:
            zipped = zipfile.ZipFile(path if content is None else io.BytesIO(content))
            archive, size = stack.enter_context(zipped), len(content or b"") or path.stat().st_size
            if any(
                i.file_size > size * (_DEFLATION if i.compress_type else 1)
                for i in archive.infolist()
            ):
                raise ValueError("it claims more than it can hold")
            members = [
                (info.filename[:-4], stack.enter_context(archive.open(info)), info.file_size)
                for info in archive.infolist()
                if info.filename.endswith(".npy")
            ]
        yield {
            name.removesuffix(JSON): (_TextReader if name.endswith(JSON) else ArrayReader)(
                name, file, size
            )
            for name, file, size in members
        }


def read_npy(path: Path) -> np.ndarray:
    with reading(path), path.open("rb") as file:
        return ArrayReader(path.stem, file, path.stat().st_size).whole()


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Any fault found inside the block is put down to `path`."""
    with blaming(path):
        try:
            yield
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"damaged or cut short ({one_line(error)}); copy or write the file again"
            ) from None
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            raise InputError(f"{error.strerror}; check the path and the file") from None


def array_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.npy") if not file.name.startswith("."))


class ArrayWriter:
    """Appends rows to a .npy file. NumPy leaves room in the header for the length to grow."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._model: np.ndarray | None = None
        self._rows = 0

    def append(self, rows: np.ndarray) -> None:
        if self._model is None:
            self._model = rows[:0].copy()
            self._write_header(self._model)
        rows = np.ascontiguousarray(rows.astype(self._model.dtype, casting="safe", copy=False))
        self._file.write(rows.reshape(-1).view(np.uint8).data)
        self._rows += len(rows)

    def finish(self) -> None:
        assert self._model is not None
        self._file.seek(0)
        self._write_header(self._model)

    def _write_header(self, model: np.ndarray) -> None:
        shape = (self._rows, *model.shape[1:])
        header = {"descr": npy.dtype_to_descr(model.dtype), "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(self._file, header)
