"""What the page's viewer and `explain` both show of one document."""

import re
from typing import NamedTuple

import numpy as np

from voroprune.errors import InputError
from voroprune.kernels.cpu.nearest import nearest
from voroprune.kernels.cpu.products import grouped
from voroprune.kernels.cpu.rows import scaled_down, widened
from voroprune.methods.base import Plan
from voroprune.methods.voronoi import default_probe_count
from voroprune.methods.voronoi.probes import Probes


class Grid(NamedTuple):
    """The layout of a page's patches in reading order, starting at the token index `first`."""

    rows: int
    columns: int
    first: int = 0

    @staticmethod
    def of(given: str | tuple[int, ...] | None, lengths: np.ndarray) -> "Grid | None":
        if given is None:
            return None
        text = given if isinstance(given, str) else "{}x{}+{}".format(*given, 0, 0)
        match = re.fullmatch(
            r"\s*([1-9]\d*)\s*[x,*]\s*([1-9]\d*)\s*(?:\+\s*(\d+))?\s*", text.lower()
        )
        if not match:
            raise InputError(f"grid must be like 32x32, or 16x16+1 after one token, not {given!r}")
        grid = Grid(*(int(number or 0) for number in match.groups()))
        if grid.stop > lengths.max(initial=0):
            raise InputError(
                f"the grid needs {grid.stop:,} vectors, not {lengths.max(initial=0):,}; check it"
            )
        return grid

    @property
    def stop(self) -> int:
        return self.first + self.rows * self.columns


def cell_shares(document: np.ndarray) -> np.ndarray:
    """Return the share of random unit probes that each token wins in the whole document."""
    probes = Probes.seeded(default_probe_count(len(document)), document.shape[1], 0).matrix()
    winners = nearest(scaled_down(widened(document))[0], grouped(probes))[1][0, : len(probes)]
    return np.bincount(winners, minlength=len(document)) / len(probes)


def token_errors(plan: Plan) -> list[float | None]:
    """Return each token's error in a `voronoi` plan, or None if it is never removed."""
    errors = plan.costs[np.argsort(plan.order)].tolist()
    return [error if np.isfinite(error) else None for error in errors]
