"""Reads and writes an index's arrays, as .npy files or as torch's .pt files, without torch."""

import math
import pickle
import struct
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.io.arrays import ArrayReader, reading
from voroprune.stores.plaid.pickles import plain_loads

_STORAGES = {
    "HalfStorage": "<f2",
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "IntStorage": "<i4",
    "LongStorage": "<i8",
    "ByteStorage": "|u1",
}
_LONGEST_PICKLE = 1 << 12
_FIRST_DATA = 320  # ColBERT's memory-mapped loading expects a tensor to start here.
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Stored:
    """An array that lies whole in a file, from byte `start` on."""

    path: Path
    start: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def part(self, first: int, count: int) -> "Stored":
        start = self.start + first * math.prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, start=start, shape=(count, *self.shape[1:]))

    def read(self) -> np.ndarray:
        with reading(self.path):
            values = np.fromfile(self.path, self.dtype, math.prod(self.shape), offset=self.start)
            return values.reshape(self.shape).astype(self.dtype.newbyteorder("="), copy=False)

    def mapped(self) -> np.ndarray:
        if not math.prod(self.shape):
            return self.read()
        return np.memmap(self.path, self.dtype, "r", self.start, self.shape)


def locate(path: Path) -> list[Stored]:
    """Locate the one array of a .npy file, or the tensors of a .pt file."""
    with reading(path):
        if path.suffix == ".pt":
            return _torch_tensors(path)
        with path.open("rb") as file:
            array = ArrayReader(path.stem, file, path.stat().st_size)
            if array.is_by_column and len(array.shape) > 1:
                raise ValueError("it is in Fortran order")
            return [Stored(path, array.start, array.dtype, array.shape)]


def verify(path: Path) -> None:
    """Check a .pt file against its checksums, unless it was saved without them."""
    if path.suffix == ".pt":
        with reading(path), zipfile.ZipFile(path) as archive:
            for member in filter(lambda member: member.CRC, archive.infolist()):
                with archive.open(member) as file:
                    while file.read(_BLOCK_BYTES):
                        pass


def save_torch(path: Path, *arrays: np.ndarray) -> None:
    """Write a .pt file that holds one tensor, or a tuple of several."""
    body = b"".join(_pickle_tensor(array, str(key)) for key, array in enumerate(arrays))
    body = body if len(arrays) == 1 else pickle.MARK + body + pickle.TUPLE
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), b"\x80\x02" + body + pickle.STOP)
        for key, array in enumerate(arrays):
            member = zipfile.ZipInfo(f"archive/data/{key}")
            # A header has 30 bytes, the name, our padding's own 4 bytes, and 20 for 64-bit sizes.
            start = file.tell() + 54 + len(member.filename)
            padding = max(_FIRST_DATA - start, -start % 64)
            member.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as sink:
                data = array.reshape(-1).view(np.uint8)
                for at in range(0, len(data), _BLOCK_BYTES):
                    sink.write(data[at : at + _BLOCK_BYTES].data)
        archive.writestr(zipfile.ZipInfo("archive/version"), b"3\n")


def _pickle_tensor(array: np.ndarray, key: str) -> bytes:
    """Return the pickle opcodes that make torch rebuild `array` from the archive's member `key`."""

    def plain(value: object) -> bytes:
        return pickle.dumps(value, 2)[2:-1]

    def named(module: str, name: str) -> bytes:
        return pickle.GLOBAL + f"{module}\n{name}\n".encode()

    def as_tuple(*parts: bytes) -> bytes:
        return pickle.MARK + b"".join(parts) + pickle.TUPLE

    kind = next(name for name, dtype in _STORAGES.items() if array.dtype == dtype)
    storage = as_tuple(
        plain("storage"), named("torch", kind), *map(plain, (key, "cpu", array.size))
    )
    layout = map(plain, (0, array.shape, _strides(array.shape), False))
    hooks = named("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    arguments = as_tuple(storage + pickle.BINPERSID, *layout, hooks)
    return named("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _torch_tensors(path: Path) -> list[Stored]:
    """Locate the tensors of a .pt file, which is a zip of one pickle and the raw storages."""
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "data.pkl" not in members or members["data.pkl"].file_size > _LONGEST_PICKLE:
            raise ValueError("it is not a tensor that torch saved")
        if "byteorder" in members and archive.open(members["byteorder"]).read(8) != b"little":
            raise ValueError("it is big-endian")

        def storage(key: Any) -> tuple[int, np.dtype, int]:
            member, dtype = members[f"data/{key[2]}"], np.dtype(_STORAGES[key[1]])
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + int(np.frombuffer(file.read(4), "<u2").sum())
            if member.compress_type or start + member.file_size > path.stat().st_size:
                raise ValueError("its data is compressed or missing")
            return start, dtype, member.file_size // dtype.itemsize

        # Stand-ins only gather their arguments, which are checked once the pickle has ended.
        stand_ins: dict[tuple[str, str], object] = {("torch", name): name for name in _STORAGES}
        stand_ins["torch._utils", "_rebuild_tensor_v2"] = lambda *parts: list(parts[:4])
        stand_ins["collections", "OrderedDict"] = lambda: None
        found = plain_loads(archive.read(members["data.pkl"]), stand_ins, storage)
    return [_check_tensor(path, item) for item in (found if isinstance(found, tuple) else [found])]


def _check_tensor(path: Path, tensor: Any) -> Stored:
    """Check that an unpickled tensor is contiguous and within its storage, and locate it."""
    match tensor:
        case [(int(start), np.dtype() as dtype, int(size)), int(first), tuple(shape), tuple(steps)]:
            is_plain = len(shape) <= 2 and all(type(side) is int and side >= 0 for side in shape)
            if is_plain and 0 <= first <= size - math.prod(shape):
                layout = zip(shape, steps, _strides(shape), strict=True)
                if 0 in shape or all(side == 1 or step == usual for side, step, usual in layout):
                    return Stored(path, start + first * dtype.itemsize, dtype, shape)
    raise ValueError("it holds something other than plain tensors")
