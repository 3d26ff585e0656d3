"""What a codec is, and the codec for rows of floats."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from voroprune.core.collection import Collection, token_rows
from voroprune.errors import InputError


@dataclass(frozen=True, eq=False)
class Codec:
    """How a target holds vectors. Workers apply it, so that what is measured is what is stored."""

    def row_bytes(self, width: int, dtype: np.dtype) -> int:
        return width * dtype.itemsize

    def fitted(self, shrink: Callable[[], Collection], tokens: Collection) -> "Codec":
        """This form, adjusted to what `shrink` makes of a few documents' `tokens`."""
        return self

    def stored(self, small: Collection, tokens: Collection) -> Collection:
        """`small`, which was made of `tokens`, with the vectors that the target will give back."""
        return small

    def without_vectors(self, stored: Collection) -> Collection:
        """For a checkpoint: less whatever `with_vectors` can restore."""
        return stored

    def with_vectors(self, stored: Collection) -> Collection:
        return stored


@dataclass(frozen=True)
class Floats(Codec):
    """Rows of one float type."""

    dtype: np.dtype

    def row_bytes(self, width: int, dtype: np.dtype) -> int:
        return width * self.dtype.itemsize

    def stored(self, small: Collection, tokens: Collection) -> Collection:
        if small.vectors.dtype == self.dtype:
            return small
        with np.errstate(over="ignore"):
            vectors = small.vectors.astype(self.dtype)
        is_lost = np.isinf(vectors).any(axis=1) | (token_rows(vectors) != token_rows(small.vectors))
        if is_lost.any():
            document = small.ids.item(small.owners()[is_lost.argmax()])
            raise InputError(
                f"document {document!r} has values beyond the range of {self.dtype}; "
                "choose a wider dtype"
            )
        return small.replaced(vectors=vectors)
