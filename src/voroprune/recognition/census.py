"""Finds which documents of a collection are shrunk, and warns of a mixture."""

import shlex
from typing import NamedTuple

import numpy as np

from voroprune.core import progress
from voroprune.core.collection import Source, checked_batches
from voroprune.recognition import Recogniser
from voroprune.recognition.look import Sign


class Census(NamedTuple):
    """Masks of a collection's shrunk and full documents. Empty documents are neither."""

    is_shrunk: np.ndarray
    is_full: np.ndarray

    @staticmethod
    def of(source: Source, recogniser: Recogniser) -> "Census":
        batches = progress.counted(checked_batches(source), "Checking")
        return Census.by(np.concatenate(list(map(recogniser.signs, batches))), recogniser)

    @staticmethod
    def by(signs: np.ndarray, recogniser: Recogniser) -> "Census":
        is_shrunk = recogniser.verdicts(signs)
        return Census(is_shrunk, ~is_shrunk & (signs != Sign.EMPTY))

    @property
    def is_mixed(self) -> bool:
        return bool(self.is_shrunk.any() and self.is_full.any())

    def warning(self, name: str) -> str | None:
        """Return a warning if a collection that was shrunk now has documents that are not."""
        if not (full := np.count_nonzero(self.is_full)):
            return None
        cure = f"'voroprune shrink {shlex.quote(name)} NEW', with no budget, shrinks"
        if not self.is_mixed:
            return f"{name} was shrunk, but none of its documents is any more; {cure} them again."
        return (
            f"{name} mixes {self.is_shrunk.sum():,} shrunk documents with {full:,} "
            f"unshrunk ones, which outrank them; {cure} only those."
        )
