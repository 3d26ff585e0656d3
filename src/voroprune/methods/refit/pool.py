"""The probe pool: corpus tokens and query tokens, indexed by similarity.

A document ranks high only for queries that resemble it, so those are the probes worth fitting.
Every row here is an offset: a whitened token less the mean of its kind.
"""

from typing import NamedTuple

import numpy as np

from voroprune.core.parallel import Workers
from voroprune.kernels.cpu import inlined, kernel, subroutine
from voroprune.kernels.cpu.nearest import by_label, nearest
from voroprune.kernels.cpu.products import grouped
from voroprune.kernels.cpu.rows import directions
from voroprune.methods.base import is_array

_MOST_VALUES = 1 << 23
_LIST_SIZE = 80
_TEMPERATURE = 0.07
_LOG_BONUS = 0.15


class Pool(NamedTuple):
    """Offsets in 8 bits, sorted into lists around centroids.

    :param weights: the factors that bring the entries to length 1.
    :param lengths: the lengths of the offsets.
    :param luck: Gumbel noise that is added to an entry's similarity. It makes the choice of
        probes a weighted draw, which covers more ground than the very nearest would.
    """

    entries: np.ndarray
    weights: np.ndarray
    lengths: np.ndarray
    luck: np.ndarray
    centroids: np.ndarray
    starts: np.ndarray

    def is_sound(self, width: int) -> bool:
        size, lists = len(self.entries), len(self.centroids)
        return (
            min(size, lists) > 0
            and is_array(self.entries, (size, width), np.int8)
            and all(
                is_array(a, (size,), np.float32) for a in (self.weights, self.lengths, self.luck)
            )
            and is_array(self.centroids, (lists, width), np.float32)
            and is_array(self.starts, (lists + 1,), np.int64)
            and bool((np.diff(self.starts, prepend=0, append=size) >= 0).all())
        )

    def near(self, offsets: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of about `count` entries that resemble any of these offsets."""
        lists = nearest(self.centroids, grouped(offsets))[1][:, : len(offsets)]
        visits = by_label(lists.T.ravel(), len(self.centroids))
        return _neighbours(*_quantised(offsets), *visits, self, count)


def pool_size(width: int) -> int:
    return min(max(_MOST_VALUES // max(1, width), 2048), 1 << 16)


def build_pool(
    tokens: np.ndarray, log: np.ndarray, rng: np.random.Generator, workers: Workers
) -> Pool:
    """Index the offsets of corpus `tokens`, and those of a query `log`, which are preferred."""
    offsets = np.concatenate([tokens, log])
    noise = _TEMPERATURE * rng.gumbel(size=len(offsets))
    noise[len(tokens) :] += _LOG_BONUS

    def labels(rows: np.ndarray) -> np.ndarray:
        parts = np.array_split(rows, 1 + len(rows) // 1024)
        found = workers.map(lambda p: nearest(centroids, grouped(p))[1][0, : len(p)], parts)
        return np.concatenate(list(found))

    count = max(1, len(offsets) // _LIST_SIZE)
    examples = directions(offsets[rng.permutation(len(offsets))[: 16 * count]])
    centroids = examples[:count]
    for _ in range(3):
        centroids = directions(_added(centroids / 1000, examples, labels(examples)))
    order, starts = by_label(labels(offsets), count)
    lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))[order]
    entries, weights = _quantised(offsets[order])
    return Pool(entries, weights, lengths, noise[order].astype(np.float32), centroids, starts[:-1])


@kernel
def _added(sums: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    for i, label in enumerate(labels):
        for k in range(rows.shape[1]):
            sums[label, k] += rows[i, k]
    return sums


@kernel
def _quantised(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    entries, weights = np.empty(rows.shape, np.int8), np.empty(len(rows), np.float32)
    for i, row in enumerate(rows):
        peak, squares = np.float32(1e-30), np.float32(0)
        for k in range(len(row)):
            peak = max(peak, abs(row[k]))
        factor = np.float32(127) / peak
        for k in range(len(row)):
            entries[i, k] = np.rint(row[k] * factor)
            squares += np.float32(entries[i, k]) ** 2
        weights[i] = 1 / np.sqrt(squares) if squares else 0
    return entries, weights


@kernel
def _neighbours(
    asked: np.ndarray,
    asked_weights: np.ndarray,
    visitors: np.ndarray,
    visitor_starts: np.ndarray,
    pool: Pool,
    count: int,
) -> np.ndarray:
    """Pick about `count` entries of the visited lists. Token t makes visits 2t and 2t + 1."""
    found, merits = np.empty(len(pool.entries), np.int32), np.empty(len(pool.entries), np.float32)
    size = 0
    for number in range(len(pool.centroids)):
        first, stop = visitor_starts[number], visitor_starts[number + 1]
        if first == stop:
            continue
        for entry in range(pool.starts[number], pool.starts[number + 1]):
            best = np.float32(-np.inf)
            for visit in range(first, stop):
                token = visitors[visit] >> 1
                product = _product(pool.entries, entry, asked, token)
                best = max(best, np.float32(product) * asked_weights[token])
            found[size], merits[size] = entry, best * pool.weights[entry] + pool.luck[entry]
            size += 1

    least, chosen = _threshold(merits[:size], count), 0
    for i in range(size):
        found[chosen] = found[i]
        chosen += merits[i] >= least
    return found[:chosen]


@inlined
def _product(left: np.ndarray, i: int, right: np.ndarray, j: int) -> np.int32:
    total = np.int32(0)
    for k in range(left.shape[1]):
        total = np.int32(total + np.int32(left[np.uintp(i), k]) * np.int32(right[np.uintp(j), k]))
    return total


@subroutine
def _threshold(merits: np.ndarray, count: int) -> np.float32:
    """Find a merit that about `count` entries reach, and no fewer if there are that many."""
    low, high = np.float32(-2), np.float32(3)
    for _ in range(14):
        middle, reached = (low + high) / np.float32(2), np.int32(0)
        for i in range(len(merits)):
            reached = np.int32(reached + (merits[i] >= middle))
        low, high = (middle, high) if reached >= count else (low, middle)
    return low
