"""Tells shrunk documents from full ones, so that none is shrunk twice."""

from dataclasses import dataclass, field, replace

import numpy as np

from voroprune.core.collection import POSITIONS, Collection
from voroprune.recognition.look import Look, Sign
from voroprune.recognition.marks import loaded_marks, marks_of, no_marks, stored_marks

# The evidence needed is a log-likelihood ratio. "Alone" means that no document is surely shrunk.
_EVIDENCE, _EVIDENCE_ALONE = 3, 20
_FEWEST_SURE = 8
_RARE = 0.03
_NEARLY_ALL, _MOST_CHANCE_ALONE = 0.85, 0.2


@dataclass(frozen=True, eq=False)
class Recogniser:
    """All that is known for telling a collection's shrunk documents from its full ones.

    :param marks: the sorted hashes of the documents that are known to be shrunk.
    :param look: what shrunk documents look like, for those that have no mark.
    :param lacks_record: no record says that the collection was shrunk. Gaps in a document's kept
        positions then count as a mark.
    """

    marks: np.ndarray = field(default_factory=no_marks)
    look: Look | None = None
    lacks_record: bool = False

    def __bool__(self) -> bool:
        return bool(len(self.marks) or self.look or self.lacks_record)

    def __or__(self, other: "Recogniser") -> "Recogniser":
        marks = np.union1d(self.marks, other.marks) if len(other.marks) else self.marks
        return replace(self, marks=marks, look=self.look or other.look)

    def signs(self, batch: Collection, marks: np.ndarray | None = None) -> np.ndarray:
        """Return a `Sign` for each document, for `verdicts` to weigh.

        :param marks: the documents' own, if the caller has them already.
        """
        tokens, signs = batch.without_padding(), np.full(len(batch), Sign.NO, np.int8)
        if self.lacks_record:
            signs[has_gaps(tokens)] = Sign.SURE
        if len(self.marks):
            marks = marks_of(tokens) if marks is None else marks
            signs[self.marks.take(self.marks.searchsorted(marks), mode="clip") == marks] = Sign.SURE
        signs[tokens.lengths == 0] = Sign.EMPTY
        if self.look and len(unknown := np.flatnonzero(signs == Sign.NO)):
            signs[unknown] = self.look.signs(tokens.take(unknown))
        return signs

    def verdicts(self, signs: np.ndarray) -> np.ndarray:
        """Decide which documents are shrunk, from the signs of the whole collection.

        Some full documents look shrunk by chance. So the look counts only if full documents rarely
        have it, or if more have it than chance explains. Unless the collection is a target that
        has grown, nearly all must have it.
        """
        is_sure, counts = signs == Sign.SURE, np.bincount(signs, minlength=len(Sign))
        like, unlike = counts[Sign.LIKELY] + counts[Sign.VERY_LIKELY], counts[Sign.NO]
        if not self.look or not like:
            return is_sure
        share = like / (like + unlike)
        evidence = (like + unlike) * _divergence(share, self.look.chance)
        # A full document that loses nothing has a mark too, so a few marks need a record's word.
        least = max(_FEWEST_SURE, (len(signs) - counts[Sign.EMPTY]) / 2) if self.lacks_record else 1
        if counts[Sign.SURE] < least:
            is_convincing = share >= _NEARLY_ALL and evidence > _EVIDENCE_ALONE
            is_convincing &= self.look.chance < _MOST_CHANCE_ALONE
            return signs >= Sign.UNCLEAR if is_convincing else is_sure
        is_rare = like > 1 and self.look.chance < min(share, _RARE)
        if evidence <= _EVIDENCE and not is_rare:
            return signs >= Sign.VERY_LIKELY
        near = self.look.near_chance
        is_near_enough = near < _RARE or counts[Sign.UNCLEAR] > 3 * near * unlike
        return signs >= (Sign.UNCLEAR if is_near_enough else Sign.LIKELY)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"marks": stored_marks(self.marks), **(self.look.arrays() if self.look else {})}

    @staticmethod
    def popped(arrays: dict[str, np.ndarray]) -> "Recogniser":
        """Rebuild a recogniser from what `arrays()` stored, and remove those entries."""
        return Recogniser(np.sort(loaded_marks(arrays.pop("marks"))), Look.popped(arrays))


def has_gaps(batch: Collection) -> np.ndarray:
    """Return whether each document's `kept_positions` skip some of the rows that it had."""
    positions = batch.token_data.get(POSITIONS)
    if not isinstance(positions, np.ndarray) or positions.ndim != 1:
        return np.zeros(len(batch), bool)
    owners = batch.owners()
    is_gap = (np.diff(positions.astype(np.int64)) > 1) & (np.diff(owners) == 0)
    return np.bincount(owners[1:][is_gap], minlength=len(batch)) > 0


def _divergence(share: float, chance: float) -> float:
    """Return the Kullback-Leibler divergence, or 0 if the share is no more than chance."""
    if not 0 < chance < share:
        return 0.0
    rest = (1 - share) * np.log((1 - share) / (1 - chance)) if share < 1 else 0
    return float(share * np.log(share / chance) + rest)
