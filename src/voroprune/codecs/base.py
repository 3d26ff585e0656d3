"""The interface of a codec, and the codec for rows of floats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from voroprune.core.collection import Collection, token_rows
from voroprune.errors import InputError


@dataclass(frozen=True, eq=False)
class Codec:
    """How a target holds vectors. This base class keeps them as they are.

    The workers apply it, so that what is measured is what is stored.
    """

    arrays: ClassVar[tuple[str, ...]] = ()
    """The names of the token data that hold the stored bytes, unless those are the vectors."""

    def row_bytes(self, width: int, dtype: np.dtype) -> int:
        return width * dtype.itemsize

    def fitted(self, shrink: Callable[[], Collection], tokens: Collection) -> "Codec":
        """Return this codec, adjusted to what `shrink` makes of a few documents' `tokens`."""
        return self

    def encode(self, small: Collection, tokens: Collection) -> dict[str, np.ndarray]:
        """Return the arrays that the target stores for `small`, which was made of `tokens`."""
        return {"vectors": small.vectors}

    def decode(self, encoded: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the vectors that the target gives back for those arrays."""
        return encoded["vectors"]

    def stored(self, small: Collection, tokens: Collection) -> Collection:
        """Return `small` as the target will give it back, with its bytes in the token data."""
        vectors = self.decode(encoded := self.encode(small, tokens))
        if self.arrays:  # such a store has room for nothing else
            return Collection(vectors, small.lengths, small.ids, encoded, None, small.metadata)
        return small if vectors is small.vectors else small.replaced(vectors=vectors)


@dataclass(frozen=True)
class Floats(Codec):
    """Rows of one float type."""

    dtype: np.dtype

    def row_bytes(self, width: int, dtype: np.dtype) -> int:
        return width * self.dtype.itemsize

    def encode(self, small: Collection, tokens: Collection) -> dict[str, np.ndarray]:
        if small.vectors.dtype == self.dtype:
            return {"vectors": small.vectors}
        with np.errstate(over="ignore"):
            vectors = small.vectors.astype(self.dtype)
        is_lost = np.isinf(vectors).any(axis=1) | (token_rows(vectors) != token_rows(small.vectors))
        if is_lost.any():
            document = small.ids.item(small.owners()[is_lost.argmax()])
            raise InputError(
                f"document {document!r} has values beyond the range of {self.dtype}; "
                "choose a wider dtype"
            )
        return {"vectors": vectors}
