"""Everything corpus-wide that a run decided, so that later documents can be treated alike."""

from dataclasses import dataclass, field

import numpy as np

from voroprune.budget import Budget, Cut
from voroprune.errors import InputError
from voroprune.methods import method_named
from voroprune.methods.base import Settings
from voroprune.paths import PathLike
from voroprune.pipeline.settings import from_record, to_record
from voroprune.stores.versioned import open_versioned, save_versioned

FORMAT = 3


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
            kind = method_named(str(settings.method))
            budget.check(settings.protect, kind.own_cut is not None)
            cost, digest, ties = header["cut"]
            cut = Cut(float.fromhex(cost), int(digest), int(ties))
            width = int(header["width"])
            if cut.cost != cut.cost or not 0 <= cut.digest < 1 << 64 or not 0 <= cut.ties < 1 << 32:
                raise InputError("the profile's cut is damaged; make it again")
            if header["version"] < 3 and settings.method == "refit":
                from voroprune.methods.refit.migration import migrated

                arrays = migrated(arrays)
            if not kind.is_sound(settings, arrays, width):
                raise InputError("the profile's arrays are damaged; make it again")
            return Profile(settings, budget, cut, width, arrays)
