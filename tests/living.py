"""An index that grows: the documents that come and go, and whether the new ones get their due.

MaxSim rises with a document's vectors, so unshrunk additions crowd a shrunk index's top ten.
"""

from typing import NamedTuple

import numpy as np

import voroprune
from voroprune import Collection

KEEPS = (0.25, 0.125)
BOUND = 2.0
"""How many points the new documents' share of the top ten may differ from their unshrunk share."""

_PSEUDO = 160


class Split(NamedTuple):
    """:param gone: the ids to delete, of old documents and of one new one.
    :param queries: the sample's own, and then pseudo-queries, without which they are too few.
    """

    old: Collection
    new: Collection
    gone: list
    queries: Collection


class Gap(NamedTuple):
    """All in points: the share in the unshrunk index, its change, and that one's standard error."""

    share: float
    change: float
    error: float


def split(sample):
    (docs, queries, _), rng = sample, np.random.default_rng(0)
    is_new = np.arange(len(docs)) % 10 == 9
    old, new = docs.take(np.flatnonzero(~is_new)), docs.take(np.flatnonzero(is_new))
    pseudo = [rng.choice(docs[source], 6) for source in rng.permutation(len(docs))[:_PSEUDO]]
    gone = [*old.ids[3::60].tolist(), new.ids[1].item()]
    return Split(old, new, gone, voroprune.read([*queries, *pseudo]))


def gap(parts, unshrunk, found):
    """Compare two engines' answers, each a list of ids for each query."""
    new = set(parts.new.ids.tolist()) - set(parts.gone)
    assert not set(parts.gone) & {id_ for hits in (*unshrunk, *found) for id_ in hits}
    before, after = (
        np.array([[id_ in hits[:10] for id_ in sorted(new)] for hits in answers], float) * 10
        for answers in (unshrunk, found)
    )
    changes = (after - before) / len(found)
    # Queries and new documents are both a sample, and either sum holds the noise of the cells.
    by_document, by_query, by_cell = (
        sums.size * sums.var(ddof=1) for sums in (changes.sum(0), changes.sum(1), changes)
    )
    variance = max(by_document + by_query - by_cell, by_document, by_query)
    return Gap(*map(float, (before.sum(1).mean(), changes.sum(), np.sqrt(variance))))


def assert_fair(parts, unshrunk, found):
    measured = gap(parts, unshrunk, found)
    assert abs(measured.change) <= BOUND, measured
    # A change of the bound's size would be told from none at the one-sided 95% level.
    assert 1.645 * measured.error < BOUND, f"too few queries or documents to tell: {measured}"


def assert_crowded(parts, unshrunk, found):
    """The control: with additions that were not shrunk, the same measure misses by far.

    The first few dozen queries are enough for that.
    """
    measured = gap(parts, unshrunk[: len(found)], found)
    assert measured.change > 2 * BOUND + 2 * measured.error, measured
