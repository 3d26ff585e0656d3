"""What stores with a row for each document share, when they are read through Arrow."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from voroprune.collection import TOKEN_DATA
from voroprune.errors import InputError, blaming
from voroprune.stores.arrow import from_record_batch, is_list, list_lengths
from voroprune.stores.base import Block, Store, numbered

_LONGEST_TUPLE = 8

Records = tuple[str, int, pa.RecordBatch]
"""Consecutive rows, after where they are from and the number of the first."""


class TableStore(Store):
    schema: pa.Schema
    vector_column = "vectors"

    @abstractmethod
    def records(self, numbers: np.ndarray | None = None) -> Iterator[Records]:
        """At least the rows with these rising numbers, or else all."""

    def blocks(self, numbers: np.ndarray | None = None) -> Iterator[Block]:
        shape = self.width, self.token_columns, self.vector_column
        is_empty = numbers is None
        for place, first, records in self.records(numbers):
            with blaming(place):
                batch = from_record_batch(records, first, *shape)
            yield from numbered(batch.batches(), first)
            is_empty = False
        if is_empty:
            yield 0, from_record_batch(pa.RecordBatch.from_pylist([], self.schema), 0, *shape)

    @cached_property
    def width(self) -> int:
        row_type = self.schema.field(self.vector_column).type.value_type
        if isinstance(row_type, pa.FixedSizeListType):
            return row_type.list_size
        for _, _, records in self.records():
            widths = list_lengths(records[self.vector_column].flatten())
            if len(widths):
                return int(widths[0])
        return 0

    @cached_property
    def token_columns(self) -> set[str]:
        """The list columns that have an entry for each vector, in every document."""
        lists = {field.name for field in self.schema if is_list(field.type)}
        names = lists - {self.vector_column, "members", *TOKEN_DATA}
        seen: dict[str, set[int]] = {name: set() for name in names}
        for _, _, records in self.records() if seen else ():
            lengths = list_lengths(records[self.vector_column])
            for name in list(seen):
                is_given = records[name].is_valid().to_numpy(zero_copy_only=False)
                seen[name].update(lengths[is_given].tolist())
                is_uneven = (list_lengths(records[name]) != lengths)[is_given].any()
                if is_uneven or _is_embedding(records[name]):
                    del seen[name]
            if not seen:
                break
        # Where all documents are equally long, a box or a pooled vector may match by chance.
        chance = {self.width, *range(_LONGEST_TUPLE + 1)}
        matched = {name for name, sizes in seen.items() if len(sizes) > 1 or sizes - chance}
        return matched | lists.intersection(TOKEN_DATA)


def _is_embedding(column: pa.Array) -> bool:
    """Another model's vectors may be just as many. Unlike boxes, they are not ours to cut."""
    is_nested = is_multivector(column.type)
    return is_nested and list_lengths(column.flatten()).max(initial=0) > _LONGEST_TUPLE


def is_multivector(kind: pa.DataType) -> bool:
    is_nested = is_list(kind) and is_list(kind.value_type)
    return is_nested and pa.types.is_floating(kind.value_type.value_type)


def require_vectors(schema: pa.Schema, name: str) -> None:
    if schema.names.count(name) != 1:
        raise InputError(f"no column {name!r} among {schema.names}; give the embeddings that name")
    if not is_multivector(kind := schema.field(name).type):
        raise InputError(f"{name!r} is {kind}; store it as list<fixed_size_list<float, width>>")
