"""Targets that are built beside their path, and then moved there."""

import tempfile
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path

from voroprune.collection import Collection
from voroprune.sizes import total_bytes
from voroprune.stores.atomic import check_target, files_below, staged
from voroprune.stores.base import Target


class TooLargeError(Exception):
    """The target would have taken `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size = size


class LocalTarget(Target):
    path: Path
    closed_to = 0
    """Permission bits to withhold, so that the output is no more open than its source."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path.absolute()

    @abstractmethod
    def build(self, batches: Iterable[Collection], path: Path) -> None:
        """Make the file or folder at `path`, in a scratch folder."""

    @abstractmethod
    def is_part(self, file: Path) -> bool:
        """Whether this file, relative to the target, may be replaced along with it."""

    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        check_target(self.name, overwrite, inputs, self.is_part)

    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        with staged(Path(self.name), overwrite, self.is_part) as path:
            self.build_within(batches, path, most_bytes)
            path.chmod(path.stat().st_mode & ~self.closed_to)

    def build_within(self, batches: Iterable[Collection], path: Path, most_bytes: float) -> None:
        self.build(batches, path)
        if (size := _size(path)) > most_bytes:
            raise TooLargeError(size)

    def bytes_for(self, batches: Iterable[Collection]) -> int:
        with tempfile.TemporaryDirectory(prefix="voroprune-") as folder:
            self.build(batches, Path(folder, "new"))
            return _size(Path(folder, "new"))


def _size(path: Path) -> int:
    return total_bytes(files_below(path))
