"""Reaching a collection: a server, with retries, or a private copy of a local folder."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from voroprune.errors import InputError, one_line
from voroprune.paths import without_secrets
from voroprune.stores.arrays import read_json

Result = TypeVar("Result")

PAUSES = (0.5, 1, 2, 4, 8)
"""Seconds before each further try. Every request that is repeated here is idempotent."""

_MOST_WAITS = 100
_KEY = "QDRANT_API_KEY"


class Server:
    """The collection at SCHEME://HOST[:PORT][/PREFIX]/collections/NAME."""

    def __init__(self, url: str) -> None:
        self.name = without_secrets(url)
        parts = urlsplit(url)
        match = re.fullmatch(r"(.*)/collections/([^/]+)/?", parts.path)
        if not match or parts.query or parts.username:
            raise InputError(
                f"{self.name}: give a Qdrant collection as http://HOST:6333/collections/NAME, "
                f"and its key in {_KEY}"
            )
        self.collection = unquote(match[2])
        self.client = QdrantClient(
            url=f"{parts.scheme}://{parts.netloc}",
            prefix=match[1] or None,
            api_key=os.environ.get(_KEY) or None,
            timeout=120,
            check_compatibility=False,
        )

    def call(self, request: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        pauses, failure = iter(PAUSES), ""
        for _ in range(_MOST_WAITS):
            try:
                return request(*arguments, **options)
            except ResourceExhaustedResponse as error:  # a rate limit, which says how long to wait
                failure = one_line(error)
                time.sleep(min(error.retry_after_s, 120))
                continue
            except UnexpectedResponse as error:
                failure = f"{error.status_code} {error.content[:300].decode(errors='replace')}"
                if error.status_code in (401, 403):
                    raise InputError(f"{self.name}: no access ({failure}); set {_KEY}") from None
                if (error.status_code or 500) < 500 and error.status_code not in (408, 429):
                    raise InputError(f"{self.name}: Qdrant refuses ({failure})") from None
            except ResponseHandlingException as error:
                failure = one_line(error.source)
            if (pause := next(pauses, None)) is None:
                break
            time.sleep(pause)
        raise ConnectionError(f"{self.name}: no answer from Qdrant ({failure}); run this again")

    def resolved(self) -> str | None:
        """The collection that the name stands for, itself or through an alias, if any."""
        for alias in self.call(self.client.get_aliases).aliases:
            if alias.alias_name == self.collection:
                return alias.collection_name
        return (
            self.collection if self.call(self.client.collection_exists, self.collection) else None
        )


def directly(request: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """What `Server.call` is for a local client."""
    return request(*arguments, **options)


def settings_of(info: models.CollectionInfo) -> models.CreateCollection:
    """What would create a collection like this one."""
    config = info.config.model_dump(exclude_none=True)
    config |= config.pop("params") | {"optimizers_config": config.pop("optimizer_config", None)}
    known = models.CreateCollection.model_fields
    return models.CreateCollection(**{key: value for key, value in config.items() if key in known})


def read_meta(folder: Path) -> dict[str, Any]:
    """A local folder's list of collections, with their settings."""
    meta = read_json(folder / "meta.json")
    if not isinstance(meta, dict) or not isinstance(meta.get("collections"), dict):
        raise InputError(f"{folder / 'meta.json'}: it lists no collections; copy the folder again")
    return meta


def private_client(folder: Path, collection: str, scratch: Path) -> QdrantClient:
    """A client for a copy of one collection, since a client locks its folder and may mend it."""
    meta = read_meta(folder)
    shutil.copytree(folder / "collection" / collection, scratch / "collection" / collection)
    alone = {"collections": {collection: meta["collections"][collection]}, "aliases": {}}
    (scratch / "meta.json").write_text(json.dumps(alone), "utf-8")
    try:
        return QdrantClient(path=str(scratch))
    except Exception as error:  # whatever SQLite and the client's unpickler make of damage
        raise InputError(
            f"{folder / 'collection' / collection}: Qdrant cannot open it ({one_line(error)}); "
            "copy it again"
        ) from None
