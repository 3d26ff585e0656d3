"""Named .npy arrays in a folder or a .npz file, read in pieces and never unpickled."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from voroprune.errors import InputError

# What zipfile and NumPy's header parser raise at a damaged file.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    SyntaxError,
    tokenize.TokenError,
    ValueError,
)


class ArrayReader:
    """One array, read from first row to last."""

    def __init__(self, name: str, file: IO[bytes], size: int) -> None:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, is_by_column, self.dtype = read_header(file)
        if self.dtype.hasobject:
            raise InputError(
                f"{name!r} is a pickled object array, which could run code; save it as numbers "
                "or with astype(str)"
            )
        expected = math.prod(self.shape) * self.dtype.itemsize
        if size - file.tell() < expected or min(self.shape, default=0) < 0:
            raise InputError(f"{name!r} is cut short; copy or write the file again")
        self._file = file
        self._rest = self._take(self.shape[::-1]).T if is_by_column else None

    def rows(self, count: int) -> np.ndarray:
        """The next `count` rows."""
        if self._rest is None:
            return self._take((count, *self.shape[1:]))
        rows, self._rest = self._rest[:count], self._rest[count:]
        return np.ascontiguousarray(rows)

    def whole(self) -> np.ndarray:
        return self.rows(self.shape[0]) if self.shape else self._take(())

    def _take(self, shape: tuple[int, ...]) -> np.ndarray:
        data = bytearray(self._file.read(math.prod(shape) * self.dtype.itemsize))
        array = np.frombuffer(data, self.dtype).reshape(shape)
        return array.astype(self.dtype.newbyteorder("="), copy=False)


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, ArrayReader]]:
    """The arrays at `path` by name. Any fault found inside the block is put down to `path`."""
    with _blaming(path), ExitStack() as stack:
        members: list[tuple[str, IO[bytes], int]]
        if path.is_dir():
            members = [
                (file.stem, stack.enter_context(file.open("rb")), file.stat().st_size)
                for file in array_files(path)
            ]
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = [
                (info.filename[:-4], stack.enter_context(archive.open(info)), info.file_size)
                for info in archive.infolist()
                if info.filename.endswith(".npy")
            ]
        yield {name: ArrayReader(name, file, size) for name, file, size in members}


def read_npy(path: Path) -> np.ndarray:
    with _blaming(path), path.open("rb") as file:
        return ArrayReader(path.stem, file, path.stat().st_size).whole()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"{path}: damaged or cut short ({reason}); copy or write the file again"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path and the file") from None


def array_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.npy") if not file.name.startswith("."))


class ArrayWriter:
    """Appends rows to a .npy file. NumPy leaves room in the header for the length to grow."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._model: np.ndarray | None = None
        self._rows = 0
        self._strings: list[np.ndarray] = []

    def append(self, rows: np.ndarray) -> None:
        if rows.dtype.kind in "SU":  # their type depends on the longest, so they have to wait
            self._strings.append(rows)
            return
        if self._model is None:
            self._model = rows[:0].copy()
            self._write_header(self._model)
        rows.astype(self._model.dtype, casting="safe", copy=False).tofile(self._file)
        self._rows += len(rows)

    def finish(self) -> None:
        if self._model is None:
            np.save(self._file, np.concatenate(self._strings), allow_pickle=False)
        else:
            self._file.seek(0)
            self._write_header(self._model)

    def _write_header(self, model: np.ndarray) -> None:
        shape = (self._rows, *model.shape[1:])
        header = {"descr": npy.dtype_to_descr(model.dtype), "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(self._file, header)
