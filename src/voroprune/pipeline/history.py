"""What earlier runs did to a source, so that no document is shrunk twice by accident."""

from dataclasses import dataclass, replace

import numpy as np

from voroprune.core.collection import Source
from voroprune.errors import InputError
from voroprune.pipeline.budget import Budget
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.survey import Survey
from voroprune.recognition import Recogniser, has_gaps
from voroprune.stores.record import Record


@dataclass(frozen=True)
class History:
    """:param record: the source's own.
    :param is_second: this run is meant to shrink shrunk documents further.
    """

    record: Record | None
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
            return History(record, profile.is_second)
        if not record or not record.recogniser:
            return History(record, bool(has_gaps(seen.sample).any()))
        shrunk, full = seen.was_shrunk.sum(), np.count_nonzero(seen.lengths[~seen.was_shrunk])
        if shrunk and full and not budget.keeps_all:
            raise InputError(
                f"{source.name}: {shrunk:,} of its documents are shrunk already, and a budget "
                f"would shrink them twice; give none, to shrink only the other {full:,}"
            )
        return History(record, bool(shrunk))


def recogniser_for(record: Record | None, profile: Profile | None) -> Recogniser | None:
    """Finds the source's shrunk documents, as far as its record and the run's profile can tell."""
    if profile is None:
        return record.recogniser if record else None
    if profile.is_second:
        return replace(profile.recogniser, look=None)
    if record is None:
        return replace(profile.recogniser, trusts_positions=True)
    return record.recogniser | profile.recogniser
