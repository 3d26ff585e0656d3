"""A Qdrant collection with a multivector, on a server or in a local storage folder."""

from voroprune.errors import needing

with needing("Qdrant", "qdrant-client>=1.21"):
    import qdrant_client  # noqa: F401

from voroprune.stores.qdrant.reading import QdrantStore
from voroprune.stores.qdrant.writing import qdrant_target

__all__ = ["QdrantStore", "qdrant_target"]
