"""Ward's clustering on the GPU, which makes the same merges as on the CPU.

In a merge, one row goes and its cluster (its cell) joins that of another row, its heir.
"""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from voroprune.kernels.gpu.batches import Batch, slots_for
from voroprune.kernels.gpu.products import cell_sums, nearest
from voroprune.kernels.gpu.rows import dots, taken

_NEVER = constexpr(2**31 - 1)


def merge_plans(distances: torch.Tensor, batch: Batch, protect: int) -> tuple[torch.Tensor, ...]:
    """Return the rows in order of removal, with the cost and the heir of each.

    `distances` start at the first unprotected row, and are overwritten.
    """
    sizes = (batch.lengths - protect).clamp(min=0)
    gone, heirs, costs = merges(distances, sizes)
    places, sizes = batch.places, sizes[:, None].long()
    last_cell = heirs.gather(1, (sizes - 2).clamp(min=0))
    costs, by_cost = costs.sort(dim=1, stable=True)
    is_merge = places < sizes - 1
    order = protect + torch.where(is_merge, gone.gather(1, by_cost), last_cell)
    order = torch.where(places < sizes, order, batch.lengths[:, None] - 1 - places)
    if protect:  # With protected rows, even the last cell can go as a last resort.
        costs.masked_fill_(places == sizes - 1, torch.finfo(torch.float32).max)
    return order, costs, (protect + heirs.gather(1, by_cost)) * is_merge


def merges(distances: torch.Tensor, sizes: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return each merge's removed row, heir and cost. A cell is built before it is merged."""
    documents, places, _ = distances.shape
    gone, heirs = (sizes.new_zeros((documents, places)) for _ in range(2))
    costs, slots = distances.new_full((documents, places), torch.inf), slots_for(places)
    _nearest_neighbour_chain[(documents,)](
        distances, sizes, gone, heirs, costs, places,
        SLOTS=slots, num_warps=min(max(slots // 256, 1), 8), num_stages=1,
    )  # fmt: skip
    return gone, heirs, costs


@triton.jit
def _nearest_neighbour_chain(
    distances: tensor, sizes: tensor, gone: tensor, heirs: tensor, costs: tensor, places: tensor,
    SLOTS: constexpr,
) -> None:  # fmt: skip
    """Cluster one document. Every turn adds a row to the chain or merges two, so the loop ends."""
    document = tl.program_id(0).to(tl.int64)
    size = tl.load(sizes + document)
    distances += document * places * places
    rows = tl.arange(0, SLOTS)
    is_row = rows < size
    is_open = is_row
    weights, heights = tl.full((SLOTS,), 1, tl.float32), tl.full((SLOTS,), 0, tl.float32)
    # Each row in the chain links to the one before it.
    links = tl.full((SLOTS,), -1, tl.int32)
    one, step = tl.full((), 0, tl.int32), tl.full((), 0, tl.int32)
    while step < size - 1:
        is_open &= rows != one
        old = tl.load(distances + one * places + rows, is_row, 0)
        bits = tl.where(is_open, old.to(tl.int32, bitcast=True), _NEVER)
        closest = tl.min(bits.to(tl.int64) << 16 | rows, 0)
        heir = _at(links, rows, one)
        cost = tl.load(distances + heir * places + one, heir >= 0, 0)
        if (heir >= 0) & (cost.to(tl.int32, bitcast=True) <= closest >> 16):
            new = tl.load(distances + heir * places + rows, is_row, 0)
            old_weight, new_weight = _at(weights, rows, one), _at(weights, rows, heir)
            total = (old_weight + weights) * old + (new_weight + weights) * new
            new = tl.abs(total - weights * cost) / (old_weight + new_weight + weights)
            # Other warps may still be reading this row and column, and will read them next.
            tl.debug_barrier()
            tl.store(distances + heir * places + rows, new, is_row)
            tl.store(distances + rows * places + heir, new, is_row & (rows != heir))
            tl.debug_barrier()
            is_heir = rows == heir
            height = tl.maximum(cost, tl.max(tl.where(is_heir | (rows == one), heights, 0.0), 0))
            weights = tl.where(is_heir, old_weight + new_weight, weights)
            heights = tl.where(is_heir, height, heights)
            is_open |= is_heir
            tl.store(gone + document * places + step, one)
            tl.store(heirs + document * places + step, heir)
            tl.store(costs + document * places + step, height)
            step += 1
            before = _at(links, rows, heir)
            one = tl.where(before >= 0, before, heir)
        else:
            other = (closest & 0xFFFF).to(tl.int32)
            links = tl.where(rows == other, one, links)
            one = other


@triton.jit
def _at(values: tensor, rows: tensor, row: tensor) -> tensor:
    return tl.sum(tl.where(rows == row, values, 0), 0)


def merged(
    rows: torch.Tensor,
    batch: Batch,
    order: torch.Tensor,
    heirs: torch.Tensor,
    kept: Batch,
    protect: int,
) -> tuple[torch.Tensor, ...]:
    """Merge, and return the cells' sorted central rows, their means and each row's cell."""
    count, places, weights = len(kept.places), batch.places, batch.mask.float()
    cells = _cells(batch, order, heirs, kept.lengths)
    lengths = rows.norm(dim=2)
    sums = cell_sums(rows, cells, weights, count)
    tallies = cell_sums(torch.stack([weights, lengths], 2), cells, weights, count)
    sizes, total_lengths = tallies[..., :1].clamp(min=1), tallies[..., 1:]

    closeness = 2 * dots(rows, taken(sums / sizes, cells))[..., 0] - lengths**2
    closeness.masked_fill_(~batch.mask, -torch.inf)
    closest = torch.full_like(sums[..., 0], -torch.inf).scatter_reduce(1, cells, closeness, "amax")
    candidates = torch.where(closeness == closest.gather(1, cells), places, len(places) - 1)
    centres = cells.new_full(closest.shape, len(places) - 1)
    centres.scatter_reduce_(1, cells, candidates, "amin")
    norms = sums.norm(dim=2, keepdim=True)
    # Members that point in opposite directions cancel.
    has_direction = norms > 1e-3 * total_lengths
    means = torch.where(has_direction, sums * (total_lengths / sizes / norms), taken(rows, centres))

    centres, by_row = centres.sort(dim=1, stable=True)
    means, cells = taken(means, by_row), by_row.argsort(dim=1).gather(1, cells)
    if protect:  # Where only protected rows are left, the others join the nearest of them.
        is_bare = (kept.lengths <= protect)[:, None]
        joined = torch.where(places < protect, places, nearest(rows, rows, kept.lengths)[1])
        centres = torch.where(is_bare, kept.places, centres)
        means = torch.where(is_bare[..., None], rows[:, :count], means)
        cells = torch.where(is_bare, joined, cells)
    return centres, means * kept.mask[..., None], cells


def _cells(
    batch: Batch, order: torch.Tensor, heirs: torch.Tensor, counts: torch.Tensor
) -> torch.Tensor:
    """Return the index of each row's cell. Padding is in cell 0."""
    places = batch.places
    order = torch.where(batch.mask, order, places)
    is_merged = places < (batch.lengths - counts)[:, None]
    roots = torch.empty_like(order).scatter_(1, order, torch.where(is_merged, heirs, order))
    indices = (roots == places).cumsum(1) - 1
    for _ in range(len(places).bit_length()):  # Each round halves the path to the last heir.
        roots = roots.gather(1, roots)
    return indices.gather(1, roots) * batch.mask
