"""What a target carries besides its documents: a mark of each, and the profile that shrank them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_64_intdigest

from voroprune.collection import Collection
from voroprune.ragged import Ragged
from voroprune.stores.versioned import open_versioned, packed

FORMAT = 1
MARK_BYTES = 6


def _no_marks() -> np.ndarray:
    return np.empty(0, np.uint64)


@dataclass(frozen=True, eq=False)
class Record:
    """:param documents: how many were written.
    :param arrays: the names of their token data, columns and metadata.
    :param shrunk: the marks of the documents that are shrunk.
    :param full: those of the others, and those that added documents had before they were shrunk.
    :param is_complete: false if the store had no room for every mark.
    :param profile: the content of a profile's file, if one profile describes the shrunk documents.
    """

    documents: int = 0
    arrays: tuple[str, ...] = ()
    shrunk: np.ndarray = field(default_factory=_no_marks)
    full: np.ndarray = field(default_factory=_no_marks)
    is_complete: bool = True
    profile: bytes = b""

    @property
    def marks(self) -> np.ndarray:
        return np.concatenate([self.shrunk, self.full])

    def to_bytes(self, most_marks: int) -> bytes:
        """The last marks are the first to go."""
        shrunk = self.shrunk[:most_marks]
        full = self.full[: most_marks - len(shrunk)]
        is_complete = self.is_complete and len(self.shrunk) + len(self.full) <= most_marks
        header = {"documents": self.documents, "arrays": self.arrays, "is_complete": is_complete}
        arrays = {"shrunk": _narrowed(shrunk), "full": _narrowed(full)}
        return packed("record", FORMAT, header, arrays | {"profile": _as_array(self.profile)})

    @staticmethod
    def from_bytes(content: bytes, owner: str) -> "Record":
        with open_versioned(f"{owner} (its record)", "record", FORMAT, content) as (header, arrays):
            return Record(
                int(header["documents"]),
                tuple(map(str, header["arrays"])),
                _widened(arrays["shrunk"]),
                _widened(arrays["full"]),
                bool(header["is_complete"]),
                arrays["profile"].tobytes(),
            )


class Ledger:
    """Notes the documents that pass on their way to a target."""

    def __init__(self) -> None:
        self._marks, self._arrays = [_no_marks()], dict[str, None]()

    def noting(self, batches: Iterable[Collection]) -> Iterator[Collection]:
        for batch in batches:
            self._marks.append(marks_of(batch))
            self._arrays |= dict.fromkeys([*batch.token_data, *batch.columns, *batch.metadata])
            yield batch

    def record(self) -> Record:
        """With every mark in `full`, in the order of the documents."""
        marks = np.concatenate(self._marks)
        return Record(len(marks), tuple(self._arrays), full=marks)


def marks_of(batch: Collection) -> np.ndarray:
    """A short hash of each document's signs, which neither normalising nor rounding changes."""
    tokens = batch.without_padding()
    signs = np.packbits(np.signbit(tokens.vectors), axis=1)
    if (is_positive := ~signs.any(axis=1)).any():  # as with some image features
        peaks = tokens.vectors[is_positive].astype(np.float16).argmax(axis=1)
        signs[is_positive, 0] = peaks & 0xFF
    hashes = [xxh3_64_intdigest(rows.tobytes()) for rows in Ragged(signs, tokens.lengths)]
    return np.array(hashes, np.uint64) >> np.uint64(64 - 8 * MARK_BYTES)


def _narrowed(marks: np.ndarray) -> np.ndarray:
    return np.sort(marks).astype("<u8").view(np.uint8).reshape(-1, 8)[:, :MARK_BYTES]


def _widened(rows: np.ndarray) -> np.ndarray:
    marks = np.zeros((len(rows), 8), np.uint8)
    marks[:, :MARK_BYTES] = rows
    return marks.view("<u8").ravel().astype(np.uint64)


def _as_array(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)
