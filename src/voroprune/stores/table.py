"""The base of stores that have a row for each document, and are read through Arrow."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from voroprune.core.collection import POSITIONS, TOKEN_DATA, Collection, not_floats
from voroprune.errors import InputError, blaming
from voroprune.stores.arrow import from_record_batch, is_list, list_lengths
from voroprune.stores.base import Block, Store, numbered

_LONGEST_TUPLE = 8

Records = tuple[str, int, pa.RecordBatch]
"""A run of rows is held as its place for messages, the index of its first row, and the rows."""


class TableStore(Store):
    """A store that turns Arrow rows into documents. Subclasses supply the rows in `records`."""

    schema: pa.Schema
    vector_column = "vectors"

    @abstractmethod
    def records(
        self, indices: np.ndarray | None = None, names: Sequence[str] | None = None
    ) -> Iterator[Records]:
        """Yield at least the rows at these sorted indices, with these columns. None means all."""

    def blocks(self, indices: np.ndarray | None = None) -> Iterator[Block]:
        token_columns, is_empty = self.token_columns, indices is None
        for rows in self.records(indices):
            yield from numbered(self.batch_of(rows, token_columns).batches(), rows[1])
            is_empty = False
        if is_empty:
            no_rows = pa.RecordBatch.from_pylist([], self.schema)
            yield 0, self.batch_of((self.name, 0, no_rows), token_columns)

    def batch_of(self, rows: Records, token_columns: dict[str, bool]) -> Collection:
        place, first, records = rows
        width = self.width
        with blaming(place):
            return from_record_batch(records, first, width, token_columns, self.vector_column)

    @cached_property
    def width(self) -> int:
        row_type = self.schema.field(self.vector_column).type.value_type
        if isinstance(row_type, pa.FixedSizeListType):
            return row_type.list_size
        for _, _, records in self.records(None, [self.vector_column]):
            widths = list_lengths(records[self.vector_column].flatten())
            if len(widths):
                return int(widths[0])
        return 0

    @cached_property
    def token_columns(self) -> dict[str, bool]:
        """For each column of token data, whether it is numeric and has no missing values."""
        names = self._token_names()
        whole = {name for name in names if _is_number(self.schema.field(name).type.value_type)}
        if doubtful := sorted(whole - {POSITIONS}):
            for _, _, records in self.records(None, doubtful):
                whole -= {name for name in doubtful if _has_nulls(records[name])}
        return {name: name in whole for name in names}

    def _token_names(self) -> set[str]:
        """Find the list columns that have an entry per vector, in every row that has a list."""
        lists = {field.name for field in self.schema if is_list(field.type)}
        names = lists - {self.vector_column, "members", *TOKEN_DATA}
        lengths_seen: dict[str, set[int]] = {name: set() for name in names}
        for _, _, records in (
            self.records(None, [self.vector_column, *names]) if lengths_seen else ()
        ):
            lengths = list_lengths(records[self.vector_column])
            for name in list(lengths_seen):
                is_given = records[name].is_valid().to_numpy(zero_copy_only=False)
                lengths_seen[name].update(lengths[is_given].tolist())
                is_uneven = (list_lengths(records[name]) != lengths)[is_given].any()
                if is_uneven or _is_embedding(records[name]):
                    del lengths_seen[name]
            if not lengths_seen:
                break
        # Where all documents are equally long, a box or a pooled vector may match by chance.
        chance = {self.width, *range(_LONGEST_TUPLE + 1)}
        matched = {name for name, sizes in lengths_seen.items() if len(sizes) > 1 or sizes - chance}
        return matched | lists.intersection(TOKEN_DATA)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _has_nulls(column: pa.Array) -> bool:
    return bool(column.null_count or column.flatten().null_count)


def _is_embedding(column: pa.Array) -> bool:
    """Return whether a column holds another model's vectors, which must not be cut like boxes."""
    is_nested = is_multivector(column.type)
    return is_nested and list_lengths(column.flatten()).max(initial=0) > _LONGEST_TUPLE


def is_multivector(kind: pa.DataType) -> bool:
    is_nested = is_list(kind) and is_list(kind.value_type)
    return is_nested and pa.types.is_floating(kind.value_type.value_type)


def holds_integers(kind: pa.DataType) -> bool:
    """Return whether a type is a list of integer vectors, or of their bytes."""
    if not is_list(kind):
        return False
    if is_list(row := kind.value_type):
        return pa.types.is_integer(row.value_type) or pa.types.is_boolean(row.value_type)
    return pa.types.is_fixed_size_binary(row) or row in (pa.binary(), pa.large_binary())


def require_vectors(schema: pa.Schema, name: str) -> None:
    if schema.names.count(name) != 1:
        raise InputError(f"no column {name!r} among {schema.names}; give the embeddings that name")
    kind = schema.field(name).type
    if holds_integers(kind) or (is_list(kind) and pa.types.is_integer(kind.value_type)):
        raise not_floats(f"the vectors in {name!r} are {kind}")
    if not is_multivector(kind):
        raise InputError(f"{name!r} is {kind}; store it as list<fixed_size_list<float, width>>")
