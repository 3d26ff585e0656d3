"""What `shrink` returns: the smaller collection, its report and its profile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from voroprune.collection import Collection
from voroprune.errors import InputError
from voroprune.files import read
from voroprune.pipeline.profile import Profile
from voroprune.sizes import readable_size
from voroprune.stores import open_store


@dataclass
class Report:
    """What a run saved and what that cost.

    :param bytes_before: the size of the vectors alone, without padding; likewise `bytes_after`.
    :param disk_bytes_before: the size of the source's files, if it has any.
    :param budget_met: false if floors or caps stood in the budget's way; `notes` then says how.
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
    remarks: list[str]
    _advise: Callable[[], list[str]] = field(repr=False, compare=False)
    _measure: Callable[[], float] = field(repr=False, compare=False)

    @property
    def kept(self) -> float:
        return self.vectors_after / self.vectors_before if self.vectors_before else 1.0

    @cached_property
    def mean_error(self) -> float:
        """The mean change in MaxSim for a fresh unit probe; measured when first asked for."""
        return self._measure()

    @cached_property
    def notes(self) -> list[str]:
        """The remarks, then the method's advice, which may take a moment to work out."""
        return [*self.remarks, *self._advise()]

    def to_dict(self) -> dict[str, Any]:
        stated = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        del stated["remarks"]
        return stated | {"kept": self.kept, "mean_error": self.mean_error, "notes": self.notes}

    def __str__(self) -> str:
        rows = {
            "Method": self.method,
            "Documents": f"{self.documents:,}",
            "Vectors": f"{self.vectors_before:,} -> {self.vectors_after:,} ({self.kept:.1%} kept)",
            "Vector bytes": _sizes(self.bytes_before, self.bytes_after),
            "On disk": _sizes(self.disk_bytes_before, self.disk_bytes_after),
            "Mean Error": f"{self.mean_error:.4g}",
        }
        return "\n".join(
            [*(f"{name:<16}{text}" for name, text in rows.items() if text), *self.notes]
        )


class Shrunk(Collection):
    """A collection with the `report` and the `profile` of the run that made it."""

    def __init__(self, content: Collection | Path, report: Report, profile: Profile) -> None:
        self.report = report
        self.profile = profile
        self._unread = content if isinstance(content, Path) else None
        if isinstance(content, Collection):
            vars(self).update(vars(content))
        else:
            self._stamp = _stamp(content)

    def __len__(self) -> int:
        return self.report.documents

    def __repr__(self) -> str:
        return f"<Collection in {self._unread}>" if self._unread else super().__repr__()

    def __getattr__(self, name: str) -> Any:
        """What went to a target may not fit in memory, so it is read only once it is used."""
        if name.startswith("_") or self._unread is None:
            raise AttributeError(name)
        vars(self).update(vars(read(self._unchanged(self._unread))), _unread=None)
        return getattr(self, name)

    def batches(self, max_rows: int | None = None) -> Iterator[Collection]:
        if self._unread and max_rows is None:
            return open_store(self._unchanged(self._unread)).batches()
        return super().batches(max_rows)

    def _unchanged(self, target: Path) -> Path:
        if _stamp(target) != self._stamp:
            raise InputError(
                f"{target}: it has been replaced since this result was written there; "
                "give each run its own target"
            )
        return target


def _stamp(target: Path) -> list[tuple[int, int, int]]:
    statuses = [file.stat() for file in open_store(target).files]
    return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]


def _sizes(before: int | None, after: int | None) -> str:
    if after is None:
        return ""
    return " -> ".join(readable_size(size) for size in (before, after) if size is not None)
