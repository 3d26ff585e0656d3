"""The interfaces of a store: a `Store` to read from, and a `Target` to write to."""

import math
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import Collection, Source
from voroprune.core.ragged import spans
from voroprune.core.sizes import total_bytes
from voroprune.errors import InputError, without_cure
from voroprune.io.privacy import Privacy
from voroprune.recognition.marks import marks_of, no_marks
from voroprune.stores.record import Record, RecordBuilder, state_of

SHARD_VALUES = 1 << 23
"""How many values a shard holds. A shard is the unit of checkpoints and of work on a cluster."""

DOCUMENT_ID = "document_id"
"""The column that names the document that each passage is from, where several share one."""

RECORD = "_voroprune.record"
"""The file in which a folder keeps its record. Parquet's readers skip names that start so."""

FIRST_PART = "part-0.parquet"
"""The one file that voroprune writes into a Parquet folder."""

UNSET = "unset"
"""The metric of a store where each query chooses one, and the default is no dot product."""


Block = tuple[int, Collection]
"""Consecutive documents, after the index of the first."""


class Store(ABC):
    """A collection on disk or in a database. It is also a `Source`."""

    name: str
    format: str
    path: Path | None
    """The file or folder that holds it, if it is local."""

    files: Sequence[Path] = ()
    """The local files that count toward its size."""

    metric: str | None = None
    """`cosine`, `dot` or `UNSET`, if the store says how it scores."""

    row_bytes: int | None = None
    """The bytes of one stored vector, if that is not a row of floats."""

    nbits: int | None = None

    model: Mapping[str, Any] = MappingProxyType({})
    """What the store records of its encoder: `model`, and perhaps `query_length`."""

    own_data: Sequence[str] = ()
    """The names of token data and columns that the store added for its own use."""

    is_shareable = False
    """Whether other machines can each read a shard, without reading all before it."""

    remarks: Sequence[str] = ()
    """What a report should say of this source."""

    @abstractmethod
    def blocks(self, indices: np.ndarray | None = None) -> Iterator[Block]:
        """Yield at least the documents at these sorted indices, or all in one block or more."""

    @abstractmethod
    def sizes(self) -> np.ndarray:
        """Estimate how many values each document holds, without reading its vectors."""

    def batches(self) -> Iterator[Collection]:
        return (block for _, block in self.blocks())

    def record(self) -> bytes | None:
        """Return the record that a `Target` left in this store, if there is one."""
        return next((file.read_bytes() for file in self._record_file()), None)

    @property
    def privacy(self) -> Privacy:
        return Privacy.of(self.path)

    def _record_file(self) -> list[Path]:
        return [self.path / RECORD] if self.path and (self.path / RECORD).is_file() else []

    def shards(self) -> list[np.ndarray]:
        return shards_of(np.arange(len(sizes := self.sizes())), sizes)

    def stamp(self) -> object:
        """Return a value that changes whenever the content does."""
        return file_stamp(self.files)

    def disk_bytes(self) -> int | None:
        return total_bytes(self.files) if self.files else None


class Target(ABC):
    """Where a collection is written, whole or not at all."""

    name: str
    path: Path | None
    """The file or folder that will hold it, if it is local."""

    codec: Codec = Codec()
    metric: str | None = None
    remarks: Sequence[str] = ()
    takes_dtype = takes_nbits = False
    copies = 1
    """How many times its size it takes on disk while it is written."""

    most_marks = sys.maxsize
    """How many documents its record has room to list."""

    record_growth = 1.0
    """The factor by which the record grows when it is stored here."""

    privacy = Privacy()
    source: Store | None = None
    is_shrunk = False
    guards_full = True
    """Whether shrunk documents may replace a full collection only if their source holds it."""

    _recording: Callable[[], Record] | None = None

    @property
    def later(self) -> str:
        """The Python expression that shrinks later documents for this target."""
        return f"voroprune.shrink(embeddings, profile={self.name!r})"

    def how_to_add(self) -> str:
        """Return one line of Python or shell that adds documents to this target."""
        return f"voroprune shrink MORE_DOCUMENTS MORE_SHRUNK --profile {shlex.quote(self.name)}"

    def save(
        self,
        batches: Iterable[Collection],
        overwrite: bool,
        most_bytes: float = math.inf,
        amend: Callable[[Record], Record] = lambda record: record,
    ) -> None:
        """Write the batches with their record, which `amend` completes after the last one."""
        builder = RecordBuilder()

        def noted() -> Iterator[Collection]:
            yield from builder.noting(batches)
            if overwrite and not builder.has_vectors:
                raise InputError(
                    f"{self.name}: there are no vectors to replace it with; check the source, "
                    "and remember that a generator can be read only once"
                )

        writer = copy(self)
        writer._recording = lambda: amend(builder.record())
        writer.write(noted(), overwrite, most_bytes)

    def with_codec(self, codec: Codec) -> Self:
        """Return a copy that expects its batches in this codec, which was fitted from its own."""
        target = copy(self)
        target.codec = codec
        return target

    def record(self) -> bytes:
        """Return the bytes, perhaps none, that `write` must store after its last batch."""
        record = self._recording() if self._recording else None
        return record.to_bytes(self.most_marks) if record and self.needs(record) else b""

    def needs(self, record: Record) -> bool:
        """Say whether this record is worth storing."""
        return True

    def require_replaceable(self) -> None:
        """Refuse to replace a target that holds anything but what voroprune wrote there."""
        cure = "choose another name, or delete it yourself"
        try:
            record = record_of(old := self.opened())
        except InputError as error:
            reason = without_cure(error)
            raise InputError(f"{self.name}: it would be lost unread ({reason}); {cure}") from None
        if record is None:
            raise InputError(
                f"{self.name}: nothing shows that voroprune wrote it, and all of it would be lost; "
                + cure
            )
        marks, source_record = _marks_in(old), record_of(self.source)
        if source_record and source_record.parent_state == state_of(marks):
            return  # the source was made of it as it now is, and so holds all of it
        is_redone = source_record is not None and record.parent == source_record.identity
        if lost := record.gained(marks) + (0 if is_redone else record.added):
            raise InputError(
                f"{self.name}: {lost:,} of its documents came in after it was made, and would be "
                f"lost; {cure}"
            )
        if self.is_shrunk and self.guards_full and not record.profile:
            source_marks = _marks_in(self.source) if self.source else no_marks()
            if lost := int(np.count_nonzero(~np.isin(marks, source_marks))):
                raise InputError(
                    f"{self.name}: it is no result of shrink, and {lost:,} of its documents are "
                    f"not in the source, and would be lost; {cure}"
                )

    def reading(self, source: Store) -> Store:
        """Return the source in the way that it must be read to be written here."""
        return source

    @abstractmethod
    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        """Refuse now what `write` would refuse at the end, and any harm to `inputs`."""

    @abstractmethod
    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        """Write all batches, or raise `TooLargeError` if they take more than `most_bytes`."""

    @abstractmethod
    def bytes_for(self, batches: Iterable[Collection]) -> int | None:
        """Return the size on disk of a target with just these batches, if it can be known."""

    def disk_bytes(self) -> int | None:
        return self.opened().disk_bytes()

    @abstractmethod
    def opened(self) -> Store:
        """Open what was written."""


def _marks_in(store: Store) -> np.ndarray:
    return np.concatenate([marks_of(batch) for batch in store.batches()])


def record_of(source: object) -> Record | None:
    """Return the record of a store, or of a collection that was read from one or shrunk."""
    if not isinstance(source, Store):
        return getattr(source, "record", None)
    content = source.record()
    return Record.from_bytes(content, source.name) if content else None


def selected(source: Source, indices: np.ndarray) -> Iterator[Collection]:
    """Yield the documents at these sorted indices."""
    blocks = source.blocks(indices) if isinstance(source, Store) else numbered(source.batches())
    for first, block in blocks:
        if len(wanted := among(indices, first, first + len(block))):
            yield block.take(wanted - first)


def numbered(batches: Iterable[Collection], first: int = 0) -> Iterator[Block]:
    for batch in batches:
        yield first, batch
        first += len(batch)


def among(indices: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return those of the sorted indices that lie in `range(start, stop)`."""
    return indices[slice(*np.searchsorted(indices, [start, stop]))]


def wanted_spans(lengths: np.ndarray, rows: int, indices: np.ndarray | None) -> Iterator[slice]:
    """Yield spans of at most about `rows` rows that cover `indices`, for a store that can seek."""
    if indices is None:
        yield from spans(lengths, rows)
    elif len(indices := among(indices, 0, len(lengths))):
        low = int(indices[0])
        for span in spans(lengths[low : indices[-1] + 1], rows):
            if len(wanted := among(indices, low + span.start, low + span.stop)):
                yield slice(int(wanted[0]), int(wanted[-1]) + 1)


def shards_of(indices: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return [indices[span] for span in spans(sizes, SHARD_VALUES)]


def file_stamp(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Stamp the files, except locks and SQLite's shared memory, which readers write to."""
    statuses = [
        (file.name, file.stat()) for file in files if not file.name.endswith(("lock", "-shm"))
    ]
    return [(name, info.st_ino, info.st_size, info.st_mtime_ns) for name, info in statuses]
