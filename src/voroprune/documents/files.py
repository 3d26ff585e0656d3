"""Reading and writing whole collections."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from voroprune.core import progress
from voroprune.core.collection import Collection, Source, checked_batches
from voroprune.documents.inputs import Documents, opened, store_of
from voroprune.io.paths import PathLike
from voroprune.io.privacy import Privacy
from voroprune.recognition.census import Census
from voroprune.stores import open_target
from voroprune.stores.address import local_path
from voroprune.stores.base import Store, Target, record_of
from voroprune.stores.record import Heir, Record


class Loaded(Collection):
    """A store's documents in memory. What is made of them inherits its record and its privacy."""

    record: Record | None
    privacy: Privacy


def read(
    source: Documents, *, mask: Iterable[Any] | None = None, ids: ArrayLike | None = None
) -> Collection:
    """Load files, an index or a database's collection into memory; or gather arrays."""
    origin = store_of(source) or source
    loaded = Loaded.__new__(Loaded)
    vars(loaded).update(vars(gathered(origin, "docs", mask=mask, ids=ids)))
    loaded.record, loaded.privacy = record_of(origin), Privacy.of(origin)
    return loaded


def gathered(source: Documents | Store, name: str, **options: Any) -> Collection:
    with opened(source, name, **options) as documents:
        return Collection.concatenate(checked_batches(documents))


def mixture_notes(source: Source, docs: Documents) -> list[str]:
    """A note, if a collection that was shrunk has gained documents that are not."""
    # A result of `shrink` is not mixed, and making its record would take time.
    record = record_of(source) or (docs.record if isinstance(docs, Loaded) else None)
    if not record or not record.recogniser:
        return []
    warning = Census.of(source, record.recogniser).warning(source.name)
    return [warning] if warning else []


def write(
    docs: Documents,
    target: PathLike,
    *,
    dtype: DTypeLike | None = None,
    mask: Iterable[Any] | None = None,
    ids: ArrayLike | None = None,
    overwrite: bool = False,
) -> None:
    """Write documents to .npz, Parquet, a database, or else a folder of .npy files.

    Given a path or a URL, this converts it a batch at a time.
    """
    convert(docs, target, dtype, overwrite, mask=mask, ids=ids)


def convert(
    docs: Documents,
    target: PathLike,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Target:
    store = store_of(docs)
    output = open_target(target, store, is_conversion=True, dtype=dtype)
    output.check(overwrite, [local_path(docs), *(store.files if store else ())])
    with opened(store or docs, **options) as source:
        output.privacy, heir = Privacy.of(store or docs), Heir(record_of(store or docs))
        batches = map(heir.noting, progress.counted(checked_batches(source), "Writing"))
        stored = (output.codec.stored(batch, batch) for batch in batches)
        output.save(stored, overwrite, amend=heir.amended)
    return output
