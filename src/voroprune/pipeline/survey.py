"""The survey step: check, count and hash every document, and draw a sample."""

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from xxhash import xxh3_64_intdigest

from voroprune.codecs.base import Codec
from voroprune.core.collection import (
    TOKEN_DATA,
    Collection,
    Source,
    are_nearly_unit,
    count_non_unit,
    require_distinct,
    require_finite,
)
from voroprune.core.digests import digests_of
from voroprune.core.ragged import Ragged
from voroprune.core.strings import joined
from voroprune.errors import InputError
from voroprune.io.tokens import frequencies_in, merged_frequencies
from voroprune.kernels.cpu.rows import widened
from voroprune.pipeline.layout import checksums, layout_columns
from voroprune.recognition import Recogniser
from voroprune.recognition.marks import marks_of, no_marks
from voroprune.runtime.engine import Engine
from voroprune.runtime.steps import Arrays, Step, changed
from voroprune.stores.base import Store, selected, shards_of

MAX_LENGTH = 1 << 15
"""The most vectors in a document, so that a row's index fits 16 bits."""

_SAMPLE_DOCUMENTS = 1024
SAMPLE_VALUES = 1 << 24
_HOW_TO_GET = {
    "token_ids": "'voroprune encode' stores them, or add that array yourself",
    "attention": "'voroprune encode --attention' stores it, or add that array yourself",
}


@dataclass(frozen=True)
class Survey:
    """What one pass over a collection finds out about it.

    :param lengths: each document's number of vectors, without padding.
    :param digests: a hash of each document's vectors.
    :param was_shrunk: whether it is shrunk already; `is_done`, whether it is to stay as it is.
    :param marks: each document's mark, if the run has a recogniser.
    :param sample: the non-empty other documents with the lowest digests, in that order, without
        padding or columns. That is as good as random, and blind to the order of the collection.
    :param sampled: the sample's indices in the source.
    :param side_data: the names of the user's own token data, and of their own columns.
    :param layout: the columns that describe lengths or offsets, and which of those.
    :param stamp: the source's stamp from before it was read.
    """

    source: Source
    lengths: np.ndarray
    digests: np.ndarray
    was_shrunk: np.ndarray
    is_done: np.ndarray
    marks: np.ndarray
    sample: Collection
    sampled: np.ndarray
    shards: list[np.ndarray]
    is_unit: bool
    frequencies: np.ndarray
    side_data: tuple[list[str], list[str]]
    layout: dict[str, str]
    stamp: object

    @property
    def source_row_bytes(self) -> int:
        return getattr(self.source, "row_bytes", None) or self.row_bytes(Codec())

    def row_bytes(self, codec: Codec) -> int:
        """Return the size of one vector in that codec."""
        return codec.row_bytes(self.sample.width, self.sample.vectors.dtype)


def take_survey(
    source: Source,
    engine: Engine,
    needs: tuple[str, ...] = (),
    recogniser: Recogniser | None = None,
    leaves_shrunk: bool = False,
) -> Survey:
    """Read the whole source once to check it, and then read its sample.

    :param needs: token data that every document must have.
    :param leaves_shrunk: whether the documents that `recogniser` finds stay as they are.
    """
    store = source if isinstance(source, Store) else None
    shards, stamp = (store.shards(), store.stamp()) if store else (None, None)
    work = partial(_survey_batch, source.name, needs, recogniser)
    step = Step("survey", source, shards, work, key=[identity(source), needs, recogniser])
    parts, frequencies = [], np.empty((2, 0), np.int64)
    for part in engine.results(step):
        frequencies = merged_frequencies(frequencies, part.pop("frequencies").T)
        parts.append(part)
    _require_distinct(np.concatenate([part.pop("ids") for part in parts]), source)
    found = {name: np.concatenate([part.pop(name) for part in parts]) for name in [*parts[0]]}
    lengths, digests = found["lengths"], found["digests"]
    was_shrunk = recogniser.verdicts(found["signs"]) if recogniser else np.zeros(len(lengths), bool)
    is_done = was_shrunk & leaves_shrunk

    head = next(source.batches())[:0]
    sampled = _choose_sample(digests, lengths * ~is_done, head.width)
    indices = np.sort(sampled)
    # Each part is copied at once, since a view would hold on to the whole block that it is from.
    drawn = selected(source, indices) if len(indices) else ()
    bare = (batch.replaced(columns=None).without_padding() for batch in chain([head], drawn))
    sample = Collection.concatenate(Collection.concatenate([batch]) for batch in bare)
    if not np.array_equal(sample.lengths, lengths[indices]):
        raise changed(source.name)
    sample = sample.take(np.searchsorted(indices, sampled))
    if shards is None:
        shards = shards_of(np.arange(len(lengths)), lengths * head.width)
    layout = layout_columns(head.columns, found["checksums"], found["rows"])
    own = (*TOKEN_DATA, *layout, *(store.own_data if store else ()))
    filtered = [name for name in head.token_data if name not in own]
    copied = [name for name in head.columns if name not in own]
    return Survey(
        source,
        lengths,
        digests,
        was_shrunk,
        is_done,
        found["marks"],
        sample,
        sampled,
        shards,
        are_nearly_unit(int(found["non_unit"].sum()), int(lengths.sum())),
        frequencies,
        (filtered, copied),
        layout,
        stamp,
    )


def identity(source: Source) -> object:
    """Return a source's key for checkpoints. It has ctime, which unlike mtime cannot be set."""
    if not isinstance(source, Store):
        return None
    return source.stamp(), [file.stat().st_ctime_ns for file in source.files]


def _survey_batch(
    name: str,
    needs: tuple[str, ...],
    recogniser: Recogniser | None,
    batch: Collection,
    indices: np.ndarray,
) -> Arrays:
    require_finite(batch, name)
    tokens = batch.without_padding()
    if tokens.lengths.max(initial=0) > MAX_LENGTH:
        raise InputError(
            f"{name}: document {tokens.ids.item(tokens.lengths.argmax())!r} has "
            f"{tokens.lengths.max():,} vectors, and the limit is {MAX_LENGTH:,}; split it"
        )
    for need in needs:
        data, kinds = tokens.token_data.get(need), "iu" if need == "token_ids" else "iuf"
        if not isinstance(data, np.ndarray) or data.ndim != 1 or data.dtype.kind not in kinds:
            cure = _HOW_TO_GET.get(need, "add that array to the token data")
            raise InputError(f"{name}: the method needs {need!r}, a number for each vector; {cure}")
    vectors = widened(tokens.vectors)
    with np.errstate(over="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    marks = marks_of(tokens) if recogniser is not None else no_marks()
    return {
        "lengths": tokens.lengths,
        "digests": digests_of(Ragged(vectors, tokens.lengths)),
        "rows": batch.lengths,
        "checksums": checksums(batch, indices),
        "non_unit": np.array([count_non_unit(norms)]),
        "signs": recogniser.signs(tokens, marks) if recogniser else np.empty(0, np.int8),
        "marks": marks,
        "ids": _hashed(tokens.ids),
        "frequencies": frequencies_in(tokens).T if "token_ids" in needs else np.empty((0, 2), int),
    }


def _hashed(ids: np.ndarray) -> np.ndarray:
    if ids.dtype.kind in "iu":
        return ids.astype(np.uint64)
    texts = (id_.encode(errors="surrogatepass") for id_ in ids.tolist())
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(ids))


def _require_distinct(hashes: np.ndarray, source: Source) -> None:
    """Refuse repeated ids. They are read again only if two of their hashes are the same."""
    ordered = np.sort(hashes)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        suspects = selected(source, np.flatnonzero(np.isin(hashes, repeated)))
        require_distinct(joined([batch.ids for batch in suspects]), source.name)


def _choose_sample(digests: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    indices = np.flatnonzero(lengths)
    if len(indices) > _SAMPLE_DOCUMENTS:
        indices = indices[np.argpartition(digests[indices], _SAMPLE_DOCUMENTS)[:_SAMPLE_DOCUMENTS]]
    indices = indices[np.lexsort([indices, digests[indices]])]
    count = np.searchsorted(np.cumsum(lengths[indices] * width), SAMPLE_VALUES, "right")
    return indices[: max(1, count)]
