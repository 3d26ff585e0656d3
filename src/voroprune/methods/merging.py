"""Ward's clustering as a plan: which row merges into which, at what cost, and the cells so made."""

from collections.abc import Callable

import numpy as np

from voroprune.kernels.cpu import kernel
from voroprune.kernels.cpu.rows import dot
from voroprune.methods.base import Plan

BLOCK = 4096
"""The most rows clustered together, since memory grows with their square: 64 MiB."""

Merges = tuple[np.ndarray, np.ndarray, np.ndarray]


def merge_plan(
    rows: np.ndarray, protect: int, distances: Callable[[np.ndarray], np.ndarray]
) -> Plan:
    """Merge the cheapest pair of cells again and again. Protected rows are cells for good.

    :param distances: gives a new float32 matrix of squared distances between some rows.
    """
    protect = min(protect, len(rows))
    gone, heirs, costs = _merges(rows[protect:], distances)
    return Plan(*_completed(gone, heirs, costs, costs.argsort(kind="stable"), protect, len(rows)))


def merged(
    rows: np.ndarray, plan: Plan, count: int, protect: int, lift: float = 1.0
) -> tuple[np.ndarray, ...]:
    """Return the central rows of the plan's `count` cells, sorted; their means; each row's cell.

    A mean has the average length of its members, as a plain one would lower every score.

    :param lift: how far a mean is brought from its plain length to that one.
    """
    if count <= protect:
        cells = np.argmax(rows @ rows[:count].T, axis=1)
        cells[:count] = np.arange(count)
        return np.arange(count), rows[:count].copy(), cells
    return _cells(rows, plan.order, plan.heirs, count, lift)


def _merges(rows: np.ndarray, distances: Callable[[np.ndarray], np.ndarray]) -> Merges:
    """Return each merge's removed row, heir and cost. A cell is complete before it is merged."""
    if len(rows) <= BLOCK:
        return _nearest_neighbour_chain(distances(rows))
    # Halve along the line between two far rows, so that most near pairs stay together.
    one = rows[np.argmin(rows @ rows.mean(axis=0))]
    along = np.argsort(rows @ (one - rows[np.argmin(rows @ one)]), kind="stable")
    halves = []
    for indices in np.array_split(along, 2):
        gone, heirs, costs = _merges(rows[indices], distances)
        halves.append((indices[gone], indices[heirs], costs))
    (_, left, left_costs), (_, right, right_costs) = halves
    joint = left[-1:], right[-1:], np.maximum(left_costs[-1:], right_costs[-1:])
    gone, heirs, costs = map(np.concatenate, zip(*halves, joint, strict=True))
    return gone, heirs, costs


@kernel
def _completed(
    gone: np.ndarray,
    heirs: np.ndarray,
    costs: np.ndarray,
    rising: np.ndarray,
    protect: int,
    length: int,
) -> Merges:
    """Build a plan from the merges, cheapest first, then the last cell and the protected rows."""
    order, all_heirs = np.empty(length, np.int64), np.zeros(length, np.int64)
    all_costs = np.full(length, np.inf, np.float32)
    for step, merge in enumerate(rising):
        order[step], all_heirs[step] = protect + gone[merge], protect + heirs[merge]
        all_costs[step] = costs[merge]
    if length > protect:
        order[len(gone)] = protect + (heirs[-1] if len(heirs) else 0)
        if protect:  # then even the last cell can go, as a last resort
            all_costs[len(gone)] = np.finfo(np.float32).max
    for row in range(protect):
        order[length - 1 - row] = row
    return order, all_costs, all_heirs


@kernel
def _nearest_neighbour_chain(distances: np.ndarray) -> Merges:
    """Follow nearest neighbours until two are each other's, and merge those."""
    size = len(distances)
    steps = max(0, size - 1)
    gone, heirs = np.empty(steps, np.int64), np.empty(steps, np.int64)
    costs, heights = np.empty(steps, np.float32), np.zeros(size, np.float32)
    weights = np.ones(size, np.float32)
    # Floats that are not negative sort as their bits do, and integer minima vectorise.
    bits, closed, never = distances.view(np.int32), np.zeros(size, np.int32), np.int32(2**31 - 1)
    chain, depth = np.zeros(size + 1, np.int64), 1
    for step in range(steps):
        while True:
            one = chain[depth - 1]
            row, least, other = bits[one], never, np.int32(size)
            closed[one] = never
            for j in range(size):
                least = min(least, np.int32(row[j] | closed[j]))
            if depth > 1 and bits[chain[depth - 2], one] <= least:
                break
            for j in range(size):
                other = min(other, np.int32(j if np.int32(row[j] | closed[j]) == least else size))
            chain[depth] = other
            depth += 1
        heir = chain[depth - 2]
        cost, old, new = distances[heir, one], distances[one], distances[heir]
        old_weight, new_weight = weights[one], weights[heir]
        for j in range(size):  # Lance and Williams' update
            total = (old_weight + weights[j]) * old[j] + (new_weight + weights[j]) * new[j]
            new[j] = abs(total - weights[j] * cost) / (old_weight + new_weight + weights[j])
        for j in range(size):
            distances[j, heir] = new[j]
        weights[heir] += old_weight
        heights[heir] = max(cost, heights[one], heights[heir])  # rounding must not reorder a tree
        gone[step], heirs[step], costs[step] = one, heir, heights[heir]
        closed[heir] = 0
        depth = max(depth - 2, 1)
    return gone, heirs, costs


@kernel
def _cells(
    rows: np.ndarray, order: np.ndarray, heirs: np.ndarray, count: int, lift: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    length, width = rows.shape
    cells = np.empty(length, np.int64)
    for step in range(length - 1, -1, -1):
        survivor = step - (length - count)
        cells[order[step]] = survivor if survivor >= 0 else cells[heirs[step]]
    sums, lengths = np.zeros((count, width), np.float32), np.empty(length, np.float32)
    sizes, total_lengths = np.zeros(count, np.float32), np.zeros(count, np.float32)
    for i, row in enumerate(rows):
        lengths[i], total = np.sqrt(dot(row, row)), sums[cells[i]]
        for k in range(width):
            total[k] += row[k]
        sizes[cells[i]] += 1
        total_lengths[cells[i]] += lengths[i]
    centres, closest = np.empty(count, np.int64), np.full(count, -np.inf)
    for i, cell in enumerate(cells):
        closeness = 2 * dot(rows[i], sums[cell]) / sizes[cell] - lengths[i] ** 2
        if closeness > closest[cell]:
            centres[cell], closest[cell] = i, closeness
    ordered, means = np.empty(count, np.int64), np.empty((count, width), np.float32)
    places, place = np.empty(count, np.int64), 0
    for i, cell in enumerate(cells):
        if centres[cell] != i:
            continue
        norm = np.sqrt(dot(sums[cell], sums[cell]))
        has_direction = norm > 1e-3 * total_lengths[cell]  # opposite members cancel
        source = sums[cell] if has_direction else rows[i]
        stretch = 1 + lift * (total_lengths[cell] / norm - 1)
        factor = stretch / sizes[cell] if has_direction else 1.0
        for k in range(width):
            means[place, k] = source[k] * factor
        ordered[place], places[cell] = i, place
        place += 1
    for i in range(length):
        cells[i] = places[cells[i]]
    return ordered, means, cells
