"""What the encoder plug-ins share. An encoder shows them one batch at a time, never the corpus."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from voroprune.api import shrink
from voroprune.core.collection import Collection, are_nearly_unit, count_non_unit
from voroprune.core.parallel import start_workers
from voroprune.documents.inputs import as_array
from voroprune.errors import InputError
from voroprune.io.paths import PathLike
from voroprune.kernels.gpu import is_gpu
from voroprune.methods import DEFAULT
from voroprune.methods.base import Corpus
from voroprune.pipeline.budget import Budget, Cut
from voroprune.pipeline.profile import LazySequel, Profile, Sequel
from voroprune.pipeline.settings import read_options, require_agreement, settings_for

if TYPE_CHECKING:
    from voroprune.integrations.gpu_pooling import Layout


class Origin(NamedTuple):
    """One document's `positions` and `members`, as in a shrunk `Collection`."""

    positions: np.ndarray
    members: np.ndarray | None


class Pooling:
    """Shrinks each document by itself, so that its result does not depend on its batch."""

    def __init__(
        self,
        keep: float | None = None,
        max_per_doc: int | None = None,
        profile: Profile | PathLike | None = None,
        method: str | None = None,
        norms: str | None = None,
        protect: int | None = None,
        device: str = "cpu",
    ) -> None:
        if isinstance(profile, str | os.PathLike):
            profile = Profile.load(profile, method)
        self.profile, self._in_use = profile, profile and _for_any_batch(profile)
        self._device, self._on_gpu = device, None
        if is_gpu(device):
            from voroprune.integrations.gpu_pooling import GpuPooling

            (profile.settings if profile else settings_for(method, {})).method_class(device)
            # Holding each document's error under a cap is a search, which the pipeline runs.
            budget = self.profile.budget if self.profile else Budget()
            self._on_gpu = GpuPooling() if budget.max_doc_error is None else None
        if self.profile:
            if not (keep is max_per_doc is norms is None):
                raise InputError("a profile is a budget and a method; give nothing else with it")
            given = read_options(method=method, protect=protect)
            require_agreement(given, self.profile.settings.as_dict(), "profile")
            return
        if keep is None and max_per_doc is None:
            raise InputError("give a budget: keep, max_per_doc or profile")
        if norms == "folded":
            raise InputError("norms 'folded' needs one scale for all documents; give a profile")
        # Without a corpus, refit has no pool, and each document's own tokens are its probes.
        effort = "fast" if (method or DEFAULT) == "refit" else None
        self._settings = settings_for(
            method, read_options(protect=protect, norms=norms, effort=effort)
        )
        if needs := self._settings.method_class().needs:
            raise InputError(
                f"the method {method!r} needs {needs[0]!r}, which a plug-in never sees"
            )
        self._budget = Budget(keep, per_doc=keep is not None, max_per_doc=max_per_doc)
        self._budget.check(self._settings.protect)
        self._profiles: dict[tuple[int, bool], Profile] = {}

    def __call__(
        self, tensors: list[Any], threads: int | None = None
    ) -> tuple[list[Any], list[Origin]]:
        """Return shrunk tensors of the same type and device, and their vectors' origins."""
        pooled, origins = list(tensors), list[Any](tensors)
        are_unit = [not self.profile and _is_unit(tensor) for tensor in tensors]
        for is_unit in set(are_unit):
            indices = [index for index, own in enumerate(are_unit) if own == is_unit]
            group = [tensors[index] for index in indices]
            new, small = self._pooled(group, is_unit, threads)
            assert small.positions is not None
            for place, index in enumerate(indices):
                members = None if small.members is None else small.members[place]
                pooled[index] = new[place]
                origins[index] = Origin(small.positions[place], members)
        return pooled, origins

    def _pooled(
        self, tensors: list[Any], is_unit: bool, threads: int | None
    ) -> tuple[list[Any], "Collection | Layout"]:
        width = tensors[0].shape[-1]
        if self._in_use and width > self._in_use.width > 0:
            raise InputError(
                f"the encoder gives vectors of width {width}, and the profile is for "
                f"{self._in_use.width}; use one model, and since truncate_dim cuts vectors only "
                "after pooling, drop the plug-in and pass the cut vectors to voroprune.shrink"
            )
        profile = self._in_use or self._blank_profile(width, is_unit)
        if self._on_gpu:
            return self._on_gpu(tensors, profile)
        documents = [as_array(tensor) for tensor in tensors]
        small = shrink(documents, profile=profile, threads=threads, device=self._device)
        return [old.new_tensor(new) for old, new in zip(tensors, small, strict=True)], small

    def _blank_profile(self, width: int, is_unit: bool) -> Profile:
        """Return the profile of a method that has seen no corpus."""
        key = width, is_unit
        if key not in self._profiles:
            corpus = Corpus(Collection(np.empty((0, width), np.float32), []), 0, is_unit)
            kind = self._settings.method_class()
            with start_workers(1) as workers:
                method = kind(self._settings, kind.learn(self._settings, corpus, workers), corpus)
                learned = method.calibrated([], workers, lambda _: corpus.sample).learned
            self._profiles[key] = Profile(self._settings, self._budget, Cut(), width, learned)
        return self._profiles[key]


def _is_unit(tensor: Any) -> bool:
    norms = as_array(tensor.double().norm(dim=-1))
    return are_nearly_unit(count_non_unit(norms[norms != 0]), int(np.count_nonzero(norms)))


def _for_any_batch(profile: Profile) -> Profile:
    """Drop the profile's look unless it is of folded vectors, as others need a whole corpus."""
    look = profile.recogniser.look
    known = replace(profile.recogniser, look=look if look and len(look.axis) else None)
    return replace(profile, sequel=LazySequel.of(Sequel(None, known)))
