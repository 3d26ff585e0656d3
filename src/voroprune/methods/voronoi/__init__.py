"""The paper's method: keep the tokens whose Voronoi cells would lose the most score."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from voroprune.core.collection import row_norms
from voroprune.core.parallel import Workers
from voroprune.errors import require_whole
from voroprune.kernels.cpu.rows import directions, widened
from voroprune.methods.base import Corpus, Example, Method, Plan, Settings, is_array
from voroprune.methods.cloud import cloud_of, drawn_from, is_cloud
from voroprune.methods.voronoi.greedy import removal_order
from voroprune.methods.voronoi.probes import Probes

_CORPUS_PROBES = _STAND_INS = 4096
_OWN_EACH, _OWN_PART = 2, 0.75


def default_probe_count(length: int) -> int:
    """Return enough probes for every cell to be hit. docs/methods.md has the measurements."""
    return min(max(48 * length, 4096), 131_072)


class Voronoi(Method):
    options: ClassVar[Mapping[str, Any]] = {"probes": None, "relu": False, "step_size": 1}
    ranks_by_probes = True

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        super().__init__(settings, learned, corpus)
        given = self._chosen_probes()
        if "cloud" in learned:
            given = drawn_from(learned["cloud"], _STAND_INS, settings.seed)
        self._is_default = given is None
        if isinstance(given, np.ndarray):
            self._probes = Probes.given(given)
        else:
            count = given or default_probe_count(corpus.longest)
            self._probes = Probes.seeded(count, corpus.width, settings.seed)

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        require_whole("step_size", options.get("step_size", 1), 1, 1 << 31)

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        cloud = learned.get("cloud")
        return cloud is None or (is_cloud(cloud, width) and bool(cloud.any()))

    @classmethod
    def holds_vectors(cls, settings: Settings, learned: Mapping[str, np.ndarray]) -> bool:
        return isinstance(settings.options.get("probes"), np.ndarray) or "drawn" in learned

    def portable(
        self, examples: Sequence[Example], workers: Workers
    ) -> tuple[Settings, dict[str, np.ndarray]]:
        # The cut is set anew for the stand-ins, so their scale is free to suit float32.
        probes = self._probes.matrix() / np.float32(self._probes.scale)
        return self.settings.without_probes(), {"cloud": cloud_of(probes)}

    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan:
        settings = self.settings
        order, errors = removal_order(
            document,
            self._with_own(document) if "cloud" in self.learned else self._probes,
            self._probe_count(len(document)),
            relu=settings.relu,
            step_size=self._step_size(len(document)),
            protect=settings.protect,
        )
        # A removal only ever raises the other tokens' errors, so this evens out rounding alone.
        return Plan(order, np.maximum.accumulate(np.maximum(errors, 0)))

    def _with_own(self, document: np.ndarray) -> Probes:
        """Move some probes toward the document's tokens, as real ones would resemble those."""
        probes, mean = self._probes.matrix(), self.learned["cloud"][0]
        some = probes[: min(_OWN_EACH * len(document), len(probes) // 4)]
        own = np.resize(directions(document), some.shape) * row_norms(some).mean()
        some[:] = mean + _OWN_PART * (own - mean) + np.sqrt(1 - _OWN_PART**2) * (some - mean)
        return Probes.given(probes)

    def _chosen_probes(self) -> int | np.ndarray | None:
        return self.settings.options["probes"]

    def _probe_count(self, length: int) -> int:
        return default_probe_count(length) if self._is_default else self._probes.count

    def _step_size(self, length: int) -> int:
        return self.settings.options.get("step_size", 1)


class CorpusProbed(Voronoi):
    """Uses corpus tokens as probes, for models whose queries are far from uniform."""

    options: ClassVar = {"relu": False, "step_size": 1}

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, workers: Workers) -> dict[str, np.ndarray]:
        tokens = corpus.sample.values
        if not len(tokens):
            return {}
        chosen = np.random.default_rng(settings.seed).permutation(len(tokens))[:_CORPUS_PROBES]
        return {"drawn": directions(widened(tokens[chosen]))}

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        drawn = learned.get("drawn")
        if drawn is None:
            return super().is_sound(settings, learned, width)
        return is_array(drawn, (len(drawn), width), np.float32) and bool(drawn.any())

    def _chosen_probes(self) -> np.ndarray | None:
        return self.learned.get("drawn")


class Static(Voronoi):
    """The paper's ablation: errors are computed once, and cells are never redrawn."""

    options: ClassVar = {"probes": None, "relu": False}

    def _step_size(self, length: int) -> int:
        return length
