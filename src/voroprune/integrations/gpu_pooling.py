"""Shrinks an encoder's batch on its GPU. The host gets a few values a token, for the budget."""

from typing import NamedTuple, cast

import numpy as np
import torch

from voroprune.core.collection import Collection
from voroprune.core.digests import digests_of
from voroprune.core.ragged import Ragged, offsets_of
from voroprune.errors import InputError
from voroprune.kernels.gpu.device import uploaded, working
from voroprune.kernels.gpu.tensors import Tokens, device_for
from voroprune.methods import gpu_method
from voroprune.methods.base import Corpus
from voroprune.methods.gpu.base import LONGEST, GpuMethod, wide_type
from voroprune.pipeline.budget import Removals
from voroprune.pipeline.profile import Profile


class Layout(NamedTuple):
    """Where the vectors came from, as in a shrunk `Collection`."""

    lengths: np.ndarray
    positions: Ragged
    members: Ragged | None


class GpuPooling:
    """Shrinks tensors by a profile. It caches each profile's method, so probes stay on the GPU."""

    def __init__(self) -> None:
        self._methods: dict[Profile, GpuMethod] = {}

    def __call__(
        self, tensors: list[torch.Tensor], profile: Profile
    ) -> tuple[list[torch.Tensor], Layout]:
        with working(device := device_for(tensors)):
            tokens = Tokens.of(tensors, device)
            vectors, lengths, width = tokens.vectors, tokens.lengths, tokens.vectors.shape[1]
            method = self._method(profile, width)
            if profile.budget.keeps_all:  # then not even lengths may change
                places = np.arange(len(vectors)) - np.repeat(offsets_of(lengths)[:-1], lengths)
                counts, rows = lengths, uploaded(places, device)
                merged = [vectors, rows] if method.merges else []
            else:
                plans = method.rank_tensors(vectors, lengths)
                counts = _counts(tokens, plans[1].cpu().numpy(), profile)
                rows, *merged = method.reduce_tensors(vectors, lengths, plans, counts)
            rows = rows + uploaded(np.repeat(offsets_of(lengths)[:-1], counts), device)
            small = _in_type(merged[0], vectors[rows]) if merged else vectors[rows]
            layout = _layout(tokens, rows, counts, merged[1] if merged else None)
        parts = zip(tensors, small.split(counts.tolist()), strict=True)
        return [new.to(old, copy=True) for old, new in parts], layout

    def _method(self, profile: Profile, width: int) -> GpuMethod:
        if width != profile.width:
            raise InputError(
                f"docs: its vectors have width {width}, and those of the profile {profile.width}; "
                "both must come from one model"
            )
        if profile not in self._methods:
            corpus = Corpus(Collection(np.empty((0, width), np.float32), []), LONGEST, False)
            kind = cast(type[GpuMethod], gpu_method(str(profile.settings.method)))
            self._methods[profile] = kind(profile.settings, profile.learned, corpus)
        return self._methods[profile]


def _counts(tokens: Tokens, costs: np.ndarray, profile: Profile) -> np.ndarray:
    """Return how many vectors each document keeps. Only those that tie with the cut are hashed."""
    ragged, digests = Ragged(costs, tokens.lengths), np.zeros(len(tokens.lengths), np.uint64)
    for index in np.unique(ragged.owners()[costs.astype(np.float64) == profile.cut.cost]):
        rows = tokens.vectors[int(ragged.offsets[index]) : int(ragged.offsets[index + 1])]
        document = Ragged(rows.to(wide_type(rows)).cpu().numpy(), np.array([len(rows)]))
        digests[index] = digests_of(document)[0]
    return Removals(ragged, digests, profile.budget, profile.settings.protect).counts(profile.cut)


def _in_type(vectors: torch.Tensor, originals: torch.Tensor) -> torch.Tensor:
    """Cast new vectors to the originals' type, avoiding infinities and zero rows (padding)."""
    limit = torch.finfo(originals.dtype).max
    stored = vectors.clamp(-limit, limit).to(originals.dtype)
    return torch.where((stored != 0).any(1, keepdim=True), stored, originals)


def _layout(
    tokens: Tokens, kept: torch.Tensor, counts: np.ndarray, cells: torch.Tensor | None
) -> Layout:
    rows, offsets = tokens.rows.cpu().numpy(), offsets_of(tokens.padded_lengths)
    positions = Ragged(rows[kept.cpu().numpy()] - np.repeat(offsets[:-1], counts), counts)
    if cells is None:
        return Layout(counts, positions, None)
    members = np.full(offsets[-1], -1, np.int16)
    members[rows] = cells.cpu().numpy()
    return Layout(counts, positions, Ragged(members, tokens.padded_lengths))
