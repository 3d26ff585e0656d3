"""Reading and writing whole collections."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from voroprune import progress
from voroprune.collection import Collection, checked_batches
from voroprune.inputs import Documents, opened
from voroprune.paths import PathLike
from voroprune.stores import write_store
from voroprune.stores.atomic import check_target


def read(
    source: Documents, *, mask: Iterable[Any] | None = None, ids: ArrayLike | None = None
) -> Collection:
    """Load a .npz file, a folder of .npy files or Parquet into memory; or gather arrays."""
    with opened(source, mask=mask, ids=ids) as documents:
        return Collection.concatenate(checked_batches(documents))


def write(
    docs: Documents,
    target: PathLike,
    *,
    mask: Iterable[Any] | None = None,
    ids: ArrayLike | None = None,
    overwrite: bool = False,
) -> None:
    """Write documents as .npz or .parquet, or under any other name as a folder of .npy files.

    Given a path, this converts it a batch at a time.
    """
    check_target(target, overwrite, [docs])
    with opened(docs, mask=mask, ids=ids) as source:
        batches = progress.counted(checked_batches(source), "Writing")
        write_store(batches, target, overwrite=overwrite)
