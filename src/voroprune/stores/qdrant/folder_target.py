"""Writes a collection in local mode, to a new storage folder or into an existing one."""

import json
import shutil
import warnings
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from qdrant_client import QdrantClient

from voroprune.core.collection import Collection
from voroprune.errors import InputError
from voroprune.io.atomic import beside, claimed, clear, staged
from voroprune.stores.address import Address, qdrant_folder
from voroprune.stores.base import Store
from voroprune.stores.local import LocalTarget
from voroprune.stores.qdrant.folder import POINTS, read_meta
from voroprune.stores.qdrant.reading import QdrantStore
from voroprune.stores.qdrant.target import QdrantTarget


class FolderTarget(QdrantTarget, LocalTarget):
    """A collection to be written in a local storage folder."""

    def __init__(self, address: Address, model: QdrantStore | None) -> None:
        QdrantTarget.__init__(self, address, model)
        self._folder, name = qdrant_folder(Path(address.place).absolute())
        self._collection = name or (model.collection if model else self._folder.name)
        self._joins = (self._folder / "meta.json").exists()
        path = qdrant_folder(Path(address.place))[0]
        LocalTarget.__init__(self, path / "collection" / self._collection if self._joins else path)
        if model and model.server and model.settings.sharding_method == "custom":
            self.remarks = ["Local mode has no shards, so the shard keys are not kept."]

    def build(self, batches: Iterable[Collection], path: Path) -> None:
        batches, name = iter(batches), self._collection
        first = next(batches)
        with closing(QdrantClient(path=str(path))) as client:
            client.create_collection(name, **self._settings(first.width, {}))
            with warnings.catch_warnings(action="ignore"):  # It warns that it uses no indexes.
                for key, schema in self._indexes.items():
                    client.create_payload_index(name, key, schema)
            for _, points in self._requests(chain([first], batches)):
                client.upsert(name, points)
            client.update_collection(name, metadata=self._whole(self.record()))

    def keep_record(self, path: Path) -> None:
        """Do nothing, since the record is in the collection's metadata, as on a server."""

    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        if self._joins:
            with self._locked():
                self._require_no_alias()
        super().check(overwrite, inputs)
        if not self._joins and (self._folder.parent / "meta.json").exists():
            cure = self._folder.parent / "collection" / self._folder.name
            raise InputError(f"{self.name}: it lies in a storage folder; name it as {cure}")

    def is_part(self, file: Path) -> bool:
        return self._joins and file.match(f"{POINTS}*")

    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        if not self._joins:
            super().write(batches, overwrite, most_bytes)
            return
        with self._locked(), claimed(beside(self.path, "storage"), self.name) as workshop:
            try:
                clear(workshop)
                self.build_within(batches, workshop / "new", most_bytes)
                self._require_no_alias()
                super().check(overwrite, ())
                self._join(workshop / "new", overwrite)
            finally:
                clear(workshop)

    def opened(self) -> Store:
        place = self._folder / "collection" / self._collection
        return QdrantStore(Address("qdrant", str(place), self._field or None))

    def _locked(self) -> Any:
        try:
            return FileLock(self._folder / ".lock", blocking=False).acquire()
        except Timeout:
            raise InputError(f"{self._folder}: a client has it open; close that first") from None

    def _require_no_alias(self) -> None:
        if self._collection in read_meta(self._folder).get("aliases", ()):
            raise InputError(f"{self.name}: an alias has that name; choose another")

    def _join(self, new: Path, overwrite: bool) -> None:
        """Move a new collection into the folder. Its listing in meta.json is moved in last."""
        meta, addition = read_meta(self._folder), read_meta(new)
        for key in ("collections", "text_indexes"):
            meta.get(key, {}).pop(self._collection, None)
            meta[key] = meta.get(key, {}) | addition.get(key, {})
        with staged(self._folder / "meta.json", True, privacy=self.privacy) as listing:
            listing.write_text(json.dumps(meta), "utf-8")
            with staged(self.path, overwrite, self.is_part, self.privacy) as path:
                shutil.move(new / "collection" / self._collection, path)
