"""Reads and writes LanceDB's blob columns, whose scans give locations in place of bytes."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from voroprune.errors import InputError
from voroprune.stores.arrow import is_list

_APART = (1, 2)
"""These kinds of blob lie in the table's folder, but outside its data files."""

Change = Callable[[pa.Array, pa.Field, str], pa.Array]
"""A change maps a blob column, its field in the table and its dotted path to a new column."""


def has_blobs(field: pa.Field) -> bool:
    if is_list(field.type) and has_blobs(field.type.value_field):
        raise InputError(
            f"LanceDB cannot hand out the blobs in the list {field.name!r}; "
            "store them as plain binary"
        )
    return _is_blob(field) or (pa.types.is_struct(field.type) and any(map(has_blobs, field.type)))


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Return the schema with binary columns in place of blobs."""
    return pa.schema(map(_plain_field, schema), schema.metadata)


def with_bytes(rows: pa.Table, table: Any) -> pa.Table:
    """Fetch the blobs of rows that were scanned with their row ids."""
    ids = rows["_rowid"]
    return _map_blobs(rows, table.schema, lambda _, __, path: table.fetch_blobs(path, ids))


def with_blobs(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Turn binary columns back into the blobs of `schema`, which reverses `with_bytes`."""
    return _map_blobs(rows, schema, _wrap_as_blob).cast(schema)


def bytes_apart(table: Any) -> int:
    """Return the size of the blobs that the table's own statistics leave out."""
    sizes = [0]

    def count(places: pa.Array, field: pa.Field, path: str) -> pa.Array:
        if isinstance(field.type, pa.BaseExtensionType):
            is_apart = pc.is_in(pc.struct_field(places, "kind"), pa.array(_APART, pa.uint8()))
            sizes.append(pc.sum(places.field("size").filter(is_apart), min_count=0).as_py())
        return places

    if names := [field.name for field in table.schema if has_blobs(field)]:
        _map_blobs(table.search().select(names).limit(None).to_arrow(), table.schema, count)
    return sum(sizes)


def has_old_blobs(field: pa.Field) -> bool:
    """Return whether a field holds blobs of the kind that file formats before 2.2 have."""
    if pa.types.is_struct(field.type):
        return any(map(has_old_blobs, field.type))
    return _is_blob(field) and not isinstance(field.type, pa.BaseExtensionType)


def _is_blob(field: pa.Field) -> bool:
    is_marked = (field.metadata or {}).get(b"lance-encoding:blob") == b"true"
    return is_marked or getattr(field.type, "extension_name", None) == "lance.blob.v2"


def _plain_field(field: pa.Field) -> pa.Field:
    if not has_blobs(field):
        return field
    kind = pa.large_binary() if _is_blob(field) else pa.struct(map(_plain_field, field.type))
    return pa.field(field.name, kind, field.nullable)


def _wrap_as_blob(content: pa.Array, field: pa.Field, path: str) -> pa.Array:
    if not isinstance(field.type, pa.BaseExtensionType):
        return content
    fields = list(field.type.storage_type)
    parts = [content if f.name == "data" else pa.nulls(len(content), f.type) for f in fields]
    storage = pa.StructArray.from_arrays(parts, fields=fields, mask=content.is_null())
    return pa.ExtensionArray.from_storage(field.type, storage)


def _map_blobs(rows: pa.Table, schema: pa.Schema, change: Change) -> pa.Table:
    """Apply `change` to every blob column, including those nested in structs."""

    def visit(column: pa.Array, field: pa.Field, path: str) -> pa.Array:
        if _is_blob(field):
            return change(column, field, path)
        if not has_blobs(field):
            return column
        names = [inner.name for inner in field.type]
        parts = [visit(column.field(f.name), f, f"{path}.{f.name}") for f in field.type]
        return pa.StructArray.from_arrays(parts, names, mask=column.is_null())

    for field in filter(has_blobs, schema):
        if (place := rows.schema.get_field_index(field.name)) >= 0:
            column = visit(rows[place].combine_chunks(), field, field.name)
            rows = rows.set_column(place, field.name, column)
    return rows
