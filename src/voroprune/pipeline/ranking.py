"""The Voronoi order of a collection, which serves any budget."""

from dataclasses import dataclass

import numpy as np

from voroprune.errors import InputError
from voroprune.methods.base import Settings
from voroprune.paths import PathLike
from voroprune.pipeline.passes import Plans
from voroprune.pipeline.settings import from_record, to_record
from voroprune.pipeline.survey import Survey
from voroprune.ragged import Ragged
from voroprune.stores.versioned import open_versioned, save_versioned

FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """The order in which each document gives up its vectors.

    :param order: for each document, the position of every token, first removed first.
    :param errors: the error of each step. It is infinite for a token that is never removed: the
        last one, or the protected ones.
    :param digests: a hash of each document, which ties the ranking to its collection.
    """

    order: Ragged
    errors: Ragged
    digests: np.ndarray
    settings: Settings

    def __len__(self) -> int:
        return len(self.order)

    def __repr__(self) -> str:
        return f"<Ranking: {len(self):,} documents, {len(self.order.values):,} vectors>"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        settings, arrays = to_record(self.settings)
        arrays |= {
            "order": self.order.values,
            "errors": self.errors.values,
            "lengths": self.order.lengths,
            "digests": self.digests,
        }
        save_versioned(path, "ranking", FORMAT, {"settings": settings}, arrays, overwrite)

    @staticmethod
    def load(path: PathLike) -> "Ranking":
        with open_versioned(path, "ranking", FORMAT) as (header, arrays):
            order, errors, lengths = arrays["order"], arrays["errors"], arrays["lengths"]
            if not (
                order.shape == errors.shape == (lengths.sum(),)
                and arrays["digests"].shape == lengths.shape
                and order.dtype.kind == lengths.dtype.kind == "i"
                and errors.dtype in (np.float32, np.float64)
                and (errors >= 0).all()
            ):
                raise InputError("the ranking is damaged; make it again")
            settings = from_record(header["settings"], arrays)
            return Ranking(
                Ragged(order, lengths), Ragged(errors, lengths), arrays["digests"], settings
            )

    def plans(self, survey: Survey, name: str) -> Plans:
        """The plans for the surveyed collection, which must be the one that was ranked."""
        if not (
            np.array_equal(self.digests, survey.digests)
            and np.array_equal(self.order.lengths, survey.lengths)
        ):
            raise InputError(
                f"{name}: the ranking was made for another collection, or another order of its "
                "documents; rank this one"
            )
        order = Ragged(np.empty(len(self.order.values), np.int16), survey.lengths)
        for positions, rows in zip(self.order, order, strict=True):
            rows[positions.argsort()] = np.arange(len(rows))  # a method counts no padding
        return Plans(order, self.errors)
