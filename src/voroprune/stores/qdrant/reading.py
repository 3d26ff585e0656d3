"""Points as documents. A run reads its source several times, so they are fetched once and kept."""

import json
import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from qdrant_client import QdrantClient, models
from xxhash import xxh3_128

from voroprune import progress
from voroprune.collection import BATCH_VALUES, Collection
from voroprune.errors import InputError, blaming, one_line
from voroprune.paths import files_below, is_url
from voroprune.stores.address import Address, qdrant_folder
from voroprune.stores.base import Block, Store
from voroprune.stores.parquet import ParquetStore, write_parquet
from voroprune.stores.qdrant.connection import (
    Server,
    directly,
    private_client,
    read_meta,
    settings_of,
)

PAYLOAD = "payload"
"""The column with each point's payload, as JSON."""

REST = "qdrant_point"
"""The column with each point's other vectors and its shard key, as JSON."""

_METRICS = {models.Distance.COSINE: "cosine", models.Distance.DOT: "dot"}
_FIRST_PAGE, _LARGEST_PAGE = 8, 1024


class QdrantStore(Store):
    format = "qdrant"
    own_data = (PAYLOAD, REST)

    def __init__(self, address: Address) -> None:
        self.server = Server(address.place) if is_url(address.place) else None
        if self.server:
            self.name, self.path = self.server.name, None
            self.collection = self.server.resolved() or ""
            if not self.collection:
                raise InputError(f"{self.name}: there is no such collection; check its name")
            info = self.server.call(self.server.client.get_collection, self.collection)
            self.settings = settings_of(info)
            schemas = info.payload_schema.items()
            self.payload_indexes = {key: index.params or index.data_type for key, index in schemas}
        else:
            self._open_local(*qdrant_folder(Path(address.place)))
        with blaming(self.name):
            self.field, self.params = _multivector(self.settings, address.field)
        self.metric = _METRICS[self.params.distance]
        self.dtype = np.dtype("f2" if self.params.datatype == models.Datatype.FLOAT16 else "f4")
        self._digest = xxh3_128()
        self._has_numbers = True

    def blocks(self, numbers: np.ndarray | None = None) -> Iterator[Block]:
        for first, block in self._snapshot.blocks(numbers):
            yield first, block.replaced(ids=block.ids.astype("u8")) if self._has_numbers else block

    def sizes(self) -> np.ndarray:
        return self._snapshot.sizes()

    def shards(self) -> list[np.ndarray]:
        return self._snapshot.shards()

    def stamp(self) -> object:
        return self._snapshot.disk_bytes(), self._digest.hexdigest()

    def _open_local(self, folder: Path, collection: str | None) -> None:
        meta = read_meta(folder)
        names = list(meta["collections"])
        collection = meta.get("aliases", {}).get(collection, collection)
        if collection is None and len(names) == 1:
            collection = names[0]
        if collection not in names or Path(str(collection)).name != collection:
            raise InputError(
                f"{folder}: its collections are {names}; name one as {folder}/collection/NAME"
            )
        self.collection = str(collection)
        self.path = folder / "collection" / self.collection
        self.name, self.files = str(self.path), files_below(self.path)
        if not (self.path / "storage.sqlite").is_file():
            raise InputError(
                f"{self.path / 'storage.sqlite'}: it is missing; copy the folder again"
            )
        try:
            config = meta["collections"][collection] | {"init_from": None}
            self.settings = models.CreateCollection(
                **{key: value for key, value in config.items() if value is not None}
            )
            texts = meta.get("text_indexes", {}).get(collection, {}).items()
            self.payload_indexes = {key: models.TextIndexParams(**params) for key, params in texts}
        except (ValueError, TypeError) as error:
            raise InputError(f"{folder / 'meta.json'}: damaged ({one_line(error)})") from None

    @cached_property
    def _snapshot(self) -> ParquetStore:
        scratch = Path(tempfile.mkdtemp(prefix="voroprune-"))
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)

        def save(client: QdrantClient, call: Callable[..., Any]) -> None:
            pages = progress.counted(self._pages(client, call), "Fetching")
            write_parquet(pages, scratch / "points.parquet")

        if self.server:
            save(self.server.client, self.server.call)
        elif self.path:
            with closing(private_client(self.path.parents[1], self.collection, scratch)) as client:
                save(client, directly)
        return ParquetStore(str(scratch / "points.parquet"))

    def _pages(self, client: QdrantClient, call: Callable[..., Any]) -> Iterator[Collection]:
        strict = self.settings.strict_mode_config
        most = min(_LARGEST_PAGE, (strict and strict.enabled and strict.max_query_limit) or 1 << 30)
        limit, offset = _FIRST_PAGE, None
        while True:
            options = {"limit": min(limit, most), "offset": offset, "with_vectors": True}
            points, offset = call(client.scroll, self.collection, with_payload=True, **options)
            yield (page := self._documents(points))
            if offset is None:
                return
            limit = min(2 * limit, 1 + len(page) * BATCH_VALUES // max(1, page.vectors.size))

    def _documents(self, points: list[models.Record]) -> Collection:
        documents, ids, payloads, rests = [np.empty((0, self.params.size), self.dtype)], [], [], []
        for point in points:
            vectors = dict(point.vector) if isinstance(point.vector, dict) else {"": point.vector}
            rows = vectors.pop(self.field, None) or []
            documents.append(np.array(rows, self.dtype).reshape(-1, self.params.size))
            name = (point.payload or {}).get("id")
            is_hashed = isinstance(name, str | int) and point_id(name) == point.id
            ids.append(str(name if is_hashed else point.id))
            payloads.append(json.dumps(point.payload or {}, default=str))
            rest = {"vectors": vectors, "shard_key": point.shard_key}
            rests.append(json.dumps(rest, default=lambda sparse: sparse.model_dump()))
        self._has_numbers &= all(isinstance(point.id, int) for point in points)
        columns = {PAYLOAD: pa.array(payloads, pa.string()), REST: pa.array(rests, pa.string())}
        lengths = [len(document) for document in documents[1:]]
        page = Collection(np.concatenate(documents), lengths, None, None, columns)
        page.ids = np.array(ids, str)
        self._digest.update(json.dumps([ids, payloads, rests, lengths]).encode())
        self._digest.update(page.vectors.tobytes())
        return page


def point_id(name: int | str) -> int | str:
    """Qdrant takes only unsigned integers and UUIDs, so any other id is hashed into a UUID."""
    if re.fullmatch(r"0|[1-9][0-9]{0,19}", str(name)) and int(name) < 1 << 64:
        return int(name)
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", str(name)):
        return str(name)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(name)))


def _multivector(
    settings: models.CreateCollection, field: str | None
) -> tuple[str, models.VectorParams]:
    named = settings.vectors if isinstance(settings.vectors, dict) else {"": settings.vectors}
    found = {name: params for name, params in named.items() if params and params.multivector_config}
    if not found:
        raise InputError("none of its vectors is a multivector; check the collection")
    if field is None and len(found) == 1:
        field = next(iter(found))
    if field is None or field not in found:
        raise InputError(f"its multivectors are {list(found)}; choose one by adding '#NAME'")
    params = found[field]
    if params.distance not in _METRICS or params.datatype == models.Datatype.UINT8:
        raise InputError(
            "only floats under the distance Cosine or Dot can be read, as MaxSim needs"
        )
    return field, params
