"""What `shrink` returns: the smaller collection, its report and its profile."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from voroprune.core.collection import Collection
from voroprune.documents.files import load_all
from voroprune.errors import InputError
from voroprune.io.paths import files_below
from voroprune.io.privacy import Privacy
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.report import Report
from voroprune.stores.base import Store, Target, file_stamp
from voroprune.stores.record import Record


class Shrunk(Collection):
    """A collection with the `report` and the `profile` of the run that made it."""

    def __init__(
        self,
        content: Collection | Target,
        report: Report,
        profile: Profile,
        record: Record,
        privacy: Privacy,
    ) -> None:
        self.report, self.profile, self.privacy = report, profile, privacy
        self._record = record
        self._unread = content if isinstance(content, Target) else None
        if isinstance(content, Collection):
            vars(self).update(vars(content))
        else:
            self._stamp = _stamp(content)

    @property
    def record(self) -> Record:
        return with_profile(self._record, self.profile)

    def __len__(self) -> int:
        return self.report.documents

    def __repr__(self) -> str:
        return f"<Collection in {self._unread.name}>" if self._unread else super().__repr__()

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def __getattr__(self, name: str) -> Any:
        """Read a target only once it is used, since it may not fit in memory."""
        if name.startswith("_") or self._unread is None:
            raise AttributeError(name)
        content = load_all(self._unchanged(self._unread), "docs")
        vars(self).update(vars(content), _unread=None)
        return getattr(self, name)

    def batches(self, max_rows: int | None = None) -> Iterator[Collection]:
        if self._unread and max_rows is None:
            return self._unchanged(self._unread).batches()
        return super().batches(max_rows)

    def _unchanged(self, target: Target) -> Store:
        store = target.opened()
        if _stamp(target) != self._stamp:
            raise InputError(
                f"{target.name}: it has been replaced since this result was written there; "
                "give each run its own target"
            )
        return store


def with_profile(record: Record, profile: Profile) -> Record:
    """Add the profile to a record, unless it has one, as a copy of shrunk documents does."""
    if record.profile:
        return record
    return replace(record, profile=profile.portable().to_bytes(), look=profile.recogniser.look)


def _stamp(target: Target) -> object:
    """Stamp the target's files, or for PLAID only one that every rewrite replaces.

    An engine may add and drop an index's other files as it loads it.
    """
    files = files_below(target.path) if target.path else []
    return file_stamp([file for file in files if file.name == "doclens.0.json"] or files)
