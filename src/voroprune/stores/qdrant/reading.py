"""Reads points as documents. A run reads its source many times, so they are fetched once."""

import base64
import json
import re
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from qdrant_client import models
from xxhash import xxh3_128

from voroprune.core import progress
from voroprune.core.collection import BATCH_VALUES, Collection, row_norms
from voroprune.core.strings import strings
from voroprune.errors import InputError, blaming, one_line
from voroprune.io.paths import files_below, is_url
from voroprune.io.privacy import Privacy
from voroprune.io.spill import scratch
from voroprune.stores.address import Address, qdrant_folder
from voroprune.stores.base import Block, Store
from voroprune.stores.parquet import ParquetStore, write_parquet
from voroprune.stores.qdrant.connection import Server
from voroprune.stores.qdrant.folder import POINTS, read_meta, stored_points
from voroprune.stores.qdrant.settings import (
    METRICS,
    Point,
    codec_of,
    multivector,
    note_in,
    settings_of,
)

PAYLOAD = "payload"
"""This column holds each point's payload, as JSON."""

REST = "qdrant_point"
"""This column holds each point's other vectors and its shard key, as JSON."""

_MOST_POINTS = 1024


class QdrantStore(Store):
    """One multivector of a collection, on a server or in a local storage folder."""

    format = "qdrant"
    own_data = (PAYLOAD, REST)

    def __init__(self, address: Address, is_mine: bool = False) -> None:
        """Open a collection. With `is_mine`, the run that writes it may open it unfinished."""
        self.server = Server(address.place) if is_url(address.place) else None
        if self.server:
            self._open_served(self.server)
        else:
            self._open_local(*qdrant_folder(Path(address.place)))
        if "incomplete" in note_in(self.settings) and not is_mine:
            raise InputError(
                f"{self.name}: it is incomplete, as the run that writes it has not ended well; "
                "wait for that run, or run it again"
            )
        with blaming(self.name):
            self.field, self.params = multivector(self.settings, address.field)
        self.metric = METRICS[self.params.distance]
        codec = codec_of(self.params, bool(self.server))
        self.dtype, self.row_bytes = codec.dtype, codec.row_bytes(self.params.size, codec.dtype)
        self._digest = xxh3_128()
        self._has_integer_ids = True

    def blocks(self, indices: np.ndarray | None = None) -> Iterator[Block]:
        for first, block in self._snapshot.blocks(indices):
            yield (
                first,
                block.replaced(ids=block.ids.astype("u8")) if self._has_integer_ids else block,
            )

    def sizes(self) -> np.ndarray:
        return self._snapshot.sizes()

    def shards(self) -> list[np.ndarray]:
        return self._snapshot.shards()

    def stamp(self) -> object:
        return self._snapshot.disk_bytes(), self._digest.hexdigest()

    def record(self) -> bytes | None:
        if (note := note_in(self.settings)).get("vector") != self.field:
            return None
        try:
            return base64.b64decode(note.get("record", ""), validate=True) or None
        except (ValueError, TypeError):
            raise InputError(
                f"{self.name}: the record in its metadata is damaged; write it again"
            ) from None

    @property
    def privacy(self) -> Privacy:
        return Privacy.of(self.path, self.path and self.path.parents[1] / "meta.json")

    def _open_served(self, server: Server) -> None:
        self.name, self.path, self.collection = server.name, None, server.collection
        if (info := server.info()) is None:
            raise InputError(f"{self.name}: there is no such collection; check its name")
        self.info, self.settings = info, settings_of(info)
        schemas = info.payload_schema.items()
        self.payload_indexes = {key: index.params or index.data_type for key, index in schemas}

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
        if not (self.path / POINTS).is_file():
            raise InputError(f"{self.path / POINTS}: it is missing; copy the folder again")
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
        """A temporary Parquet copy of all points, which is fetched on first use."""
        with ExitStack() as stack:
            file = stack.enter_context(scratch()) / "points.parquet"
            write_parquet(progress.counted(self._pages(), "Fetching"), file)
            weakref.finalize(self, stack.pop_all().close)
        return ParquetStore(str(file))

    def _pages(self) -> Iterator[Collection]:
        """Fetch all points as batches, hashing them on the way, and check that none was missed."""
        before, fetched = self._count(), 0
        stream = self.server.points(BATCH_VALUES) if self.server else stored_points(Path(self.name))
        for points in _in_pages(stream):
            page = self._documents(points)
            texts = [column.to_pylist() for column in page.columns.values()]
            self._digest.update(json.dumps([page.ids.tolist(), page.lengths.tolist()]).encode())
            self._digest.update(json.dumps(texts).encode() + page.vectors.tobytes())
            self._has_integer_ids &= all(isinstance(point.id, int) for point in points)
            fetched += len(points)
            yield page
        # Points that come or go meanwhile change the count, but do not make the scroll fall short.
        if fetched < before and fetched < (held := self._count()):
            raise InputError(
                f"{self.name}: it holds {held:,} points, and a scroll gives {fetched:,}; give "
                "points under different shard keys different ids, or stop writing to it"
            )

    def _count(self) -> int:
        """Return how many points a scroll must give. A local folder needs no check, and gets 0."""
        count, hidden = self.server.count() if self.server else (0, 0)
        if hidden:
            raise InputError(
                f"{self.name}: {hidden:,} of its points cannot be read until Qdrant has optimised "
                "them; run this again once its status is green"
            )
        return count

    def _documents(self, points: list[Point]) -> Collection:
        documents, ids, payloads, rests = [np.empty((0, self.params.size), self.dtype)], [], [], []
        for point in points:
            vectors = dict(point.vectors)
            try:
                rows = vectors.pop(self.field, None) or []
                documents.append(np.array(rows, self.dtype).reshape(len(rows), self.params.size))
            except (ValueError, TypeError):
                raise InputError(
                    f"{self.name}: point {point.id!r} has no rows of width {self.params.size}; "
                    "upsert it again"
                ) from None
            name = point.payload.get("id")
            is_hashed = isinstance(name, str | int) and point_id(name) == point.id
            ids.append(str(name if is_hashed else point.id))
            payloads.append(json.dumps(point.payload, default=as_json))
            rest = {"vectors": vectors, "shard_key": point.shard_key}
            rests.append(json.dumps(rest, default=lambda sparse: sparse.model_dump()))
        columns = {PAYLOAD: pa.array(payloads, pa.string()), REST: pa.array(rests, pa.string())}
        lengths = [len(document) for document in documents[1:]]
        rows = np.concatenate(documents)
        if self.metric == "cosine":
            _normalise_rows(rows)
        page = Collection(rows, lengths, None, None, columns)
        page.ids = strings(ids)
        return page


def point_id(name: int | str) -> int | str:
    """Return an id that Qdrant takes. All but unsigned integers and UUIDs are hashed to a UUID."""
    if re.fullmatch(r"0|[1-9][0-9]{0,19}", str(name)) and int(name) < 1 << 64:
        return int(name)
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", str(name)):
        return str(name)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(name)))


def as_json(value: Any) -> Any:
    """Convert a payload's value that JSON has no type for."""
    if isinstance(value, bytes):
        raise InputError("a column holds bytes, which a Qdrant payload cannot; drop that column")
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _in_pages(points: Iterable[Point]) -> Iterator[list[Point]]:
    """Group points into pages. There is at least one page, which may be empty."""
    group: list[Point] = []
    size = 0
    for point in points:
        if size >= BATCH_VALUES or len(group) == _MOST_POINTS:
            yield group
            group, size = [], 0
        group.append(point)
        size += point.size
    yield group


def _normalise_rows(rows: np.ndarray) -> None:
    """Normalise rows in place, as Qdrant scores them. `turbo4` and old clients give other norms."""
    norms = row_norms(rows)
    is_off = (np.abs(norms - 1) > 1e-3) & (norms > 0) & np.isfinite(norms)
    rows[is_off] /= norms[is_off, None]
