"""What the encoder plug-ins share. An encoder shows them one batch at a time, never the corpus."""

import os
from typing import Any

import numpy as np

from voroprune.budget import Budget, Cut
from voroprune.collection import Collection, are_unit
from voroprune.errors import InputError
from voroprune.inputs import as_array
from voroprune.methods import DEFAULT, method_named
from voroprune.methods.base import Corpus, Settings
from voroprune.parallel import workers
from voroprune.paths import PathLike
from voroprune.pipeline import Profile, shrink
from voroprune.pipeline.settings import checked_settings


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
    ) -> None:
        self.profile = Profile.load(profile) if isinstance(profile, str | os.PathLike) else profile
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
    ) -> tuple[list[Any], Collection]:
        """Tensors of the same type and device, and the result with its positions and members."""
        if not tensors:
            return [], Collection(np.empty((0, 0), np.float32), [])
        documents = [as_array(tensor) for tensor in tensors]
        small = shrink(documents, profile=self.profile or self._blank(documents), threads=threads)
        return [old.new_tensor(new) for old, new in zip(tensors, small, strict=True)], small

    def _blank(self, documents: list[np.ndarray]) -> Profile:
        """The profile of a method that has seen no corpus."""
        squares = np.concatenate([np.square(rows, dtype=np.float64).sum(-1) for rows in documents])
        key = documents[0].shape[-1], are_unit(np.sqrt(squares[squares > 0]))
        if key not in self._profiles:
            corpus = Corpus(Collection(np.empty((0, key[0]), np.float32), []), 0, key[1])
            kind = method_named(str(self._settings.method))
            with workers(1) as pool:
                method = kind(self._settings, kind.learn(self._settings, corpus, pool), corpus)
                learned = method.calibrated([], pool).learned
            self._profiles[key] = Profile(self._settings, self._budget, Cut(), key[0], learned)
        return self._profiles[key]
