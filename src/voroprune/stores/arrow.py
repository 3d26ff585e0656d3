"""Converts collections to Arrow record batches, and back."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from voroprune.core.collection import POSITIONS, Collection
from voroprune.core.ragged import Ragged, offsets_of
from voroprune.core.strings import strings
from voroprune.errors import InputError

RECORD_KEY = b"voroprune.record"

# These describe the columns of the file that they came with, and would mislead in another.
_SCHEMA_DESCRIPTIONS = (
    b"pandas",
    b"huggingface",
    b"org.apache.spark.sql.parquet.row.metadata",
    b"embedding_functions",
)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def without_record(schema: pa.Schema) -> pa.Schema:
    """Drop voroprune's record, which describes one target and must not pass to its copies."""
    kept = {key: value for key, value in (schema.metadata or {}).items() if key != RECORD_KEY}
    return schema.with_metadata(kept) if kept else schema.remove_metadata()


def list_lengths(column: pa.Array) -> np.ndarray:
    """Return the length of each list. A missing list counts as empty."""
    import pyarrow.compute as pc

    return pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)


def to_numpy(column: pa.Array) -> np.ndarray | None:
    """Return the column as a plain array, or None if it has missing or ragged values."""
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
        return strings(column.to_pylist())
    values = column.to_numpy(zero_copy_only=False)
    return None if values.dtype.hasobject else values


def from_record_batch(
    records: pa.RecordBatch,
    first: int,
    width: int,
    token_columns: Mapping[str, bool],
    vector_column: str = "vectors",
) -> Collection:
    """Convert rows to a collection whose first document has the index `first`.

    :param token_columns: for each column of token data, whether it is numeric and has no missing
        value in any batch.
    """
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
        document = ids.item(np.searchsorted(np.cumsum(lengths), row, "right"))
        raise InputError(
            f"document {document!r} has a vector of width {widths[row]}, but the collection has "
            f"width {width}; encode all with one model"
        )
    members = None
    if "members" in columns and columns["members"].type == pa.list_(pa.int16()):
        column = _fill_missing(columns.pop("members"), lengths, is_counted=True)
        members = Ragged(column.flatten().to_numpy(zero_copy_only=False), list_lengths(column))
    token_data = {}
    for name in [name for name in columns if name in token_columns]:
        column = _fill_missing(columns.pop(name), lengths, is_counted=name == POSITIONS)
        if (is_uneven := list_lengths(column) != lengths).any():
            document = ids.item(np.argmax(is_uneven))
            raise InputError(f"document {document!r} needs one of {name!r} for each vector")
        data = column.flatten()
        token_data[name] = data.to_numpy() if token_columns[name] and not data.null_count else data
    metadata = {
        key.decode(errors="replace"): np.array(value.decode(errors="replace"))
        for key, value in (records.schema.metadata or {}).items()
        if key not in _SCHEMA_DESCRIPTIONS
    }
    vectors = values.to_numpy(zero_copy_only=False).reshape(len(rows), width)
    return Collection(vectors, lengths, ids, token_data, columns, metadata, members)


def to_record_batch(batch: Collection, vector_column: str = "vectors") -> pa.RecordBatch:
    # Arrow cannot store lists of size 0, which a collection with no vectors at all would need.
    vectors = batch.vectors if batch.width else batch.vectors.reshape(0, 1)
    columns = [("id", _to_arrow(batch.ids)), (vector_column, _to_lists(vectors, batch))]
    columns += [(name, _to_lists(data, batch)) for name, data in batch.token_data.items()]
    columns += [(name, _to_arrow(data)) for name, data in batch.columns.items()]
    if batch.members is not None:
        columns.append(("members", _to_lists(batch.members.values, batch.members)))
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


def _fill_missing(column: pa.Array, lengths: np.ndarray, is_counted: bool) -> pa.Array:
    """Fill in the lists that later rows lack, with 0, 1, 2... if `is_counted`, or else nulls."""
    if not column.null_count:
        return column
    is_missing = column.is_null().to_numpy(zero_copy_only=False)
    sizes = np.where(is_missing, lengths, list_lengths(column))
    is_new, given, offsets = np.repeat(is_missing, sizes), column.flatten(), offsets_of(sizes)
    new = pa.nulls(int(is_new.sum()), given.type)
    if is_counted:
        places = np.arange(len(is_new)) - np.repeat(offsets[:-1], sizes)
        new = pa.array(places[is_new]).cast(given.type, safe=False)
    order = np.where(is_new, len(given) + np.cumsum(is_new), np.cumsum(~is_new)) - 1
    return pa.LargeListArray.from_arrays(offsets, pa.concat_arrays([given, new]).take(order))


def _to_lists(data: Any, rows: Ragged) -> pa.Array:
    """Split per-token data into a list for each document. A list of only nulls becomes null."""
    values, offsets, mask = _to_arrow(data), rows.offsets, None
    if values.null_count:
        given = offsets_of(values.is_valid().to_numpy(zero_copy_only=False))[offsets]
        is_missing = (np.diff(given) == 0) & (rows.lengths > 0)
        values = values.filter(np.repeat(~is_missing, rows.lengths))
        offsets, mask = offsets_of(rows.lengths * ~is_missing), pa.array(is_missing)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, mask=mask)


def _to_arrow(data: Any) -> pa.Array:
    if not isinstance(data, np.ndarray):
        return data
    if data.ndim == 1:
        # Given NumPy's strings themselves, Arrow would end each at its first zero byte.
        kind = {"S": pa.binary(), "U": pa.string(), "T": pa.string()}.get(data.dtype.kind)
        return pa.array(data.tolist(), kind) if kind else pa.array(data)
    values = _to_arrow(data.reshape(len(data) * data.shape[1], *data.shape[2:]))
    return pa.FixedSizeListArray.from_arrays(values, data.shape[1])
