"""Collections on disk and in databases. A store reads and writes batches, and knows no method."""

import math
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from voroprune.codecs.base import Codec, Floats
from voroprune.core.collection import Collection
from voroprune.errors import InputError
from voroprune.io.paths import PathLike, as_path
from voroprune.io.privacy import Privacy
from voroprune.stores.address import Address, address_of
from voroprune.stores.base import Store, Target
from voroprune.stores.file_target import FileTarget

_FLOATS = ("float16", "float32", "float64")


def open_store(source: PathLike) -> Store:
    """Recognise a collection by its URL or its content. This reads no vectors."""
    address = address_of(source)
    if address.kind == "qdrant":
        from voroprune.stores.qdrant import QdrantStore

        return QdrantStore(address)
    if address.kind == "lancedb":
        from voroprune.stores.lance import LanceStore

        return LanceStore(address)
    if address.kind != "objects":
        path = as_path(address.place)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; check the path")
        if module := store_module(path.suffix):
            return module.STORE(path)
        if _is_numpy(path):
            from voroprune.stores.numpy_files import NumpyStore

            return NumpyStore(path)
        if address.kind == "plaid":
            from voroprune.stores.plaid import PlaidStore

            return PlaidStore(path)
    from voroprune.stores.parquet import ParquetStore

    return ParquetStore(address.place)


def open_target(
    target: PathLike,
    source: Store | None = None,
    *,
    is_conversion: bool = False,
    dtype: DTypeLike | None = None,
    nbits: int | None = None,
    privacy: Privacy | None = None,
) -> Target:
    """Open a target in the source's format, unless its name or a conversion asks for another.

    :param privacy: that of the documents. The default is the source's.
    """
    address = address_of(target, "the target")
    opened = _named_target(address, source)
    if opened is None:
        path = as_path(address.place)
        is_plain = is_conversion or path.suffix.lower() in (".npz", ".npy", ".parquet")
        opened = FileTarget(path) if is_plain or not source else target_like(source, path, nbits)
    opened.source, opened.privacy = source, privacy or Privacy.of(source)
    opened.is_shrunk = not is_conversion
    if nbits is not None and not opened.takes_nbits:
        raise InputError("nbits applies to a PLAID target, made from a PLAID index; drop it")
    if dtype is not None:
        if not opened.takes_dtype:
            raise InputError(f"{opened.name}: dtype applies to files only; drop it")
        opened.codec = float_codec(dtype)
    return opened


def float_codec(dtype: DTypeLike | None) -> Codec:
    if dtype is None:
        return Codec()
    name = getattr(dtype, "__name__", str(dtype))
    if name not in _FLOATS:
        raise InputError(f"dtype must be one of {', '.join(_FLOATS)}, not {name!r}")
    return Floats(np.dtype(name))


def write_store(batches: Iterable[Collection], target: PathLike, overwrite: bool = False) -> None:
    open_target(target).write(batches, overwrite, math.inf)


def _named_target(address: Address, source: Store | None) -> Target | None:
    if address.kind == "files" and (module := store_module(Path(address.place).suffix)):
        return module.TARGET(Path(address.place))
    if address.kind == "objects":
        from voroprune.stores.objects import ObjectTarget

        return ObjectTarget(address.place)
    if address.kind == "qdrant":
        from voroprune.stores.qdrant import qdrant_target

        return qdrant_target(address, source)
    if address.kind == "lancedb":
        from voroprune.stores.lance import LanceTarget

        return LanceTarget(address, source)
    return None


def target_like(source: Store, path: Path, nbits: int | None = None) -> Target:
    if source.format in ("qdrant", "lancedb"):
        return _named_target(Address(source.format, str(path)), source)  # type: ignore[return-value]
    if source.format in ("npz", "npy", "parquet"):
        return FileTarget(path, source.format)
    if module := store_module(source.format):
        return module.TARGET(path)
    from voroprune.stores.plaid import PlaidTarget

    return PlaidTarget(path, source, nbits)  # type: ignore[arg-type]


def store_module(suffix: str) -> ModuleType | None:
    """Find the file `SUFFIX_store.py` in this folder, which names its `STORE` and its `TARGET`."""
    name = f"{suffix.lower().removeprefix('.')}_store"
    is_there = name.isidentifier() and find_spec(f"{__name__}.{name}")
    return import_module(f"{__name__}.{name}") if is_there else None


def _is_numpy(path: Path) -> bool:
    if path.is_dir():
        return (path / "vectors.npy").exists()
    with path.open("rb") as file:
        magic = file.read(4)
    if not magic.startswith(b"PK") and magic != b"PAR1":
        raise InputError(
            f"{path}: neither .npz nor Parquet; give one of those, an index's folder, or a folder "
            "that holds vectors.npy and lengths.npy"
        )
    return magic.startswith(b"PK")
