"""Targets that are built beside their path, and then moved there."""

from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path

from voroprune.core.collection import Collection
from voroprune.core.sizes import total_bytes
from voroprune.io.atomic import check_target, staged
from voroprune.io.paths import files_below
from voroprune.io.spill import scratch
from voroprune.stores.base import RECORD, Target


class TooLargeError(Exception):
    """The target would have taken `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size = size


class LocalTarget(Target):
    """A file or folder that appears whole or not at all. Subclasses `build` and open it."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path.absolute()

    @abstractmethod
    def build(self, batches: Iterable[Collection], path: Path) -> None:
        """Make the file or folder at `path`, in a scratch folder."""

    def is_part(self, file: Path) -> bool:
        """Say whether overwriting may delete this file, which is relative to a target's folder."""
        return False

    def check(self, overwrite: bool, inputs: Iterable[object]) -> None:
        check_target(self.name, overwrite, inputs, self._is_own)
        self._require_known()

    def write(self, batches: Iterable[Collection], overwrite: bool, most_bytes: float) -> None:
        with staged(Path(self.name), overwrite, self._is_own, self.privacy) as path:
            self.build_within(batches, path, most_bytes)
            if overwrite:
                self._require_known()

    def build_within(self, batches: Iterable[Collection], path: Path, most_bytes: float) -> None:
        self.build(batches, path)
        self.keep_record(path)
        if (size := _size(path)) > most_bytes:
            raise TooLargeError(size)

    def keep_record(self, path: Path) -> None:
        """Add the record to a new folder. A single file has stored it in `build`."""
        if path.is_dir() and (record := self.record()):
            (path / RECORD).write_bytes(record)

    def bytes_for(self, batches: Iterable[Collection]) -> int:
        with scratch() as folder:
            self.build(batches, folder / "new")
            return _size(folder / "new")

    def _is_own(self, file: Path) -> bool:
        return file == Path(RECORD) or self.is_part(file)

    def _require_known(self) -> None:
        """Guard a folder's content. A single file is replaced whatever it holds."""
        if self.path.is_dir() and files_below(self.path):
            self.require_replaceable()


def _size(path: Path) -> int:
    return total_bytes(files_below(path))
