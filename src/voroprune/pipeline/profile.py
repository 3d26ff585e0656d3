"""Everything corpus-wide that a run decided, so that later documents can be treated alike."""

from dataclasses import dataclass, field

import numpy as np

from voroprune.budget import Budget, Cut
from voroprune.methods.base import Settings
from voroprune.paths import PathLike
from voroprune.pipeline.settings import from_record, to_record
from voroprune.stores.versioned import open_versioned, save_versioned

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Profile:
    """Given a profile, a document's result depends on nothing but that document."""

    settings: Settings
    budget: Budget
    cut: Cut
    width: int
    learned: dict[str, np.ndarray] = field(repr=False)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        settings, arrays = to_record(self.settings)
        header = {
            "settings": settings,
            "budget": vars(self.budget),
            "cut": [self.cut.cost.hex(), self.cut.digest, self.cut.ties],
            "width": self.width,
        }
        save_versioned(path, "profile", FORMAT, header, arrays | self.learned, overwrite)

    @staticmethod
    def load(path: PathLike) -> "Profile":
        with open_versioned(path, "profile", FORMAT) as (header, arrays):
            settings, budget = from_record(header["settings"], arrays), Budget(**header["budget"])
            budget.check(settings.protect)
            cost, digest, ties = header["cut"]
            cut = Cut(float.fromhex(cost), int(digest), int(ties))
            return Profile(settings, budget, cut, int(header["width"]), arrays)
