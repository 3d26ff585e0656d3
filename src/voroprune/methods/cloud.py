"""Random stand-ins for corpus or query vectors, for a profile that must hold none of those.

A cloud is a normal distribution as one array: its mean, its spread along each coordinate, and then
its leading directions, each as long as the spread along it.
"""

import numpy as np

from voroprune.methods.base import is_array

_ROWS_EACH = 32  # rows for the mean and for each direction, so that none resembles a single row
_MOST_ROWS = 4096


def cloud_of(rows: np.ndarray, rank: int = 32) -> np.ndarray:
    rows = rows[:: 1 + len(rows) // (_MOST_ROWS + 1)].astype(np.float64)
    if len(rows) < _ROWS_EACH:
        spread = np.sqrt(np.square(rows).sum() / max(1, rows.size))
        return np.outer([0, spread], np.ones(rows.shape[1])).astype(np.float32)
    offsets = (rows - rows.mean(axis=0)) / np.sqrt(len(rows))
    axes = offsets[:0]
    if rank := min(rank, len(rows) // _ROWS_EACH - 1):
        _, sizes, axes = np.linalg.svd(offsets, full_matrices=False)
        axes = (sizes[:, None] * axes)[:rank]
    rest = np.square(offsets).sum(axis=0) - np.square(axes).sum(axis=0)
    return np.vstack([rows.mean(axis=0), np.sqrt(np.maximum(rest, 0)), axes]).astype(np.float32)


def drawn_from(cloud: np.ndarray, count: int, seed: int) -> np.ndarray:
    mean, spreads, axes = cloud[0], cloud[1], cloud[2:]
    # Unlike Generator's, this stream is promised to stay the same, as profiles need.
    noise = np.random.RandomState(np.random.PCG64(seed)).standard_normal
    rows = mean + spreads * noise((count, len(mean))) + noise((count, len(axes))) @ axes
    return rows.astype(np.float32)


def is_cloud(cloud: np.ndarray, width: int) -> bool:
    return is_array(cloud, (max(2, len(cloud)), width), np.float32)
