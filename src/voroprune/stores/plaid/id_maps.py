"""Reads the names that PyLate and RAGatouille keep for an index's documents."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.core.strings import strings
from voroprune.io.arrays import read_json, reading
from voroprune.stores.plaid.pickles import plain_loads

_PYLATE = ("plaid_ids_to_documents_ids.pkl", "plaid_ids_to_documents_ids.sqlite")
_RAGATOUILLE = "pid_docid_map.json"


class _NumpyType:
    """Stand in for the dtype of a pickled id that came from a NumPy array."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: object) -> None:
        pass


def _numpy_scalar(kind: _NumpyType, data: bytes) -> str | int:
    if kind.code.startswith("U"):
        return data.decode("utf-32-le")
    return int.from_bytes(data, "little", signed=kind.code.startswith("i"))


_STAND_INS = {
    ("numpy", "dtype"): _NumpyType,
    ("numpy.core.multiarray", "scalar"): _numpy_scalar,
    ("numpy._core.multiarray", "scalar"): _numpy_scalar,
}


def is_pylate(folder: Path) -> bool:
    return any((folder / name).exists() for name in _PYLATE)


def is_ragatouille(folder: Path) -> bool:
    return (folder / _RAGATOUILLE).exists()


def read_names(folder: Path, has_vectors: np.ndarray) -> np.ndarray | None:
    """Return a name for each pid, if the folder has a map. Passages may share a name."""
    paths = (folder / name for name in (*_PYLATE, _RAGATOUILLE))
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        return None
    found = read_json(path) if path.suffix == ".json" else None
    with reading(path):
        if path.suffix != ".json":
            is_sqlite = path.suffix == ".sqlite"
            found = _read_sqlite(path) if is_sqlite else plain_loads(path.read_bytes(), _STAND_INS)
        if not isinstance(found, Mapping) or not all(
            isinstance(value, str | int) for pair in found.items() for value in pair
        ):
            raise ValueError("it is no map from numbers to ids")
        names = {int(pid): name for pid, name in found.items()}
    if path.name == _RAGATOUILLE and len(names) == has_vectors.sum():
        # An add after a delete leaves this map with stale pids, but still in the right order.
        in_order = (names[pid] for pid in sorted(names))
        names = dict(zip(np.flatnonzero(has_vectors).tolist(), in_order, strict=True))
    return strings([str(names.get(pid, f"deleted-{pid}")) for pid in range(len(has_vectors))])


def _read_sqlite(path: Path) -> dict[Any, Any]:
    """Read SqliteDict's table. Opened as immutable, the database gets no lock and no journal."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as db:
            rows = db.execute('SELECT key, CAST(value AS BLOB) FROM "unnamed"').fetchall()
    except sqlite3.Error as error:
        raise ValueError(str(error)) from None
    return {key: plain_loads(value or b"", _STAND_INS) for key, value in rows}
