"""Writes a collection on a server. Its metadata marks it incomplete until it is whole."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from qdrant_client import models

from voroprune.core.collection import Collection
from voroprune.errors import InputError, without_cure
from voroprune.io.paths import is_url
from voroprune.io.spill import scratch
from voroprune.recognition.marks import marks_of
from voroprune.stores.address import Address
from voroprune.stores.base import Store
from voroprune.stores.parquet import ParquetStore, write_parquet
from voroprune.stores.qdrant.connection import Server
from voroprune.stores.qdrant.reading import QdrantStore, point_id
from voroprune.stores.qdrant.settings import Turbo, note_in, strict_mode
from voroprune.stores.qdrant.target import MOST_POINTS, QdrantTarget
from voroprune.stores.record import Record

SPARE = "-voroprune-spare"
"""This suffix ends the name of the copy that exists while a collection is replaced."""

_SET_LATER = {"read_fan_out_factor", "read_fan_out_delay_ms"}


class ServerTarget(QdrantTarget):
    """A collection to be written on a Qdrant server."""

    def __init__(self, address: Address, model: QdrantStore | None) -> None:
        super().__init__(address, model)
        self.path = None
        self._inputs: set[str] = set()
        self._aim_at(address.place)
        if isinstance(self.codec, Turbo):
            self.remarks = [
                f"Qdrant rounds the vectors to {self.codec.bits} bits after they are measured."
            ]

    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        for given in filter(is_url, inputs):
            with suppress(InputError):  # This URL is not a collection.
                self._inputs.add(Server(str(given)).name)
        if self._is_taken(overwrite):
            self.require_replaceable()
            self._spare()._require_free()

    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        batches, spare = iter(batches), self._spare()
        # The first batch may take long, so the name is checked again after it.
        batches = chain([next(batches)], batches)
        if self._is_taken(overwrite):
            self._replace(batches, spare)
        else:
            self._fill(batches, self.record)
        # The target is whole by now. A spare that is in use, or cannot be reached, may stay.
        with suppress(InputError, ConnectionError):
            spare._require_free()
            spare._drop()

    def disk_bytes(self) -> None:
        return None

    def bytes_for(self, batches: Iterable[Collection]) -> int | None:
        return None

    def opened(self) -> Store:
        return QdrantStore(Address("qdrant", self.name, self._field or None))

    def _aim_at(self, url: str) -> None:
        self._server = Server(url)
        self.name, self._collection = self._server.name, self._server.collection

    def _spare(self) -> "ServerTarget":
        (spare := copy(self))._aim_at(self.name + SPARE)
        return spare

    def _require_free(self) -> None:
        if self._is_taken(True):
            self.require_replaceable()

    def _is_taken(self, overwrite: bool) -> bool:
        """Return whether a complete collection has the name, and refuse one that must stay."""
        aliases, model = self._server.aliases(), self._model
        if behind := aliases.get(self._collection):
            raise InputError(f"{self.name}: it is an alias of {behind!r}; choose another name")
        if (info := self._server.info()) is None:
            return False
        note = note_in(info.config)
        # One server may go by several host names, so the name and the note have to decide.
        is_source = model and model.server and model.collection == self._collection
        if self.name in self._inputs or (model and is_source and note_in(model.settings) == note):
            raise InputError(f"{self.name}: this run reads it; choose another name")
        if users := [alias for alias, name in aliases.items() if name == self._collection]:
            raise InputError(
                f"{self.name}: the alias {users[0]!r} serves it, and would go with it; write to a "
                "new name, and then move the alias there"
            )
        if "incomplete" not in note and not overwrite:
            raise InputError(f"{self.name}: it exists; choose another name, or pass --overwrite")
        return "incomplete" not in note

    def _replace(self, batches: Iterable[Collection], spare: "ServerTarget") -> None:
        """Fill a spare collection before replacing the old one, since Qdrant cannot rename."""
        with scratch() as folder:
            write_parquet(batches, folder / "new.parquet")
            new, record = ParquetStore(str(folder / "new.parquet")), self.record()
            spare._require_free()
            spare._fill(new.batches(), lambda: record)
            try:
                self._require_free()
            except BaseException:
                with suppress(Exception):
                    spare._server.try_once("delete_collection")
                raise
            try:
                self._fill(new.batches(), lambda: record)
            except (InputError, ConnectionError) as error:
                reason = without_cure(error)
                raise ConnectionError(
                    f"{reason}; the new collection is whole as {spare._collection!r}: use that, "
                    "or run this again"
                ) from None

    def _fill(self, batches: Iterable[Collection], record: Callable[[], bytes]) -> None:
        """Replace whatever has the name. A failure leaves nothing, or an incomplete collection."""
        batches = iter(batches)
        first = next(batches)
        self._note, self._sent = {"incomplete": secrets.token_hex(8)}, dict[object, int]()
        try:
            self._drop()
            self._create(first.width)
            self._upload(self._noted(chain([first], batches)))
            whole = self._whole(self._as_stored(record()))
            self._require_mine()
            self._server.call("update_collection", metadata=whole)
        except BaseException:
            with suppress(Exception):
                if note_in(self._server.try_once("get_collection").config) == self._note:
                    self._server.try_once("delete_collection")
            raise

    def _drop(self) -> None:
        if self._server.call("collection_exists"):
            self._server.call("delete_collection")

    def _create(self, width: int) -> None:
        """Create the collection with its source's settings, shard keys and payload indexes."""
        server, model = self._server, self._model
        # A try whose answer was lost may have succeeded, and then the retry is refused.
        try:
            server.call("create_collection", **self._settings(width, self._note))
        except InputError:
            if not (info := server.info()) or note_in(info.config) != self._note:
                raise
        if not note_in((info := server.call("get_collection")).config):
            server.call("delete_collection")
            raise InputError(f"{self.name}: the server keeps no metadata; use Qdrant 1.16 or later")
        if model and model.server:
            if later := model.info.config.params.model_dump(include=_SET_LATER, exclude_none=True):
                params = models.CollectionParamsDiff(**later)
                server.call("update_collection", collection_params=params)
            for key, options in model.server.shard_keys(model.info).items():
                try:
                    server.call("create_shard_key", key, **options)
                except InputError:
                    if key not in server.shard_keys(info):
                        raise
        for key, schema in self._indexes.items():
            server.call("create_payload_index", key, schema)

    def _upload(self, batches: Iterable[Collection]) -> None:
        strict = strict_mode(self._require_mine().config)
        # A request that costs more than a whole minute's allowance would never pass.
        limits = MOST_POINTS, strict.upsert_max_batchsize, strict.write_rate_limit
        count = 0
        for key, points in self._requests(batches, min(filter(None, limits))):
            self._require_mine()
            self._server.call("upsert", points, wait=True, shard_key_selector=key)
            count += len(points)
        stored, hidden = self._server.count()
        if not stored <= count <= stored + hidden:
            raise ConnectionError(
                f"{self.name}: Qdrant holds {stored:,} of the {count:,} points; run this again"
            )

    def _require_mine(self) -> Any:
        """Return the collection's info, and refuse if another run has taken it over."""
        if note_in((info := self._server.call("get_collection")).config) != self._note:
            raise InputError(f"{self.name}: another run is writing it; let that one end")
        return info

    def _noted(self, batches: Iterable[Collection]) -> Iterator[Collection]:
        for batch in batches:
            if isinstance(self.codec, Turbo):
                self._sent |= _marks_by_id(batch)
            yield batch

    def _as_stored(self, content: bytes) -> bytes:
        """Update the record's marks to what is read back, since TurboQuant changes some signs."""
        if not content or not self._sent:
            return content
        stored = QdrantStore(Address("qdrant", self.name, self._field), is_mine=True)
        moved = {
            self._sent[id_]: mark
            for batch in stored.batches()
            for id_, mark in _marks_by_id(batch).items()
        }
        record = Record.from_bytes(content, self.name)
        shrunk, full = (
            np.array([moved.get(mark, mark) for mark in marks.tolist()], np.uint64)
            for marks in (record.shrunk, record.full)
        )
        return replace(record, shrunk=shrunk, full=full).to_bytes(self.most_marks)


def _marks_by_id(batch: Collection) -> dict[object, int]:
    return dict(zip(map(point_id, batch.ids.tolist()), marks_of(batch).tolist(), strict=True))
