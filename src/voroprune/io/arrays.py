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

# The zipfile module and NumPy's header parser raise these at a damaged file.
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    RuntimeError,  # An encrypted member raises this, and so does nesting that is too deep.
    OverflowError,
    TypeError,
    zlib.error,
    EOFError,
    SyntaxError,
    tokenize.TokenError,
    ValueError,
)
_READ_BYTES = 4 << 20
_MAX_COMPRESSION = 1032  # Zip's compression cannot exceed this ratio.


class ArrayReader:
    """Read one .npy array, either whole or in pieces from the first row to the last."""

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
        # An array without values takes no bytes, so its header could claim any number of rows.
        is_hollow = not expected and math.prod(filter(None, self.shape)) > 1 << 24
        if size - self.start < expected or min(self.shape, default=0) < 0 or is_hollow:
            raise InputError(f"{name!r} is cut short; copy or write the file again")
        self._file = file
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._next_row = 0

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Read rows `start` to `stop`, which must come after those read so far."""
        if self.is_by_column:
            return np.ascontiguousarray(self._by_column[start:stop])
        if start > self._next_row:
            self._file.seek((start - self._next_row) * self._row_bytes, os.SEEK_CUR)
        self._next_row = stop
        return self._read((stop - start, *self.shape[1:]))

    def whole(self) -> np.ndarray:
        return self._by_column.copy("C") if self.is_by_column else self._read(self.shape)

    @cached_property
    def _by_column(self) -> np.ndarray:
        return self._read(self.shape[::-1]).T

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        array = np.asarray(spilled(shape, self.dtype))
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, len(data), _READ_BYTES):
            part = data[start : start + _READ_BYTES]
            if self._file.readinto(part) != len(part):  # type: ignore[attr-defined]
                raise EOFError("an array ends early")
        return array.astype(self.dtype.newbyteorder("="), copy=False)


class _TextReader(ArrayReader):
    """Read variable-width strings that were stored as JSON."""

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
    """Yield a reader for each array at `path`, by name. Errors in the block name `path`.

    :param content: the bytes of a .npz file that is held elsewhere. Then `path` is only its name.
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
                i.file_size > size * (_MAX_COMPRESSION if i.compress_type else 1)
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
    """Report damage or an OS error in the block as an InputError that names `path`."""
    with blaming(path):
        try:
            yield
        except InputError:
            raise
        except _DAMAGE_ERRORS as error:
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
    """Append rows to a .npy file. NumPy leaves room in the header for the length to grow."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._template: np.ndarray | None = None
        self._rows = 0

    def append(self, rows: np.ndarray) -> None:
        if self._template is None:
            self._template = rows[:0].copy()
            self._write_header(self._template)
        rows = np.ascontiguousarray(rows.astype(self._template.dtype, casting="safe", copy=False))
        self._file.write(rows.reshape(-1).view(np.uint8).data)
        self._rows += len(rows)

    def finish(self) -> None:
        assert self._template is not None
        self._file.seek(0)
        self._write_header(self._template)

    def _write_header(self, template: np.ndarray) -> None:
        shape = (self._rows, *template.shape[1:])
        header = {
            "descr": npy.dtype_to_descr(template.dtype),
            "fortran_order": False,
            "shape": shape,
        }
        npy.write_array_header_1_0(self._file, header)
