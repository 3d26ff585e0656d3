"""The paper's method: keep the tokens whose Voronoi cells would lose the most score."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from voroprune.kernels.rows import directions, widened
from voroprune.methods.base import Corpus, Method, Plan, Settings, is_array
from voroprune.methods.voronoi.greedy import removal_order
from voroprune.methods.voronoi.probes import Probes
from voroprune.parallel import Workers

_CORPUS_PROBES = 4096


def default_probe_count(length: int) -> int:
    """Enough for every cell to be hit; docs/methods.md has the measurements."""
    return min(max(48 * length, 4096), 131_072)


class Voronoi(Method):
    options: ClassVar[tuple[str, ...]] = ("probes", "relu", "step_size")

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        super().__init__(settings, learned, corpus)
        given = self._chosen_probes()
        if isinstance(given, np.ndarray):
            self._probes = Probes.given(given)
        else:
            count = given or default_probe_count(corpus.longest)
            self._probes = Probes.seeded(count, corpus.width, settings.seed)

    def rank(self, document: np.ndarray, *token_data: np.ndarray) -> Plan:
        settings = self.settings
        order, errors = removal_order(
            document,
            self._probes,
            self._probe_count(len(document)),
            relu=settings.relu,
            step_size=self._step_size(len(document)),
            protect=settings.protect,
        )
        # A removal only ever raises the other tokens' errors, so this evens out rounding alone.
        return Plan(order, np.maximum.accumulate(np.maximum(errors, 0)))

    def _chosen_probes(self) -> int | np.ndarray | None:
        return self.settings.probes

    def _probe_count(self, length: int) -> int:
        is_default = self._chosen_probes() is None
        return default_probe_count(length) if is_default else self._probes.count

    def _step_size(self, length: int) -> int:
        return self.settings.step_size


class CorpusProbed(Voronoi):
    """With corpus tokens as probes, for models whose queries are far from uniform."""

    options = ("relu", "step_size")

    @classmethod
    def learn(cls, settings: Settings, corpus: Corpus, pool: Workers) -> dict[str, np.ndarray]:
        tokens = corpus.sample.values
        if not len(tokens):
            return {}
        chosen = np.random.default_rng(settings.seed).permutation(len(tokens))[:_CORPUS_PROBES]
        return {"drawn": directions(widened(tokens[chosen]))}

    @classmethod
    def is_sound(cls, settings: Settings, learned: Mapping[str, np.ndarray], width: int) -> bool:
        drawn = learned.get("drawn")
        return drawn is None or (
            is_array(drawn, (len(drawn), width), np.float32) and bool(drawn.any())
        )

    def _chosen_probes(self) -> np.ndarray | None:
        return self.learned.get("drawn")


class Static(Voronoi):
    """The paper's ablation: errors are computed once, and cells are never redrawn."""

    options = ("probes", "relu")

    def _step_size(self, length: int) -> int:
        return length
