"""The codec of all PLAID engines: a centroid's index, and a few bits for each dimension."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from voroprune.codecs.base import Codec
from voroprune.core.collection import POSITIONS, Collection
from voroprune.core.ragged import Ragged
from voroprune.kernels.cpu import kernel
from voroprune.kernels.cpu.rows import dot

CODES, RESIDUALS = "plaid_codes", "plaid_residuals"
"""The token data in which stored bytes travel, so that pruning filters them as they are."""

NBITS = (1, 2, 4, 8)
_LLOYD_STEPS = 40


@dataclass(frozen=True, eq=False)
class Quantiser:
    """The centroids of an index, and the buckets that residuals are rounded to.

    :param cutoffs: a residual's bucket is the number of these that lie strictly below it.
    :param weights: the value that each bucket stands for.
    """

    centroids: np.ndarray
    cutoffs: np.ndarray
    weights: np.ndarray

    @property
    def nbits(self) -> int:
        return len(self.weights).bit_length() - 1

    @property
    def residual_bytes(self) -> int:
        return self.centroids.shape[1] * self.nbits // 8

    def decode(self, codes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        buckets = _bit_values(self.nbits) @ np.unpackbits(np.arange(256, dtype=np.uint8)[None], 0)
        table = np.ascontiguousarray(self.weights[buckets.T])
        return _decoded(codes, residuals, self.centroids, table)

    def encode(self, vectors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the residual bytes of vectors whose centroids are given by `codes`."""
        bits = np.arange(len(self.weights))[:, None] >> np.arange(self.nbits) & 1
        mirrored = (bits @ (1 << np.arange(self.nbits)[::-1])).astype(np.uint8)
        return _encoded(vectors, codes, self.centroids, self.cutoffs, mirrored, self.nbits)

    def refitted(self, residuals: np.ndarray, nbits: int) -> "Quantiser":
        """Fit Lloyd-Max buckets to residuals, since the engines' quantiles clip large ones."""
        values = np.sort(residuals.ravel().astype(np.float64) if residuals.size else self.weights)
        sums = np.concatenate([[0], np.cumsum(values)])
        weights = np.quantile(values, (np.arange(1 << nbits) + 0.5) / (1 << nbits))
        for _ in range(_LLOYD_STEPS):
            inner = np.searchsorted(values, (weights[1:] + weights[:-1]) / 2, "right")
            edges = np.concatenate([[0], inner, [len(values)]])
            sizes = np.diff(edges)
            weights = np.where(sizes, np.diff(sums[edges]) / np.maximum(sizes, 1), weights)
        weights = np.sort(weights).astype(np.float32)
        return replace(self, cutoffs=(weights[1:] + weights[:-1]) / 2, weights=weights)


@dataclass(frozen=True, eq=False)
class PlaidCodec(Codec):
    """Vectors as an index holds them. Those that a method left alone keep their bytes.

    :param nbits: asks for new buckets, of this many bits.
    :param is_new: `quantiser` has such buckets, so that no stored residual is valid.
    """

    quantiser: Quantiser
    code_bytes: int
    nbits: int | None
    is_new: bool = False
    arrays = (CODES, RESIDUALS)

    def row_bytes(self, width: int, dtype: np.dtype) -> int:
        return self.code_bytes + width * (self.nbits or self.quantiser.nbits) // 8

    def fitted(self, shrink: Callable[[], Collection], tokens: Collection) -> "PlaidCodec":
        if self.nbits is None:
            return self
        small = shrink()
        if self.nbits == self.quantiser.nbits and small.members is None:
            return self
        residuals = small.vectors - self.quantiser.centroids[self._codes(small, tokens)]
        return replace(self, quantiser=self.quantiser.refitted(residuals, self.nbits), is_new=True)

    def encode(self, small: Collection, tokens: Collection) -> dict[str, np.ndarray]:
        codes, residuals = small.token_data[CODES], small.token_data[RESIDUALS]
        if self.is_new or small.members is not None:
            best = self._codes(small, tokens)
            encoded = self.quantiser.encode(small.vectors, best)
            if not self.is_new:
                rows = np.repeat(tokens.offsets[:-1], small.lengths) + small.token_data[POSITIONS]
                is_same = (small.vectors == tokens.vectors[rows]).all(axis=1)
                best[is_same], encoded[is_same] = codes[is_same], residuals[is_same]
            codes, residuals = best, encoded
        return {CODES: codes, RESIDUALS: residuals}

    def decode(self, encoded: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.quantiser.decode(encoded[CODES], encoded[RESIDUALS])

    def _codes(self, small: Collection, tokens: Collection) -> np.ndarray:
        """Give each vector the best of its members' centroids. Trying all would be too slow."""
        codes = small.token_data[CODES].copy()
        if isinstance(small.members, Ragged):
            cells = np.repeat(small.offsets[:-1], tokens.lengths) + small.members.values
            _improve(
                codes, small.vectors, cells, tokens.token_data[CODES], self.quantiser.centroids
            )
        return codes


def _bit_values(nbits: int) -> np.ndarray:
    """Return each bit's value in each bucket of a byte. A bucket's lowest bit comes first."""
    return np.kron(np.eye(8 // nbits, dtype=int), 1 << np.arange(nbits))


@kernel
def _decoded(
    codes: np.ndarray, residuals: np.ndarray, centroids: np.ndarray, table: np.ndarray
) -> np.ndarray:
    vectors, per_byte = np.empty((len(codes), centroids.shape[1]), np.float32), table.shape[1]
    for i, row in enumerate(vectors):
        at = np.uintp(0)
        for byte in residuals[i]:
            for j in range(per_byte):
                row[at] = table[byte, j]
                at += np.uintp(1)
        centroid = centroids[codes[i]]
        for k in range(len(row)):
            row[k] += centroid[k]
        length = np.sqrt(dot(row, row))
        factor = np.float32(1) / length if length > 1e-12 else np.float32(0)
        for k in range(len(row)):
            row[k] *= factor
        if not factor:  # a row of zeros would be taken for padding
            row[0] = 1
    return vectors


@kernel
def _encoded(
    vectors: np.ndarray,
    codes: np.ndarray,
    centroids: np.ndarray,
    cutoffs: np.ndarray,
    mirrored: np.ndarray,
    nbits: int,
) -> np.ndarray:
    packed = np.zeros((len(vectors), vectors.shape[1] * nbits // 8), np.uint8)
    for i, row in enumerate(vectors):
        centroid = centroids[codes[i]]
        for k in range(len(row)):
            residual, bucket = row[k] - centroid[k], 0
            for level in range(nbits - 1, -1, -1):
                bucket += (cutoffs[np.uintp(bucket + (1 << level) - 1)] < residual) << level
            packed[i, k * nbits >> 3] |= mirrored[bucket] << 8 - nbits - (k * nbits & 7)
    return packed


@kernel
def _improve(
    codes: np.ndarray,
    vectors: np.ndarray,
    cells: np.ndarray,
    member_codes: np.ndarray,
    centroids: np.ndarray,
) -> None:
    best = np.full(len(codes), -np.inf, np.float32)
    for member, cell in enumerate(cells):
        score = dot(vectors[cell], centroids[member_codes[member]])
        if score > best[cell]:
            best[cell], codes[cell] = score, member_codes[member]
