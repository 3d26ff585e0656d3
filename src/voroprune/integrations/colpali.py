"""A token pooler for colpali-engine."""

from typing import Any

import numpy as np

from voroprune.errors import InputError, needing
from voroprune.integrations.pooling import Origin, Pooling
from voroprune.io.paths import PathLike
from voroprune.pipeline.profile import Profile

with needing("this plug-in", "colpali-engine>=0.3.18"):
    import torch
    from colpali_engine.compression.token_pooling import BaseTokenPooler


class VoroprunePooler(BaseTokenPooler):
    """Shrinks pages through `pool_embeddings`. Zero rows are padding, on either side.

    :param keep: the share of each page's vectors; `max_per_doc` is a number instead.
    :param profile: the target or the profile of a `shrink`, which gives better results than either.
    :param device: `cuda` shrinks the tensors on their GPU, with the method `ward` or `voronoi`.
    """

    def __init__(
        self,
        keep: float | None = None,
        *,
        max_per_doc: int | None = None,
        profile: Profile | PathLike | None = None,
        method: str | None = None,
        norms: str | None = None,
        protect: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._pooling = Pooling(keep, max_per_doc, profile, method, norms, protect, device)

    def _prepare_embeddings(self, embeddings: Any, *_: Any) -> list[Any]:
        return list(embeddings)  # with their padding, so that positions index the input

    def _pool_embeddings_impl(
        self, embeddings: list[Any], num_workers: int | None = None, **options: Any
    ) -> tuple[list[Any], list[dict[int, tuple[Any]]]]:
        if options:
            raise InputError(f"{next(iter(options))} does not apply; give the pooler its budget")
        pooled, origins = self._pooling(embeddings, num_workers)
        return pooled, [
            {i: (torch.as_tensor(rows),) for i, rows in enumerate(_cells(origin))}
            for origin in origins
        ]


def _cells(origin: Origin) -> list[np.ndarray]:
    if origin.members is None:
        return list(origin.positions[:, None].astype(np.int64))
    return [np.flatnonzero(origin.members == i) for i in range(len(origin.positions))]
