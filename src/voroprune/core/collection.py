"""Ragged vectors with ids, and the checks that every input passes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from voroprune.core.ragged import Ragged, spans
from voroprune.core.strings import compact, joined, strings
from voroprune.errors import InputError

BATCH_VALUES = 1 << 20
"""A batch holds about this many floats, which is 8,192 vectors of width 128."""

NARROW_CONE = 0.7
"""Unit vectors whose mean is at least this long have more in common than sets them apart."""

UNIT_TOLERANCE = 0.01
NEARLY_UNIT = 0.05
MAX_WIDTH = 1 << 14

POSITIONS = "kept_positions"
"""This token data records which input row each vector of a shrunk collection came from."""

TOKEN_DATA = ("token_ids", POSITIONS)
"""Arrays of these names always have one entry per vector. Others are told by their length."""


class Collection(Ragged):
    """A sequence of documents with ids, each a (tokens, width) array of vectors.

    All documents lie end to end in one array. All-zero rows are padding, not tokens. An integer
    index gives one document's vectors, and a slice gives a smaller collection.

    :param vectors: the (rows, width) vectors of all documents, as float16, float32 or float64.
    :param lengths: the number of rows in each document.
    :param ids: a string or an integer for each document. The default is 0, 1, 2 and so on.
    :param token_data: NumPy or Arrow arrays with one entry per row, such as `token_ids`.
    :param columns: NumPy or Arrow arrays with one entry per document, carried along unchanged.
    :param metadata: arrays about the collection as a whole, carried along unchanged.
    :param members: set by a method that merges. For each row that a document had before, it holds
        the index of the vector that now stands for that row, or -1 for padding.

    >>> from voroprune import Collection
    >>> from voroprune.demo import load_sample
    >>> sample, _, _ = load_sample()
    >>> docs = Collection(sample.vectors[:5], lengths=[3, 2], ids=["a", "b"])
    >>> docs
    <Collection: 2 documents, 5 vectors of 128 float16>
    >>> docs[1].shape
    (2, 128)
    """

    name = "docs"  # A collection is also a Source, which needs a name.

    def __init__(
        self,
        vectors: np.ndarray,
        lengths: ArrayLike,
        ids: ArrayLike | None = None,
        token_data: Mapping[str, Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        metadata: Mapping[str, np.ndarray] | None = None,
        members: Ragged | None = None,
    ) -> None:
        vectors = unmasked(vectors)
        super().__init__(vectors, checked_layout(vectors.shape, vectors.dtype, lengths))
        self.ids = np.arange(len(self)) if ids is None else checked_ids(ids, len(self))
        self.token_data = {name: _numpy_or_arrow(data) for name, data in (token_data or {}).items()}
        self.columns = {name: _numpy_or_arrow(data) for name, data in (columns or {}).items()}
        self.metadata = dict(metadata or {})
        self.members = members
        for name, data in self.token_data.items():
            if len(data) != len(vectors):
                raise InputError(
                    f"{name!r} has {len(data):,} entries for {len(vectors):,} vectors; "
                    "give one for each vector"
                )
        for name, data in self.columns.items():
            if len(data) != len(self):
                raise InputError(
                    f"{name!r} has {len(data):,} entries for {len(self):,} documents; "
                    "give one for each document"
                )

    @property
    def vectors(self) -> np.ndarray:
        return self.values

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def positions(self) -> Ragged | None:
        """For each vector of a shrunk collection, the input row that it is or best stands for."""
        positions = self.token_data.get(POSITIONS)
        return None if positions is None else Ragged(positions, self.lengths)

    def batches(self, max_rows: int | None = None) -> Iterator["Collection"]:
        """Yield slices of at most `max_rows` rows. A longer document is a slice by itself."""
        return (self[span] for span in spans(self.lengths, max_rows or batch_rows(self.width)))

    def without_padding(self) -> "Collection":
        is_token = token_rows(self.vectors)
        if is_token.all():
            return self
        lengths = np.diff(np.concatenate([[0], np.cumsum(is_token)])[self.offsets])
        return self.with_rows(np.flatnonzero(is_token), lengths)

    def with_rows(self, rows: np.ndarray, lengths: np.ndarray) -> "Collection":
        """Return the same documents, made only of these rows of `vectors`."""
        token_data = {name: _take(data, rows) for name, data in self.token_data.items()}
        return Collection(
            self.vectors[rows], lengths, self.ids, token_data, self.columns, self.metadata
        )

    def replaced(self, **changes: Any) -> "Collection":
        """Return the same documents with other `vectors`, `ids`, `token_data` and so on."""
        names = ("vectors", "lengths", "ids", "token_data", "columns", "metadata", "members")
        return Collection(**{name: getattr(self, name) for name in names} | changes)

    @staticmethod
    def concatenate(batches: Iterable["Collection"]) -> "Collection":
        """Join one or more batches of the same source."""
        parts = list(batches)
        first = parts[0]
        members = [part.members for part in parts if part.members is not None]
        return Collection(
            np.concatenate([part.vectors for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            joined([part.ids for part in parts]),
            {key: _join([part.token_data[key] for part in parts]) for key in first.token_data},
            {key: _join([part.columns[key] for part in parts]) for key in first.columns},
            first.metadata,
            Ragged.joined(members) if members else None,
        )

    def _part(self, items: slice | np.ndarray, rows: slice | np.ndarray) -> "Collection":
        return Collection(
            self.vectors[rows],
            self.lengths[items],
            self.ids[items],
            {name: _take(data, rows) for name, data in self.token_data.items()},
            {name: _take(data, items) for name, data in self.columns.items()},
            self.metadata,
            None if self.members is None else _take(self.members, items),
        )

    def __repr__(self) -> str:
        return (
            f"<Collection: {len(self):,} documents, {len(self.vectors):,} vectors "
            f"of {self.width} {self.vectors.dtype}>"
        )


class Source(Protocol):
    """Documents that can be read any number of times.

    `batches` yields at least one batch, perhaps an empty one. All have the same width, float
    type, token data and columns. Default ids count on from one batch to the next.
    """

    @property
    def name(self) -> str:
        """The name by which error messages refer to this source."""

    def batches(self) -> Iterator[Collection]: ...


def batch_rows(width: int) -> int:
    """Return how many vectors of this width fill a batch."""
    return max(1, BATCH_VALUES // max(1, width))


def token_rows(vectors: np.ndarray) -> np.ndarray:
    """Return a mask that is true for each row that is not padding."""
    return _magnitude_bits(vectors).max(axis=1, initial=0) > 0


def unmasked(rows: ArrayLike) -> np.ndarray:
    """Return a plain array, in which the hidden rows of a masked array become padding."""
    if type(rows) is np.ndarray or not isinstance(rows, np.ma.MaskedArray):
        return np.asarray(rows)
    mask = np.atleast_1d(np.ma.getmaskarray(rows))
    if (mask.any(axis=-1) != mask.all(axis=-1)).any():
        raise InputError("a masked array hides only part of a vector; mask whole vectors")
    return rows.filled(0)


def row_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the norm of each row as float64, without overflow at any scale."""
    rows = vectors.astype(np.float64)
    peak = np.abs(rows).max(initial=0) or 1.0
    rows /= peak
    return np.sqrt(np.einsum("ij,ij->i", rows, rows)) * peak


def are_unit(norms: np.ndarray) -> bool:
    """Return whether these are the norms of unit vectors, allowing for bfloat16's rounding."""
    return bool(np.all(np.abs(norms - 1) < UNIT_TOLERANCE))


def count_non_unit(norms: np.ndarray) -> int:
    """Count the norms that are not nearly 1."""
    return int(np.count_nonzero(~(np.abs(norms - 1) < NEARLY_UNIT)))


def are_nearly_unit(strays: int, vectors: int) -> bool:
    """Return whether so few norms stray from 1 that the model is taken to give unit vectors."""
    return strays <= (vectors + 900) // 1000


def checked_layout(shape: tuple[int, ...], dtype: np.dtype, lengths: ArrayLike) -> np.ndarray:
    """Check that the lengths fit vectors of this shape and type, and return them as int64."""
    if len(shape) != 2 or (shape[0] and not shape[1]):
        raise InputError(f"'vectors' has shape {shape}; store it as (vectors, width)")
    if shape[1] > MAX_WIDTH:
        raise InputError(
            f"the vectors have width {shape[1]:,}, over the limit of {MAX_WIDTH:,}; "
            "store them as (vectors, width)"
        )
    if dtype.kind in "iub":
        raise not_floats(f"the vectors are {dtype}")
    if dtype.kind != "f" or dtype.itemsize > 8:
        raise InputError(f"the vectors are {dtype}; convert them to float16, float32 or float64")
    lengths = np.asarray(lengths)
    if lengths.ndim != 1 or (lengths.size and lengths.dtype.kind not in "iu"):
        raise InputError("'lengths' must hold one whole number for each document")
    lengths = lengths.astype(np.int64, copy=False)
    if (lengths < 0).any():
        raise InputError(f"document {np.argmax(lengths < 0)} has a negative length; fix 'lengths'")
    total = lengths.sum(dtype=np.float64)  # An int64 sum could overflow to the right total.
    if total != shape[0]:
        raise InputError(
            f"'lengths' adds up to {total:,.0f}, but there are {shape[0]:,} vectors; "
            "give each document's number of rows"
        )
    return lengths


def not_floats(what: str) -> InputError:
    return InputError(
        f"{what}, so they may be packed bits or quantised codes; give the floats that they were "
        "made from"
    )


def checked_ids(ids: ArrayLike, count: int) -> np.ndarray:
    """Check that there are `count` ids, and return them as an array of strings or integers."""
    ids = id_array(ids)
    if ids.shape != (count,):
        raise InputError(f"there are {ids.size:,} ids for {count:,} documents; give one each")
    if ids.dtype.kind == "S":
        ids = np.strings.decode(ids, "utf-8", "backslashreplace")
    if ids.dtype.kind not in "iuUT":
        if count:
            raise InputError(f"the ids are {ids.dtype}; give a string or an integer for each")
        return ids.astype(np.int64)
    return compact(ids)


def id_array(ids: Any) -> np.ndarray:
    """Convert ids to an array, without losing digits or wasting room on padding."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind == "O":
        ids = ids.tolist()
    if not isinstance(ids, list | tuple) or not ids:
        return np.asarray(ids)
    if all(isinstance(id_, str) for id_ in ids):
        return strings(ids)
    if all(isinstance(id_, int | np.integer) and not isinstance(id_, bool) for id_ in ids):
        # NumPy would turn a mix of small and huge integers into floats, losing their last digits.
        low, high = min(map(int, ids)), max(map(int, ids))
        if high >= 1 << 63 or low < -(1 << 63):
            fits = low >= 0 and high < 1 << 64
            return np.array(ids, np.uint64) if fits else strings(list(map(str, ids)))
    return np.asarray(ids)


def checked_batches(source: Source) -> Iterator[Collection]:
    """Yield a source's batches. Raise at NaN or infinity, and at the end if an id repeats."""
    ids = []
    for batch in source.batches():
        require_finite(batch, source.name)
        ids.append(batch.ids)
        yield batch
    require_distinct(joined(ids), source.name)


def require_finite(batch: Collection, name: str) -> None:
    infinity = _magnitude_bits(np.full(1, np.inf, batch.vectors.dtype))[0]
    bits = _magnitude_bits(batch.vectors)
    if bits.max(initial=0) >= infinity:
        row = np.argmax((bits >= infinity).any(axis=1))
        document = np.searchsorted(batch.offsets, row, "right") - 1
        raise InputError(
            f"{name}: document {batch.ids.item(document)!r} has NaN or infinity in "
            f"row {row - batch.offsets[document]}; encode it again or leave it out"
        )


def require_distinct(ids: np.ndarray, name: str) -> None:
    sorted_ids = np.sort(ids)
    repeated = sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]]
    if len(repeated):
        raise InputError(
            f"{name}: the id {repeated.item(0)!r} occurs more than once; "
            "give each document its own id"
        )


def _magnitude_bits(vectors: np.ndarray) -> np.ndarray:
    """Return the floats' bits without the sign, since NumPy compares integers much faster."""
    integers = vectors.view(vectors.dtype.str.replace("f", "i"))
    return integers & np.iinfo(integers.dtype).max


def _numpy_or_arrow(data: Any) -> Any:
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | bytes):
        if any(isinstance(item, bytes) and item.endswith(b"\0") for item in data):
            import pyarrow as pa

            return pa.array(data)  # NumPy would drop those last bytes
        if all(isinstance(item, str) for item in data):
            return strings(data)
    is_arrow = hasattr(data, "null_count")
    return data if is_arrow else np.asarray(data)


def _take(data: Any, rows: slice | np.ndarray) -> Any:
    return (
        data[rows] if isinstance(data, np.ndarray) or isinstance(rows, slice) else data.take(rows)
    )


def _join(arrays: list[Any]) -> Any:
    if isinstance(arrays[0], np.ndarray):
        return joined(arrays)
    import pyarrow as pa

    return pa.concat_arrays(arrays)
