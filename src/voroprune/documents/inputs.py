"""Turns what users hold (arrays, tensors, iterators, paths) into a source of batches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from voroprune import stores
from voroprune.core.collection import (
    Collection,
    Source,
    batch_rows,
    checked_ids,
    id_array,
    not_floats,
    unmasked,
)
from voroprune.errors import InputError, blaming
from voroprune.io.spill import scratch
from voroprune.stores.base import Store

Documents: TypeAlias = str | os.PathLike[str] | Iterable[Any]
"""Documents are a path, a Collection, a padded 3-D batch, or a list, dict or iterator of arrays."""


@contextmanager
def opened(
    docs: Documents | Store,
    name: str = "docs",
    *,
    mask: Iterable[Any] | None = None,
    ids: ArrayLike | None = None,
) -> Iterator[Source]:
    """Yield `docs` as a source. An iterator is spooled to a temporary folder, to be read again.

    :param name: what error messages call documents that are not in a file.
    :param mask: for each document, true or 1 where a row is a token.
    """
    if isinstance(docs, str | os.PathLike | Collection | Store):
        if mask is not None or ids is not None:
            raise InputError(f"{name}: mask and ids apply to arrays and tensors only; drop them")
        if isinstance(docs, Collection):
            yield _NamedSource(name, docs)
        else:
            yield docs if isinstance(docs, Store) else stores.open_store(docs)
        return
    if isinstance(docs, Mapping):
        if ids is not None:
            raise InputError(f"{name}: the keys of a dict are its ids; drop ids")
        docs, ids = list(docs.values()), list(docs)
    shape = tuple(getattr(docs, "shape", ()))
    if not isinstance(docs, Iterable) or (len(shape) > 1 and len(shape) != 3):
        found = f"an array of shape {shape}" if shape else type(docs).__name__
        raise InputError(
            f"{name}: expected a list of (vectors, width) arrays, a 3-D batch or a path, not "
            f"{found}; pass a single document as [document]"
        )
    is_rereadable = bool(shape) or isinstance(docs, Sequence)
    dtype = _common_type(docs) if is_rereadable else None
    if not is_rereadable:
        docs = map(_copy, docs)
    arrays = _ArraySource(name, docs, None if mask is None else _split_masks(mask), ids, dtype)
    if is_rereadable:
        yield arrays
        return
    with scratch() as folder:
        spool = folder / "spool"
        stores.write_store(arrays.batches(), spool)
        yield _NamedSource(name, stores.open_store(spool))


def store_of(docs: Documents) -> Store | None:
    """Open the store that `docs` names, or return None if `docs` is not a path or a URL."""
    return stores.open_store(docs) if isinstance(docs, str | os.PathLike) else None


def as_array(values: Any) -> np.ndarray:
    """Convert an array or a torch tensor to NumPy. It has no bfloat16, so that is widened."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    if isinstance(values, list | tuple):
        array = np.asarray(values)
        # A float vector along an axis may be typed as 0s and 1s. Other integers may be codes.
        is_axial = array.dtype.kind in "iu" and np.isin(array, (-1, 0, 1)).all()
        return array.astype(np.float64) if is_axial else array
    array = unmasked(values)
    if array.dtype.hasobject:  # Pandas reads Parquet's nested lists as arrays of rows.
        return np.array(array.tolist())
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _split_masks(mask: Iterable[Any]) -> list[np.ndarray]:
    """Return one mask for each document, even if the masks come a batch at a time."""
    return [row for item in mask for row in np.atleast_2d(as_array(item))]


def _copy(item: Any) -> Any:
    """Copy an array, since a generator may refill its buffer before the batch is written."""
    return as_array(item).copy() if hasattr(item, "shape") else item


def _common_type(docs: Iterable[Any]) -> np.dtype | None:
    """Return the widest float type of a list that mixes several, and otherwise None."""
    examples = {doc.dtype: doc for doc in docs if hasattr(doc, "dtype") and 0 not in doc.shape}
    types = [as_array(example).dtype for example in examples.values()]
    is_mixed = len(types) > 1 and all(dtype.kind == "f" for dtype in types)
    return np.result_type(*types) if is_mixed else None


@dataclass
class _NamedSource:
    """A source with the name that error messages should use for it."""

    name: str
    content: Collection | Source

    def batches(self) -> Iterator[Collection]:
        return self.content.batches()


@dataclass
class _ArraySource:
    """A source of documents that are held as one array each, and are joined a batch at a time."""

    name: str
    docs: Iterable[Any]
    masks: list[Any] | None
    ids: ArrayLike | None
    dtype: np.dtype | None

    def batches(self) -> Iterator[Collection]:
        with blaming(self.name):
            yield from self._batches()

    def _batches(self) -> Iterator[Collection]:
        ids = None if self.ids is None else checked_ids(given := id_array(self.ids), given.size)
        start = 0
        for template, arrays in self._groups():
            stop = start + len(arrays)
            if ids is not None and stop > len(ids):
                raise InputError(f"there are more documents than the {len(ids):,} ids; add ids")
            yield Collection(
                np.concatenate([template, *(array for array in arrays if len(array))]),
                [len(array) for array in arrays],
                np.arange(start, stop) if ids is None else ids[start:stop],
            )
            start = stop
        for option, own in (("ids", ids), ("masks", self.masks)):
            if own is not None and len(own) != start:
                raise InputError(
                    f"there are {len(own):,} {option} for {start:,} documents; give one each"
                )

    def _groups(self) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Yield each batch's documents, after an empty array of the collection's width and type."""
        template: np.ndarray | None = None
        group: list[np.ndarray] = []
        rows = 0
        for index, array in enumerate(self._documents()):
            if len(array):
                template = array[:0] if template is None else template
                _require_alike(index, array, template)
                if rows + len(array) > batch_rows(template.shape[1]) and rows:
                    yield template, group
                    group, rows = [], 0
            group.append(array)
            rows += len(array)
        if template is None:
            blank = np.empty((0, 0), np.float32)
            template = next((array for array in group if array.ndim == 2), blank)
        yield template, group

    def _documents(self) -> Iterator[np.ndarray]:
        """Yield each document as a checked array, with its masked rows zeroed."""
        index = 0
        masks = chain(self.masks or (), repeat(None))
        for item in self.docs:
            try:
                converted = np.asarray(as_array(item), self.dtype)
            except InputError as error:
                raise InputError(f"document {index}: {error}") from None
            except ValueError:
                raise InputError(
                    f"document {index} has rows of different widths; give it as (vectors, width)"
                ) from None
            # Encoders yield padded batches, so an item may be several documents.
            for array in converted if converted.ndim == 3 else [converted]:
                if array.ndim != 2 and array.shape != (0,):
                    raise InputError(
                        f"document {index} has shape {array.shape}; give it as (vectors, width)"
                    )
                mask = next(masks)
                yield array if mask is None else _zero_padding(index, array, mask)
                index += 1


def _require_alike(index: int, array: np.ndarray, template: np.ndarray) -> None:
    if array.shape[1] != template.shape[1]:
        raise InputError(
            f"document {index} has width {array.shape[1]}, but those before it have "
            f"{template.shape[1]}; encode all with one model"
        )
    if array.dtype.kind in "iub":
        raise not_floats(f"in document {index} the vectors are {array.dtype}")
    if array.dtype != template.dtype:
        raise InputError(
            f"document {index} is {array.dtype}, but those before it are {template.dtype}; "
            "convert all to one float type"
        )


def _zero_padding(index: int, array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if mask.shape != array.shape[:1] or not ((mask == 0) | (mask == 1)).all():
        raise InputError(
            f"the mask of document {index} must be {len(array)} values: 1 or true for a token, "
            "0 or false for padding"
        )
    tokens = array.copy()
    tokens[mask == 0] = 0
    return tokens
