"""Converts refit's profiles of formats 1 and 2.

Their cut is a cost of another clustering, which no formula turns into Ward's. So they keep that
clustering, and with it their share. Their mean and their pool give the same scale of scores.
"""

from collections.abc import Mapping

import numpy as np

from voroprune.core.collection import NARROW_CONE, row_norms
from voroprune.kernels.cpu import kernel
from voroprune.methods.base import Plan
from voroprune.methods.merging import merge_plan
from voroprune.methods.refit.geometry import Geometry
from voroprune.methods.refit.pool import Pool
from voroprune.methods.refit.probes import Probes

SPREAD = "spread"
"""In a migrated profile: how far a token usually lies from its document's mean, or 0 if unknown."""

_TRUST = 2.5  # measured to give the scale of scores that these profiles gave


def migrated(old: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    is_unit, mean, pool = str(old["norms"]) == "unit", old["mean"], None
    if "entries" in old:
        arrays = {"lengths": np.ones_like(old["weights"]), **old}
        pool = Pool(*(arrays[name] for name in Pool._fields))
    if not is_unit:
        mean = mean / (np.hypot(row_norms(mean[None])[0], old["scale"]) or 1)
    # Their probes lacked the mean, which sets the scale. In a cone that would ruin the ranking.
    plain = Geometry.plain(len(mean))
    is_cone = np.linalg.norm(mean) >= NARROW_CONE
    geometry = plain if is_cone else plain._replace(mean=mean.astype(np.float32))
    zero = plain.mean[None]
    return Probes(geometry, plain.mean, zero, zero[:0], pool).arrays() | {
        "norms": old["norms"],
        "axis": old["axis"],
        "radius": np.array(1.0) if is_unit else old["radius"],
        "trust": np.array(_TRUST),
        SPREAD: old["scale"],
    }


def earlier_plan(rows: np.ndarray, spread: float, protect: int) -> Plan:
    offsets = rows - rows.mean(axis=0, dtype=np.float64)
    spread = spread or max(np.median(row_norms(offsets)), np.median(row_norms(rows)) / 100)
    scaled = np.clip(offsets / spread, -1e12, 1e12).astype(np.float32)
    return merge_plan(scaled, protect, lambda part: _distances(part @ part.T))


@kernel
def _distances(products: np.ndarray) -> np.ndarray:
    """Return a^6 + 0.3 w a^2 for half the squared distance a. Outlying rows have a larger w."""
    halves, weights = np.empty(len(products), np.float32), np.empty(len(products), np.float32)
    farthest, total = 1e-30, 0.0
    for i in range(len(products)):
        halves[i] = products[i, i] / 2
        farthest = max(farthest, halves[i])
    for i in range(len(products)):
        weights[i] = (halves[i] / farthest) ** 6 + 1e-9
        total += weights[i]
    for i in range(len(products)):
        weights[i] *= 0.3 * len(products) / total
    for i, row in enumerate(products):
        for j in range(len(row)):
            # The limits keep the powers within float32's normal range.
            apart = min(halves[i] + halves[j] - row[j], np.float32(1e4))
            square = apart * apart if apart > np.float32(1e-5) else np.float32(0)
            row[j] = square * (square * square + min(weights[i], weights[j]))
    return products
