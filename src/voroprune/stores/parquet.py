"""One Parquet file or a folder of them, with a row for each document."""

import binascii
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from voroprune.core.collection import BATCH_VALUES, Collection
from voroprune.core.ragged import spans
from voroprune.core.sizes import total_bytes
from voroprune.errors import InputError, blaming, one_line
from voroprune.io.paths import is_url, without_secrets
from voroprune.stores import base
from voroprune.stores.arrow import RECORD_KEY, to_record_batch, without_record
from voroprune.stores.base import FIRST_PART
from voroprune.stores.file_systems import file_system, reaching
from voroprune.stores.table import Records, TableStore, require_vectors

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class _RowGroup(NamedTuple):
    """A row group's index in its file, its first document, and its counts of rows and values."""

    number: int
    first: int
    rows: int
    values: int


class ParquetStore(TableStore):
    """A Parquet file or a folder of parts, on disk or in object storage."""

    format = "parquet"
    is_shareable = True

    def __init__(self, place: str) -> None:
        self.path = None if is_url(place) else Path(place)
        self.name = without_secrets(place) if is_url(place) else place
        self._system, self._root = file_system(place)
        self._groups: dict[str, list[_RowGroup]] = {}
        self.schema = pa.schema([])
        parts = [part.path for part in self._parts()]
        if not parts:
            raise InputError(
                f"{self.name}: the folder holds no index, vectors.npy or .parquet files; "
                "check the path (for PyLate, it is INDEX_FOLDER/INDEX_NAME)"
            )
        # Parts that a target has gained come after its own, and part-2 before part-10.
        own = (self._root, f"{self._root}/{FIRST_PART}")
        self._own_part = next((part for part in parts if part in own), None)
        is_target = len(parts) > 1 and self._own_part is not None and self.record() is not None
        first, without_ids = 0, []
        if is_target:
            parts.sort(key=lambda part: (part != self._own_part, _natural_sort_key(part)))
        for part in parts:
            groups = self._groups[part] = []
            with self._opened(part) as file:
                schema = without_record(file.schema_arrow)
                require_vectors(schema, "vectors")
                without_ids += [part] * ("id" not in schema.names)
                self.schema = _unify_schemas(self.schema, schema, is_target)
                for number in range(file.num_row_groups):
                    group = file.metadata.row_group(number)
                    values = sum(group.column(i).num_values for i in range(group.num_columns))
                    groups += [_RowGroup(number, first, group.num_rows, values)] * (
                        group.num_rows > 0
                    )
                    first += group.num_rows
        if "id" in self.schema.names and without_ids:
            self._require_countable(without_ids[0])
        elif len(without_ids) > 1:
            self.remarks = ["No part has ids, so they are row numbers in the order of the names."]
        for name in dict.fromkeys(chain(*map(self._partitions, parts))):
            if name not in self.schema.names:
                self.schema = self.schema.append(pa.field(name, pa.string()))
        self.files = [Path(part) for part in self._groups] if self.path else []

    def records(
        self, indices: np.ndarray | None = None, names: Sequence[str] | None = None
    ) -> Iterator[Records]:
        def is_wanted(first: int, rows: int) -> bool:
            return indices is None or len(base.among(indices, first, first + rows)) > 0

        for part, groups in self._groups.items():
            if not (groups := [group for group in groups if is_wanted(group.first, group.rows)]):
                continue
            with self._opened(part) as file:
                for number, first, rows, values in groups:
                    size, stop = max(1, rows * BATCH_VALUES // max(1, values)), first + rows
                    for records in file.iter_batches(size, [number], names, use_threads=False):
                        yield (
                            self._part_name(part),
                            first,
                            self._conform(records, part, first, names),
                        )
                        first += len(records)
                        if not is_wanted(first, stop - first):
                            break

    def sizes(self) -> np.ndarray:
        groups = list(chain(*self._groups.values()))
        sizes = np.array([group.values // group.rows for group in groups], np.int64)
        return np.repeat(sizes, np.array([group.rows for group in groups], np.int64))

    def shards(self) -> list[np.ndarray]:
        """Split at row groups where they are small, since a group is read from its start."""
        groups = list(chain(*self._groups.values()))
        shards = []
        for span in spans(np.array([group.values for group in groups]), base.SHARD_VALUES):
            if run := groups[span]:
                count = max(1, round(sum(group.values for group in run) / base.SHARD_VALUES))
                indices = np.arange(run[0].first, run[-1].first + run[-1].rows)
                shards += np.array_split(indices, min(count, len(indices)))
        return shards or [np.arange(0)]

    def record(self) -> bytes | None:
        if (content := super().record()) or self._own_part is None:
            return content
        with self._opened(self._own_part) as file:
            text = (file.metadata.metadata or {}).get(RECORD_KEY)
            try:
                return b64decode(text) if text else None
            except binascii.Error:
                raise InputError("its record is damaged; copy or write the file again") from None

    def stamp(self) -> object:
        return [(part.path, part.size, part.mtime_ns) for part in self._parts()]

    def disk_bytes(self) -> int:
        return sum(part.size for part in self._parts()) + total_bytes(self._record_file())

    def _parts(self) -> list[fs.FileInfo]:
        """List the data files. By Parquet's custom, other files' names start with '.' or '_'."""
        with reaching(self.name):
            root = self._system.get_file_info(self._root)
            if root.type == fs.FileType.NotFound:
                raise InputError(f"{self.name}: no such file or folder; check the path")
            if root.is_file:
                return [root]
            found = self._system.get_file_info(fs.FileSelector(self._root, recursive=True))
        parts = [
            info
            for info in found
            if info.is_file
            and info.extension.lower() == "parquet"
            and not any(
                name.startswith((".", "_")) for name in self._relative_path(info.path).parts
            )
        ]
        return sorted(parts, key=lambda info: self._relative_path(info.path).parts)

    def _relative_path(self, part: str) -> PurePosixPath:
        return PurePosixPath(part).relative_to(self._root)

    def _part_name(self, part: str) -> str:
        return "/".join([self.name.rstrip("/"), *self._relative_path(part).parts])

    def _partitions(self, part: str) -> dict[str, str | None]:
        """Return the columns that a partitioned folder keeps only in its paths, as `name=value`."""
        folders = (
            map(unquote, name.partition("=")) for name in self._relative_path(part).parts[:-1]
        )
        return {name: None if text == _NO_VALUE else text for name, has, text in folders if has}

    def _conform(
        self, records: pa.RecordBatch, part: str, first: int, names: Sequence[str] | None
    ) -> pa.RecordBatch:
        """Cast a part's rows to the folder's schema, and add the columns that this part lacks."""
        columns, partitions = {}, self._partitions(part)
        for name in names or self.schema.names:
            kind = self.schema.field(name).type
            if name in records.schema.names:
                columns[name] = records[name].cast(kind)
            elif name in partitions:
                columns[name] = pa.array([partitions[name]] * len(records), pa.string()).cast(kind)
            elif name == "id":
                columns[name] = pa.array(np.arange(first, first + len(records))).cast(kind)
            else:
                columns[name] = pa.nulls(len(records), kind)
        return pa.RecordBatch.from_pydict(columns, metadata=self.schema.metadata)

    def _require_countable(self, part: str) -> None:
        """Refuse a part without ids, unless all other ids are row numbers in a known order."""
        in_order = [f"{self._root}/part-{number}.parquet" for number in range(len(self._groups))]
        is_numbered = list(self._groups) == in_order
        is_countable = is_numbered and pa.types.is_integer(self.schema.field("id").type)
        if not is_countable or not all(
            records["id"].to_pylist() == list(range(first, first + len(records)))
            for _, first, records in self.records(None, ["id"])
        ):
            raise InputError(
                f"{self._part_name(part)}: it has no column 'id', which other parts have; "
                "write it with ids"
            )

    @contextmanager
    def _opened(self, part: str) -> Iterator[pq.ParquetFile]:
        """Open one part, and report any fault in the block as an InputError that names it."""
        with blaming(self._part_name(part)):
            try:
                with (
                    self._system.open_input_file(part) as stream,
                    pq.ParquetFile(
                        stream,
                        buffer_size=1 << 20,
                        pre_buffer=False,
                        page_checksum_verification=True,
                    ) as file,
                ):
                    yield file
            except (pa.ArrowException, OSError) as error:
                raise InputError(
                    f"unreadable ({one_line(error)}); copy or write the file again"
                ) from None


def write_parquet(
    batches: Iterable[Collection], path: Path, record: Callable[[], bytes] | None = None
) -> None:
    """Write batches to one file in row groups of about 8 MB, with the record in its footer."""
    tables = map(to_record_batch, batches)
    first = next(tables)
    # Statistics of nested columns would take a third of the time, and no one filters by them.
    ranged = [field.name for field in first.schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=False, write_statistics=ranged, write_page_checksum=True
    ) as out:
        group: list[pa.RecordBatch] = []
        size = 0
        for records in chain([first], tables):
            group.append(records)
            size += records.nbytes
            if size >= 8 * BATCH_VALUES:
                out.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            out.write_table(pa.Table.from_batches(group))
        if record and (content := record()):
            out.add_key_value_metadata({RECORD_KEY: b64encode(content)})


def _natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def _unify_schemas(earlier: pa.Schema, schema: pa.Schema, is_target: bool) -> pa.Schema:
    """Merge the schemas of parts, since a column may be all null in one and text in the next."""
    if not earlier.names:
        return schema
    if is_target:  # A few added rows of doubles must not widen all the others.
        floats = earlier.field("vectors").type.value_type.value_type
        vectors = pa.field("vectors", pa.list_(pa.list_(floats)))
        schema = schema.set(schema.get_field_index("vectors"), vectors)
    try:
        return pa.unify_schemas([earlier, schema], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"it differs from the parts before ({error}); write all alike") from None
