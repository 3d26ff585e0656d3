"""Documents as the points of a new collection, which gets its name only once it is complete."""

import json
import re
import secrets
import shutil
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from qdrant_client import QdrantClient, models

from voroprune.collection import POSITIONS, Collection
from voroprune.errors import InputError
from voroprune.paths import is_url
from voroprune.stores.address import Address, qdrant_folder
from voroprune.stores.arrow import to_record_batch
from voroprune.stores.atomic import beside, claimed, clear, flush, staged
from voroprune.stores.base import Floats, Store, Target
from voroprune.stores.local import LocalTarget
from voroprune.stores.qdrant.connection import Server, directly, read_meta
from voroprune.stores.qdrant.reading import PAYLOAD, REST, QdrantStore, point_id

REQUEST_BYTES = 8 << 20
"""A quarter of what a server takes by default."""

_MOST_VALUES = (1 << 20) - 1  # in one multivector, on a server
_VALUE_BYTES = 24  # of a float in JSON
_RENAMED = {"vectors": "vectors_config", "sparse_vectors": "sparse_vectors_config"}


def qdrant_target(address: Address, source: Store | None) -> Target:
    upload = _Upload(address, source if isinstance(source, QdrantStore) else None)
    target = (ServerTarget if is_url(address.place) else FolderTarget)(address, upload)
    target.form, target.metric = Floats(upload.dtype), upload.metric
    return target


class _Upload:
    """Fills a new collection. With no model to follow, it scores by dot product, like MaxSim."""

    def __init__(self, address: Address, model: QdrantStore | None) -> None:
        if model and address.field not in (None, model.field):
            raise InputError(f"the target keeps the source's vectors; drop '#{address.field}'")
        self.model = model
        self.field = model.field if model else address.field or ""
        self.dtype = model.dtype if model else np.dtype(np.float32)
        self.metric = model.metric if model else "dot"

    def __call__(
        self,
        client: QdrantClient,
        call: Callable[..., Any],
        name: str,
        batches: Iterable[Collection],
    ) -> None:
        batches = iter(batches)
        first = next(batches)
        settings = {_RENAMED.get(k, k): v for k, v in self._settings(first) if v is not None}

        def create() -> None:
            if not client.collection_exists(name):  # the answer to an earlier try may be lost
                client.create_collection(name, **settings)

        call(create)
        with warnings.catch_warnings(action="ignore"):  # local mode says that it uses no indexes
            for key, schema in self.model.payload_indexes.items() if self.model else ():
                call(client.create_payload_index, name, key, schema)
        strict = call(client.get_collection, name).config.strict_mode_config
        most = (strict and strict.enabled and strict.upsert_max_batchsize) or 1024
        points = (point for batch in chain([first], batches) for point in self._points(batch))
        keys, count = {None}, 0
        for key, request in _requests(points, most):
            if key not in keys:
                call(client.create_shard_key, name, key)
                keys.add(key)
            call(client.upsert, name, request, wait=True, shard_key_selector=key)
            count += len(request)
        if (stored := call(client.count, name, exact=True).count) != count:
            raise ConnectionError(
                f"Qdrant holds {stored:,} of the {count:,} points; run this again"
            )

    def _settings(self, first: Collection) -> models.CreateCollection:
        if self.model:
            return self.model.settings
        params = models.VectorParams(
            size=max(1, first.width),
            distance=models.Distance.DOT,
            multivector_config=models.MultiVectorConfig(comparator="max_sim"),
        )
        return models.CreateCollection(vectors={self.field: params} if self.field else params)

    def _points(self, batch: Collection) -> Iterator[tuple[Any, models.PointStruct, int]]:
        """Each point after its shard key, and about its size in a request."""
        batch = batch.without_padding()
        token_data = {name: data for name, data in batch.token_data.items() if name != POSITIONS}
        records = to_record_batch(batch.replaced(token_data=token_data, members=None))
        for document, row in zip(batch, records.drop_columns("vectors").to_pylist(), strict=True):
            text = json.dumps(row, default=_as_json)
            payload = json.loads(text)
            name, vectors, key = payload.pop("id"), {}, None
            if REST in payload:
                rest = json.loads(payload.pop(REST))
                payload |= json.loads(payload.pop(PAYLOAD))
                if self.model:
                    vectors, key = rest["vectors"], rest["shard_key"]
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
            if len(document):  # a multivector may be missing, but not empty
                vectors[self.field] = document.tolist()
            id_ = point_id(name)
            if str(id_) != str(name):
                payload = {"id": name} | payload
            vector = vectors[""] if list(vectors) == [""] else vectors
            point = models.PointStruct.model_construct(id=id_, vector=vector, payload=payload)
            yield key, point, document.size * _VALUE_BYTES + len(text)


class ServerTarget(Target):
    """Qdrant cannot rename a collection, so the name is an alias that is made last."""

    def __init__(self, address: Address, upload: _Upload) -> None:
        self._server, self._address, self._upload = Server(address.place), address, upload
        self.name, self.path = self._server.name, None
        self.remarks = [f"{self._server.collection!r} is an alias of the new collection."]

    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        existing, model = self._server.resolved(), self._upload.model
        # One server may go by several host names, so the collection's name has to decide.
        if existing and model and model.server and existing == model.collection:
            raise InputError(f"{self.name}: it has the source's name; choose another")
        if existing and not overwrite:
            raise InputError(f"{self.name}: it exists; choose another name, or pass --overwrite")

    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        server, client, name = self._server, self._server.client, self._server.collection
        actual = f"{name}-voroprune-{secrets.token_hex(4)}"
        try:
            self._upload(client, server.call, actual, batches)
            self.check(overwrite, ())
        except BaseException:
            with suppress(Exception):  # without the alias, what may stay behind is in no one's way
                client.delete_collection(actual, timeout=10)
            raise
        old = server.resolved()
        if old == name:
            server.call(client.delete_collection, old)
        # Creating an alias that exists moves it, in one step.
        alias = models.CreateAlias(collection_name=actual, alias_name=name)
        server.call(
            client.update_collection_aliases, [models.CreateAliasOperation(create_alias=alias)]
        )
        in_use = {alias.collection_name for alias in server.call(client.get_aliases).aliases}
        if old and old not in in_use and re.fullmatch(rf"{re.escape(name)}-voroprune-\w{{8}}", old):
            server.call(client.delete_collection, old)

    def disk_bytes(self) -> None:
        return None

    def bytes_for(self, batches: Iterable[Collection]) -> int | None:
        return None

    def opened(self) -> Store:
        return QdrantStore(self._address._replace(field=self._upload.field))


class FolderTarget(LocalTarget):
    """A collection in local mode: in a new storage folder, or beside those of an existing one."""

    def __init__(self, address: Address, upload: _Upload) -> None:
        self._folder, name = qdrant_folder(Path(address.place).absolute())
        self._collection = name or (upload.model.collection if upload.model else self._folder.name)
        self._upload = upload
        self._joins = (self._folder / "meta.json").exists()
        folder = qdrant_folder(Path(address.place))[0]
        super().__init__(folder / "collection" / self._collection if self._joins else folder)

    def build(self, batches: Iterable[Collection], path: Path) -> None:
        with closing(QdrantClient(path=str(path))) as client:
            self._upload(client, directly, self._collection, batches)

    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        super().check(overwrite, inputs)
        if self._joins:
            with self._locked():
                if self._collection in read_meta(self._folder).get("aliases", ()):
                    raise InputError(f"{self.name}: an alias has that name; choose another")
        elif (self._folder.parent / "meta.json").exists():
            cure = self._folder.parent / "collection" / self._folder.name
            raise InputError(f"{self.name}: it lies in a storage folder; name it as {cure}")

    def is_part(self, file: Path) -> bool:
        return self._joins and file.match("storage.sqlite*")

    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        if not self._joins:
            super().write(batches, overwrite, most_bytes)
            return
        with self._locked(), claimed(beside(self._folder, "partial"), self.name) as scratch:
            try:
                clear(scratch)
                self.build_within(batches, scratch / "new", most_bytes)
                flush(scratch / "new")
                self._join(scratch / "new", overwrite)
            finally:
                clear(scratch)

    def opened(self) -> Store:
        place = self._folder / "collection" / self._collection
        return QdrantStore(Address("qdrant", str(place), self._upload.field))

    def _locked(self) -> Any:
        try:
            return FileLock(self._folder / ".lock", blocking=False).acquire()
        except Timeout:
            raise InputError(f"{self._folder}: a client has it open; close that first") from None

    def _join(self, new: Path, overwrite: bool) -> None:
        """A client sees only the collections that meta.json lists, so that is written last."""
        meta, addition = read_meta(self._folder), read_meta(new)
        for key in ("collections", "text_indexes"):
            meta.get(key, {}).pop(self._collection, None)
            meta[key] = meta.get(key, {}) | addition.get(key, {})
        with staged(self.path, overwrite, self.is_part) as path:
            shutil.move(new / "collection" / self._collection, path)
        with staged(self._folder / "meta.json", True) as path:
            path.write_text(json.dumps(meta), "utf-8")


def _requests(
    points: Iterable[tuple[Any, models.PointStruct, int]], most: int
) -> Iterator[tuple[Any, list[models.PointStruct]]]:
    """Points that can be sent together, after their shard key."""
    waiting: dict[Any, list[models.PointStruct]] = defaultdict(list)
    count = total = 0
    for key, point, size in points:
        if count == most or total + size > REQUEST_BYTES:
            yield from waiting.items()
            waiting, count, total = defaultdict(list), 0, 0
        waiting[key].append(point)
        count, total = count + 1, total + size
    yield from waiting.items()


def _as_json(value: Any) -> str:
    if isinstance(value, bytes):
        raise InputError("a column holds bytes, which a Qdrant payload cannot; drop that column")
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
