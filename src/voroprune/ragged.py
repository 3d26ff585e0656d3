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
        """Join one-dimensional arrays."""
        values = np.concatenate(arrays, dtype=dtype) if arrays else np.empty(0, dtype)
        return Ragged(values, np.array([len(array) for array in arrays], np.int64))

    @staticmethod
    def joined(parts: Iterable["Ragged"]) -> "Ragged":
        """Join one or more sequences."""
        values, lengths = zip(*((part.values, part.lengths) for part in parts), strict=True)
        return Ragged(np.concatenate(values), np.concatenate(lengths))

    @cached_property
    def offsets(self) -> np.ndarray:
        """The first row of each item, then the number of rows."""
        return np.concatenate([[0], np.cumsum(self.lengths, dtype=np.int64)])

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
        if items.step == 1:
            rows = slice(self.offsets[items.start], self.offsets[max(items.start, items.stop)])
            return self._part(index, rows)
        lengths = self.lengths[index]
        shifts = self.offsets[:-1][index] - (np.cumsum(lengths) - lengths)
        return self._part(index, np.repeat(shifts, lengths) + np.arange(lengths.sum()))

    def _part(self, items: slice, rows: slice | np.ndarray) -> "Ragged":
        return Ragged(self.values[rows], self.lengths[items])

    def __repr__(self) -> str:
        return f"<Ragged: {len(self):,} arrays of {self.values.dtype}>"


def spans(lengths: np.ndarray, max_rows: int) -> Iterator[slice]:
    """Cut items into runs of at most `max_rows` rows; a longer item is a run by itself.

    An empty item counts as a row, so that runs stay bounded. No items give one empty run.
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
