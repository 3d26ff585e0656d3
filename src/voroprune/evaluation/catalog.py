"""What a search must know of its documents beforehand: their names, and who wins a tie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voroprune.core import progress
from voroprune.core.collection import Source, checked_batches
from voroprune.core.digests import digests_of
from voroprune.core.ragged import Ragged
from voroprune.core.strings import as_text, joined
from voroprune.kernels.cpu.rows import widened
from voroprune.stores.base import DOCUMENT_ID


@dataclass(frozen=True, eq=False)
class Catalog:
    """The ids, lengths and hashes of a collection's documents, without their vectors.

    :param lengths: the number of vectors in each document, not counting padding.
    :param columns: the names of the collection's columns.
    :param names: what relevance labels call each document, if not by its id.
    """

    ids: np.ndarray
    lengths: np.ndarray
    digests: np.ndarray
    columns: tuple[str, ...]
    names: np.ndarray | None

    @staticmethod
    def of(source: Source) -> "Catalog":
        """Read and check every document of a source, and return its catalog."""
        parts, names = [], []
        for batch in progress.counted(checked_batches(source), "Checking"):
            tokens = batch.without_padding()
            digests = digests_of(Ragged(widened(tokens.vectors), tokens.lengths))
            parts.append((batch.ids, tokens.lengths, digests))
            if DOCUMENT_ID in batch.columns:
                names += batch.columns[DOCUMENT_ID].tolist()
        ids, lengths, digests = map(joined, zip(*parts, strict=True))
        named = as_text(np.array(names, object)) if names and are_consecutive(ids) else None
        return Catalog(ids, lengths, digests, tuple(batch.columns), named)

    @cached_property
    def precedence(self) -> np.ndarray:
        """The documents' indices, in the order in which they win ties.

        Their vectors decide, since ids may be mere positions. Among copies, the one whose name
        sorts last as text wins, as in trec_eval.
        """
        keys = [-_text_ranks(key) for key in (self.ids, self.names) if key is not None]
        return np.lexsort([*keys, self.digests])

    @cached_property
    def groups(self) -> np.ndarray | None:
        """An integer for each passage's name, or None if no two passages share a name."""
        groups = None if self.names is None else _text_ranks(self.names)
        return None if groups is None or groups.max() + 1 == len(groups) else groups


def _text_ranks(ids: np.ndarray) -> np.ndarray:
    """Return each id's rank among the distinct ids, sorted as text."""
    return np.unique(as_text(ids), return_inverse=True)[1]


def are_consecutive(ids: np.ndarray, first: int = 0) -> bool:
    """Return whether the ids are consecutive integers from `first`, in any order."""
    return ids.dtype.kind in "iu" and np.array_equal(np.sort(ids), first + np.arange(len(ids)))
