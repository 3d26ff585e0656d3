"""Checks the user's settings, and saves them with rankings and profiles."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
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
from voroprune.methods import DEFAULT, EFFORTS, NORMS, method_named
from voroprune.methods.base import Settings
from voroprune.pipeline.budget import Budget

MAX_PROBES = 1 << 22
MAX_BEAM_WIDTH = 1024


def checked_settings(settings: Settings) -> Settings:
    """The settings with their method named. An option that the method lacks is an error."""
    name = DEFAULT if settings.method is None else settings.method
    applicable = ("method", "seed", "protect", *method_named(name).options)
    for option in _chosen(settings):
        if option not in applicable:
            raise InputError(
                f"{option} does not apply to the method {name!r}; drop it, or choose another method"
            )
    require_whole("seed", settings.seed, 0)
    require_whole("protect", settings.protect, 0)
    require_whole("step_size", settings.step_size, 1, 1 << 31)
    if settings.beam_width is not None:
        require_whole("beam_width", settings.beam_width, 1, MAX_BEAM_WIDTH)
    for option, choices in (("norms", NORMS), ("effort", EFFORTS)):
        if (value := getattr(settings, option)) not in (None, *choices):
            raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}")
    return replace(settings, method=name)


def for_each_method(settings: Settings, names: Sequence[str | None]) -> list[Settings]:
    """Each method with the options that it has. One that no method has is an error."""
    options = [set(method_named(name or DEFAULT).options) for name in names]
    unset = [{o: getattr(Settings, o) for o in set().union(*options) - own} for own in options]
    pairs = zip(names, unset, strict=True)
    each = [replace(settings, method=name, **defaults) for name, defaults in pairs]
    if isinstance(settings.probes, int) and any(str(name).startswith("voronoi") for name in names):
        # To refit, probes are a query log and never a count.
        each = [replace(s, probes=None) if (s.method or DEFAULT) == "refit" else s for s in each]
    return list(map(checked_settings, each))


def read_probes(probes: Any) -> int | np.ndarray | None:
    """A count, or an (n, d) array from an array, a .npy file or a collection of queries."""
    if probes is None:
        return None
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


def read_stopwords(words: PathLike | Sequence[str] | None) -> list[str] | None:
    if isinstance(words, str | os.PathLike):
        return read_words(as_path(words))
    if words is not None and not len(words):
        raise InputError("stopwords is empty; give some words, or drop it for the English list")
    return None if words is None else sorted({str(word).lower() for word in words})


def require_agreement(given: Mapping[str, Any], recorded: Settings | Budget, owner: str) -> None:
    """Refuse an option that a ranking or a profile has already settled in another way."""
    for option, value in given.items():
        if not np.array_equal(value, getattr(recorded, option)):
            raise InputError(
                f"the {owner} was made with another {option} setting; drop that option"
            )


def to_record(settings: Settings) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The settings as JSON fields and arrays."""
    if isinstance(settings.probes, np.ndarray):
        return vars(replace(settings, probes=None)), {"probes": settings.probes}
    return vars(settings), {}


def from_record(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> Settings:
    probes, words = arrays.pop("probes", record["probes"]), record.get("stopwords")
    if isinstance(probes, str) or isinstance(words, str):  # which would be read as paths
        raise InputError("its settings are damaged; make it again")
    probes, words = read_probes(probes), read_stopwords(words)
    return checked_settings(replace(Settings(**record), probes=probes, stopwords=words))


def _chosen(options: Settings) -> list[str]:
    """The options that are not at their defaults."""
    return [
        field.name
        for field in fields(options)
        if not np.array_equal(getattr(options, field.name), field.default)  # type: ignore[arg-type]
    ]
