"""The second pass: rank each document."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from voroprune.core.collection import POSITIONS
from voroprune.core.ragged import Ragged
from voroprune.methods.base import Method, Plan
from voroprune.pipeline.pieces import Piece
from voroprune.runtime.engine import Engine
from voroprune.runtime.steps import Arrays


@dataclass(frozen=True)
class Plans:
    """The plans of many documents, in a few bytes a token. Large ones are backed by files."""

    order: Ragged
    costs: Ragged
    heirs: Ragged | None = None

    @staticmethod
    def blank(engine: Engine, lengths: np.ndarray, types: dict[str, np.dtype]) -> "Plans":
        size = int(lengths.sum())
        arrays = {name: engine.array(name, size, dtype) for name, dtype in types.items()}
        return Plans(**{name: Ragged(array, lengths) for name, array in arrays.items()})

    def fill(self, parts: Iterable[Arrays]) -> "Plans":
        start = 0
        for part in parts:
            for name in part.keys() - {"lengths"}:
                getattr(self, name).values[start : start + len(part[name])] = part[name]
            start += len(part["order"])
        return self

    def __getitem__(self, document: int) -> Plan:
        """A copy, so that it holds on to nothing large."""
        return next(self.of(np.array([document])))

    def of(self, indices: np.ndarray) -> Iterator[Plan]:
        parts = [
            part.take(indices) for part in (self.order, self.costs, self.heirs) if part is not None
        ]
        return map(Plan, *(Ragged(np.array(part.values), part.lengths) for part in parts))


def plan_types(method: Method, dtype: np.dtype) -> dict[str, np.dtype]:
    """:param dtype: of the documents."""
    types = {"order": np.dtype(np.int16), "costs": np.result_type(dtype, np.float32)}
    return types | ({"heirs": np.dtype(np.int16)} if method.merges else {})


def rank_piece(method: Method, piece: Piece) -> Arrays:
    lengths = piece.documents.lengths
    token_data = [Ragged(piece.tokens.token_data[name], lengths) for name in method.needs]
    filled = np.flatnonzero(lengths)
    plans = method.rank_all(*(rows.take(filled) for rows in (piece.documents, *token_data)))
    return {"lengths": lengths} | {
        name: Ragged.of([getattr(plan, name) for plan in plans], dtype).values
        for name, dtype in plan_types(method, piece.documents.values.dtype).items()
    }


def rank_positions(method: Method, piece: Piece) -> Arrays:
    """With the order as positions in the input, where padding counts."""
    part, tokens = rank_piece(method, piece), piece.tokens
    return part | {"order": tokens.token_data[POSITIONS][part["order"] + tokens.starts()]}
