"""Converts and rescales vectors of any magnitude, so that float32 can work with them."""

import numpy as np

from voroprune.kernels.cpu import kernel, subroutine
from voroprune.kernels.cpu.simd import LANES, filled, larger, load, store

_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def widened(rows: np.ndarray) -> np.ndarray:
    """Return contiguous rows in the type that they are scored in, which makes float16 float32."""
    rows = np.require(rows, rows.dtype.newbyteorder("="), ["C", "W"])
    return _looked_up(rows.view(np.uint16), _HALVES) if rows.dtype == np.float16 else rows


@kernel
def _looked_up(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Convert float16 through a table, which is several times faster than NumPy's conversion."""
    result = np.empty(codes.shape, table.dtype)
    for i in range(len(codes)):
        for k in range(codes.shape[1]):
            result[i, k] = table[codes[i, k]]
    return result


@subroutine
def dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@subroutine
def _peak(flat: np.ndarray) -> float:
    """Return the largest absolute value."""
    peaks = filled(flat, 0, LANES)
    for k in range(0, len(flat) - LANES + 1, LANES):
        part = load(flat, k, LANES)
        peaks = larger(peaks, larger(part, part * -1))
    lanes = np.empty(LANES, flat.dtype)
    store(lanes, 0, peaks)
    peak = 0.0
    for k in range(LANES):
        peak = max(peak, lanes[k], abs(flat[max(0, len(flat) - 1 - k)]))
    return peak


@kernel
def scaled_down(rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the rows as float32, scaled so that the longest has norm 1, and the divisor."""
    result, peak = np.empty(rows.shape, np.float32), _peak(rows.ravel())
    longest = np.float32(0)
    for i, row in enumerate(result):
        for k in range(len(row)):
            row[k] = rows[i, k] / peak
        longest = max(longest, np.sqrt(dot(row, row)))
    for row in result:
        for k in range(len(row)):
            row[k] /= longest
    return result, peak * longest


@kernel
def directions(rows: np.ndarray) -> np.ndarray:
    """Return each row normalised, as float32. A zero row stays zero."""
    result = np.zeros(rows.shape, np.float32)
    for i, row in enumerate(result):
        source = rows[i]
        squares = 0.0
        for k in range(len(row)):
            squares += np.float64(source[k]) ** 2
        peak = 1.0
        if not 1e-200 < squares < 1e200:
            peak, squares = _peak(source) or 1.0, 0.0
            for k in range(len(row)):
                squares += (source[k] / peak) ** 2
        factor = 1 / (peak * np.sqrt(squares)) if squares else 0.0
        for k in range(len(row)):
            row[k] = source[k] * factor
    return result
