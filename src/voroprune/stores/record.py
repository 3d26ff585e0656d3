"""What a target carries besides its documents: a mark of each, and the profile that shrank them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from voroprune.collection import Collection
from voroprune.recognition import Recogniser
from voroprune.recognition.look import Look, Sign
from voroprune.recognition.marks import loaded_marks, marks_of, no_marks, stored_marks
from voroprune.stores.versioned import open_versioned, packed

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Record:
    """:param documents: how many were written.
    :param arrays: the names of their token data, columns and metadata.
    :param shrunk: the marks of the documents that are shrunk.
    :param full: those of the others, and those that added documents had before they were shrunk.
    :param is_complete: false if the store had no room for every mark.
    :param profile: the content of a portable profile's file, if the documents went through one.
    """

    documents: int = 0
    arrays: tuple[str, ...] = ()
    shrunk: np.ndarray = field(default_factory=no_marks)
    full: np.ndarray = field(default_factory=no_marks)
    is_complete: bool = True
    profile: bytes = b""
    look: Look | None = None

    @property
    def marks(self) -> np.ndarray:
        return np.concatenate([self.shrunk, self.full])

    @property
    def recogniser(self) -> Recogniser:
        return Recogniser(np.sort(self.shrunk), self.look)

    def with_shrunk(self, is_shrunk: np.ndarray, looks: np.ndarray | None) -> "Record":
        """A ledger's record, with the marks of these documents moved to `shrunk`.

        :param looks: the `Sign` of each one's look. The marks of the plainest are the least needed.
        """
        order = np.arange(len(is_shrunk)) if looks is None else np.argsort(looks, kind="stable")
        return replace(self, shrunk=self.full[order[is_shrunk[order]]], full=self.full[~is_shrunk])

    def to_bytes(self, most_marks: int) -> bytes:
        """The last marks are the first to go."""
        shrunk = self.shrunk[:most_marks]
        full = self.full[: most_marks - len(shrunk)]
        is_complete = self.is_complete and len(self.shrunk) + len(self.full) <= most_marks
        header = {"documents": self.documents, "arrays": self.arrays, "is_complete": is_complete}
        arrays = {"full": stored_marks(full), "profile": np.frombuffer(self.profile, np.uint8)}
        return packed("record", FORMAT, header, Recogniser(shrunk, self.look).arrays() | arrays)

    @staticmethod
    def from_bytes(content: bytes, owner: str) -> "Record":
        with open_versioned(f"{owner} (its record)", "record", FORMAT, content) as (header, arrays):
            known = Recogniser.popped(arrays)
            return Record(
                int(header["documents"]),
                tuple(map(str, header["arrays"])),
                known.marks,
                loaded_marks(arrays["full"]),
                bool(header["is_complete"]),
                arrays["profile"].tobytes(),
                known.look,
            )


class Ledger:
    """Notes the documents that pass on their way to a target."""

    def __init__(self) -> None:
        self._marks, self._arrays = [no_marks()], dict[str, None]()

    def noting(self, batches: Iterable[Collection]) -> Iterator[Collection]:
        for batch in batches:
            self._marks.append(marks_of(batch))
            self._arrays |= dict.fromkeys([*batch.token_data, *batch.columns, *batch.metadata])
            yield batch

    def record(self) -> Record:
        """With every mark in `full`, in the order of the documents."""
        marks = np.concatenate(self._marks)
        return Record(len(marks), tuple(self._arrays), full=marks)


class Heir:
    """Hands a source's record on to a copy of its documents, which may be stored in another way."""

    def __init__(self, earlier: Record | None) -> None:
        self._earlier = earlier or Record()
        self._recogniser = self._earlier.recogniser
        self._signs, self._looks = [np.empty(0, np.int8)], [np.empty(0, np.int8)]

    def noting(self, batch: Collection) -> Collection:
        """For each batch, as the source has it."""
        self._signs.append(self._recogniser.signs(batch) if self._recogniser else _none(batch))
        self._looks.append(looks_of(batch, self._earlier.look))
        return batch

    def amended(self, record: Record) -> Record:
        is_shrunk = self._recogniser.verdicts(np.concatenate(self._signs))
        record = record.with_shrunk(is_shrunk, np.concatenate(self._looks))
        return replace(record, profile=self._earlier.profile, look=self._earlier.look)


def looks_of(batch: Collection, look: Look | None) -> np.ndarray:
    return Recogniser(look=look).signs(batch) if look else _none(batch)


def _none(batch: Collection) -> np.ndarray:
    return np.full(len(batch), Sign.NO, np.int8)
