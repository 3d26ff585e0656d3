"""Estimates top-10 overlap without queries, from pseudo-queries made of a sample's own tokens.

Each is a few unchanged tokens of one document, and that document is left out of its ranking. Real
queries differ in style, which matters more as more is lost. So the answer comes with a range, and
past a point only the range is given.
"""

import numpy as np

from voroprune.core.collection import NARROW_CONE
from voroprune.core.parallel import Workers
from voroprune.core.ragged import Ragged, spans
from voroprune.evaluation.intervals import Estimate, Unknown
from voroprune.evaluation.measures import FEWEST_DOCUMENTS, top_overlap
from voroprune.kernels.cpu.maxsim import MaxSimScorer
from voroprune.kernels.cpu.rows import directions, widened

_KEYWORDS, _TITLES = 128, 64  # There are this many pseudo-queries of each style.
_TOKENS = 16
_TITLE_TOKENS = 24

# Each pair holds how far the truth may lie from the estimate, as a share of the loss, and the least
# overlap that is still reported as a value. A small part of a corpus lacks the closest competitors,
# and so looks better than the whole. Where vectors lie in a narrow cone, a query's padding can
# decide its ranking, and documents do not show that.
_DOUBT, _DOUBT_IN_PART, _DOUBT_IN_CONE = (0.3, 0.6), (0.3, 0.7), (1.5, 0.92)


class OverlapEstimator:
    """Estimate top-10 overlap on a sample that stands for `population` documents."""

    def __init__(self, sample: Ragged, population: int, workers: Workers) -> None:
        self._is_possible = len(sample) >= FEWEST_DOCUMENTS
        if not self._is_possible:
            return
        sample = Ragged(sample.values, sample.lengths)
        sources = np.concatenate([np.arange(_KEYWORDS), np.arange(_TITLES)]) % len(sample)
        mean = directions(widened(sample.values[:: 1 + len(sample.values) // 16384])).mean(axis=0)
        doubt = _DOUBT if population <= 8 * len(sample) else _DOUBT_IN_PART
        self._doubt = doubt if np.linalg.norm(mean) < NARROW_CONE else _DOUBT_IN_CONE
        queries, lengths = _pseudo_queries(sample, sources, mean), np.full(len(sources), _TOKENS)
        self._scorer = MaxSimScorer(queries, lengths, np.result_type(sample.values, np.float32))
        self._sources = sources
        # A sample has fewer close competitors, so a shorter list stands for the top ten.
        self._depth = max(5, round(10 * len(sample) / population))
        self._full = self._top(sample, workers)

    def __call__(self, shrunk: Ragged, workers: Workers) -> Estimate | None:
        """Return the estimate, or None if there are too few documents for a top ten to change."""
        if not self._is_possible:
            return None
        overlaps = top_overlap(
            self._full, self._top(Ragged(shrunk.values, shrunk.lengths), workers)
        )
        styles = float(overlaps[:_KEYWORDS].mean()), float(overlaps[_KEYWORDS:].mean())
        (share, least_reported), value = self._doubt, float(overlaps.mean())
        margin = 0.02 * (value < 1) + share * (1 - min(styles))
        kind = Estimate if value >= least_reported else Unknown
        return kind(value, max(0, min(styles) - margin), min(1, max(styles) + margin))

    def _top(self, docs: Ragged, workers: Workers) -> np.ndarray:
        pieces = (docs[span] for span in spans(docs.lengths, 1024))
        parts = workers.map(lambda piece: self._scorer(piece.values, piece.lengths), pieces)
        scores = np.concatenate(list(parts)).T
        scores[np.arange(len(self._sources)), self._sources] = -np.inf
        return np.argsort(-scores, 1, "stable")[:, : self._depth]


def _pseudo_queries(sample: Ragged, sources: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Draw queries from a document's keywords (least like the mean) or its title (first tokens)."""
    rng, queries = np.random.default_rng(0), []
    for index, source in enumerate(sources.tolist()):
        tokens = directions(widened(sample[source]))
        keywords = np.argsort(tokens @ mean)[: max(_TOKENS // 2, len(tokens) // 4)]
        choices = keywords if index < _KEYWORDS else np.arange(min(len(tokens), _TITLE_TOKENS))
        queries.append(tokens[rng.choice(choices, _TOKENS)])
    return np.concatenate(queries)
