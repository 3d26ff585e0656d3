"""Reads and writes a .npz file, or a folder of the same arrays as .npy files."""

import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.core.collection import (
    TOKEN_DATA,
    Collection,
    batch_rows,
    checked_ids,
    checked_layout,
)
from voroprune.core.ragged import Ragged, offsets_of
from voroprune.core.strings import compact, joined, storable, strings
from voroprune.errors import InputError
from voroprune.io.arrays import ArrayReader, ArrayWriter, array_files, open_arrays
from voroprune.stores.base import Block, Store, wanted_spans

_RECORD_ARRAY = "_voroprune_record"


class NumpyStore(Store):
    """A collection held as the arrays `vectors` and `lengths`, and perhaps others."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self.format = "npy" if path.is_dir() else "npz"
        self.files = array_files(path) + self._record_file() if path.is_dir() else [path]

    def record(self) -> bytes | None:
        if self.path.is_dir():
            return super().record()
        with open_arrays(self.path) as arrays:
            return arrays[_RECORD_ARRAY].whole().tobytes() if _RECORD_ARRAY in arrays else None

    def sizes(self) -> np.ndarray:
        with open_arrays(self.path) as arrays:
            vectors, lengths = _pop_layout(arrays)
            return lengths * vectors.shape[1]

    def blocks(self, indices: np.ndarray | None = None) -> Iterator[Block]:
        with open_arrays(self.path) as arrays:
            vectors, lengths = _pop_layout(arrays)
            arrays.pop(_RECORD_ARRAY, None)
            if (ids := arrays.pop("ids", None)) and ids.shape != lengths.shape:
                checked_ids(ids.whole(), len(lengths))
            members, member_lengths = _pop_members(arrays, len(lengths))
            token_data, columns, metadata = _split_by_role(arrays, vectors.shape[0], len(lengths))
            offsets, member_offsets = offsets_of(lengths), offsets_of(member_lengths)
            # A table of where documents start would be wrong once they are shorter.
            metadata = {k: v for k, v in metadata.items() if not np.array_equal(v, offsets)}
            for span in wanted_spans(lengths, batch_rows(vectors.shape[1]), indices):
                edges = [span.start, span.stop]
                rows = offsets[edges].tolist()
                batch = Collection(
                    vectors.rows(*rows),
                    lengths[span],
                    ids.rows(*edges) if ids else np.arange(*edges),
                    {name: array.rows(*rows) for name, array in token_data.items()},
                    {name: compact(array.rows(*edges)) for name, array in columns.items()},
                    metadata,
                )
                if members:
                    values = members.rows(*member_offsets[edges].tolist())
                    batch.members = Ragged(values, member_lengths[span])
                yield span.start, batch


def _pop_layout(arrays: dict[str, ArrayReader]) -> tuple[ArrayReader, np.ndarray]:
    for name in ("vectors", "lengths"):
        if name not in arrays:
            raise InputError(
                f"no array {name!r} among {sorted(arrays)[:8]}; a collection needs "
                "'vectors' (vectors, width) and 'lengths' (documents,)"
            )
    vectors = arrays.pop("vectors")
    return vectors, checked_layout(vectors.shape, vectors.dtype, arrays.pop("lengths").whole())


def _pop_members(arrays: dict[str, ArrayReader], count: int) -> tuple[ArrayReader | None, Any]:
    if "members" not in arrays or "member_lengths" not in arrays:
        return None, np.empty(0, np.int64)
    members, lengths = arrays.pop("members"), arrays.pop("member_lengths").whole()
    is_whole = lengths.dtype.kind in "iu" and lengths.shape == (count,) and (lengths >= 0).all()
    if not is_whole or members.shape != (lengths.sum(dtype=np.float64),):
        raise InputError("'member_lengths' does not describe 'members'; remove both")
    return members, lengths


def _split_by_role(
    arrays: dict[str, ArrayReader], rows: int, documents: int
) -> tuple[dict[str, ArrayReader], dict[str, ArrayReader], dict[str, np.ndarray]]:
    """Tell by their lengths which arrays are token data, which columns and which metadata."""
    token_data, columns, metadata = {}, {}, {}
    for name, array in arrays.items():
        length = array.shape[0] if array.shape else None
        if length == rows and (rows != documents or name in (*TOKEN_DATA, "attention")):
            token_data[name] = array
        elif name in TOKEN_DATA:
            raise InputError(
                f"{name!r} has shape {array.shape} for {rows:,} vectors; give one for each"
            )
        elif length == documents:
            columns[name] = array
        else:
            metadata[name] = array.whole()
    return token_data, columns, metadata


def write_folder(batches: Iterable[Collection], folder: Path) -> None:
    folder.mkdir()
    writers: dict[str, ArrayWriter] = {}
    # The type of a string array depends on its longest entry, so strings are written last.
    texts: dict[str, list[np.ndarray]] = {}
    with ExitStack() as stack:
        for number, batch in enumerate(batches):
            if not number:
                _save_all(folder, batch.metadata)
            for name, data in _named_arrays(batch).items():
                if (array := _to_plain_array(name, data)).dtype.kind in "SUT":
                    texts.setdefault(name, []).append(compact(array))
                    continue
                if name not in writers:
                    writers[name] = ArrayWriter(stack.enter_context(_create(folder, name)))
                writers[name].append(array)
        for writer in writers.values():
            writer.finish()
    _save_all(folder, {name: joined(parts) for name, parts in texts.items()})


def _save_all(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in storable(arrays).items():
        with _create(folder, name) as file:
            np.save(file, array, allow_pickle=False)


def write_npz(batches: Iterable[Collection], path: Path, record: Callable[[], bytes]) -> None:
    # A zip file takes one member at a time, but each batch brings a piece of every member.
    folder = path.with_name("members")
    write_folder(batches, folder)
    if content := record():
        np.save(folder / _RECORD_ARRAY, np.frombuffer(content, np.uint8))
    with zipfile.ZipFile(path, "w") as archive:
        for file in array_files(folder):
            with file.open("rb") as source, archive.open(file.name, "w", force_zip64=True) as sink:
                shutil.copyfileobj(source, sink, 1 << 20)
            file.unlink()


def _named_arrays(batch: Collection) -> dict[str, Any]:
    arrays = {"vectors": batch.vectors, "lengths": batch.lengths, "ids": batch.ids}
    if batch.members is not None:
        arrays |= {"members": batch.members.values, "member_lengths": batch.members.lengths}
    for name, array in (*batch.token_data.items(), *batch.columns.items()):
        if name in arrays:
            raise InputError(f"the column {name!r} has a name that NumPy files need; rename it")
        arrays[name] = array
    return arrays


def _create(folder: Path, name: str) -> Any:
    file = folder / f"{name}.npy"
    if name.startswith(".") or any(char in name for char in "/\\\0") or file.exists():
        raise InputError(f"{name!r} cannot name an array file; rename it, or write Parquet")
    return file.open("xb")


def _to_plain_array(name: str, data: Any) -> np.ndarray:
    """Convert a column to a NumPy array that can be saved without a pickle."""
    if not isinstance(data, np.ndarray):
        from voroprune.stores.arrow import to_numpy

        data = to_numpy(data)
    elif data.dtype.hasobject:
        values = data.tolist()
        data = strings(values) if all(isinstance(item, str) for item in values) else None
    if data is None:
        raise InputError(
            f"the column {name!r} has missing or nested values, which NumPy files cannot hold; "
            "write a .parquet target"
        )
    return data
