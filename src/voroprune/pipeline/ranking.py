"""The Voronoi order of a collection, which serves any budget."""

from dataclasses import dataclass, field

import numpy as np

from voroprune.core.ragged import Ragged
from voroprune.errors import InputError
from voroprune.io.paths import PathLike
from voroprune.io.privacy import Privacy
from voroprune.io.versioned import open_versioned, save_versioned
from voroprune.kernels.cpu import kernel
from voroprune.methods.base import Plans, Settings
from voroprune.pipeline.settings import stored_settings
from voroprune.pipeline.survey import MAX_LENGTH, Survey

FORMAT = 2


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
    privacy: Privacy = field(default_factory=Privacy)

    def __len__(self) -> int:
        return len(self.order)

    def __repr__(self) -> str:
        return f"<Ranking: {len(self):,} documents, {len(self.order.values):,} vectors>"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        settings, arrays = self.settings.to_record()
        arrays |= {
            "order": self.order.values,
            "errors": self.errors.values,
            "lengths": self.order.lengths,
            "digests": self.digests,
        }
        save_versioned(
            path, "ranking", FORMAT, {"settings": settings}, arrays, overwrite, self.privacy
        )

    @staticmethod
    def load(path: PathLike) -> "Ranking":
        with open_versioned(path, "ranking", FORMAT) as (header, arrays):
            order, errors, lengths = arrays["order"], arrays["errors"], arrays["lengths"]
            if not (
                order.shape == errors.shape == (lengths.sum(),)
                and arrays["digests"].shape == lengths.shape
                and order.dtype.kind == lengths.dtype.kind == "i"
                and errors.dtype in (np.float32, np.float64)
                and order.ndim == lengths.ndim == 1
                and 0 <= lengths.min(initial=0) <= lengths.max(initial=0) <= MAX_LENGTH
                and _is_sound(order, errors, lengths)
            ):
                raise InputError("the ranking is damaged; make it again")
            settings = stored_settings(header["settings"], arrays)
            if settings.method != "voronoi":
                raise InputError("the ranking is damaged; make it again")
            steps = Ragged(order, lengths), Ragged(errors, lengths)
            return Ranking(*steps, arrays["digests"], settings, Privacy.of(path))

    def fill(self, plans: Plans, survey: Survey) -> None:
        """Write the plans of the surveyed collection, which must be the one that was ranked."""
        if not (
            np.array_equal(self.digests, survey.digests)
            and np.array_equal(self.order.lengths, survey.lengths)
        ):
            raise InputError(
                f"{survey.source.name}: the ranking was made for another collection, or another "
                "order of its documents; rank this one"
            )
        for positions, rows in zip(self.order, plans.order, strict=True):
            rows[positions.argsort()] = np.arange(len(rows))  # a method counts no padding
        plans.costs.values[:] = self.errors.values


@kernel
def _is_sound(order: np.ndarray, errors: np.ndarray, lengths: np.ndarray) -> bool:
    """Check that each document's positions are distinct, and its errors sorted from 0 to inf."""
    stop = 0
    for length in lengths:
        start, stop, error = stop, stop + length, 0.0
        seen = set()
        for step in range(start, stop):
            if order[step] < 0 or order[step] in seen or not errors[step] >= error:
                return False
            seen.add(order[step])
            error = errors[step]
        if length and error < np.inf:
            return False
    return True
