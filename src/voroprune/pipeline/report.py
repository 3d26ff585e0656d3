"""What a run saved, and what that cost."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from voroprune.core.display import Printable
from voroprune.core.ragged import Ragged
from voroprune.core.sizes import readable_size
from voroprune.evaluation.intervals import Estimate, can_tell
from voroprune.evaluation.mean_error import Errors, Tail
from voroprune.evaluation.measures import NDCG, Evaluation
from voroprune.pipeline.sample_metrics import SampleMetrics

_HURT_MOST = 10
_NORMS = {
    None: "as in the source; search by the same metric",
    "unit": "unit; search by cosine or dot product",
    "folded": "folded to unit; search by cosine or dot product",
    "free": "free; search by dot product only, not by cosine or L2",
}


@dataclass(repr=False)
class Report(Printable):
    """What a run of `shrink` saved, and what that cost. Print it, or call `to_dict`.

    Errors and overlap are measured on a sample, as the target stores it, when first asked for.

    :param bytes_before: the size of the vectors alone, without padding; likewise `bytes_after`.
    :param disk_bytes_before: the size of the source's files, if it has any, without caches.
    :param budget_met: false if floors or caps stood in the budget's way; `notes` then says how.
    :param left_alone: how many documents were shrunk already. The figures describe the others.
    :param norms: the vectors' lengths: `unit`, `folded` or `free`; None if as in the source.
    :param how_to_add: a line of Python or shell that adds documents to the target.
    :param measured: search quality on those of the given queries that did not inform the fit.
    """

    method: str
    documents: int
    vectors_before: int
    vectors_after: int
    bytes_before: int
    bytes_after: int
    disk_bytes_before: int | None
    disk_bytes_after: int | None
    budget_met: bool
    left_alone: int
    norms: str | None
    how_to_add: str | None
    measured: Evaluation | None
    remarks: list[str]
    _metrics: SampleMetrics = field(compare=False)
    _shrunk: Ragged = field(compare=False)

    @property
    def kept(self) -> float:
        return self.vectors_after / self.vectors_before if self.vectors_before else 1.0

    @property
    def mean_error(self) -> float:
        """The mean change in MaxSim for a fresh unit probe."""
        return self._errors.mean.value

    @property
    def error_by_document(self) -> Tail:
        """The 99th percentile and the maximum of the documents' own Mean Errors."""
        return self._errors.by_document

    @property
    def error_by_probe(self) -> Tail:
        """The 99th percentile and the maximum of the change for one probe on one document."""
        return self._errors.by_probe

    @property
    def hurt_most(self) -> dict[str | int, float]:
        """The ids of the sampled documents with the highest Mean Error, and that error."""
        means = self._errors.means
        worst = np.argsort(-means, kind="stable")[: min(_HURT_MOST, np.count_nonzero(means))]
        ids = self._metrics.sample.ids[worst].tolist()
        return dict(zip(ids, means[worst].tolist(), strict=True))

    @cached_property
    def estimated_overlap(self) -> Estimate | None:
        """Top-10 overlap on pseudo-queries, with its likely range; None for too few documents."""
        return self._metrics.overlap(self._shrunk)

    @property
    def can_tell(self) -> bool:
        """False if only the range of `estimated_overlap` means anything, or there is none."""
        return can_tell(self.estimated_overlap)

    @property
    def notes(self) -> list[str]:
        """The remarks, followed by a line on how to add documents."""
        adding = [f"Add documents with: {self.how_to_add}"] if self.how_to_add else []
        return [*self.remarks, *adding]

    def to_dict(self) -> dict[str, Any]:
        stated = {name: getattr(self, name) for name in self.__annotations__ if name[0] != "_"}
        del stated["remarks"]
        return stated | {
            "kept": self.kept,
            "measured": self.measured and self.measured.to_dict(),
            "mean_error": self.mean_error,
            "error_by_document": self.error_by_document._asdict(),
            "error_by_probe": self.error_by_probe._asdict(),
            "hurt_most": [
                {"id": id_, "mean_error": error} for id_, error in self.hurt_most.items()
            ],
            "estimated_overlap": self.estimated_overlap and self.estimated_overlap._asdict(),
            "can_tell": self.can_tell,
            "notes": self.notes,
        }

    def facts(self) -> dict[str, str]:
        tails = {"document": self.error_by_document, "probe": self.error_by_probe}
        return {
            "Method": self.method,
            "Documents": f"{self.documents:,}",
            "Vectors": f"{self.vectors_before:,} -> {self.vectors_after:,} ({self.kept:.1%} kept)",
            "Vector bytes": _sizes(self.bytes_before, self.bytes_after),
            "On disk": _sizes(self.disk_bytes_before, self.disk_bytes_after),
            "Norms": _NORMS[self.norms],
            **self._quality(),
            "Mean Error": f"{self.mean_error:.4g}",
            **{
                f"  by {unit}": f"99th percentile {tail.p99:.3g}, maximum {tail.max:.3g}"
                for unit, tail in tails.items()
            },
            "  hurt most": ", ".join(map(repr, list(self.hurt_most)[:3])),
        }

    def _quality(self) -> dict[str, str]:
        if (measured := self.measured) is None:
            guess = self.estimated_overlap
            how = ", estimated without queries" if self.can_tell else "; give queries to measure it"
            return {"Top-10 overlap": f"{guess.roughly()}{how}" if guess else ""}
        method = f"measured on {measured.queries:,} queries that did not inform the fit"
        return {
            "Top-10 overlap": f"{measured.overlap.roughly()}, {method}",
            NDCG: measured.facts().get(NDCG, ""),
        }

    @cached_property
    def _errors(self) -> Errors:
        return self._metrics.errors(self._shrunk)


def _sizes(before: int | None, after: int | None) -> str:
    if after is None:
        return ""
    return " -> ".join(readable_size(size) for size in (before, after) if size is not None)
