"""Batches as Arrow record batches, and back."""

import json
from collections.abc import Container
from typing import Any

import numpy as np
import pyarrow as pa

from voroprune.collection import Collection
from voroprune.errors import InputError
from voroprune.ragged import Ragged

RECORD_KEY = b"voroprune.record"

# These describe the columns of the file that they came with, and would mislead in another.
_SCHEMA_DESCRIPTIONS = (b"pandas", b"huggingface", b"org.apache.spark.sql.parquet.row.metadata")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_lengths(column: pa.Array) -> np.ndarray:
    """The length of each list; a missing list is an empty one."""
    import pyarrow.compute as pc

    return pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)


def to_numpy(column: pa.Array) -> np.ndarray | None:
    """The same values in a plain array, if one can hold them."""
    if column.null_count:
        return None
    if pa.types.is_dictionary(column.type):
        return to_numpy(column.dictionary_decode())
    if is_list(column.type):
        values, sizes = to_numpy(column.flatten()), np.unique(list_lengths(column))
        if values is None or len(sizes) > 1:
            return None
        size = sizes[0] if len(sizes) else getattr(column.type, "list_size", 0)
        return values.reshape(len(column), size, *values.shape[1:])
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return np.array(column.to_pylist(), str)
    values = column.to_numpy(zero_copy_only=False)
    return None if values.dtype.hasobject else values


def from_record_batch(
    records: pa.RecordBatch,
    first: int,
    width: int,
    token_columns: Container[str],
    vector_column: str = "vectors",
) -> Collection:
    """Read the records of documents number `first` and on."""
    columns = dict(zip(records.schema.names, records.columns, strict=True))
    ids: np.ndarray | None = np.arange(first, first + len(records))
    if "id" in columns:
        ids = to_numpy(columns.pop("id"))
    if ids is None:
        raise InputError("the column 'id' must hold a string or an integer in every row")
    lengths = list_lengths(columns[vector_column])
    rows = columns.pop(vector_column).flatten()
    widths, values = list_lengths(rows), rows.flatten()
    if (widths != width).any():
        row = np.argmax(widths != width)
        document = ids[np.searchsorted(np.cumsum(lengths), row, "right")].item()
        raise InputError(
            f"document {document!r} has a vector of width {widths[row]}, but the collection has "
            f"width {width}; encode all with one model"
        )
    members = None
    if "members" in columns and columns["members"].type == pa.list_(pa.int16()):
        column = columns.pop("members")
        members = Ragged(column.flatten().to_numpy(zero_copy_only=False), list_lengths(column))
    token_data = {}
    for name in [name for name in columns if name in token_columns]:
        if (is_uneven := list_lengths(columns[name]) != lengths).any():
            document = ids[np.argmax(is_uneven)].item()
            raise InputError(f"document {document!r} needs one of {name!r} for each vector")
        token_data[name] = _numbers_to_numpy(columns.pop(name).flatten())
    metadata = {
        key.decode(errors="replace"): np.array(value.decode(errors="replace"))
        for key, value in (records.schema.metadata or {}).items()
        if key not in (*_SCHEMA_DESCRIPTIONS, RECORD_KEY)
    }
    vectors = values.to_numpy(zero_copy_only=False).reshape(len(rows), width)
    return Collection(vectors, lengths, ids, token_data, columns, metadata, members)


def to_record_batch(batch: Collection, vector_column: str = "vectors") -> pa.RecordBatch:
    def per_document(values: Any, offsets: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), _to_arrow(values))

    # Arrow cannot store lists of size 0, which a collection with no vectors at all would need.
    vectors = batch.vectors if batch.width else batch.vectors.reshape(0, 1)
    columns = [("id", _to_arrow(batch.ids)), (vector_column, per_document(vectors, batch.offsets))]
    columns += [
        (name, per_document(data, batch.offsets)) for name, data in batch.token_data.items()
    ]
    columns += [(name, _to_arrow(data)) for name, data in batch.columns.items()]
    if batch.members is not None:
        columns.append(("members", per_document(batch.members.values, batch.members.offsets)))
    names = [name for name, _ in columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"the array {repeated[0]!r} has a name that voroprune needs for its own; rename it"
        )
    metadata = {
        name: str(value) if value.ndim == 0 else json.dumps(value.tolist(), default=str)
        for name, value in batch.metadata.items()
    }
    return pa.RecordBatch.from_arrays([data for _, data in columns], names, metadata=metadata)


def _numbers_to_numpy(column: pa.Array) -> Any:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column if column.null_count else column.to_numpy()
    return column


def _to_arrow(data: Any) -> pa.Array:
    if not isinstance(data, np.ndarray):
        return data
    if data.ndim == 1:
        return pa.array(data)
    values = _to_arrow(data.reshape(len(data) * data.shape[1], *data.shape[2:]))
    return pa.FixedSizeListArray.from_arrays(values, data.shape[1])
