"""Reads the files of local mode without a client, which would lock them and load every point."""

import base64
import datetime
import decimal
import io
import pickle
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from voroprune.errors import InputError, one_line
from voroprune.io.arrays import read_json
from voroprune.stores.qdrant.settings import Point

POINTS = "storage.sqlite"

# Clients before 1.20 stored such values in a payload as they were given.
_TIMES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone)
_VALUES = {
    (kind.__module__, kind.__name__): kind
    for kind in (*_TIMES, decimal.Decimal, uuid.UUID, set, frozenset)
}


class _Fields(dict):
    """Stand in for any of the client's pickled models."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(state["__dict__"])


class _Unpickler(pickle.Unpickler):
    """Unpickle a point, refusing everything but plain values and the client's models."""

    def find_class(self, module: str, name: str) -> type:
        if module == "qdrant_client.http.models.models":
            return _Fields
        if (module, name) not in _VALUES:
            raise pickle.UnpicklingError(f"a pickle in it would run {module}.{name}")
        return _VALUES[module, name]


def read_meta(folder: Path) -> dict[str, Any]:
    """Read a local folder's list of collections, with their settings."""
    meta = read_json(folder / "meta.json")
    if not isinstance(meta, dict) or not isinstance(meta.get("collections"), dict):
        raise InputError(f"{folder / 'meta.json'}: it lists no collections; copy the folder again")
    return meta


def stored_points(collection: Path) -> Iterator[Point]:
    """Yield points in scroll order. One query per point leaves an open client free to write."""
    file = collection / POINTS
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
            # An old client may have left one point in several rows, of which the last counts.
            rows = database.execute("SELECT id FROM points ORDER BY rowid").fetchall()
            keys = {_point_id(_unpickle(base64.b64decode(key))): key for (key,) in rows}
            for id_ in sorted(keys, key=lambda id_: (isinstance(id_, str), id_)):
                found = database.execute("SELECT point FROM points WHERE id = ?", [keys[id_]])
                for (content,) in found.fetchall():
                    fields = _unpickle(content)
                    yield Point.of(id_, fields["vector"], fields.get("payload"))
    except Exception as error:  # SQLite and the unpickler raise many kinds of error at damage.
        raise InputError(
            f"{file}: unreadable ({one_line(error)}); copy it again, or upsert its points again "
            "with a current client"
        ) from None


def _unpickle(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


def _point_id(key: object) -> int | str:
    if isinstance(key, int):
        return key
    with suppress(ValueError):
        return str(uuid.UUID(str(key)))
    return str(key)
