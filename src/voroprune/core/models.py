"""Checks which model made a collection, since vectors of two models cannot be compared."""

import filecmp
import re
from pathlib import Path

from voroprune.core.collection import Source
from voroprune.errors import InputError

MODEL = "model"
"""This metadata names the model."""

# This finds the model's name in a path into the Hugging Face cache.
_SNAPSHOT = re.compile(r"models--(?:[^/]+?--)?([^/]+)/snapshots/")
_WEIGHTS = (".safetensors", ".bin")


def recorded_model(source: Source) -> str | None:
    """Return the name or path that an index or a file records for its model, if any."""
    recorded = getattr(source, "model", None) or next(source.batches()).metadata
    name = recorded.get(MODEL)
    if name is not None and getattr(name, "size", 0) == 1:
        name = name.item()
    name = name.decode(errors="replace") if isinstance(name, bytes) else name
    return name if isinstance(name, str) and name else None


def require_same_model(first: str | None, second: str | None, place: str, what: str) -> None:
    """Refuse two names that stand for different models. A missing name passes.

    :param first: the model of the documents.
    :param second: the model of `what`, such as "the queries", which was read from `place`.
    """
    if first and second and not _are_same_model(first, second):
        raise InputError(
            f"{place}: the model of {what} is {second!r}, and that of the documents {first!r}; "
            "encode both with one model, under one name"
        )


def _are_same_model(first: str, second: str) -> bool:
    """Compare the weights if both models are local, and else the last parts of their names.

    A model gets downloaded, moved and published again, but tends to keep that last part.
    """
    if first == second:
        return True
    weights, others = _weight_files(first), _weight_files(second)
    if weights and weights.keys() == others.keys():
        return all(filecmp.cmp(weights[name], others[name], shallow=False) for name in weights)
    return _base_name(first) == _base_name(second)


def _weight_files(name: str) -> dict[str, Path]:
    """Return the weight files by file name, if `name` is a folder on this machine."""
    try:
        return {file.name: file for file in Path(name).iterdir() if file.suffix in _WEIGHTS}
    except (OSError, ValueError):
        return {}


def _base_name(name: str) -> str:
    name = name.replace("\\", "/").rstrip("/").casefold()
    snapshot = _SNAPSHOT.search(name)
    return snapshot[1] if snapshot else name.rpartition("/")[2]
