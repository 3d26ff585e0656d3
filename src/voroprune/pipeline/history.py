"""Checks what earlier runs did to a source, so that no document is shrunk twice by accident."""

import numpy as np

from voroprune.errors import InputError
from voroprune.pipeline.profile import Profile
from voroprune.pipeline.request import Request
from voroprune.pipeline.survey import Survey
from voroprune.recognition import has_gaps


def check_history(survey: Survey, request: Request) -> bool:
    """Refuse a run that would treat documents unevenly.

    Returns whether this is a second run: one that is meant to shrink shrunk documents further.
    """
    name, record, profile = survey.source.name, request.record, request.profile
    if profile:
        if survey.is_done.any():
            _require_shrunk_can_stay(name, profile, request)
        return profile.is_second
    if not record or not record.recogniser:
        return bool(has_gaps(survey.sample).any())
    shrunk, full = survey.was_shrunk.sum(), np.count_nonzero(survey.lengths[~survey.was_shrunk])
    if shrunk and full and not request.budget.keeps_all:
        raise InputError(
            f"{name}: {shrunk:,} of its documents are shrunk already, and a budget "
            f"would shrink them twice; give none, to shrink only the other {full:,}"
        )
    return bool(shrunk)


def _require_shrunk_can_stay(name: str, profile: Profile, request: Request) -> None:
    """Refuse options that conflict with leaving the shrunk documents as they are."""
    other = request.record and not profile.is_second and Profile.lineage_in(request.record)
    if other and other != profile.lineage:
        raise InputError(
            f"{name}: it is shrunk already, under another profile; drop the profile "
            "to shrink only the documents that it has gained, or give the full collection"
        )
    if request.test_queries:
        raise InputError(
            f"{name}: it is shrunk already, so queries have no full version to measure against; "
            "drop them, and use 'evaluate' with the full collection"
        )
    if getattr(request.codec, "nbits", None):
        raise InputError(
            f"{name}: its shrunk documents stay byte for byte; drop nbits, and change the bits in "
            "a run of its own, with keep 1"
        )
