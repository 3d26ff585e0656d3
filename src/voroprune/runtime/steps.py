"""Defines a step, which every engine runs in the same way on the shards that it gets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import Collection, Source
from voroprune.core.parallel import Workers
from voroprune.errors import InputError
from voroprune.methods.base import WHOLE_SHARD
from voroprune.stores.base import numbered, selected

Arrays = dict[str, np.ndarray]
_Part = tuple[int, Collection, np.ndarray]


@dataclass(frozen=True)
class Step:
    """One pass over the source, in shards.

    :param shards: the sorted indices of each shard's documents, or None for one shard of all.
    :param work: turns a few documents and their indices into `Arrays` or a `Collection`. The
        results of a shard are joined end to end.
    :param rows: the most vectors that `work` gets at once, unless one document has more.
    :param key: everything that the results depend on, for a step that has checkpoints.
    :param codec: the codec of the collections that `work` gives.
    """

    name: str
    source: Source
    shards: Sequence[np.ndarray] | None
    work: Callable[[Collection, np.ndarray], Any]
    rows: int | None = None
    key: object = None
    codec: Codec = Codec()  # noqa: RUF009 (it has no state)

    @property
    def shard_count(self) -> int:
        return 1 if self.shards is None else len(self.shards)

    def results(self, chosen: Sequence[int], workers: Workers) -> Iterator[Any]:
        """Yield a result for each chosen shard. Reading goes on while the workers compute."""

        def run(item: _Part) -> tuple[int, Any]:
            return item[0], self.work(*item[1:])

        items = _joined(self._parts(chosen)) if self.rows == WHOLE_SHARD else self._parts(chosen)
        for _, group in groupby(workers.map(run, items), lambda result: result[0]):
            parts = [part for _, part in group]
            if isinstance(parts[0], Collection):
                yield Collection.concatenate(parts)
            else:
                yield {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _parts(self, chosen: Sequence[int]) -> Iterator[_Part]:
        shards = [] if self.shards is None else [self.shards[shard_index] for shard_index in chosen]
        if not sum(map(len, shards)):
            batches = self.source.batches() if chosen else ()
            for first, part in numbered(p for batch in batches for p in batch.batches(self.rows)):
                yield 0, part, np.arange(first, first + len(part))
            return
        indices, ends = np.concatenate(shards), np.cumsum([len(shard) for shard in shards])
        done = 0
        for batch in selected(self.source, indices):
            while len(batch):
                shard = int(np.searchsorted(ends, done, "right"))
                within, batch = batch[: ends[shard] - done], batch[ends[shard] - done :]
                for part in within.batches(self.rows):
                    yield shard, part, indices[done : done + len(part)]
                    done += len(part)
        if done < len(indices):
            raise changed(self.source.name)


def _joined(parts: Iterator[_Part]) -> Iterator[_Part]:
    for shard, group in groupby(parts, lambda part: part[0]):
        _, batches, indices = zip(*group, strict=True)
        yield shard, Collection.concatenate(batches), np.concatenate(indices)


def changed(name: str) -> InputError:
    return InputError(f"{name}: it changed during the run; run again once it is at rest")
