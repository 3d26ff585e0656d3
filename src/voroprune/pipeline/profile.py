"""Everything corpus-wide that a run decided, so that later documents can be treated alike."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64

from voroprune.errors import InputError
from voroprune.io.paths import PathLike, as_path, is_url
from voroprune.io.privacy import Privacy
from voroprune.io.versioned import kind_of, open_versioned, packed, save_versioned
from voroprune.methods import MethodLike
from voroprune.methods.base import Settings
from voroprune.pipeline.budget import Budget, Cut
from voroprune.pipeline.settings import stored_settings
from voroprune.recognition import Recogniser
from voroprune.stores import open_store, store_module
from voroprune.stores.address import address_of
from voroprune.stores.base import record_of
from voroprune.stores.record import Record

FORMAT = 4
_MOST_MARKS = 1 << 20


class Sequel(NamedTuple):
    """What a run prepares for shrinking and recognising later documents.

    :param portable: its profile without corpus or query vectors; None if that holds none.
    """

    portable: "Profile | None"
    recogniser: Recogniser


class LazySequel:
    """Makes a sequel on first use, since a result in memory seldom needs one."""

    def __init__(self, make: Callable[[], Sequel]) -> None:
        self._make: Callable[[], Sequel] | None = make

    @staticmethod
    def of(sequel: Sequel) -> "LazySequel":
        return LazySequel(lambda: sequel)

    @cached_property
    def made(self) -> Sequel:
        assert self._make
        sequel, self._make = self._make(), None
        return sequel

    def __reduce__(self) -> tuple[Any, ...]:
        return LazySequel.of, (self.made,)


@dataclass(frozen=True, eq=False)
class Profile:
    """The method, settings and cut of a run, with which `shrink` treats later documents alike.

    Given a profile, a document's result depends on nothing but that document.

    :param model: the encoder that the collection recorded.
    :param is_second: its run shrank documents that were shrunk already.
    :param sequel: what serves later documents. Formats before 4 have none.
    """

    settings: Settings
    budget: Budget
    cut: Cut
    width: int
    learned: dict[str, np.ndarray] = field(repr=False)
    model: str | None = None
    is_second: bool = False
    sequel: LazySequel | None = field(default=None, repr=False)
    privacy: Privacy = field(default_factory=Privacy, repr=False)
    _lineage: str | None = field(default=None, repr=False)

    @cached_property
    def lineage(self) -> str:
        """An id that a run's profile shares with its portable copy and with a repeated run."""
        if self._lineage:
            return self._lineage
        header, arrays = self._parts()
        digest = xxh3_64(repr([header["settings"], header["budget"], header["cut"]]).encode())
        for name in sorted(arrays):
            digest.update(arrays[name].tobytes())
        return digest.hexdigest()

    @property
    def recogniser(self) -> Recogniser:
        return self.sequel.made.recogniser if self.sequel else Recogniser()

    def portable(self) -> "Profile":
        """Return the small copy that a target carries, which has no corpus or query vectors."""
        kind = self.settings.kind
        if not self.sequel and kind and kind.holds_vectors(self.settings, self.learned):
            raise InputError(
                "the profile holds corpus or query vectors, and is of a format that has no "
                "stand-ins for them; shrink some documents to a target with it, and give that "
                "target as the profile"
            )
        plain = (self.sequel and self.sequel.made.portable) or self
        sequel = LazySequel.of(Sequel(None, Recogniser(look=self.recogniser.look)))
        return replace(plain, sequel=sequel, privacy=Privacy(), _lineage=self.lineage)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        save_versioned(path, "profile", FORMAT, *self._content(), overwrite, self.privacy)

    def to_bytes(self) -> bytes:
        return packed("profile", FORMAT, *self._content())

    @staticmethod
    def load(path: PathLike, method: MethodLike | None = None) -> "Profile":
        """Read a profile's file, or the profile that a target of `shrink` carries.

        :param method: the outside method that it was made with, if any. None is ever imported
            because a file names it.
        """
        place = address_of(path, "the profile").place
        if not is_url(place) and not as_path(place).exists():
            raise InputError(f"{place}: no such file or folder; give a profile or a shrunk target")
        is_file = not is_url(place) and as_path(place).is_file()
        if is_file and _is_own_file(place):
            return replace(Profile._parsed(place, None, method), privacy=Privacy.of(place))
        store = open_store(path)
        return Profile.carried_by(record_of(store), store.name, method)

    @staticmethod
    def carried_by(record: Record | None, name: str, method: MethodLike | None) -> "Profile":
        if record is None or not record.profile:
            raise InputError(
                f"{name}: this is not a profile, and carries none; give a target of 'shrink', or "
                "the file that --save-profile wrote"
            )
        profile = Profile._parsed(f"{name} (its profile)", record.profile, method)
        if profile.is_second:
            raise InputError(
                f"{name}: it was shrunk twice, so no one profile treats later documents alike; "
                "shrink the full collection to this size in one run"
            )
        return replace(profile, sequel=LazySequel.of(Sequel(None, record.recogniser)))

    @staticmethod
    def lineage_in(record: Record) -> str | None:
        return Profile._parsed("a record", record.profile).lineage if record.profile else None

    def _parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = self.settings.to_record()
        header = {
            "settings": settings,
            "budget": vars(self.budget),
            "cut": [self.cut.cost.hex(), self.cut.digest, self.cut.ties],
            "width": self.width,
        }
        return header, arrays | self.learned

    def _content(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header, arrays = self._parts()
        header |= {"model": self.model, "is_second": self.is_second, "lineage": self.lineage}
        if self.sequel:
            portable, recogniser = self.sequel.made
            marks = recogniser.marks[:_MOST_MARKS]
            content = portable.to_bytes() if portable else b""
            arrays |= replace(recogniser, marks=marks).arrays()
            arrays["portable"] = np.frombuffer(content, np.uint8)
        return header, arrays

    @staticmethod
    def _parsed(
        name: PathLike,
        content: bytes | None,
        method: MethodLike | None = None,
        is_inner: bool = False,
    ) -> "Profile":
        with open_versioned(name, "profile", FORMAT, content) as (header, arrays):
            sequel = None
            if "portable" in arrays and not is_inner:
                inner = arrays.pop("portable").tobytes()
                portable = (
                    Profile._parsed("its portable form", inner, method, True) if inner else None
                )
                sequel = LazySequel.of(Sequel(portable, Recogniser.popped(arrays)))
            settings = stored_settings(header["settings"], arrays, method)
            budget, kind = Budget(**header["budget"]), settings.kind
            budget.check(settings.protect, kind is None or kind.own_cut is not None)
            cost, digest, ties = header["cut"]
            cut = Cut(float.fromhex(cost), int(digest), int(ties))
            width = int(header["width"])
            if cut.cost != cut.cost or not 0 <= cut.digest < 1 << 64 or not 0 <= cut.ties < 1 << 32:
                raise InputError("the profile's cut is damaged; make it again")
            if header["version"] < 3 and settings.method == "refit":
                from voroprune.methods.refit.migration import migrated

                arrays = migrated(arrays)
            if kind and not kind.is_sound(settings, arrays, width):
                raise InputError("the profile's arrays are damaged; make it again")
            model, lineage = (header.get(key) and str(header[key]) for key in ("model", "lineage"))
            rest = model, bool(header.get("is_second")), sequel, Privacy(), lineage
            return Profile(settings, budget, cut, width, arrays, *rest)


def _is_own_file(place: str) -> bool:
    """Say whether the file is a profile or a ranking, and not a collection."""
    with as_path(place).open("rb") as file:
        is_collection = file.read(4) == b"PAR1" or store_module(as_path(place).suffix)
    return not is_collection and kind_of(as_path(place)) is not None
