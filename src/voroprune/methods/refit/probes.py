"""The stand-ins for query tokens that a document is fitted on, in whitened coordinates.

Models differ in where their queries lie, so a document gets probes of several kinds:

- Common probes are the same for all documents: tokens of the user's queries, then corpus tokens
  that are moved toward the mean and toward this document's subject. Most tokens of a query have
  no close match in a document, and these stand for them.
- Variants are the document's own tokens, mixed with other tokens. They cover its subject in a
  corpus of any size.
- Neighbours are the tokens in the pool that resemble its own.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from voroprune.core.parallel import Workers
from voroprune.kernels.cpu import kernel
from voroprune.kernels.cpu.rows import directions
from voroprune.methods.base import is_array
from voroprune.methods.cloud import cloud_of, drawn_from, is_cloud
from voroprune.methods.refit.geometry import Geometry
from voroprune.methods.refit.pool import Pool, build_pool

TOKEN_CLOUD = "token_cloud"
_MOST_COMMON, _FEWEST_COMMON = 512, 64
_MOST_LOG = 4096

# Each has an odd length, so that every second probe is still a fair sample of them.
_SPREADS = np.geomspace(0.2, 0.8, 7, dtype=np.float32)
"""How far common probes lie from the mean, as a share of how far their tokens do."""
_MIXES = np.linspace(0, 1.2, 5, dtype=np.float32)
"""How much of another token a variant has, for one part of its own."""

_SUBJECT = 0.5  # of the way to a document's mean: its rivals share much of its subject, not all
_LOG_EACH = 8  # real query tokens for each corpus token among the common probes
_PRIOR_TOKENS = 256  # the mean of a few queries is mostly their subject, so it counts for less


class Drawn(NamedTuple):
    """One document's probes, of which the first `common` are the common ones."""

    probes: np.ndarray
    common: int


class Probes(NamedTuple):
    """What every document's probes are drawn from.

    :param origin: the whitened mean of the queries, if some were given, or else of the tokens.
    :param tokens: the offsets of a few corpus tokens, and `log` of query tokens, in random order.
    """

    geometry: Geometry
    origin: np.ndarray
    tokens: np.ndarray
    log: np.ndarray
    pool: Pool | None

    @staticmethod
    def of(
        geometry: Geometry,
        tokens: np.ndarray,
        log: np.ndarray,
        has_pool: bool,
        rng: np.random.Generator,
        workers: Workers,
    ) -> "Probes":
        """Build them from the shuffled unit vectors of corpus tokens and of a query log."""
        origin = (log.sum(axis=0) + _PRIOR_TOKENS * geometry.mean) / (len(log) + _PRIOR_TOKENS)
        tokens = geometry.whitened(tokens[: None if has_pool else _MOST_COMMON] - geometry.mean)
        log = geometry.whitened(log - origin)
        pool = build_pool(tokens, log, rng, workers) if has_pool else None
        common = tokens[:_MOST_COMMON].copy(), log[:_MOST_LOG].copy()
        return Probes(geometry, geometry.whitened(origin), *common, pool)

    @staticmethod
    def of_document(tokens: np.ndarray) -> "Probes":
        """Build them from one document, when there is no corpus to learn from."""
        geometry = Geometry.plain(tokens.shape[1])
        return Probes(geometry, geometry.mean, tokens[::-1].copy(), tokens[:0], None)

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Probes":
        geometry = Geometry(*(arrays[name] for name in Geometry._fields))
        if TOKEN_CLOUD in arrays:
            tokens = drawn_from(arrays[TOKEN_CLOUD], _MOST_COMMON, 0)
            log = drawn_from(arrays["log_cloud"], min(int(arrays["log_count"]), _MOST_LOG), 1)
            # Unit vectors in a cone hardly differ along its axis, which a cloud cannot know.
            axis = directions(geometry.whitened(geometry.mean[None]))
            tokens, log = (
                rows - geometry.shared * (rows @ axis.T) * axis for rows in (tokens, log)
            )
            return Probes(geometry, arrays["origin"], tokens, log, None)
        has_pool = not arrays.keys().isdisjoint(Pool._fields)
        pool = Pool(*(arrays[name] for name in Pool._fields)) if has_pool else None
        return Probes(geometry, arrays["origin"], arrays["tokens"], arrays["log"], pool)

    def arrays(self) -> dict[str, np.ndarray]:
        own = {"origin": self.origin, "tokens": self.tokens, "log": self.log}
        return self.geometry._asdict() | own | (self.pool._asdict() if self.pool else {})

    def portable_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays with clouds in place of all vectors, and without the pool."""
        return self.geometry._asdict() | {
            "origin": self.origin,
            TOKEN_CLOUD: cloud_of(self.tokens, 0),
            "log_cloud": cloud_of(self.log),
            "log_count": np.array(len(self.log)),
        }

    @staticmethod
    def are_sound(arrays: Mapping[str, np.ndarray], width: int) -> bool:
        if TOKEN_CLOUD in arrays and not (
            is_cloud(arrays[TOKEN_CLOUD], width)
            and is_cloud(arrays["log_cloud"], width)
            and is_array(arrays["log_count"], (), np.int64)
            and arrays["log_count"] >= 0
        ):
            return False
        return Probes.from_arrays(arrays)._is_sound(width)

    def _is_sound(self, width: int) -> bool:
        return (
            self.geometry.is_sound(width)
            and is_array(self.origin, (width,), np.float32)
            and is_array(self.tokens, (max(1, len(self.tokens)), width), np.float32)
            and is_array(self.log, (len(self.log), width), np.float32)
            and (self.pool is None or self.pool.is_sound(width))
        )

    def drawn(self, tokens: np.ndarray, common: float, variants: float, near: float) -> Drawn:
        """Draw probes for a document's unit tokens: that many of each kind for each token."""
        own, size = self.geometry.whitened(tokens - self.geometry.mean), len(tokens)
        count = max(_FEWEST_COMMON, int(common * size))
        log, others = self.log[: _LOG_EACH * count], min(count, len(self.tokens))
        variants = int(variants * size)
        found = self.pool.near(own, int(near * size)) if self.pool else np.empty(0, np.int32)
        probes = np.empty((len(log) + others + variants + len(found), own.shape[1]), np.float32)
        _fill(probes, self.origin, log, self.tokens, others, own, variants)
        if self.pool:
            _fill_near(probes[len(probes) - len(found) :], self.origin, self.pool, found)
        return Drawn(probes, len(log) + others)


@kernel
def _fill(
    probes: np.ndarray,
    origin: np.ndarray,
    log: np.ndarray,
    tokens: np.ndarray,
    others: int,
    own: np.ndarray,
    variants: int,
) -> None:
    width, subject = len(origin), np.zeros_like(origin)
    for row in own:
        for k in range(width):
            subject[k] += row[k] * np.float32(_SUBJECT / len(own))
    for i in range(len(log)):
        for k in range(width):
            probes[i, k] = origin[k] + log[i, k]
    for i in range(others):
        probe, spread = probes[len(log) + i], _SPREADS[i % len(_SPREADS)]
        for k in range(width):
            probe[k] = origin[k] + spread * (tokens[i, k] + subject[k])
    for i in range(variants):
        turn, number = divmod(i, len(own))
        probe, mix = probes[len(log) + others + i], _MIXES[(number + 2 * turn) % len(_MIXES)]
        mine, other = own[number], tokens[(i + turn) % len(tokens)]
        factor = np.float32(1) / np.sqrt(np.float32(1) + mix * mix)
        for k in range(width):
            probe[k] = origin[k] + factor * (mine[k] + mix * other[k])


@kernel
def _fill_near(probes: np.ndarray, origin: np.ndarray, pool: Pool, found: np.ndarray) -> None:
    for i, number in enumerate(found):
        entry, factor = pool.entries[number], pool.weights[number] * pool.lengths[number]
        for k in range(len(origin)):
            probes[i, k] = origin[k] + factor * np.float32(entry[k])
