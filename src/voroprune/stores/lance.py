"""A local LanceDB table with a multivector column."""

import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voroprune.collection import BATCH_VALUES, Collection, are_unit, row_norms
from voroprune.errors import InputError, blaming, needing, one_line
from voroprune.kernels.rows import directions, widened
from voroprune.paths import files_below
from voroprune.stores.address import Address
from voroprune.stores.arrow import list_lengths, to_record_batch
from voroprune.stores.base import Block, Store, wanted_spans
from voroprune.stores.local import LocalTarget
from voroprune.stores.table import Records, TableStore, is_multivector, require_vectors

with needing("LanceDB", "lancedb>=0.42"):
    import lancedb

_FOLDERS = ("data", "_deletions", "_indices", "_transactions", "_versions")
_OPTION_NAMES = {"min_ngram_length": "ngram_min_length", "max_ngram_length": "ngram_max_length"}


class LanceStore(TableStore):
    """The table as of the version that it has when opened."""

    format = "lancedb"
    path: Path

    def __init__(self, address: Address) -> None:
        self.path = _table_path(Path(address.place))
        self.name = str(self.path)
        with self._reading():
            self._table = lancedb.connect(self.path.absolute().parent).open_table(self.path.stem)
            self._table.checkout(self._table.version)
            self.schema = self._table.schema
            self.vector_column = address.field or _only_multivector(self.schema)
            require_vectors(self.schema, self.vector_column)
            self.indexes = list(self._table.list_indices())
            self._count = self._table.count_rows()
        self.files = files_below(self.path)
        for index in self.indexes:  # without one, each query chooses its metric
            if index.columns == [self.vector_column]:
                self.metric = self._table.index_stats(index.name).distance_type

    def records(self, numbers: np.ndarray | None = None) -> Iterator[Records]:
        with self._reading():
            for span in (
                wanted_spans(self.sizes(), 4 * BATCH_VALUES, numbers) if self._count else ()
            ):
                rows = self._table.search().offset(span.start).limit(span.stop - span.start)
                yield self.name, span.start, rows.to_arrow().combine_chunks().to_batches()[0]

    def blocks(self, numbers: np.ndarray | None = None) -> Iterator[Block]:
        for first, block in super().blocks(numbers):
            yield first, _normalised(block) if self.metric == "cosine" else block

    def sizes(self) -> np.ndarray:
        return np.full(self._count, self._usual_length * self.width)

    def stamp(self) -> object:
        return self._table.version, self.vector_column, super().stamp()

    def disk_bytes(self) -> int:
        """Of this version alone: older ones are no saving."""
        return self._table.stats()["total_bytes"]

    @cached_property
    def _usual_length(self) -> int:
        first = self._table.search().select([self.vector_column]).limit(64).to_arrow()
        return max(8, int(list_lengths(first[self.vector_column]).sum()) // max(1, len(first)))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with blaming(self.name):
            try:
                yield
            except InputError:
                raise
            except (RuntimeError, ValueError, OSError) as error:
                raise InputError(f"LanceDB cannot read it ({one_line(error)}); check it") from None


class LanceTarget(LocalTarget):
    """A new table. One made from a table has its schema, and indexes of the same kinds."""

    copies = 2

    def __init__(self, address: Address, source: Store | None) -> None:
        self._model = source if isinstance(source, LanceStore) else None
        path = Path(address.place)
        if path.suffix != ".lance":
            if not self._model:
                raise InputError(f"{path}: it is a LanceDB folder; name a table, as in NAME.lance")
            path /= self._model.path.name
        if not re.fullmatch(r"[\w.-]+", path.stem, re.ASCII):
            raise InputError(f"{path}: name a table with only letters, digits, '_', '-' and '.'")
        super().__init__(path)
        self._column = address.field or "vectors"
        self.takes_dtype = not self._model
        if self._model:
            self._column, self.metric = self._model.vector_column, self._model.metric
            if address.field not in (None, self._column):
                raise InputError(f"{path}: it keeps the source's columns; drop '#{address.field}'")

    def build(self, batches: Iterable[Collection], path: Path) -> None:
        records = map(self._records, batches)
        first = next(records)
        # LanceDB would pull from a stream in a thread of its own, and rewrap our errors.
        with pa.ipc.new_stream(spool := str(path.with_name("rows")), first.schema) as out:
            for batch in chain([first], records):
                out.write_batch(batch)
        try:
            with pa.OSFile(spool) as file, pa.ipc.open_stream(file) as rows:
                table = lancedb.connect(path.parent).create_table("table", rows, first.schema)
            for index in self._model.indexes if self._model and len(first) else ():
                table.create_index(index.columns[0], config=_like(index), name=index.name)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{self.name}: LanceDB refuses it ({one_line(error)})") from None
        path.with_name("table.lance").rename(path)

    def is_part(self, file: Path) -> bool:
        return file.parts[0] in _FOLDERS and (self.path / "_versions").is_dir()

    def opened(self) -> Store:
        return LanceStore(Address("lancedb", str(self.path), self._column))

    def _records(self, batch: Collection) -> pa.RecordBatch:
        if self._model:
            names = self._model.schema.names
            token_data = {name: data for name, data in batch.token_data.items() if name in names}
            members = batch.members if "members" in names else None
            batch = batch.replaced(token_data=token_data, members=members)
        records = to_record_batch(batch, self._column)
        schema = self._model.schema if self._model else records.schema
        columns = {name: records[name] for name in schema.names}
        if schema.field(self._column).nullable:  # search skips a missing multivector
            columns[self._column] = pc.if_else(batch.lengths == 0, None, columns[self._column])
        return pa.RecordBatch.from_pydict(columns).cast(schema)


def _table_path(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such table; check the path")
    path = path.resolve() if path.is_symlink() else path
    tables = [path] if path.suffix == ".lance" else sorted(path.glob("*.lance"))
    if len(tables) != 1:
        raise InputError(f"{path}: it holds {len(tables)} tables; name one, such as {tables[0]}")
    return tables[0]


def _only_multivector(schema: pa.Schema) -> str:
    names = [field.name for field in schema if is_multivector(field.type)]
    if not names:
        raise InputError(f"none of {schema.names} is a multivector column; check the table")
    if len(names) > 1 and "vectors" not in names:
        raise InputError(f"{names} are all multivectors; choose one by adding '#{names[0]}'")
    return names[0] if len(names) == 1 else "vectors"


def _normalised(batch: Collection) -> Collection:
    """As a cosine search sees them."""
    if are_unit(row_norms(batch.vectors)):
        return batch
    vectors = directions(widened(batch.vectors)).astype(batch.vectors.dtype)
    return batch.replaced(vectors=vectors)


def _like(index: Any) -> Any:
    """The configuration of an index like this one. Partitions are left to suit the new size."""
    kind = getattr(lancedb.index, index.index_type, None)
    if kind is None:
        raise ValueError(f"its index {index.name!r} cannot be made again; drop that index first")
    details = dict(index.index_details or {})
    details |= details.get("compression") or {}
    details["distance_type"] = str(details.get("metric_type")).lower()
    options = {_OPTION_NAMES.get(name, name): value for name, value in details.items()}
    known = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in options.items() if name in known})
