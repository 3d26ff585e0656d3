"""A Qdrant collection with a multivector, on a server or in a local storage folder."""

import re
from importlib.metadata import version

from voroprune.errors import needing

with needing("Qdrant", "qdrant-client>=1.21"):
    import qdrant_client  # noqa: F401

    # An older client would fail in the middle of a run.
    if [int(part) for part in re.findall(r"\d+", version("qdrant-client"))[:2]] < [1, 21]:
        raise ImportError(f"qdrant-client {version('qdrant-client')} is too old")

from voroprune.io.paths import is_url
from voroprune.stores.address import Address
from voroprune.stores.base import Store, Target
from voroprune.stores.qdrant.folder_target import FolderTarget
from voroprune.stores.qdrant.reading import QdrantStore
from voroprune.stores.qdrant.server_target import ServerTarget

__all__ = ["QdrantStore", "qdrant_target"]


def qdrant_target(address: Address, source: Store | None) -> Target:
    kind = ServerTarget if is_url(address.place) else FolderTarget
    return kind(address, source if isinstance(source, QdrantStore) else None)
