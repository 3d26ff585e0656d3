"""Collections on disk. A store reads batches and writes batches, and knows no method."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from voroprune.collection import Collection, Source
from voroprune.errors import InputError
from voroprune.paths import PathLike, as_path
from voroprune.stores.atomic import staged


class Store(Source, Protocol):
    @property
    def format(self) -> str:
        """`npz`, `npy` or `parquet`."""

    @property
    def files(self) -> list[Path]:
        """Every file that the collection is read from."""


def open_store(path: PathLike) -> Store:
    """Recognise a collection by its content."""
    path = as_path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    if path.is_dir():
        is_numpy = (path / "vectors.npy").exists()
    else:
        with path.open("rb") as file:
            magic = file.read(4)
        is_numpy = magic.startswith(b"PK")
        if not is_numpy and magic != b"PAR1":
            raise InputError(
                f"{path}: neither .npz nor Parquet; give one of those, or a folder that holds "
                "vectors.npy and lengths.npy"
            )
    if is_numpy:
        from voroprune.stores.numpy_files import NumpyStore

        return NumpyStore(path)
    from voroprune.stores.parquet import ParquetStore

    return ParquetStore(path)


def write_store(
    batches: Iterable[Collection],
    target: PathLike,
    *,
    folder_format: str = "npy",
    overwrite: bool = False,
) -> None:
    """Write `target` whole or not at all. A name that is not a file format's gives a folder."""
    suffix = Path(target).suffix.lower()
    with staged(as_path(target), overwrite) as path:
        if suffix == ".parquet" or (suffix != ".npz" and folder_format == "parquet"):
            from voroprune.stores.parquet import write_parquet

            if suffix != ".parquet":
                path.mkdir()
            write_parquet(batches, path if suffix == ".parquet" else path / "part-0.parquet")
        else:
            from voroprune.stores.numpy_files import write_folder, write_npz

            (write_npz if suffix == ".npz" else write_folder)(batches, path)


def disk_bytes(path: PathLike) -> int:
    return sum(file.stat().st_size for file in open_store(path).files)
