"""Turns the user's choice of a method and its options into checked `Settings`."""

import os
from collections.abc import Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.documents.files import read
from voroprune.documents.inputs import as_array
from voroprune.errors import InputError, require_whole
from voroprune.io.arrays import read_npy
from voroprune.io.paths import PathLike, as_path
from voroprune.io.texts import read_words
from voroprune.methods import DEFAULT, METHODS, MethodLike, find_method, name_of
from voroprune.methods.base import Settings

MAX_PROBES = 1 << 22
_COMMON = ("seed", "protect")
_NEUTRAL = {"relu": False, "step_size": 1}  # these ask for nothing, so they suit any method


def read_options(**given: Any) -> dict[str, Any]:
    """Drop the options that are None, and read those that may name a file."""
    readers = {"probes": _read_probes, "stopwords": _read_stopwords}
    chosen = {name: value for name, value in given.items() if value is not None}
    return {
        name: readers[name](value) if name in readers else value for name, value in chosen.items()
    }


def settings_for(method: MethodLike | None, options: Mapping[str, Any]) -> Settings:
    """Check the options against the method, and fill in its defaults."""
    method = DEFAULT if method is None else method
    kind, name = find_method(method), name_of(method)
    own = dict(kind.options)
    for option, value in options.items():
        if option in own:
            own[option] = value
        elif option not in _COMMON and not _is_neutral(option, value):
            raise InputError(
                f"{option} does not apply to the method {name!r}; drop it, or choose another method"
            )
    common = {option: options.get(option, 0) for option in _COMMON}
    for option, value in common.items():
        require_whole(option, value, 0)
    kind.check_options(own)
    return Settings(name, options=own, kind=kind, **common)


def settings_for_each(
    methods: Sequence[MethodLike | None], options: Mapping[str, Any]
) -> list[Settings]:
    """Give each method the options that it has. One that no method has is an error."""
    kinds = [find_method(method or DEFAULT) for method in methods]
    known = {option for kind in kinds for option in kind.options}
    has_counts = any(str(method).startswith("voronoi") for method in methods)
    each = []
    for method, kind in zip(methods, kinds, strict=True):
        own = {o: value for o, value in options.items() if o in kind.options or o not in known}
        if kind.takes_queries and has_counts and isinstance(own.get("probes"), int):
            del own["probes"]  # to refit, probes are a query log and never a count
        each.append(settings_for(method, own))
    return each


def stored_settings(
    fields: Mapping[str, Any], arrays: dict[str, np.ndarray], method: MethodLike | None = None
) -> Settings:
    """Read the settings of a ranking or a profile. Its `probes` are taken out of `arrays`.

    :param method: the outside method that the user named. A file alone never causes an import.
    """
    options: dict[str, Any] = dict(fields)
    options |= {"probes": arrays.pop("probes")} if "probes" in arrays else {}
    if any(isinstance(options.get(name), str) for name in ("probes", "stopwords")):
        raise InputError("its settings are damaged; make it again")  # they would be read as paths
    name = str(options.pop("method"))
    if name in METHODS:
        return settings_for(name, read_options(**options))
    if method is not None and name_of(method) == name:
        return settings_for(method, options)
    return Settings(name, options.pop("seed"), options.pop("protect"), options)


def require_agreement(given: Mapping[str, Any], recorded: Mapping[str, Any], owner: str) -> None:
    """Refuse an option that a ranking or a profile has already settled in another way."""
    for option, value in given.items():
        settled = recorded.get(option, _NEUTRAL.get(option))
        if not np.array_equal(name_of(value) if option == "method" else value, settled):
            raise InputError(
                f"the {owner} was made with another {option} setting; drop that option"
            )


def _is_neutral(option: str, value: Any) -> bool:
    return option in _NEUTRAL and np.array_equal(value, _NEUTRAL[option])


def _read_probes(probes: Any) -> int | np.ndarray:
    """Return a count, or an (n, d) array from an array, a .npy file or a collection of queries."""
    if isinstance(probes, Number):
        require_whole("probes", probes, 1, MAX_PROBES)
        return int(probes)  # type: ignore[call-overload]
    is_path = isinstance(probes, str | os.PathLike)
    name = str(probes) if is_path else "probes"
    if is_path and Path(probes).suffix.lower() == ".npy":
        probes = read_npy(as_path(probes))
    if len(getattr(probes, "shape", "")) == 2 or (
        isinstance(probes, list) and probes and np.ndim(probes[0]) == 1
    ):
        matrix = np.array(as_array(probes))
    else:
        matrix = read(probes).without_padding().vectors
    if matrix.dtype.kind not in "fiu" or not np.isfinite(matrix).all() or not matrix.any():
        raise InputError(f"{name}: the probes must be finite numbers, and not all zero")
    require_whole("the number of probes", len(matrix), 1, MAX_PROBES)
    return matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)


def _read_stopwords(words: PathLike | Sequence[str]) -> list[str]:
    if isinstance(words, str | os.PathLike):
        return read_words(as_path(words))
    if not len(words):
        raise InputError("stopwords is empty; give some words, or drop it for the English list")
    return sorted({str(word).lower() for word in words})
