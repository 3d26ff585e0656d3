"""The file format of rankings, profiles and records: a .npz of plain arrays with a JSON header."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.errors import InputError
from voroprune.io.arrays import ArrayReader, open_arrays
from voroprune.io.atomic import staged
from voroprune.io.paths import PathLike, as_path
from voroprune.io.privacy import Privacy

_HEADER = "voroprune"


def save_versioned(
    path: PathLike,
    kind: str,
    version: int,
    fields: Mapping[str, Any],
    arrays: Mapping[str, Any],
    overwrite: bool,
    privacy: Privacy | None = None,
) -> None:
    with staged(as_path(path), overwrite, privacy=privacy) as new, new.open("wb") as file:
        np.savez(file, **_with_header(kind, version, fields, arrays))


def packed(kind: str, version: int, fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    """Return the bytes of a compressed file in this format."""
    np.savez_compressed(file := io.BytesIO(), **_with_header(kind, version, fields, arrays))
    return file.getvalue()


def kind_of(path: Path) -> str | None:
    """Return the kind in a .npz file's header, such as `ranking`, or None if it has none."""
    with open_arrays(path) as arrays:
        return _pop_header(arrays).get("kind")


@contextmanager
def open_versioned(
    path: PathLike, kind: str, newest: int, content: bytes | None = None
) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Yield the header and the arrays. If the block finds a part missing, that counts as damage."""
    if content is None and not as_path(path).is_file():
        raise InputError(f"{path}: no such file; give the path of a {kind}")
    with open_arrays(as_path(path), content) as arrays:
        try:
            header = _pop_header(arrays)
            if header.get("kind") != kind:
                raise InputError(f"this is not a {kind}; give a file that voroprune saved as one")
            if header["version"] > newest:
                raise InputError(
                    f"the {kind} has format {header['version']}, and this voroprune reads up to "
                    f"{newest}; upgrade voroprune"
                )
            yield header, {name: array.whole() for name, array in arrays.items()}
        except (KeyError, TypeError, AttributeError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"the {kind} is damaged ({fault}); make it again") from None


def _with_header(
    kind: str, version: int, fields: Mapping[str, Any], arrays: Mapping[str, Any]
) -> dict[str, Any]:
    header = json.dumps({"kind": kind, "version": version, **fields}, default=np.generic.item)
    return {_HEADER: np.array(header), **arrays}


def _pop_header(arrays: dict[str, ArrayReader]) -> dict[str, Any]:
    header = json.loads(str(arrays.pop(_HEADER).whole())) if _HEADER in arrays else {}
    return header if isinstance(header, dict) else {}
