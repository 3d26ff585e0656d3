"""Checks what an outside method returns, since the steps and their kernels trust it."""

from typing import Any

import numpy as np


def plan_fault(plan: Any, length: int, protect: int, merges: bool) -> str | None:
    """Say what is wrong with the plan of a document of this length, if anything is."""
    if not isinstance(plan, tuple) or len(plan) != 3:
        return f"a Plan, not {type(plan).__name__}"
    order, costs, heirs = map(np.asarray, plan)
    if not _are_indices(order, length, length) or len(np.unique(order)) < length:
        return f"an order that has each of the document's {length:,} row indices once"
    if (order[: max(0, length - protect)] < protect).any():
        return f"an order that ends with the first {protect:,} rows, which are protected"
    if costs.shape != (length,) or costs.dtype.kind not in "fiu":
        return f"a cost for each of the document's {length:,} rows, the last being infinite"
    if not (costs[1:] >= costs[:-1]).all():
        return "costs in sorted order, without NaN; np.maximum.accumulate makes them sorted"
    if merges and not _are_indices(heirs, length, length):
        return f"heirs, since it merges: a row index for each of the {length:,} steps"
    return None


def reduction_fault(reduction: Any, document: np.ndarray, count: int, merges: bool) -> str | None:
    """Say what is wrong with a document's reduction to `count` vectors, if anything is."""
    if not isinstance(reduction, tuple) or len(reduction) != 3:
        return f"a Reduction, not {type(reduction).__name__}"
    if not all(part is None or isinstance(part, np.ndarray) for part in reduction):
        return "a Reduction of NumPy arrays"
    rows, vectors, members = map(np.asarray, reduction)
    length, width = document.shape
    if not _are_indices(rows, count, length) or not (rows[1:] > rows[:-1]).all():
        return f"{count:,} distinct row indices in sorted order"
    if not merges:
        return None if reduction[1] is None else "no new vectors, unless the class sets merges"
    if vectors.shape != (count, width) or vectors.dtype.kind != "f" or np.isnan(vectors).any():
        return f"vectors, since it merges: ({count}, {width}) floats, and no NaN"
    if not _are_indices(members, length, count):
        return f"members: for each of the {length:,} rows, an index below {count:,}"
    return None


def _are_indices(indices: np.ndarray, size: int, limit: int) -> bool:
    is_shaped = indices.shape == (size,) and indices.dtype.kind in "iu"
    return is_shaped and 0 <= indices.min() <= indices.max() < limit
