"""Chooses each document's probes from the pool, as `methods.refit.pool` does."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from voroprune.gpu.batches import Batch
from voroprune.gpu.products import products, tile


class DevicePool(NamedTuple):
    """The fields of `Pool`."""

    entries: torch.Tensor
    weights: torch.Tensor
    luck: torch.Tensor
    centroids: torch.Tensor
    starts: torch.Tensor


def with_pool_probes(
    own: torch.Tensor, batch: Batch, pool: DevicePool, near: torch.Tensor, far: torch.Tensor
) -> torch.Tensor:
    """Own probes, about `near` that resemble them, and `far` of every kind; zero rows between."""
    merits = entry_merits(own, batch, pool)
    is_chosen = merits >= _thresholds(merits, near)
    found = is_chosen.sum(1)
    neighbours = found.new_full((len(own), int(found.max())), -1)
    is_filled = torch.arange(neighbours.shape[1], device=own.device) < found[:, None]
    neighbours[is_filled] = is_chosen.nonzero()[:, 1]

    far = far.clamp(max=len(pool.entries))[:, None]
    turns = torch.arange(int(far.max()), device=own.device)
    spread = torch.where(turns < far, turns * len(pool.entries) // far.clamp(min=1), -1)
    chosen = torch.cat([neighbours, spread], 1)
    weights = pool.weights[chosen] * (chosen >= 0)
    return torch.cat([own, pool.entries[chosen] * weights[..., None]], 1)


def entry_merits(own: torch.Tensor, batch: Batch, pool: DevicePool) -> torch.Tensor:
    """(documents, entries). Minus infinity in the lists that none of a document's probes visits."""
    (documents, places, width), lists = own.shape, len(pool.centroids)
    likeness = own.new_zeros((documents, places, lists))
    products(own, batch.lengths, pool.centroids, torch.full_like(batch.lengths, lists), likeness)
    visits = torch.where(batch.mask[..., None], likeness.topk(2).indices, lists).contiguous()
    is_visited = batch.mask.new_zeros((documents, lists + 1)).scatter_(1, visits.flatten(1), True)
    tasks = is_visited[:, :lists].nonzero().contiguous()

    asked = (own * (127 / own.abs().amax(2, keepdim=True).clamp(min=1e-30))).round()
    asked_weights = 1 / asked.norm(dim=2).clamp(min=1)
    merits = own.new_full((documents, len(pool.entries)), -torch.inf)
    _entry_merits[(len(tasks),)](
        tasks, asked.to(torch.int8).contiguous(), asked_weights.contiguous(), visits, batch.lengths,
        pool.entries, pool.weights, pool.luck, pool.starts, merits, places, len(pool.entries),
        WIDTH=width, ENTRIES=128, TOKENS=32, num_warps=4, num_stages=2,
    )  # fmt: skip
    return merits


@triton.jit
def _entry_merits(
    tasks: tensor, asked: tensor, asked_weights: tensor, visits: tensor, lengths: tensor,
    entries: tensor, weights: tensor, luck: tensor, starts: tensor,
    merits: tensor, places: tensor, size: tensor,
    WIDTH: constexpr, ENTRIES: constexpr, TOKENS: constexpr,
) -> None:  # fmt: skip
    """One program for each document and list that it visits."""
    task = tasks + 2 * tl.program_id(0)
    document, number = tl.load(task), tl.load(task + 1)
    length, stop = tl.load(lengths + document), tl.load(starts + number + 1)
    asked += document * places * WIDTH
    for top in range(tl.load(starts + number), stop, ENTRIES):
        rows = top + tl.arange(0, ENTRIES)
        best = tl.full((ENTRIES,), -float("inf"), tl.float32)
        for first in range(0, length, TOKENS):
            tokens = first + tl.arange(0, TOKENS)
            at, is_token = document * places + tokens, tokens < length
            is_visitor = tl.load(visits + 2 * at, is_token, -1) == number
            is_visitor |= tl.load(visits + 2 * at + 1, is_token, -1) == number
            scores = tile(entries, rows, stop, asked, tokens, length, WIDTH)
            scores *= tl.load(asked_weights + at, is_token, 0)[None, :]
            best = tl.maximum(best, tl.max(tl.where(is_visitor[None, :], scores, -float("inf")), 1))
        is_entry = rows < stop
        merit = best * tl.load(weights + rows, is_entry, 0) + tl.load(luck + rows, is_entry, 0)
        tl.store(merits + document * size + rows, merit, is_entry)


def _thresholds(merits: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """The CPU's bisection, which only ever asks how the `counts`-th best merit compares."""
    leaders = merits.topk(min(max(int(counts.max()), 1), merits.shape[1])).values
    last = leaders.gather(1, counts[:, None].clamp(1, leaders.shape[1]) - 1)
    last = torch.where(counts[:, None] > 0, last, torch.inf)
    low = torch.full_like(last, -2)
    for halving in range(1, 15):
        middle = low + 5 / 2**halving
        low = torch.where(last >= middle, middle, low)
    return low
