"""Arrays of strings that waste little memory.

NumPy's fixed-width type pads every entry to the longest. Where a few entries are far longer than
the rest, its variable-width type is used instead. NumPy can save that type only as a pickle, so it
is stored as a JSON list in an array of bytes.
"""

import json
from collections.abc import Mapping, Sequence

import numpy as np

JSON = ".strings.json"
"""This suffix ends the name of an array that is stored as JSON."""

VARYING = np.dtypes.StringDType()
# Padding is wasteful if the longest entry has over 8 times the mean length and 64 characters.
_MOST_PADDING, _NEGLIGIBLE = 8, 64


def strings(values: Sequence[str]) -> np.ndarray:
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    return np.array(values, VARYING if _is_wasteful(lengths) else str)


def as_text(ids: np.ndarray) -> np.ndarray:
    """Return ids as strings, so that ids of any type can be compared."""
    return ids.astype(VARYING, copy=False)


def compact(array: np.ndarray) -> np.ndarray:
    """Return the array in the string type that suits it. Other arrays pass unchanged."""
    return joined([array]) if _is_wide(array) else array


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate arrays of any type, choosing the string type that suits the result."""
    if any(map(_is_wide, arrays)) and all(array.dtype.kind in "UT" for array in arrays):
        lengths = np.concatenate([np.strings.str_len(array) for array in arrays])
        if _is_wasteful(lengths) or any(array.dtype == VARYING for array in arrays):
            return np.concatenate([*map(as_text, arrays)])
        return np.concatenate(arrays, dtype=f"U{lengths.max(initial=1)}", casting="unsafe")
    return np.concatenate(arrays)


def storable(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays with variable-width strings as JSON, so that `np.save` can write them."""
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
