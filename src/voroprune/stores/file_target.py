"""Plain files as a target: .npz, Parquet, or a folder of either kind."""

from collections.abc import Iterable
from pathlib import Path

from voroprune.collection import Collection
from voroprune.errors import InputError
from voroprune.stores.base import Store
from voroprune.stores.local import LocalTarget


class FileTarget(LocalTarget):
    takes_dtype = True

    def __init__(self, path: Path, folder_format: str = "npy") -> None:
        super().__init__(path)
        self._suffix = path.suffix.lower()
        if self._suffix == ".npy":
            raise InputError(f"{path}: one .npy file is not enough; name a folder or a .npz file")
        self.copies = 2 if self._suffix == ".npz" else 1
        self._is_parquet = self._suffix == ".parquet" or (
            self._suffix != ".npz" and folder_format == "parquet"
        )

    def build(self, batches: Iterable[Collection], path: Path) -> None:
        if self._is_parquet:
            from voroprune.stores.parquet import write_parquet

            if self._suffix != ".parquet":
                path.mkdir()
                path /= "part-0.parquet"
            write_parquet(batches, path)
        else:
            from voroprune.stores.numpy_files import write_folder, write_npz

            (write_npz if self._suffix == ".npz" else write_folder)(batches, path)

    def is_part(self, file: Path) -> bool:
        if file.suffix == ".npy":
            return len(file.parts) == 1 and (self.path / "vectors.npy").exists()
        return len(file.parts) == 1 and file.match("part-*.parquet")

    def opened(self) -> Store:
        from voroprune.stores import open_store

        return open_store(self.path)
