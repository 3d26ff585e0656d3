"""Talks to a collection on a Qdrant server, with retries."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from voroprune.errors import InputError, one_line
from voroprune.io.paths import without_secrets
from voroprune.stores.qdrant import keys
from voroprune.stores.qdrant.settings import Point, strict_mode

PAUSES = (0.5, 1, 2, 4, 8)
"""A failed request waits this many seconds before each further try."""

_MOST_WAITS = 100
_MOST_IDS = 10_000


class Server:
    """The collection at SCHEME://HOST[:PORT][/PREFIX]/collections/NAME."""

    def __init__(self, url: str) -> None:
        origin = keys.origin_of(url)
        match = origin and re.fullmatch(r"(.*)/collections/([^/]+)/?", urlsplit(url).path)
        if not origin or not match or urlsplit(url).query or "@" in urlsplit(url).netloc:
            raise InputError(
                f"{without_secrets(url)}: give a Qdrant collection as "
                f"http://HOST:6333/collections/NAME, and its key in {keys.ONE_KEY}"
            )
        self.origin, self._prefix, self.collection = origin, match[1], unquote(match[2])
        self.name = f"{origin}{self._prefix}/collections/{match[2]}"
        self._connect(None)

    def call(self, request: str, *arguments: Any, **options: Any) -> Any:
        """Call the client's method of that name on this collection, with retries."""
        return self._retried(request, self.collection, *arguments, **options)

    def try_once(self, request: str, **options: Any) -> Any:
        return getattr(self._client, request)(self.collection, **options)

    def info(self) -> models.CollectionInfo | None:
        return self.call("get_collection") if self.call("collection_exists") else None

    def aliases(self) -> dict[str, str]:
        """Return the collection that each alias on the server stands for."""
        found = self._retried("get_aliases").aliases
        return {alias.alias_name: alias.collection_name for alias in found}

    def shard_keys(self, info: models.CollectionInfo) -> dict[Any, dict[str, int]]:
        """Return each shard key, even one with no points, with the options that would create it."""
        if info.config.params.sharding_method != models.ShardingMethod.CUSTOM:
            return {}
        cluster = self.call("collection_cluster_info")
        replicas: dict[Any, Counter[int]] = {}
        for shard in [*cluster.local_shards, *cluster.remote_shards]:
            replicas.setdefault(shard.shard_key, Counter())[shard.shard_id] += 1
        # A shard that is being moved has one replica more for a while.
        return {
            key: {"shards_number": len(shards), "replication_factor": min(shards.values())}
            for key, shards in replicas.items()
        }

    def count(self) -> tuple[int, int]:
        """Count the readable points, and those that stay hidden until they are optimised."""
        info = self.call("get_collection")
        hidden = (info.update_queue and info.update_queue.deferred_points) or 0
        if strict_mode(info.config).search_allow_exact is not False:
            return self.call("count", exact=True).count, hidden
        # Exact counts are forbidden, so list the ids. Go key by key, as a scroll drops shared ids.
        pages = (
            page
            for key in self.shard_keys(info) or [None]
            for page in self._scroll(info, _MOST_IDS, with_payload=False, shard_key_selector=key)
        )
        return sum(map(len, pages)), hidden

    def points(self, values: int) -> Iterator[Point]:
        """Yield all points in the order of their ids, fetching about `values` floats at a time."""
        for page in self._scroll(self.call("get_collection"), 1024, values, with_vectors=True):
            for point in page:
                yield Point.of(point.id, point.vector, point.payload, point.shard_key)

    def _scroll(
        self, info: models.CollectionInfo, most: int, values: int | None = None, **options: Any
    ) -> Iterator[list[models.Record]]:
        """Yield pages of at most `most` points, sized to about `values` floats if that is given."""
        most = min(most, strict_mode(info.config).max_query_limit or most)
        limit, offset = most if values is None else min(most, 8), None
        while True:
            page, offset = self.call("scroll", limit=limit, offset=offset, **options)
            yield page
            if offset is None:
                return
            if values is not None:
                size = sum(Point.of(point.id, point.vector).size for point in page)
                limit = min(most, 2 * limit, 1 + len(page) * values // max(1, size))

    def _connect(self, key: str | None) -> None:
        self._key = key
        self._client = QdrantClient(
            url=self.origin,
            prefix=self._prefix or None,
            api_key=key,
            timeout=120,
            check_compatibility=False,
        )

    def _retried(self, request: str, *arguments: Any, **options: Any) -> Any:
        """Make a request, waiting out rate limits and retrying failures that may pass."""
        pauses, failure = iter(PAUSES), ""
        for _ in range(_MOST_WAITS):
            try:
                result = getattr(self._client, request)(*arguments, **options)
            except ResourceExhaustedResponse as error:  # A rate limit says how long to wait.
                failure = one_line(error)
                time.sleep(min(error.retry_after_s, 120))
                continue
            except UnexpectedResponse as error:
                said = " ".join(error.content[:300].decode(errors="replace").split())
                failure = f"{error.status_code} {said}"
                if error.status_code in (401, 403):
                    self._give_key(failure)
                    continue
                if (error.status_code or 500) < 500 and error.status_code not in (408, 429):
                    raise InputError(f"{self.name}: Qdrant refuses ({failure})") from None
            except ResponseHandlingException as error:
                failure = one_line(error.source)
            else:
                if self._key:
                    keys.accepted(self._key, self.origin)
                return result
            if (pause := next(pauses, None)) is None:
                break
            time.sleep(pause)
        raise ConnectionError(
            f"{self.name}: no answer from Qdrant ({failure}); check the port, and run this again"
        )

    def _give_key(self, failure: str) -> None:
        """Reconnect with a key. This waits for a refusal, so that an open server never sees one."""
        if self._key or not (key := keys.key_for(self.origin)):
            cure = keys.how_to_give(self.origin)
            raise InputError(f"{self.name}: no access ({failure}); {cure}") from None
        self._connect(key)
