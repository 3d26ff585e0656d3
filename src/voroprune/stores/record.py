"""The record that a target keeps beside its documents, so that later runs know what it holds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from xxhash import xxh3_64_intdigest

from voroprune.core.collection import Collection
from voroprune.errors import InputError, without_cure
from voroprune.io.versioned import open_versioned, packed
from voroprune.recognition import Recogniser
from voroprune.recognition.look import Look
from voroprune.recognition.marks import loaded_marks, marks_of, no_marks, stored_marks

FORMAT = 1
_DESCENT = ("added", "parent", "parent_state")
# A deleted document may stay in a store as an empty one.
_EMPTY_MARK = marks_of(Collection(np.empty((0, 1)), [0]))


@dataclass(frozen=True, eq=False)
class Record:
    """A mark (a short hash) of each document that was written, and how they were shrunk.

    :param documents: how many documents were written.
    :param arrays: the names of their token data, columns and metadata.
    :param shrunk: the marks of the documents that are shrunk.
    :param full: the marks of the others.
    :param is_complete: false if the store had no room for every mark.
    :param profile: the bytes of a portable profile's file, if the documents went through one.
    :param added: how many documents joined after the first run, and so are not in its source.
    :param parent: the `identity` of the source's record, if the source had one.
    :param parent_state: the `state_of` the source's documents when it was read.
    """

    documents: int = 0
    arrays: tuple[str, ...] = ()
    shrunk: np.ndarray = field(default_factory=no_marks)
    full: np.ndarray = field(default_factory=no_marks)
    is_complete: bool = True
    profile: bytes = b""
    look: Look | None = None
    added: int = 0
    parent: int = 0
    parent_state: int = 0

    @property
    def identity(self) -> int:
        return state_of(self.marks)

    @property
    def marks(self) -> np.ndarray:
        return np.concatenate([self.shrunk, self.full])

    @property
    def recogniser(self) -> Recogniser:
        return Recogniser(np.sort(self.shrunk), self.look)

    def with_shrunk(self, is_shrunk: np.ndarray, looks: np.ndarray | None) -> "Record":
        """Return a builder's record with the marks of these documents moved to `shrunk`.

        :param looks: each document's `Sign` by its look alone. Those that look most clearly shrunk
            go last, since their marks are the least needed.
        """
        order = np.arange(len(is_shrunk)) if looks is None else np.argsort(looks, kind="stable")
        return replace(self, shrunk=self.full[order[is_shrunk[order]]], full=self.full[~is_shrunk])

    def descended(self, earlier: "Record | None", marks: np.ndarray) -> "Record":
        """Return this record, linked to a source that has the record `earlier` and these marks."""
        if earlier is None:
            return self
        added = earlier.added + earlier.gained(marks)
        return replace(self, added=added, parent=earlier.identity, parent_state=state_of(marks))

    def gained(self, marks: np.ndarray) -> int:
        """Count the documents with these marks that are not among those that were written."""
        is_new = self.is_complete & ~np.isin(marks, np.append(self.marks, _EMPTY_MARK))
        return max(int(np.count_nonzero(is_new)), len(marks) - self.documents)

    def to_bytes(self, most_marks: int) -> bytes:
        """Serialise the record. If it has more than `most_marks` marks, the last are dropped."""
        shrunk = self.shrunk[:most_marks]
        full = self.full[: most_marks - len(shrunk)]
        is_complete = self.is_complete and len(self.shrunk) + len(self.full) <= most_marks
        header = {"documents": self.documents, "arrays": self.arrays, "is_complete": is_complete}
        header |= {name: getattr(self, name) for name in _DESCENT}
        arrays = {"full": stored_marks(full), "profile": np.frombuffer(self.profile, np.uint8)}
        return packed("record", FORMAT, header, Recogniser(shrunk, self.look).arrays() | arrays)

    @staticmethod
    def from_bytes(content: bytes, owner: str) -> "Record":
        try:
            return Record._parse(content)
        except InputError as error:
            raise InputError(
                f"{owner}: {without_cure(error)}; upgrade voroprune if it is too old, "
                "or else remove the record and pass --profile with an earlier target"
            ) from None

    @staticmethod
    def _parse(content: bytes) -> "Record":
        with open_versioned("its record", "record", FORMAT, content) as (header, arrays):
            known = Recogniser.popped(arrays)
            return Record(
                int(header["documents"]),
                tuple(map(str, header["arrays"])),
                known.marks,
                loaded_marks(arrays["full"]),
                bool(header["is_complete"]),
                arrays["profile"].tobytes(),
                known.look,
                *(int(header[name]) for name in _DESCENT),
            )


class RecordBuilder:
    """Note the documents that pass on their way to a target, to make its record."""

    def __init__(self) -> None:
        self._marks, self._arrays, self.has_vectors = [no_marks()], dict[str, None](), False

    def noting(self, batches: Iterable[Collection]) -> Iterator[Collection]:
        for batch in batches:
            self._marks.append(marks_of(batch))
            self.has_vectors |= len(batch.vectors) > 0
            self._arrays |= dict.fromkeys([*batch.token_data, *batch.columns, *batch.metadata])
            yield batch

    def record(self) -> Record:
        """Return a record with every mark in `full`, in the order of the documents."""
        marks = np.concatenate(self._marks)
        return Record(len(marks), tuple(self._arrays), full=marks)


class RecordCopier:
    """Hand a source's record on to a copy of its documents, which may be stored in another way."""

    def __init__(self, earlier: Record | None) -> None:
        self._earlier, self._marks = earlier, [no_marks()]
        self._recogniser = earlier.recogniser if earlier else Recogniser()
        self._signs, self._looks = [np.empty(0, np.int8)], [np.empty(0, np.int8)]

    def noting(self, batch: Collection) -> Collection:
        """Note a batch as the source has it, and return it unchanged."""
        if self._earlier:
            self._marks.append(marks := marks_of(batch))
            self._signs.append(self._recogniser.signs(batch, marks))
            self._looks.append(looks_of(batch, self._earlier.look))
        return batch

    def amended(self, record: Record) -> Record:
        """Return the copy's record, with what the source's record knew added."""
        if not self._earlier:
            return record
        record = record.descended(self._earlier, np.concatenate(self._marks))
        is_shrunk = self._recogniser.verdicts(np.concatenate(self._signs))
        record = record.with_shrunk(is_shrunk, np.concatenate(self._looks))
        return replace(record, profile=self._earlier.profile, look=self._earlier.look)


def looks_of(batch: Collection, look: Look | None) -> np.ndarray:
    return Recogniser(look=look).signs(batch)


def state_of(marks: np.ndarray) -> int:
    """Hash a collection's marks, regardless of their order."""
    return xxh3_64_intdigest(np.sort(marks).astype("<u8").tobytes())
