"""The paper's ablation: a beam search over sets of tokens, in place of the greedy choice.

The greedy order still shares out the budget. The beam then looks for each document's best set of
that size, and two orders of removing the same tokens count as one set.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from voroprune.errors import InputError, require_whole
from voroprune.kernels.cpu import inlined, kernel
from voroprune.kernels.cpu.rows import scaled_down
from voroprune.methods.base import Corpus, Plan, Reduction, Settings, require_short
from voroprune.methods.voronoi import Voronoi

LONGEST = 2048
_USUAL_WIDTH, _WIDEST = 3, 1024
_MOST_SCORES = 1 << 28


class Beam(Voronoi):
    options: ClassVar = {"probes": None, "relu": False, "beam_width": None}

    def __init__(
        self, settings: Settings, learned: Mapping[str, np.ndarray], corpus: Corpus
    ) -> None:
        super().__init__(settings, learned, corpus)
        require_short(corpus, LONGEST, settings)
        self._width = settings.options["beam_width"] or _USUAL_WIDTH
        if self._probes.count * max(corpus.longest, 2 * self._width) > _MOST_SCORES:
            raise InputError("a beam holds every probe's scores, and these are too many; use fewer")
        self._matrix = self._probes.matrix() / np.float32(self._probes.scale)

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        if options["beam_width"] is not None:
            require_whole("beam_width", options["beam_width"], 1, _WIDEST)

    def reduce(self, document: np.ndarray, plan: Plan, count: int) -> Reduction:
        scores = self._matrix[: self._probe_count(len(document))] @ scaled_down(document)[0].T
        if self.settings.relu:
            np.maximum(scores, 0, out=scores)
        # A set is known by the XOR of its tokens' marks.
        marks = np.random.default_rng(0).integers(1 << 62, size=len(document))
        is_kept = _search(scores, count, self.settings.protect, self._width, marks)
        return Reduction(np.flatnonzero(is_kept))


@inlined
def _two_best(scores: np.ndarray, alive: np.ndarray) -> tuple[int, int]:
    first = second = -1
    best = next_best = -np.inf
    for token, score in enumerate(scores):
        if score > next_best and alive[token]:
            if score > best:
                first, second, best, next_best = token, first, score, best
            else:
                second, next_best = token, score
    return first, second


@kernel
def _search(
    scores: np.ndarray, count: int, protect: int, width: int, marks: np.ndarray
) -> np.ndarray:
    """Mark the tokens of the best set found. A state keeps each probe's two best tokens."""
    probes, length = scores.shape
    alive, tops = np.ones((1, length), np.bool_), np.empty((1, probes, 2), np.int16)
    errors, keys = np.zeros(1), np.zeros(1, np.int64)
    for probe in range(probes):
        tops[0, probe, 0], tops[0, probe, 1] = _two_best(scores[probe], alive[0])
    for _ in range(length - count):
        # Tokens stand backwards here, so that the later of two equals goes, as in the greedy loop.
        totals = np.full((len(alive), length), np.inf)
        for state in range(len(alive)):
            row = totals[state, ::-1]
            for token in range(protect, length):
                row[token] = errors[state] if alive[state, token] else np.inf
            for probe in range(probes):
                first, second = tops[state, probe, 0], tops[state, probe, 1]
                row[first] += scores[probe, first] - scores[probe, second]
        new_alive, new_tops = (
            np.empty((width, length), np.bool_),
            np.empty((width, probes, 2), np.int16),
        )
        new_errors, new_keys, size = np.empty(width), np.empty(width, np.int64), 0
        while size < width:
            state, backwards = divmod(totals.argmin(), length)
            total, token = totals[state, backwards], length - 1 - backwards
            if total == np.inf:
                break
            totals[state, backwards], key = np.inf, keys[state] ^ marks[token]
            if key in new_keys[:size]:
                continue
            new_errors[size], new_keys[size] = total, key
            for other in range(length):
                new_alive[size, other] = alive[state, other] and other != token
            for probe in range(probes):
                first, second = tops[state, probe, 0], tops[state, probe, 1]
                if token in (first, second):
                    first, second = _two_best(scores[probe], new_alive[size])
                new_tops[size, probe, 0], new_tops[size, probe, 1] = first, second
            size += 1
        alive, tops = new_alive[:size], new_tops[:size]
        errors, keys = new_errors[:size], new_keys[:size]
    return alive[0]
