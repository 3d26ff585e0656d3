"""Greedy removal on the GPU. One Triton program ranks all tokens of one document.

Each probe remembers its two best tokens. A removal has two phases. The first reads those pairs and
queues the probes that named the removed token. The second reads the queue, looks at those probes'
scores alone, and writes their new pairs. Neither phase reads what it writes, and a barrier follows
each. Costs stay in registers, so there are no atomics.
"""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from voroprune.kernels.gpu.batches import ALIGNMENT, slots_for
from voroprune.kernels.gpu.products import flipped

_ALIGNMENT = constexpr(ALIGNMENT)
_DEAD = constexpr(-(2**31) + 1)
_SCAN = constexpr(1024)
_TILE_KEYS = 4096


def removal_orders(
    table: torch.Tensor,
    lengths: torch.Tensor,
    counts: torch.Tensor,
    *,
    relu: bool,
    step_size: int,
    protect: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each document's rows in order of removal, and each step's error summed over probes.

    :param table: the (documents, probes, places) scores as integer keys, as `products` writes them.
    :param counts: how many of the probes each document uses.
    """
    documents, height, places = table.shape
    pairs = table.new_full((documents, height), -1)
    order = table.new_zeros((documents, places))
    sums = table.new_full((documents, places), torch.inf, dtype=torch.float32)
    slots = slots_for(places)
    _remove_all[(documents,)](
        table, pairs, torch.empty_like(pairs), lengths, counts, order, sums,
        height, places, min(protect, places), min(step_size, places), 0.0 if relu else -2.0,
        SLOTS=slots, PROBES=_TILE_KEYS // slots, num_warps=4 if slots <= 512 else 8, num_stages=1,
    )  # fmt: skip
    return order, sums


@triton.jit(do_not_specialize=["protect", "step_size"])
def _remove_all(
    table: tensor, pairs: tensor, queue: tensor, lengths: tensor, counts: tensor,
    order: tensor, sums: tensor,
    height: tensor, places: tensor, protect: tensor, step_size: tensor, floor: tensor,
    SLOTS: constexpr, PROBES: constexpr,
) -> None:  # fmt: skip
    document = tl.program_id(0).to(tl.int64)
    length, count = tl.load(lengths + document), tl.load(counts + document)
    table += document * height * places
    pairs += document * height
    queue += document * height
    order += document * places
    sums += document * places

    tokens = tl.arange(0, SLOTS)
    is_alive = tokens < length
    costs = tl.full((SLOTS,), 0, tl.float32)
    drawn_costs = costs
    steps = length - tl.maximum(protect, 1)
    last_draw = (steps - 1) // step_size * step_size
    removed = tl.full((), -1, tl.int32)  # Every pair starts as -1, so all probes get queued.
    for step in range(steps):
        if step <= last_draw:
            queued = _enqueue(pairs, queue, count, removed)
            tl.debug_barrier()
            costs += _redraw(
                table, pairs, queue, queued, removed, is_alive, length, places, floor, PROBES
            )
            tl.debug_barrier()
        if step % step_size == 0:
            drawn_costs = costs
        # Costs are not negative, so they sort as their bits do. In a tie, the last token goes.
        offers = drawn_costs.to(tl.int32, bitcast=True).to(tl.int64) << 16 | (0xFFFF - tokens)
        cheapest = tl.min(tl.where(is_alive & (tokens >= protect), offers, 1 << 62), 0)
        removed = 0xFFFF - (cheapest & 0xFFFF).to(tl.int32)
        is_alive &= tokens != removed
        tl.store(order + step, removed)
        tl.store(sums + step, (cheapest >> 16).to(tl.int32).to(tl.float32, bitcast=True))
    tl.store(order + length - tl.cumsum(is_alive.to(tl.int32), 0), tokens, is_alive)


@triton.jit
def _enqueue(pairs: tensor, queue: tensor, count: tensor, removed: tensor) -> tensor:
    """Queue the probes whose best or second-best token was removed, and return their count."""
    queued = tl.full((), 0, tl.int32)
    for first in range(0, count, _SCAN):
        probes = first + tl.arange(0, _SCAN)
        pair = tl.load(pairs + probes, probes < count, 0)
        is_hit = (probes < count) & ((pair >> 16 == removed) | (pair & 0xFFFF == removed))
        hits = is_hit.to(tl.int32)
        tl.store(queue + queued + tl.cumsum(hits, 0) - 1, probes, is_hit)
        queued += tl.sum(hits, 0)
    return queued


@triton.jit
def _redraw(
    table: tensor, pairs: tensor, queue: tensor, queued: tensor,
    removed: tensor, is_alive: tensor, length: tensor, places: tensor, floor: tensor,
    PROBES: constexpr,
) -> tensor:  # fmt: skip
    """Find the queued probes' new pairs, and return how much each token's cost grows."""
    tokens = tl.arange(0, is_alive.shape[0])[None, :]
    is_scored = tokens < (length + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
    gains = tl.full((PROBES, is_alive.shape[0]), 0, tl.float32)
    for first in range(0, queued, PROBES):
        turns = first + tl.arange(0, PROBES)
        is_queued = turns < queued
        probes = tl.load(queue + turns, is_queued, 0)
        rows = table + probes.to(tl.int64) * places
        keys = tl.load(rows[:, None] + tokens, is_queued[:, None] & is_scored, 0)
        lost = tl.load(rows + tl.maximum(removed, 0), is_queued, 0)
        lost = tl.where(removed >= 0, lost, 0x7FFFFFFF)
        keys = tl.where(is_alive[None, :], keys, _DEAD)
        best, winner = _leader(keys, tokens)
        is_winner = tokens == winner[:, None]
        second, runner_up = _leader(tl.where(is_winner, _DEAD, keys), tokens)
        tl.store(pairs + probes, winner << 16 | runner_up, is_queued)
        # The winner's margin was 0 if the lost token was ahead of it, else its lead over that one.
        gain = _score(tl.minimum(best, lost), floor) - _score(second, floor)
        # The gain is 0 past the end of the queue, where all keys are equal.
        gains += tl.where(is_winner, gain[:, None], 0.0)
    return tl.sum(gains, 0)


@triton.jit
def _leader(keys: tensor, tokens: tensor) -> tuple[tensor, tensor]:
    """Return each row's best key and its token. A warp reduces integers in one instruction."""
    best = tl.max(keys, 1)
    return best, tl.max(tl.where(keys == best[:, None], tokens, 0), 1)


@triton.jit
def _score(keys: tensor, floor: tensor) -> tensor:
    return tl.maximum(flipped(keys).to(tl.float32, bitcast=True), floor)
