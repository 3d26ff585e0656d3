"""Writes plain files: a .npz file, a Parquet file, or a folder of .npy or Parquet files."""

from collections.abc import Iterable
from pathlib import Path

from voroprune.core.collection import Collection
from voroprune.core.strings import JSON
from voroprune.errors import InputError
from voroprune.stores.base import FIRST_PART, Store, record_of
from voroprune.stores.local import LocalTarget
from voroprune.stores.numpy_files import NumpyStore, write_folder, write_npz
from voroprune.stores.record import Record

_FILES = (".npz", ".parquet")
_OWN_ARRAYS = ("vectors", "lengths", "ids", "members", "member_lengths")


class FileTarget(LocalTarget):
    """Local files, in the format that the path's suffix names, or else a folder."""

    takes_dtype = True
    guards_full = False  # A folder of files is replaced as freely as a single file.

    def __init__(self, path: Path, folder_format: str = "npy") -> None:
        super().__init__(path)
        self._suffix = path.suffix.lower()
        if self._suffix == ".npy":
            raise InputError(f"{path}: one .npy file is not enough; name a folder or a .npz file")
        self.copies = 2 if self._suffix == ".npz" else 1
        if self._suffix == ".parquet":
            # Every reader loads the file's footer, which holds the record as base64.
            self.most_marks, self.record_growth = 1 << 20, 4 / 3
        self._is_parquet = self._suffix == ".parquet" or (
            self._suffix != ".npz" and folder_format == "parquet"
        )

    def build(self, batches: Iterable[Collection], path: Path) -> None:
        if self._is_parquet:
            from voroprune.stores.parquet import write_parquet

            if self._suffix == ".parquet":
                write_parquet(batches, path, self.record)
            else:
                path.mkdir()
                write_parquet(batches, path / FIRST_PART)
        elif self._suffix == ".npz":
            write_npz(batches, path, self.record)
        else:
            write_folder(batches, path)

    def needs(self, record: Record) -> bool:
        return bool(record.profile or len(record.shrunk)) or self._suffix not in _FILES

    def is_part(self, file: Path) -> bool:
        if not (self.path / "vectors.npy").exists():
            return file == Path(FIRST_PART)
        names = (*_OWN_ARRAYS, *(record_of(NumpyStore(self.path)) or Record()).arrays)
        return file in [Path(f"{name}{end}.npy") for name in names for end in ("", JSON)]

    def opened(self) -> Store:
        if self._suffix == ".npz" or (self.path / "vectors.npy").exists():
            return NumpyStore(self.path)
        from voroprune.stores.parquet import ParquetStore

        return ParquetStore(str(self.path))
