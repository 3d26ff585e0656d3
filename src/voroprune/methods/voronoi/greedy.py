"""Greedy removal: take out the cheapest token, redraw the cells that it touched, repeat.

A probe adds the margin between its two best tokens to the cost of the better one. Each token
heads a linked list of the probes that have it among those two, so a removal visits nothing
else. The replacement comes from the probe's shortlist. A probe whose shortlist has run out
scans all living tokens, and once such scans have cost about as much as new shortlists for all
probes would, those are made.
"""

import threading

import numpy as np

from voroprune.kernels.cpu import inlined, kernel, subroutine
from voroprune.kernels.cpu.products import GROUP
from voroprune.kernels.cpu.rows import dot, scaled_down
from voroprune.kernels.cpu.simd import LANES
from voroprune.methods.voronoi.probes import Probes
from voroprune.methods.voronoi.scoring import SHORTLIST, score_group, score_probe, shortlist_group

TABLE_BYTES = 64 << 20
"""Above this, a thread keeps one group's keys and scores again when it needs more."""

_LEAST_SCORE_BITS = 17
_PROBES_PER_SCAN = 24
_scratch = threading.local()


def removal_order(
    document: np.ndarray,
    probes: Probes,
    count: int,
    *,
    relu: bool = False,
    step_size: int = 1,
    protect: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows in order of removal, and each step's mean error on `count` probes.

    The rows that are never removed (the protected ones, else the last) come last, at infinity.
    """
    length, width = document.shape
    steps = length - max(protect, 1)
    if steps <= 0:
        return np.arange(length)[::-1], np.full(length, np.inf)

    # ReLU scoring is plain scoring with one more token, at the origin, that always stays.
    tokens = np.zeros((length + relu, width), np.float32)
    token_bits = (len(tokens) - 1).bit_length()
    rows, longest = scaled_down(document)
    key_type: np.dtype
    if _shortest(rows) * 2 ** (31 - token_bits - _LEAST_SCORE_BITS) >= 1:
        key_type, unit = np.dtype(np.int32), 0.99 * 2.0**31
    else:
        key_type, unit, token_bits = np.dtype(np.int64), 2.0**54, 16
    np.multiply(rows, unit, out=tokens[:length])

    group_panels = probes.family * GROUP // LANES
    panels = -(-count // (group_panels * LANES)) * group_panels
    if panels * len(tokens) * LANES * key_type.itemsize > TABLE_BYTES:
        panels = group_panels
    table = _table((panels, len(tokens), LANES), key_type)
    order, sums = _remove_all(
        tokens, length, protect, step_size, probes.shared, probes.family, count, token_bits, table
    )
    return order, sums * (2.0**token_bits / unit / count * probes.scale) * longest


def _table(shape: tuple[int, int, int], dtype: np.dtype) -> np.ndarray:
    """Reuse this thread's table, since fresh memory costs a page fault for every 4 KiB."""
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    if len(getattr(_scratch, "memory", ())) < size:
        memory = np.empty(max(size, TABLE_BYTES) + 64, np.uint8)
        _scratch.memory = memory[-memory.ctypes.data % 64 :]
    return _scratch.memory[:size].view(dtype).reshape(shape)


@kernel
def _shortest(rows: np.ndarray) -> float:
    shortest = np.inf
    for row in rows:
        shortest = min(shortest, dot(row, row))
    return np.sqrt(shortest)


@subroutine
def _make_shortlists(
    tokens: np.ndarray,
    alive: np.ndarray,
    shared: np.ndarray,
    family: int,
    token_mask: int,
    table: np.ndarray,
    shortlists: np.ndarray,
) -> None:
    panels = family * GROUP // LANES
    for first in range(0, len(shortlists), panels):
        keys = table[first % len(table) :][:panels]
        score_group(tokens, alive, shared[first // panels], family, token_mask, keys)
        shortlist_group(keys, alive, shortlists[first:])


@inlined
def _draw_cells(
    shortlists: np.ndarray,
    token_bits: int,
    node_keys: np.ndarray,
    next_node: np.ndarray,
    first_node: np.ndarray,
    costs: np.ndarray,
) -> None:
    token_mask = (1 << token_bits) - 1
    for probe in range(len(node_keys) // 2):
        for slot in range(2):
            node, key = 2 * probe + slot, shortlists[probe // LANES, slot, probe % LANES]
            token = np.uintp(key & token_mask)
            node_keys[node], next_node[node], first_node[token] = key, first_node[token], node
        best, second = np.int64(node_keys[2 * probe]), np.int64(node_keys[2 * probe + 1])
        costs[np.uintp(best & token_mask)] += (best >> token_bits) - (second >> token_bits)


@inlined
def _take_cheapest(costs: np.ndarray, alive: np.ndarray, protect: int, length: int) -> int:
    """Move the cheapest removable token, the latest among equals, out of `alive`."""
    place, least = 0, np.iinfo(np.int64).max
    for i in range(protect, len(alive) - (alive[-1] == length)):
        cost = costs[np.uintp(alive[i])]
        if cost <= least:
            place, least = i, cost
    token = alive[place]
    for i in range(place, len(alive) - 1):
        alive[i] = alive[i + 1]
    return token


@kernel
def _remove_all(
    tokens: np.ndarray,
    length: int,
    protect: int,
    step_size: int,
    shared: np.ndarray,
    family: int,
    count: int,
    token_bits: int,
    table: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    token_mask = (1 << token_bits) - 1
    alive = np.arange(len(tokens))
    is_alive = np.ones(len(tokens), np.bool_)
    group_size = family * GROUP
    panels = -(-count // group_size) * group_size // LANES
    holds_all_keys = len(table) == panels
    shortlists = np.empty((panels, SHORTLIST, LANES), table.dtype)
    _make_shortlists(tokens, alive, shared, family, token_mask, table, shortlists)

    # Probe p owns nodes 2p and 2p + 1, which hold its two best keys in either order.
    node_keys = np.empty(2 * count, table.dtype)
    next_node = np.empty(2 * count, np.int32)
    first_node = np.full(len(tokens), -1, np.int32)
    next_place = np.full(count, 2, np.uint8)
    costs = np.zeros(len(tokens), np.int64)
    _draw_cells(shortlists, token_bits, node_keys, next_node, first_node, costs)

    order, sums = np.empty(length, np.int64), np.full(length, np.inf)
    steps = length - max(protect, 1)
    scans = 0
    for start in range(0, steps, step_size):
        if scans * _PROBES_PER_SCAN > count:
            if holds_all_keys:
                shortlist_group(table, alive, shortlists)
            else:
                _make_shortlists(tokens, alive, shared, family, token_mask, table, shortlists)
            # Scores that were computed again may round into another order.
            next_place[:] = 2 if holds_all_keys else 0
            scans = 0
        stop = min(start + step_size, steps)
        for step in range(start, stop):
            order[step] = removed = _take_cheapest(costs, alive, protect, length)
            sums[step], is_alive[removed] = costs[removed], False
            alive = alive[:-1]
        if stop == steps:
            break
        for step in range(start, stop):
            link = first_node[order[step]]
            while link >= 0:
                node, probe = np.uintp(link), np.uintp(link >> 1)
                panel, lane = probe // np.uintp(LANES), probe % np.uintp(LANES)
                other = node_keys[np.uintp(link ^ 1)]
                winner = np.uintp(other & token_mask)
                place = np.intp(next_place[probe])
                while place < SHORTLIST:
                    key = shortlists[panel, np.uintp(place), lane]
                    token = np.uintp(key & token_mask)
                    place += 1
                    if is_alive[token] & (token != winner):
                        break
                else:
                    scans += 1
                    if not holds_all_keys:
                        score_probe(tokens, alive, shared, family, link >> 1, token_mask, table[0])
                        panel = lane = np.uintp(0)
                    key = np.iinfo(table.dtype).min
                    for candidate in alive:
                        if candidate != np.intp(winner):
                            key = max(key, table[panel, np.uintp(candidate), lane])
                    token = np.uintp(key & token_mask)
                # Whether it was best or second before, the other token's margin grows by this.
                second = np.int64(min(node_keys[node], other))
                costs[winner] += (second >> token_bits) - (np.int64(min(key, other)) >> token_bits)
                following = next_node[node]
                node_keys[node], next_node[node], first_node[token] = key, first_node[token], link
                next_place[probe], link = place, following
    for i in range(length - steps):
        order[length - 1 - i] = alive[i]
    return order, sums
