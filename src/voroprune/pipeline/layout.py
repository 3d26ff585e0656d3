"""Finds and rewrites the columns that only repeat the documents' lengths or offsets."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from voroprune.core.collection import Collection


def checksums(batch: Collection, indices: np.ndarray) -> np.ndarray:
    """Return a row with each column's checksum. The rows of batches add up to that of all."""
    columns = map(_integers, batch.columns.values())
    return np.array([[0 if c is None else _checksum(c, indices) for c in columns]], np.uint64)


def layout_columns(names: Iterable[str], sums: np.ndarray, lengths: np.ndarray) -> dict[str, str]:
    """Find the columns that hold the documents' `lengths`, `starts` or `ends`, and which."""
    if len(lengths) < 2 or lengths.max() < 2:  # then a match says nothing
        return {}
    indices = np.arange(len(lengths))
    kinds = {_checksum(values, indices): kind for kind, values in _layout(lengths, 0).items()}
    pairs = zip(names, sums.sum(axis=0).tolist(), strict=True)
    # A column that is named for the original is meant to outlast shrinking.
    return {
        n: kinds[sum_] for n, sum_ in pairs if sum_ and sum_ in kinds and "orig" not in n.lower()
    }


def rewritten(shards: Iterable[Collection], kinds: Mapping[str, str]) -> Iterator[Collection]:
    rows = 0
    for shard in shards:
        layout, columns = _layout(shard.lengths, rows), dict(shard.columns)
        for name in kinds.keys() & columns.keys():
            columns[name] = _like(columns[name], layout[kinds[name]])
        rows += len(shard.vectors)
        yield shard.replaced(columns=columns) if kinds else shard


def _layout(lengths: np.ndarray, first_row: int) -> dict[str, np.ndarray]:
    ends = first_row + np.cumsum(lengths)
    return {"lengths": lengths, "starts": ends - lengths, "ends": ends}


def _checksum(values: np.ndarray, indices: np.ndarray) -> int:
    mixed = (indices.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return int((values.astype(np.uint64) * (mixed ^ mixed >> np.uint64(29))).sum())


def _integers(column: Any) -> np.ndarray | None:
    if not isinstance(column, np.ndarray):
        import pyarrow as pa

        is_whole = pa.types.is_integer(column.type) and not column.null_count
        return column.to_numpy() if is_whole else None
    return column if column.ndim == 1 and column.dtype.kind in "iu" else None


def _like(column: Any, values: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return values.astype(column.dtype)
    import pyarrow as pa

    return pa.array(values, column.type)
