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
from voroprune.stores.record import Record, RecordCopier


class Loaded(Collection):
    """A collection from `read`. What is made from it inherits its store's record and privacy."""

    record: Record | None
    privacy: Privacy


def read(
    source: Documents, *, mask: Iterable[Any] | None = None, ids: ArrayLike | None = None
) -> Collection:
    """Load a collection into memory.

    :param source: the path or URL of files, an index or a database's collection; or a list, dict,
        iterator or padded 3-D batch of arrays or tensors.
    :param ids: for arrays, an id for each document. The default is 0, 1, 2 and so on.
    :param mask: for arrays, each document's mask, which is true at tokens and false at padding.

    >>> import voroprune
    >>> from voroprune.demo import load_sample
    >>> docs, _, _ = load_sample()
    >>> voroprune.write(docs[:3], "three.npz")
    >>> len(voroprune.read("three.npz"))
    3
    >>> voroprune.read([docs[0], docs[1]], ids=["a", "b"]).ids.tolist()
    ['a', 'b']
    """
    origin = store_of(source) or source
    loaded = Loaded.__new__(Loaded)
    vars(loaded).update(vars(load_all(origin, "docs", mask=mask, ids=ids)))
    loaded.record, loaded.privacy = record_of(origin), Privacy.of(origin)
    return loaded


def load_all(source: Documents | Store, name: str, **options: Any) -> Collection:
    """Check all documents of a source, and join them into one collection."""
    with opened(source, name, **options) as documents:
        return Collection.concatenate(checked_batches(documents))


def mixture_notes(source: Source, docs: Documents) -> list[str]:
    """Return a warning if a collection that was shrunk has since gained unshrunk documents."""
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
    """Write documents to a file or a database, without shrinking them.

    :param docs: anything that `read` takes. A path or a URL is converted a batch at a time.
    :param target: a .npz or Parquet file, a database, or else a folder for .npy files.
    :param overwrite: replace the target if it exists.
    :param dtype: the float type to store. The default is that of the vectors.
    :param ids: for arrays, an id for each document. The default is 0, 1, 2 and so on.
    :param mask: for arrays, each document's mask, which is true at tokens and false at padding.

    >>> import voroprune
    >>> from voroprune.demo import load_sample
    >>> docs, _, _ = load_sample()
    >>> voroprune.write(docs, "sample.npz", dtype="float32")
    >>> voroprune.read("sample.npz").vectors.dtype
    dtype('float32')
    """
    convert(docs, target, dtype, overwrite, mask=mask, ids=ids)


def convert(
    docs: Documents,
    target: PathLike,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Target:
    """Copy documents to a target, as `write` does, and return that target."""
    store = store_of(docs)
    privacy = Privacy.of(store or docs)
    output = open_target(target, store, is_conversion=True, dtype=dtype, privacy=privacy)
    output.check(overwrite, [local_path(docs), *(store.files if store else ())])
    with opened(store or docs, **options) as source:
        copier = RecordCopier(record_of(store or docs))
        batches = map(copier.noting, progress.counted(checked_batches(source), "Writing"))
        stored = (output.codec.stored(batch, batch) for batch in batches)
        output.save(stored, overwrite, amend=copier.amended)
    return output
