"""Tells from a URL, a name or a folder's content which kind of store is meant."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from voroprune.io.paths import PathLike, as_path, is_url

_PLAID_SIGNS = ("centroids.pt", "doclens.0.json", "ivf.npy", "plan.json", "fast_plaid_index")


class Address(NamedTuple):
    """The kind of a store, and where it is.

    :param kind: `qdrant`, `lancedb`, `objects`, `plaid`, or `files` for all else.
    :param field: the name of a database's multivector, which follows a `#` in its address.
    """

    kind: str
    place: str
    field: str | None = None


def address_of(given: PathLike, name: str = "a path") -> Address:
    """Parse a user's path or URL, looking into a folder to tell what it holds."""
    if is_url(given) and str(given).startswith("file:"):
        from urllib.request import url2pathname

        given = url2pathname(urlsplit(str(given)).path)
    text = str(given if is_url(given) else as_path(given, name))
    head, mark, field = text.rpartition("#")
    if mark and (is_url(text) or not Path(text).exists()):
        address = _detect_kind(head)
        if address.kind in ("qdrant", "lancedb"):
            return address._replace(field=field)
    return _detect_kind(text)


def local_path(given: object) -> object:
    """Return the file or folder that an input's address names, or else the input itself."""
    if not isinstance(given, str | os.PathLike):
        return given
    address = address_of(given)
    if address.kind in ("qdrant", "lancedb") and not is_url(address.place):
        # Name the only collection of a database's folder, so that a new one may go beside it.
        inner = [
            *Path(address.place).glob("*.lance"),
            *Path(address.place).glob("collection/[!.]*"),
        ]
        return inner[0] if len(inner) == 1 else address.place
    return address.place


def qdrant_folder(path: Path) -> tuple[Path, str | None]:
    """Split a path into the storage folder and, if it ends in collection/NAME, that name."""
    return (path.parent.parent, path.name) if path.parent.name == "collection" else (path, None)


def _detect_kind(text: str) -> Address:
    if is_url(text):
        return Address("qdrant" if text.lower().startswith("http") else "objects", text)
    if text.startswith("qdrant:"):
        return Address("qdrant", str(as_path(text.removeprefix("qdrant:"))))
    path = Path(text)
    if path.suffix.lower() in (".npz", ".parquet") or (path / "vectors.npy").exists():
        return Address("files", text)
    storage = qdrant_folder(path)[0]
    if (storage / "meta.json").is_file() and (storage / "collection").is_dir():
        return Address("qdrant", text)
    if ".lance" in (path.suffix, path.resolve().suffix) or any(path.glob("*.lance/_versions")):
        return Address("lancedb", text)
    is_plaid = any((path / name).exists() for name in _PLAID_SIGNS)
    return Address("plaid" if is_plaid else "files", text)
