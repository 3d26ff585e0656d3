"""One Parquet file or a folder of them, with a row for each document."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from voroprune.collection import BATCH_VALUES, TOKEN_DATA, Collection
from voroprune.errors import InputError
from voroprune.stores.arrow import from_record_batch, is_list, list_lengths, to_record_batch

_LONGEST_TUPLE = 8
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class ParquetStore:
    format = "parquet"

    def __init__(self, path: Path) -> None:
        self._path = path
        self.name = str(path)
        self.files = _parts(path) if path.is_dir() else [path]
        if not self.files:
            raise InputError(
                f"{path}: the folder holds neither vectors.npy nor .parquet files; check the path"
            )
        self._schema = pa.schema([])
        for part in self.files:
            with _opened(part) as file:
                _require_vectors(file.schema_arrow)
                self._schema = _unified(self._schema, file.schema_arrow)

    def batches(self) -> Iterator[Collection]:
        width, token_columns = self._width, self._token_columns
        done = 0
        for path in self.files:
            with _opened(path) as file:
                for records in self._records(file):
                    labelled = self._with_partitions(records, path)
                    yield from from_record_batch(labelled, done, width, token_columns).batches()
                    done += len(records)
        if not done:
            yield from_record_batch(pa.RecordBatch.from_pylist([], self._schema), 0, width, ())

    def _with_partitions(self, records: pa.RecordBatch, path: Path) -> pa.RecordBatch:
        """A partitioned folder keeps some columns only in its paths, as `name=value`."""
        for folder in path.relative_to(self._path).parts[:-1]:
            name, has_value, value = map(unquote, folder.partition("="))
            if has_value and name not in records.schema.names:
                cell = pa.scalar(None if value == _NO_VALUE else value, pa.string())
                records = records.append_column(name, pa.repeat(cell, len(records)))
        return records

    @cached_property
    def _width(self) -> int:
        row_type = self._schema.field("vectors").type.value_type
        if isinstance(row_type, pa.FixedSizeListType):
            return row_type.list_size
        for records in self._all_records():
            widths = list_lengths(records["vectors"].flatten())
            if len(widths):
                return int(widths[0])
        return 0

    @cached_property
    def _token_columns(self) -> set[str]:
        """The list columns that have an entry for each vector, in every document."""
        lists = {field.name for field in self._schema if is_list(field.type)}
        names = lists - {"vectors", "members", *TOKEN_DATA}
        seen: dict[str, set[int]] = {name: set() for name in names}
        for records in self._all_records() if seen else ():
            lengths = list_lengths(records["vectors"])
            for name in list(seen):
                is_given = records[name].is_valid().to_numpy(zero_copy_only=False)
                seen[name].update(lengths[is_given].tolist())
                if (list_lengths(records[name]) != lengths)[is_given].any():
                    del seen[name]
            if not seen:
                break
        # Where all documents are equally long, a box or a pooled vector may match by chance.
        chance = {self._width, *range(_LONGEST_TUPLE + 1)}
        matched = {name for name, sizes in seen.items() if len(sizes) > 1 or sizes - chance}
        return matched | lists.intersection(TOKEN_DATA)

    def _all_records(self) -> Iterator[pa.RecordBatch]:
        for path in self.files:
            with _opened(path) as file:
                yield from self._records(file)

    def _records(self, file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            values = sum(group.column(i).num_values for i in range(group.num_columns))
            size = max(1, group.num_rows * BATCH_VALUES // max(1, values))
            for records in file.iter_batches(size, [number], use_threads=False):
                yield records.select(self._schema.names).cast(self._schema)


def write_parquet(batches: Iterable[Collection], path: Path) -> None:
    tables = map(to_record_batch, batches)
    first = next(tables)
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=False, write_page_checksum=True
    ) as out:
        group: list[pa.RecordBatch] = []
        size = 0
        for records in chain([first], tables):
            group.append(records)
            size += records.nbytes
            if size >= 16 * BATCH_VALUES:
                out.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            out.write_table(pa.Table.from_batches(group))


def _parts(folder: Path) -> list[Path]:
    """The data files below a folder. By Parquet's custom, '.' and '_' start other names."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".parquet"
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    )


def _unified(earlier: pa.Schema, schema: pa.Schema) -> pa.Schema:
    """Writers infer types part by part: a column may be all null in one and text in the next."""
    if not earlier.names:
        return schema
    if odd := sorted(set(earlier.names) ^ set(schema.names)):
        raise InputError(f"only some parts have the column {odd[0]!r}; write all parts alike")
    try:
        return pa.unify_schemas([earlier, schema], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"it differs from the parts before ({error}); write all alike") from None


def _require_vectors(schema: pa.Schema) -> None:
    if schema.names.count("vectors") != 1:
        raise InputError(f"no column 'vectors' among {schema.names}; give the embeddings that name")
    kind = schema.field("vectors").type
    is_nested = is_list(kind) and is_list(kind.value_type)
    if not is_nested or not pa.types.is_floating(kind.value_type.value_type):
        raise InputError(f"'vectors' is {kind}; store it as list<fixed_size_list<float, width>>")


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    """Any fault found inside the block is put down to `path`."""
    try:
        with pq.ParquetFile(
            path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (pa.ArrowException, OSError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path}: unreadable ({reason}); copy or write the file again") from None
