"""A local LanceDB table with a multivector column."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voroprune.core.collection import BATCH_VALUES, UNIT_TOLERANCE, Collection, row_norms
from voroprune.core.sizes import total_bytes
from voroprune.errors import InputError, blaming, needing, one_line
from voroprune.io.paths import files_below
from voroprune.kernels.cpu.rows import directions, widened
from voroprune.stores.address import Address
from voroprune.stores.arrow import to_record_batch, without_record
from voroprune.stores.base import UNSET, Store, record_of, wanted_spans
from voroprune.stores.lance import blobs
from voroprune.stores.local import LocalTarget
from voroprune.stores.table import (
    Records,
    TableStore,
    holds_integers,
    is_multivector,
    require_vectors,
)

with needing("LanceDB", "lancedb>=0.42"):
    import lancedb

    from voroprune.stores.lance.indexes import Index, indexes_of

_FOLDERS = ("data", "_deletions", "_indices", "_transactions", "_versions")
_SAMPLED_ROWS = 64
_GAP_VALUES = 1 << 18
"""A gap with more values than this is quicker to skip with another query than to read."""


class LanceStore(TableStore):
    """A LanceDB table, read at the version that it had when it was opened."""

    format = "lancedb"
    path: Path

    def __init__(self, address: Address) -> None:
        self.path = _table_path(Path(address.place))
        self.name = str(self.path)
        with self._reading():
            self._table = lancedb.connect(self.path.absolute().parent).open_table(self.path.stem)
            self._table.checkout(self._table.version)
            self.own_schema = without_record(self._table.schema)
            self.schema = blobs.plain_schema(self.own_schema)
            self.vector_column = address.field or _only_multivector(self.schema)
            require_vectors(self.schema, self.vector_column)
            self._count = self._table.count_rows()
            self._statistics = self._table.stats()
            # Without an index each query chooses its metric, and the default is L2.
            self.metric = UNSET
            for index in self._table.list_indices():
                if index.columns in ([self.vector_column], [f"`{self.vector_column}`"]):
                    metric = self._table.index_stats(index.name).distance_type
                    self.metric = metric if metric in ("cosine", "dot") else self.metric
        self.files = files_below(self.path)
        if deleted := self._statistics["num_deleted_rows"]:
            self.remarks = [
                f"The table's files still hold {deleted:,} deleted rows. Its size on disk is an "
                "estimate without them."
            ]

    def indexes(self) -> list[Index]:
        with self._reading():
            return indexes_of(self._table)

    def records(
        self, indices: np.ndarray | None = None, names: Sequence[str] | None = None
    ) -> Iterator[Records]:
        names = list(names or self.schema.names)
        schema = pa.schema(map(self.schema.field, names), self.schema.metadata)
        for span in self._spans(indices) if self._count else ():
            with self._reading():
                query = self._table.search().select(names).with_row_id(True)
                rows = query.offset(span.start).limit(span.stop - span.start).to_arrow()
                rows = blobs.with_bytes(rows, self._table).select(names).cast(schema)
            first = span.start
            for records in rows.combine_chunks().to_batches():
                yield self.name, first, records
                first += len(records)

    def batch_of(self, rows: Records, token_columns: dict[str, bool]) -> Collection:
        batch = super().batch_of(rows, token_columns)
        return _normalise_rows(batch) if self.metric == "cosine" else batch

    def sizes(self) -> np.ndarray:
        return np.full(self._count, self._usual_size if self._count else 0)

    def stamp(self) -> object:
        return self._table.version, self.vector_column, super().stamp()

    def disk_bytes(self) -> int:
        """Return the size of this version's live rows, since dropping the others is no saving."""
        with self._reading():
            size, apart = self._statistics["total_bytes"], blobs.bytes_apart(self._table)
            indexes = sum(index.size_bytes or 0 for index in self._table.list_indices())
        if deleted := self._statistics["num_deleted_rows"]:
            share = self._count / (self._count + deleted)
            # The deleted rows may have been the long ones, which a mere share would not show.
            live = sum(records.nbytes for _, _, records in self.records()) - apart
            size = round(min(share * size, live + share * indexes))
        return size + apart + total_bytes(self._record_file())

    def _spans(self, indices: np.ndarray | None) -> Iterator[slice]:
        """Yield the ranges of rows to query, reading through small gaps between `indices`."""
        sizes, runs = self.sizes(), [indices]
        if indices is not None:
            is_far = np.diff(indices) - 1 > _GAP_VALUES // self._usual_size
            runs = [*np.split(indices, np.flatnonzero(is_far) + 1)]
        for run in runs:
            yield from wanted_spans(sizes, 4 * BATCH_VALUES, run)

    @cached_property
    def _usual_size(self) -> int:
        """The typical number of values in a row, estimated from a sample."""
        offsets = np.unique(np.linspace(0, self._count - 1, _SAMPLED_ROWS, dtype=int)).tolist()
        with self._reading():
            rows = self._table.take_offsets(offsets).select([self.vector_column]).to_arrow()
        values = pc.list_flatten(pc.list_flatten(rows[self.vector_column]))
        return max(256, len(values) // len(offsets))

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
    """A new table. If its source is a table, it copies that one's schema and kinds of index."""

    copies = 2
    metric: str | None = UNSET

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
        self._indexes = self._model.indexes() if self._model else []
        self.takes_dtype = not self._model
        if self._model:
            self._column, self.metric = self._model.vector_column, self._model.metric
            if address.field not in (None, self._column):
                raise InputError(f"{path}: it keeps the source's columns; drop '#{address.field}'")

    @property
    def later(self) -> str:
        schema = self._model.schema if self._model else ()
        is_unclear = sum(is_multivector(field.type) for field in schema) > 1
        address = f"{self.name}#{self._column}" if is_unclear else self.name
        return super().later.replace(repr(self.name), repr(address))

    def how_to_add(self) -> str:
        row = f"row | {{{self._column!r}: doc.tolist()}}"
        return f"table.add([{row} for row, doc in zip(rows, {self.later})])"

    def require_replaceable(self) -> None:
        super().require_replaceable()
        old = self.opened()
        known = {"id", "members", self._column, *getattr(record_of(old), "arrays", ())}
        known.update(self._model.schema.names if self._model else ())
        if gained := [name for name in old.schema.names if name not in known]:
            raise InputError(
                f"{self.name}: its column {gained[0]!r} came in after it was made, and would be "
                "lost; choose another name, or delete it yourself"
            )

    def build(self, batches: Iterable[Collection], path: Path) -> None:
        tables = map(self._rows, batches)
        first = next(tables)
        # LanceDB would pull from a stream in a thread of its own, and rewrap our errors.
        with pa.ipc.new_stream(spool := str(path.with_name("rows")), first.schema) as out:
            for rows in chain([first], tables):
                out.write_table(rows)
        try:
            with pa.OSFile(spool) as file, pa.ipc.open_stream(file) as rows:
                table = _created(path.parent, rows)
            for name, column, config in self._indexes if table.count_rows() else ():
                table.create_index(column, config=config, name=name)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{self.name}: LanceDB refuses it ({one_line(error)})") from None
        path.with_name("table.lance").rename(path)

    def is_part(self, file: Path) -> bool:
        return file.parts[0] in _FOLDERS and (self.path / "_versions").is_dir()

    def opened(self) -> LanceStore:
        return LanceStore(Address("lancedb", str(self.path), self._column))

    def _rows(self, batch: Collection) -> pa.Table:
        """Convert a batch to rows of the new table's schema."""
        if self._model:
            names = self._model.schema.names
            token_data = {name: data for name, data in batch.token_data.items() if name in names}
            has_members = "members" in names and "members" not in batch.columns
            members = batch.members if has_members else None
            batch = batch.replaced(token_data=token_data, members=members)
        records = to_record_batch(batch, self._column)
        schema = self._model.own_schema if self._model else records.schema
        # A method that merges nothing leaves the column of members empty.
        columns = {"members": pa.nulls(len(batch))}
        columns |= zip(records.schema.names, records.columns, strict=True)
        if schema.field(self._column).nullable:  # Search skips a missing multivector.
            columns[self._column] = pc.if_else(batch.lengths == 0, None, columns[self._column])
        return blobs.with_blobs(pa.table(columns).select(schema.names), schema)


def _created(folder: Path, rows: pa.RecordBatchReader) -> Any:
    """Create a table named `table`, with just these rows and their schema."""
    is_old = any(map(blobs.has_old_blobs, rows.schema))  # Later formats would change their type.
    options = {"new_table_data_storage_version": "2.1"} if is_old else None
    base = lancedb.connect(folder, storage_options=options)
    if b"embedding_functions" not in (rows.schema.metadata or {}):
        return base.create_table("table", rows, rows.schema)

    # The public call would load the model that the schema names, and run it on empty rows.
    async def create() -> None:
        await base._conn._inner.create_table("table", "create", rows)

    with ThreadPoolExecutor(1) as executor:  # This thread may already have an event loop.
        executor.submit(asyncio.run, create()).result()
    return base.open_table("table")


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
    names = names or [field.name for field in schema if holds_integers(field.type)][:1]
    if not names:
        raise InputError(f"none of {schema.names} is a multivector column; check the table")
    if len(names) > 1 and "vectors" not in names:
        raise InputError(f"{names} are all multivectors; choose one by adding '#{names[0]}'")
    return names[0] if len(names) == 1 else "vectors"


def _normalise_rows(batch: Collection) -> Collection:
    """Normalise vectors as a cosine search does. Those that are already unit keep their bytes."""
    norms = row_norms(batch.vectors)
    is_off = (np.abs(norms - 1) >= UNIT_TOLERANCE) & (norms > 0)
    if not is_off.any():
        return batch
    vectors = batch.vectors.copy()
    vectors[is_off] = directions(widened(vectors[is_off]))
    return batch.replaced(vectors=vectors)
