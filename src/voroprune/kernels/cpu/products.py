"""Dot products of a few rows with many probes at once.

Kernels consume these while they are still in registers, which a BLAS call does not allow. Each
product is also summed in one fixed order, so equal rows get equal scores wherever they stand.
"""

from typing import Any

import numpy as np

from voroprune.kernels.cpu import inlined, kernel
from voroprune.kernels.cpu.simd import LANES, filled, load

GROUP = 32
"""This many probes are stored together, coordinate by coordinate."""

WIDE = 2 * LANES
"""This many probes are scored together. Two registers by four rows keep both multipliers busy."""


@kernel
def grouped(probes: np.ndarray) -> np.ndarray:
    """Lay out (count, width) probes as (groups, width, GROUP), padded with zeros."""
    groups = np.zeros((-(-len(probes) // GROUP), probes.shape[1], GROUP), probes.dtype)
    for i in range(len(probes)):
        group, probe, lane = groups[i // GROUP], probes[i], np.uintp(i % GROUP)
        for k in range(len(probe)):
            group[k, lane] = probe[k]
    return groups


@inlined
def four_rows(first: int, count: int) -> tuple[int, int, int, int]:
    """Return four row indices from `first` on, repeating the last row past the end."""
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@inlined
def four_dots(
    vectors: np.ndarray,
    rows: tuple[int, int, int, int],
    group: np.ndarray,
    column: int,
    start: int,
    stop: int,
) -> tuple[Any, Any, Any, Any]:
    """Return each row's products with WIDE probes of a group, over coordinates start to stop."""
    first = second = third = fourth = filled(group, 0, WIDE)
    for k in range(start, stop):
        probes = load(group, k * GROUP + column, WIDE)
        at = np.uintp(k)  # Numba does not test an unsigned index for being negative.
        first = first + probes * vectors[np.uintp(rows[0]), at]
        second = second + probes * vectors[np.uintp(rows[1]), at]
        third = third + probes * vectors[np.uintp(rows[2]), at]
        fourth = fourth + probes * vectors[np.uintp(rows[3]), at]
    return first, second, third, fourth
