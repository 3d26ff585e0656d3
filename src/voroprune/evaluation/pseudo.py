"""Top-10 overlap without queries, from pseudo-queries that are made of a sample's own tokens."""

from voroprune.evaluation.intervals import Estimate
from voroprune.parallel import Workers
from voroprune.ragged import Ragged


class OverlapGauge:
    def __init__(self, sample: Ragged, pool: Workers) -> None:
        pass

    def __call__(self, shrunk: Ragged, pool: Workers) -> Estimate | None:
        return None
