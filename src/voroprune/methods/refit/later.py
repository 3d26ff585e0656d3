"""Keeps the scores of later documents level with those of the first run.

A portable profile fits on random stand-ins for corpus tokens. That leaves the best scores a few
percent lower, which costs a document a third of its places in a top ten. A stretch makes up for it.
"""

from collections.abc import Callable

import numpy as np

from voroprune.methods.refit.probes import Drawn, Probes

_FIRST_TRY, _LEAST, _MOST = 0.05, -0.1, 0.2


def neutral_probes(probes: Probes, drawn: Drawn, tokens: np.ndarray) -> np.ndarray:
    """Return probes that resemble a document, and favour neither of its two fits.

    The run's fit does best on neighbours, and the later one on the document's own tokens. With the
    variants, these have as many of each. All are mixed with other tokens, as a query's words are.
    """
    near = drawn.probes[drawn.common :] - probes.origin
    own = probes.geometry.whitened(tokens - probes.geometry.mean)
    offsets = np.vstack([near, np.resize(own, (len(near) // 2, own.shape[1]))])
    others = np.resize(probes.tokens[::-1], offsets.shape)
    return probes.geometry.coloured(probes.origin + np.sqrt(np.float32(0.5)) * (offsets + others))


def stretch_for(wanted: float, score: Callable[[float], float]) -> float:
    """Return the stretch that gives the wanted score, or 0 if none comes nearer to it."""
    start = score(0.0)
    slope = (score(_FIRST_TRY) - start) / _FIRST_TRY
    stretch = float(np.clip((wanted - start) / slope, _LEAST, _MOST)) if slope > 0 else 0.0
    return stretch if abs(score(stretch) - wanted) < abs(start - wanted) else 0.0
