"""What the encoder plug-ins share. An encoder shows them one batch at a time, never the corpus."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from voroprune.budget import Budget, Cut
from voroprune.collection import Collection, are_unit
from voroprune.errors import InputError
from voroprune.gpu import is_gpu
from voroprune.inputs import as_array
from voroprune.methods import DEFAULT, method_named
from voroprune.methods.base import Corpus, Settings
from voroprune.parallel import workers
from voroprune.paths import PathLike
from voroprune.pipeline import Profile, shrink
from voroprune.pipeline.settings import checked_settings

if TYPE_CHECKING:
    from voroprune.gpu.pooling import Layout


class Pooling:
    """Shrinks each document by itself, so that its result does not depend on its batch."""

    def __init__(
        self,
        keep: float | None = None,
        max_per_doc: int | None = None,
        profile: Profile | PathLike | None = None,
        method: str | None = None,
        norms: str | None = None,
        protect: int = 0,
        device: str = "cpu",
    ) -> None:
        self.profile = Profile.load(profile) if isinstance(profile, str | os.PathLike) else profile
        self._device, self._on_gpu = device, None
        if is_gpu(device):
            from voroprune.gpu.pooling import GpuPooling

            settings = self.profile.settings if self.profile else Settings(method)
            method_named(settings.method or DEFAULT, device)
            # Holding each document's error under a cap is a search, which the pipeline runs.
            budget = self.profile.budget if self.profile else Budget()
            self._on_gpu = GpuPooling() if budget.max_doc_error is None else None
        if self.profile:
            if protect or not (keep is max_per_doc is method is norms is None):
                raise InputError("a profile is a budget and a method; give nothing else with it")
            return
        if keep is None and max_per_doc is None:
            raise InputError("give a budget: keep, max_per_doc or profile")
        if norms == "folded":
            raise InputError("norms 'folded' needs one scale for all documents; give a profile")
        # Without a corpus, refit has no pool, and each document's own tokens are its probes.
        effort = "fast" if (method or DEFAULT) == "refit" else None
        self._settings = checked_settings(
            Settings(method, protect=protect, norms=norms, effort=effort)
        )
        if needs := method_named(str(self._settings.method)).needs:
            raise InputError(
                f"the method {method!r} needs {needs[0]!r}, which a plug-in never sees"
            )
        self._budget = Budget(keep, per_doc=keep is not None, max_per_doc=max_per_doc)
        self._budget.check(protect)
        self._profiles: dict[tuple[int, bool], Profile] = {}

    def __call__(
        self, tensors: list[Any], threads: int | None = None
    ) -> tuple[list[Any], "Collection | Layout"]:
        """Tensors of the same type and device, and the result with its positions and members."""
        if not tensors:
            return [], Collection(np.empty((0, 0), np.float32), [])
        if self._on_gpu:
            return self._on_gpu(tensors, lambda *kind: self.profile or self._blank(*kind))
        documents = [as_array(tensor) for tensor in tensors]
        profile = self.profile or self._blank(documents[0].shape[-1], _are_unit(documents))
        small = shrink(documents, profile=profile, threads=threads, device=self._device)
        return [old.new_tensor(new) for old, new in zip(tensors, small, strict=True)], small

    def _blank(self, width: int, is_unit: bool) -> Profile:
        """The profile of a method that has seen no corpus."""
        key = width, is_unit
        if key not in self._profiles:
            corpus = Corpus(Collection(np.empty((0, width), np.float32), []), 0, is_unit)
            kind = method_named(str(self._settings.method))
            with workers(1) as pool:
                method = kind(self._settings, kind.learn(self._settings, corpus, pool), corpus)
                learned = method.calibrated([], pool, lambda _: corpus.sample).learned
            self._profiles[key] = Profile(self._settings, self._budget, Cut(), width, learned)
        return self._profiles[key]


def _are_unit(documents: list[np.ndarray]) -> bool:
    squares = np.concatenate([np.square(rows, dtype=np.float64).sum(-1) for rows in documents])
    return are_unit(np.sqrt(squares[squares > 0]))
