"""Arrays of text. NumPy's usual type gives every entry the room of the longest.

So where a few entries are far longer than the rest, the type of varying width is used. That has no
form on disk without a pickle, and is stored as a JSON list in an array of bytes.
"""

import json
from collections.abc import Mapping, Sequence

import numpy as np

JSON = ".strings.json"
"""Ends the name of such an array of bytes."""

VARYING = np.dtypes.StringDType()
_MOST_PADDING, _NEGLIGIBLE = 8, 64  # times the characters; characters in an entry


def strings(values: Sequence[str]) -> np.ndarray:
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    return np.array(values, VARYING if _is_wasteful(lengths) else str)


def as_text(ids: np.ndarray) -> np.ndarray:
    """For comparing ids of any type."""
    return ids.astype(VARYING, copy=False)


def compact(array: np.ndarray) -> np.ndarray:
    return joined([array]) if _is_wide(array) else array


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """`np.concatenate`, for arrays of any type."""
    if any(map(_is_wide, arrays)) and all(array.dtype.kind in "UT" for array in arrays):
        lengths = np.concatenate([np.strings.str_len(array) for array in arrays])
        if _is_wasteful(lengths) or any(array.dtype == VARYING for array in arrays):
            return np.concatenate([*map(as_text, arrays)])
        return np.concatenate(arrays, dtype=f"U{lengths.max(initial=1)}", casting="unsafe")
    return np.concatenate(arrays)


def storable(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The same arrays, as `np.save` can write them."""
    stored = {}
    for name, array in arrays.items():
        if array.dtype == VARYING:
            name, array = name + JSON, np.frombuffer(json.dumps(array.tolist()).encode(), np.uint8)
        stored[name] = array
    return stored


def _is_wide(array: np.ndarray) -> bool:
    return array.ndim == 1 and array.dtype.kind == "U" and array.itemsize > 4 * _NEGLIGIBLE


def _is_wasteful(lengths: np.ndarray) -> bool:
    return len(lengths) > 0 and lengths.max() > max(_NEGLIGIBLE, _MOST_PADDING * lengths.mean())
