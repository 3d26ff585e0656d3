"""Arrays of different lengths, stored end to end."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, overload

import numpy as np
from numpy.typing import DTypeLike


class Ragged(Sequence[np.ndarray]):
    """A sequence whose item i is a view of the next `lengths[i]` rows of `values`."""

    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self.values = values
        self.lengths = lengths

    @staticmethod
    def of(arrays: Sequence[np.ndarray], dtype: DTypeLike) -> "Ragged":
        """Make a ragged array from a list of one-dimensional arrays."""
        values = np.concatenate(arrays, dtype=dtype) if arrays else np.empty(0, dtype)
        return Ragged(values, np.array([len(array) for array in arrays], np.int64))

    @staticmethod
    def joined(parts: Iterable["Ragged"]) -> "Ragged":
        """Concatenate one or more ragged arrays."""
        values, lengths = zip(*((part.values, part.lengths) for part in parts), strict=True)
        return Ragged(np.concatenate(values), np.concatenate(lengths))

    @cached_property
    def offsets(self) -> np.ndarray:
        """The first row of each item, followed by the total number of rows."""
        return offsets_of(self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            item = operator.index(index)
            if not -len(self) <= item < len(self):
                raise IndexError(f"index {item} is out of range for {len(self)} documents")
            item %= len(self)
            return self.values[self.offsets[item] : self.offsets[item + 1]]
        items = range(len(self))[index]
        if items.step != 1:
            return self.take(np.array(items, np.int64))
        rows = slice(self.offsets[items.start], self.offsets[max(items.start, items.stop)])
        return self._part(index, rows)

    def take(self, items: np.ndarray) -> Self:
        """Return the items at these indices, as a view if they are consecutive and else a copy."""
        if len(items) and (np.diff(items) == 1).all():
            return self[int(items[0]) : int(items[-1]) + 1]
        lengths = self.lengths[items]
        shifts = self.offsets[items] - (np.cumsum(lengths) - lengths)
        return self._part(items, np.repeat(shifts, lengths) + np.arange(lengths.sum()))

    def owners(self) -> np.ndarray:
        """Return, for each row, the index of the item that it belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def starts(self) -> np.ndarray:
        """Return, for each row, the first row of the item that it belongs to."""
        return np.repeat(self.offsets[:-1], self.lengths)

    def _part(self, items: slice | np.ndarray, rows: slice | np.ndarray) -> Any:
        return Ragged(self.values[rows], self.lengths[items])

    def __repr__(self) -> str:
        return f"<Ragged: {len(self):,} arrays of {self.values.dtype}>"


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(lengths: np.ndarray, max_rows: int) -> Iterator[slice]:
    """Yield slices of items with at most `max_rows` rows. A longer item is a slice by itself.

    An empty item counts as a row, so that slices stay bounded. No items give one empty slice.
    """
    ends = np.cumsum(np.maximum(lengths, 1), dtype=np.int64)
    if not len(ends):
        yield slice(0, 0)
    start = 0
    while start < len(ends):
        limit = max_rows + (ends[start - 1] if start else 0)
        stop = max(start + 1, int(np.searchsorted(ends, limit, "right")))
        yield slice(start, stop)
        start = stop
