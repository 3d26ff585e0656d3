"""Which model made a collection. Vectors of two models do not compare, even at one width."""

import filecmp
import re
from pathlib import Path

from voroprune.core.collection import Source
from voroprune.errors import InputError

MODEL = "model"
"""The metadata that names the model."""

_SNAPSHOT = re.compile(r"models--(?:[^/]+?--)?([^/]+)/snapshots/")  # in the hub's cache
_WEIGHTS = (".safetensors", ".bin")


def recorded_model(source: Source) -> str | None:
    """The name or the path that an index or a file gives for its model."""
    recorded = getattr(source, "model", None) or next(source.batches()).metadata
    name = recorded.get(MODEL)
    if name is not None and getattr(name, "size", 0) == 1:
        name = name.item()
    name = name.decode(errors="replace") if isinstance(name, bytes) else name
    return name if isinstance(name, str) and name else None


def require_same_model(first: str | None, second: str | None, place: str, what: str) -> None:
    """Refuse two names that stand for different models. A missing name passes.

    :param first: the model of the documents.
    :param second: that of `what`, such as "the queries", which was read from `place`.
    """
    if first and second and not _are_same(first, second):
        raise InputError(
            f"{place}: the model of {what} is {second!r}, and that of the documents {first!r}; "
            "encode both with one model, under one name"
        )


def _are_same(first: str, second: str) -> bool:
    """A model is downloaded, moved and published again, but tends to keep its last name."""
    if first == second:
        return True
    weights, others = _weights(first), _weights(second)
    if weights and weights.keys() == others.keys():
        return all(filecmp.cmp(weights[name], others[name], shallow=False) for name in weights)
    return _last_name(first) == _last_name(second)


def _weights(name: str) -> dict[str, Path]:
    """The files of weights, if the name is that of a folder on this machine."""
    try:
        return {file.name: file for file in Path(name).iterdir() if file.suffix in _WEIGHTS}
    except (OSError, ValueError):
        return {}


def _last_name(name: str) -> str:
    name = name.replace("\\", "/").rstrip("/").casefold()
    snapshot = _SNAPSHOT.search(name)
    return snapshot[1] if snapshot else name.rpartition("/")[2]
