"""What a collection's settings mean to voroprune, and the note that it keeps among them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from qdrant_client import models

from voroprune.codecs.base import Floats
from voroprune.errors import InputError

NOTE = "voroprune"
"""This key of a collection's metadata holds `incomplete`, or else `vector` and `record`."""

METRICS = {models.Distance.COSINE: "cosine", models.Distance.DOT: "dot"}

_TURBO_BITS = {models.Datatype.TURBO4: 4, models.Datatype.TURBO8: 8, models.Datatype.TURBO16: 16}


class Point(NamedTuple):
    """A point from a server or a local folder. An unnamed vector has the name ''."""

    id: int | str
    vectors: dict[str, Any]
    payload: dict[str, Any]
    shard_key: Any

    @staticmethod
    def of(id_: int | str, vector: Any, payload: Any = None, shard_key: Any = None) -> "Point":
        vectors = vector if isinstance(vector, dict) else {"": vector} if vector else {}
        return Point(id_, vectors, payload or {}, shard_key)

    @property
    def size(self) -> int:
        """The number of floats in its dense vectors."""
        dense = [vector for vector in self.vectors.values() if vector and isinstance(vector, list)]
        return sum(len(vector) * np.size(vector[0]) for vector in dense)


@dataclass(frozen=True)
class Turbo(Floats):
    """Floats that the server quantises to a few bits each, with one float for a vector's scale."""

    bits: int

    def row_bytes(self, width: int, dtype: np.dtype) -> int:
        return -(-width * self.bits // 8) + 4


def codec_of(params: models.VectorParams | None, is_server: bool) -> Floats:
    """Return the codec of a multivector. Local mode records a datatype but does not apply it."""
    datatype = params.datatype if params and is_server else None
    if datatype in _TURBO_BITS:
        return Turbo(np.dtype(np.float32), _TURBO_BITS[datatype])
    return Floats(np.dtype(np.float16 if datatype == models.Datatype.FLOAT16 else np.float32))


def settings_of(info: models.CollectionInfo) -> models.CreateCollection:
    """Return the settings that would create a collection like this one."""
    config = info.config.model_dump(exclude_none=True)
    config |= config.pop("params") | {"optimizers_config": config.pop("optimizer_config", None)}
    known = models.CreateCollection.model_fields
    return models.CreateCollection(**{key: value for key, value in config.items() if key in known})


def strict_mode(config: models.CollectionConfig) -> Any:
    """Return the limits that are in force, which are none unless strict mode is on."""
    strict = config.strict_mode_config
    return strict if strict and strict.enabled else models.StrictModeConfig()


def note_in(config: models.CollectionConfig | models.CreateCollection) -> dict[str, Any]:
    note = (config.metadata or {}).get(NOTE)
    return note if isinstance(note, dict) else {}


def multivector(
    settings: models.CreateCollection, field: str | None
) -> tuple[str, models.VectorParams]:
    """Choose the multivector that is named, or the only one, or the one that voroprune wrote."""
    named = settings.vectors if isinstance(settings.vectors, dict) else {"": settings.vectors}
    found = {name: params for name, params in named.items() if params and params.multivector_config}
    if not found:
        raise InputError("none of its vectors is a multivector; check the collection")
    if field is None:
        field = next(iter(found)) if len(found) == 1 else note_in(settings).get("vector")
    if not isinstance(field, str) or field not in found:
        raise InputError(f"its multivectors are {list(found)}; choose one by adding '#NAME'")
    params = found[field]
    if params.distance not in METRICS or params.datatype == models.Datatype.UINT8:
        raise InputError(
            "only floats under the distance Cosine or Dot can be read, as MaxSim needs"
        )
    return field, params
