"""What earlier runs did to a source, so that no document is shrunk twice by accident."""

from dataclasses import dataclass, replace

import numpy as np

from voroprune.budget import Budget
from voroprune.collection import Source
from voroprune.errors import InputError
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.survey import Survey
from voroprune.recognition import Recogniser, has_gaps
from voroprune.recognition.census import Census
from voroprune.stores.record import Record


@dataclass(frozen=True)
class History:
    """:param record: the source's own.
    :param was_shrunk: for each document.
    :param is_second: this run is meant to shrink shrunk documents further.
    """

    record: Record | None
    was_shrunk: np.ndarray
    is_second: bool

    @staticmethod
    def of(
        source: Source, record: Record | None, seen: Survey, budget: Budget, profile: Profile | None
    ) -> "History":
        """Refuses a run that would treat the source's documents unevenly."""
        if profile:
            other = record and not profile.is_second and Profile.lineage_in(record)
            if seen.is_done.any() and other and other != profile.lineage:
                raise InputError(
                    f"{source.name}: it is shrunk already, under another profile; drop the profile "
                    "to shrink only the documents that it has gained, or give the full collection"
                )
            return History(record, seen.is_done, profile.is_second)
        if not record or not record.recogniser:
            return History(record, seen.is_done, bool(has_gaps(seen.sample).any()))
        census = Census.of(source, record.recogniser)
        if census.is_mixed and not budget.keeps_all:
            raise InputError(
                f"{source.name}: {census.is_shrunk.sum():,} of its documents are shrunk "
                "already, and a budget would shrink them twice; give none, to shrink only the "
                f"other {census.is_full.sum():,}"
            )
        return History(record, census.is_shrunk, bool(census.is_shrunk.any()))


def sparing(record: Record | None, profile: Profile | None) -> Recogniser | None:
    """Finds the documents that a run through this profile must leave alone."""
    if profile is None:
        return None
    if profile.is_second:
        return replace(profile.recogniser, look=None)
    if record is None:
        return replace(profile.recogniser, trusts_positions=True)
    return record.recogniser | profile.recogniser
