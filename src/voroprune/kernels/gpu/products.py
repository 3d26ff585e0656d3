"""Products on tensor cores, for many documents at once.

Three TF32 products stand for each float32 one, which keeps about 21 bits. Unlike torch's, they
skip padding, and do not change with autocast or the global TF32 switch. No program reads what
another writes, or what it wrote itself.
"""

import torch
import triton
import triton.language as tl
from triton.language import constexpr, tensor

_TILE = {"ROWS": 128, "COLUMNS": 32, "num_warps": 4, "num_stages": 2}
_DEPTH = constexpr(32)


@triton.jit
def _tile(
    left: tensor, rows: tensor, row_stop: tensor,
    right: tensor, columns: tensor, column_stop: tensor,
    WIDTH: constexpr,
) -> tensor:  # fmt: skip
    """Return the products of some `left` rows with some `right` rows, and 0 past either stop."""
    total = tl.full((rows.shape[0], columns.shape[0]), 0, tl.float32)
    left += rows.to(tl.int64)[:, None] * WIDTH
    right += columns.to(tl.int64)[None, :] * WIDTH
    is_row, is_column = (rows < row_stop)[:, None], (columns < column_stop)[None, :]
    for first in range(0, WIDTH, _DEPTH):
        k = first + tl.arange(0, _DEPTH)
        a = tl.load(left + k[None, :], is_row & (k < WIDTH)[None, :], 0)
        b = tl.load(right + k[:, None], is_column & (k < WIDTH)[:, None], 0)
        total = tl.dot(a, b, total, input_precision="tf32x3")
    return total


@triton.jit
def flipped(bits: tensor) -> tensor:
    """Turn the bits of floats into keys, which are integers that sort alike, or turn them back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def products(
    left: torch.Tensor,
    left_counts: torch.Tensor,
    right: torch.Tensor,
    right_counts: torch.Tensor,
    out: torch.Tensor,
) -> torch.Tensor:
    """Fill `out`, (documents, left rows, right rows), with dot products as far as the counts reach.

    A side with only two axes is shared by all documents. An int32 `out` gets the keys of `flipped`.
    """
    documents, height, stride = out.shape
    _products[triton.cdiv(height, _TILE["ROWS"]), documents](
        *_with_stride(left), left_counts, *_with_stride(right), right_counts, out, height, stride,
        WIDTH=left.shape[-1], **_TILE,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["height"])
def _products(
    left: tensor, left_step: tensor, left_counts: tensor,
    right: tensor, right_step: tensor, right_counts: tensor,
    out: tensor, height: tensor, stride: tensor,
    WIDTH: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    document, top = tl.program_id(1).to(tl.int64), tl.program_id(0) * ROWS
    row_stop, column_stop = tl.load(left_counts + document), tl.load(right_counts + document)
    left += document * left_step
    right += document * right_step
    rows = top + tl.arange(0, ROWS)
    out += (document * height + rows[:, None]) * stride
    if top < row_stop:
        for first in range(0, column_stop, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)
            values = _tile(left, rows, row_stop, right, columns, column_stop, WIDTH)
            is_inside = (rows < row_stop)[:, None] & (columns < stride)[None, :]
            if out.dtype.element_ty == tl.int32:
                keys = flipped(values.to(tl.int32, bitcast=True))
                tl.store(out + columns[None, :], keys, is_inside)
            else:
                tl.store(out + columns[None, :], values, is_inside)


def nearest(
    probes: torch.Tensor, vectors: torch.Tensor, counts: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each probe's best score on each document, and the first vector that reaches it."""
    shape = len(vectors), probes.shape[-2]
    scores, winners = vectors.new_empty(shape), vectors.new_empty(shape, dtype=torch.int64)
    _nearest[triton.cdiv(shape[1], _TILE["ROWS"]), shape[0]](
        *_with_stride(probes), shape[1], *_with_stride(vectors), counts, scores, winners,
        WIDTH=vectors.shape[-1], **_TILE,
    )  # fmt: skip
    return scores, winners


@triton.jit(do_not_specialize=["height"])
def _nearest(
    probes: tensor, probe_step: tensor, height: tensor,
    vectors: tensor, vector_step: tensor, counts: tensor,
    scores: tensor, winners: tensor,
    WIDTH: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    document, rows = tl.program_id(1).to(tl.int64), tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    count = tl.load(counts + document)
    probes += document * probe_step
    vectors += document * vector_step
    best, winner = tl.full((ROWS,), -float("inf"), tl.float32), tl.full((ROWS,), 0, tl.int32)
    for first in range(0, count, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        values = _tile(probes, rows, height, vectors, columns, count, WIDTH)
        values = tl.where((columns < count)[None, :], values, -float("inf"))
        score, column = tl.max(values, 1, return_indices=True)
        winner = tl.where(score > best, first + column, winner)
        best = tl.maximum(best, score)
    tl.store(scores + document * height + rows, best, rows < height)
    tl.store(winners + document * height + rows, winner, rows < height)


def cell_sums(
    rows: torch.Tensor, cells: torch.Tensor, weights: torch.Tensor, count: int
) -> torch.Tensor:
    """Return the weighted sum of the rows in each cell, as (documents, count, width).

    A matrix product adds in a fixed order, which the atomics of a scatter would not.
    """
    documents, height, width = rows.shape
    sums = rows.new_empty((documents, count, width))
    _cell_sums[triton.cdiv(count, 32), documents, triton.cdiv(width, 128)](
        rows.contiguous(), cells.contiguous(), weights.contiguous(), sums, height, count,
        WIDTH=width, CELLS=32, COLUMNS=128, num_warps=4, num_stages=2,
    )  # fmt: skip
    return sums


@triton.jit(do_not_specialize=["height", "count"])
def _cell_sums(
    rows: tensor, cells: tensor, weights: tensor, sums: tensor, height: tensor, count: tensor,
    WIDTH: constexpr, CELLS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    document = tl.program_id(1).to(tl.int64)
    mine = tl.program_id(0) * CELLS + tl.arange(0, CELLS)[:, None]
    columns = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.full((CELLS, COLUMNS), 0, tl.float32)
    for first in range(0, height, _DEPTH):
        places = first + tl.arange(0, _DEPTH)
        at, is_row = document * height + places, places < height
        cell, weight = tl.load(cells + at, is_row, -1), tl.load(weights + at, is_row, 0)
        shares = tl.where(cell[None, :] == mine, weight[None, :], 0.0)
        values = tl.load(
            rows + at[:, None] * WIDTH + columns, is_row[:, None] & (columns < WIDTH), 0
        )
        total = tl.dot(shares, values, total, input_precision="tf32x3")
    is_inside = (mine < count) & (columns < WIDTH)
    tl.store(sums + (document * count + mine) * WIDTH + columns, total, is_inside)


def _with_stride(vectors: torch.Tensor) -> tuple[torch.Tensor, int]:
    """Return contiguous vectors and the stride between documents, which is 0 if they are shared."""
    return vectors.contiguous(), vectors.shape[1] * vectors.shape[2] if vectors.ndim == 3 else 0
