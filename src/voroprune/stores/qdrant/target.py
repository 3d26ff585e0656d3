"""What both kinds of target share: the settings of a new collection, and documents as points."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from qdrant_client import models

from voroprune.core.collection import POSITIONS, Collection
from voroprune.errors import InputError
from voroprune.io.paths import is_url
from voroprune.stores.address import Address
from voroprune.stores.arrow import to_record_batch
from voroprune.stores.base import Target
from voroprune.stores.qdrant.reading import PAYLOAD, REST, QdrantStore, as_json, point_id
from voroprune.stores.qdrant.settings import NOTE, codec_of

REQUEST_BYTES = 8 << 20
"""A request is at most a quarter of what a server takes by default."""

MOST_POINTS = 1024

_MOST_VALUES = (1 << 20) - 1  # A server takes this many floats in one multivector.
_VALUE_BYTES = 24  # A float takes about this many bytes in JSON.
_RENAMED = {"vectors": "vectors_config", "sparse_vectors": "sparse_vectors_config"}


class QdrantTarget(Target):
    """A new collection with the settings of `model`, or without one scored by dot product."""

    # Every request for the settings also brings the record, so it is kept within 1 MB.
    most_marks, record_growth = 80_000, 4 / 3

    _collection: str

    def __init__(self, address: Address, model: QdrantStore | None) -> None:
        if model and address.field not in (None, model.field):
            raise InputError(f"the target keeps the source's vectors; drop '#{address.field}'")
        self._model, self._is_server = model, is_url(address.place)
        self._field = model.field if model else address.field or ""
        self._indexes = model.payload_indexes if model else {}
        self.codec = codec_of(model.params if model else None, self._is_server)
        self.metric = model.metric if model else "dot"

    def how_to_add(self) -> str:
        vector = f"{{{self._field!r}: v.tolist()}}" if self._field else "v.tolist()"
        is_sharded = self._model and self._model.settings.sharding_method == "custom"
        key = ", shard_key_selector=key" if is_sharded and self._is_server else ""
        return (
            f"client.upsert({self._collection!r}, [models.PointStruct(id=i, vector={vector}) "
            f"for i, v in zip(ids, {self.later})]{key})"
        )

    def _settings(self, width: int, note: dict[str, str]) -> dict[str, Any]:
        """Return the arguments of `create_collection`, with `note` in place of the source's."""
        params = models.VectorParams(
            size=max(1, width),
            distance=models.Distance.DOT,
            multivector_config=models.MultiVectorConfig(comparator="max_sim"),
        )
        plain = models.CreateCollection(vectors={self._field: params} if self._field else params)
        settings = self._model.settings if self._model else plain
        given = {_RENAMED.get(key, key): value for key, value in settings if value is not None}
        return given | {"metadata": (settings.metadata or {}) | {NOTE: note}}

    def _whole(self, record: bytes) -> dict[str, Any]:
        """Return the metadata to set once every point is there."""
        return {NOTE: {"vector": self._field, "record": base64.b64encode(record).decode()}}

    def _requests(
        self, batches: Iterable[Collection], most: int = MOST_POINTS
    ) -> Iterator[tuple[Any, list[models.PointStruct]]]:
        return _in_requests((point for batch in batches for point in self._points(batch)), most)

    def _points(self, batch: Collection) -> Iterator[tuple[Any, models.PointStruct, int]]:
        """Yield each document's shard key, its point, and roughly its bytes in a request."""
        batch = batch.without_padding()
        token_data = {name: data for name, data in batch.token_data.items() if name != POSITIONS}
        records = to_record_batch(batch.replaced(token_data=token_data, members=None))
        for document, row in zip(batch, records.drop_columns("vectors").to_pylist(), strict=True):
            text = json.dumps(row, default=as_json)
            payload = json.loads(text)
            name, vectors, key = payload.pop("id"), {}, None
            if REST in payload:
                rest = json.loads(payload.pop(REST))
                payload |= json.loads(payload.pop(PAYLOAD))
                if self._model:
                    vectors, key = rest["vectors"], rest["shard_key"] if self._is_server else None
                elif rest["vectors"]:
                    raise InputError(
                        f"point {name!r} has other vectors, whose settings only their collection "
                        f"knows; shrink that into the target, or drop the column {REST!r}"
                    )
            if document.size > _MOST_VALUES:
                raise InputError(
                    f"document {name!r} has {len(document):,} vectors, and Qdrant takes "
                    f"{_MOST_VALUES // batch.width:,} of this width; shrink with max_per_doc set"
                )
            for field, vector in vectors.items():
                vectors[field] = (
                    models.SparseVector(**vector) if isinstance(vector, dict) else vector
                )
            if len(document):  # A multivector may be missing, but not empty.
                vectors[self._field] = document.tolist()
            id_ = point_id(name)
            if str(id_) != str(name):
                payload = {"id": name} | payload
            vector = vectors[""] if list(vectors) == [""] else vectors
            point = models.PointStruct.model_construct(id=id_, vector=vector, payload=payload)
            yield key, point, document.size * _VALUE_BYTES + len(text)


def _in_requests(
    points: Iterable[tuple[Any, models.PointStruct, int]], most: int
) -> Iterator[tuple[Any, list[models.PointStruct]]]:
    """Group points into requests, and yield each shard key with its points."""
    waiting: dict[Any, list[models.PointStruct]] = defaultdict(list)
    count = total = 0
    for key, point, size in points:
        if count == most or total + size > REQUEST_BYTES:
            yield from waiting.items()
            waiting, count, total = defaultdict(list), 0, 0
        waiting[key].append(point)
        count, total = count + 1, total + size
    yield from waiting.items()
