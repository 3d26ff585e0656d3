"""Token pooling by Ward's clustering, with one corpus-wide cut and means of full length."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from voroprune.core.parallel import Workers
from voroprune.errors import InputError
from voroprune.kernels.cpu.rows import directions, scaled_down
from voroprune.methods.base import (
    Corpus,
    Method,
    Plan,
    Reduction,
    Settings,
    at_unit_length,
    is_array,
)
from voroprune.methods.merging import merge_plan, merged


class Ward(Method):
    options: ClassVar = {"norms": None}
    merges = True

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        super().check_options(options)
        if options["norms"] == "folded":
            raise InputError("norms 'folded' applies to the method 'refit' only; choose another")

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, workers: Workers) -> dict[str, np.ndarray]:
        return {"is_unit": np.array(corpus.norms(settings) == "unit")}

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        return is_array(learned["is_unit"], (), np.bool_)

    @property
    def norms(self) -> str:
        return "unit" if self.learned["is_unit"] else "free"

    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan:
        return ward_plan(document, self.settings.protect)

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        is_unit = self.learned["is_unit"]
        rows, scale = (directions(document), 1.0) if is_unit else scaled_down(document)
        centres, means, cells = merged(rows, plan, count, self.settings.protect)
        return Reduction(centres, means * np.float64(scale), cells)

    def carried(self, rows: np.ndarray) -> np.ndarray:
        return at_unit_length(rows) if self.learned["is_unit"] else rows


def ward_plan(document: np.ndarray, protect: int) -> Plan:
    return merge_plan(directions(document), protect, _distances)


def _distances(rows: np.ndarray) -> np.ndarray:
    """The pooling libraries hand Ward's method 1 - cosine as if it were a distance."""
    return np.square(1 - rows @ rows.T)
