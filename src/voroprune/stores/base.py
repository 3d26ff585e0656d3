"""What every store is: a source to read, a target to write, and the form that vectors take."""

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
from voroprune.errors import InputError
from voroprune.io.privacy import Privacy
from voroprune.recognition.marks import marks_of, no_marks
from voroprune.stores.record import Record, RecordBuilder, state_of

SHARD_VALUES = 1 << 23
"""Numbers in a shard, the unit of checkpoints and of work on a cluster."""

DOCUMENT_ID = "document_id"
"""The column that names the document that each passage is from, where several share one."""

RECORD = "_voroprune.record"
"""The file in which a folder keeps its record. Parquet's readers skip names that start so."""

FIRST_PART = "part-0.parquet"
"""The one file that voroprune writes into a Parquet folder."""

UNSET = "unset"
"""The metric of a store where each query chooses one, and the default is no dot product."""


Block = tuple[int, Collection]
"""Consecutive documents, after the number of the first."""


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
    """Token data and columns that the store made up, and that its users do not know."""

    is_shareable = False
    """Whether other machines can each read a shard, without reading all before it."""

    remarks: Sequence[str] = ()
    """What a report should say of this source."""

    @abstractmethod
    def blocks(self, indices: np.ndarray | None = None) -> Iterator[Block]:
        """At least the documents with these rising numbers; else all, in at least one block."""

    @abstractmethod
    def sizes(self) -> np.ndarray:
        """About how many numbers each document holds, known without reading its vectors."""

    def batches(self) -> Iterator[Collection]:
        return (block for _, block in self.blocks())

    def record(self) -> bytes | None:
        """What the `Target` that wrote this store left in it."""
        return next((file.read_bytes() for file in self._record_file()), None)

    @property
    def privacy(self) -> Privacy:
        return Privacy.of(self.path)

    def _record_file(self) -> list[Path]:
        return [self.path / RECORD] if self.path and (self.path / RECORD).is_file() else []

    def shards(self) -> list[np.ndarray]:
        return shards_of(np.arange(len(sizes := self.sizes())), sizes)

    def stamp(self) -> object:
        """Changes whenever the content does."""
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
    """How many times its size the record takes here."""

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
        """One line of Python or shell that adds documents to this target."""
        return f"voroprune shrink MORE_DOCUMENTS MORE_SHRUNK --profile {shlex.quote(self.name)}"

    def save(
        self,
        batches: Iterable[Collection],
        overwrite: bool,
        most_bytes: float = math.inf,
        amend: Callable[[Record], Record] = lambda record: record,
    ) -> None:
        """`write` with a record, which `amend` completes once the batches have passed."""
        ledger = RecordBuilder()

        def noted() -> Iterator[Collection]:
            yield from ledger.noting(batches)
            if overwrite and not ledger.has_vectors:
                raise InputError(
                    f"{self.name}: there are no vectors to replace it with; check the source, "
                    "and remember that a generator can be read only once"
                )

        writer = copy(self)
        writer._recording = lambda: amend(ledger.record())
        writer.write(noted(), overwrite, most_bytes)

    def with_codec(self, codec: Codec) -> Self:
        """Return a copy that expects its batches in this codec, which was fitted from its own."""
        target = copy(self)
        target.codec = codec
        return target

    def record(self) -> bytes:
        """For `write` to keep with the documents, after its last batch. It may be empty."""
        record = self._recording() if self._recording else None
        return record.to_bytes(self.most_marks) if record and self.needs(record) else b""

    def needs(self, record: Record) -> bool:
        return True

    def require_replaceable(self) -> None:
        """Refuse to replace a target that holds anything but what voroprune wrote there."""
        cure = "choose another name, or delete it yourself"
        try:
            record = record_of(old := self.opened())
        except InputError as error:
            reason = str(error).rpartition(";")[0] or error
            raise InputError(f"{self.name}: it would be lost unread ({reason}); {cure}") from None
        if record is None:
            raise InputError(
                f"{self.name}: nothing shows that voroprune wrote it, and all of it would be lost; "
                + cure
            )
        marks, heir = _marks_in(old), record_of(self.source)
        if heir and heir.parent_state == state_of(marks):
            return  # the source was made of it as it now is, and so holds all of it
        is_redone = heir is not None and record.parent == heir.identity
        if lost := record.gained(marks) + (0 if is_redone else record.added):
            raise InputError(
                f"{self.name}: {lost:,} of its documents came in after it was made, and would be "
                f"lost; {cure}"
            )
        if self.is_shrunk and self.guards_full and not record.profile:
            held = _marks_in(self.source) if self.source else no_marks()
            if lost := int(np.count_nonzero(~np.isin(marks, held))):
                raise InputError(
                    f"{self.name}: it is no result of shrink, and {lost:,} of its documents are "
                    f"not in the source, and would be lost; {cure}"
                )

    def reading(self, source: Store) -> Store:
        """The source, as it must be read to be written here."""
        return source

    @abstractmethod
    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        """Refuse now what `write` would refuse at the end, and any harm to `inputs`."""

    @abstractmethod
    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        """:raises TooLargeError: instead of leaving more than `most_bytes` on disk."""

    @abstractmethod
    def bytes_for(self, batches: Iterable[Collection]) -> int | None:
        """The size on disk of a target that held just these, if that can be known."""

    def disk_bytes(self) -> int | None:
        return self.opened().disk_bytes()

    @abstractmethod
    def opened(self) -> Store:
        """What was written."""


def _marks_in(store: Store) -> np.ndarray:
    return np.concatenate([marks_of(batch) for batch in store.batches()])


def record_of(source: object) -> Record | None:
    """That of a store, or of a collection that was read from one or shrunk."""
    if not isinstance(source, Store):
        return getattr(source, "record", None)
    content = source.record()
    return Record.from_bytes(content, source.name) if content else None


def selected(source: Source, indices: np.ndarray) -> Iterator[Collection]:
    """The documents with these rising numbers."""
    blocks = source.blocks(indices) if isinstance(source, Store) else numbered(source.batches())
    for first, block in blocks:
        if len(wanted := among(indices, first, first + len(block))):
            yield block.take(wanted - first)


def numbered(batches: Iterable[Collection], first: int = 0) -> Iterator[Block]:
    for batch in batches:
        yield first, batch
        first += len(batch)


def among(indices: np.ndarray, start: int, stop: int) -> np.ndarray:
    return indices[slice(*np.searchsorted(indices, [start, stop]))]


def wanted_spans(lengths: np.ndarray, rows: int, indices: np.ndarray | None) -> Iterator[slice]:
    """For a store that can seek: runs of about `rows` rows at most, which cover `indices`."""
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
    """Locks and SQLite's shared memory are left out, since mere readers write to those."""
    statuses = [
        (file.name, file.stat()) for file in files if not file.name.endswith(("lock", "-shm"))
    ]
    return [(name, info.st_ino, info.st_size, info.st_mtime_ns) for name, info in statuses]
