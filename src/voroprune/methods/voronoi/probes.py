"""Probes: the random query vectors on which a token's error is estimated.

Seeded probes come in families of eight that share one vector. It is cut into four blocks, and
each member gives the blocks other signs. A sign change keeps a vector uniform on the sphere, and
the members are opposite or nearly orthogonal, so they serve as well as independent draws. One
product with the shared vector, summed by block, gives the scores of all eight.
"""

from dataclasses import dataclass

import numpy as np

from voroprune.kernels.cpu.products import GROUP, grouped

BLOCKS = 4
_HADAMARD = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32)
SIGNS = np.concatenate([_HADAMARD, -_HADAMARD])
_NARROWEST_FAMILY = 16


@dataclass(frozen=True)
class Probes:
    """Probes laid out for the kernel, and scaled so that the longest has length 1.

    :param shared: (groups, width, GROUP).
    :param family: probes for each shared vector, 8 or 1. Probe `(g * family + member) * GROUP + c`
        is `shared[g, :, c]` with the block signs `SIGNS[member]`.
    :param scale: what the probes were divided by.
    """

    shared: np.ndarray
    family: int
    count: int
    scale: float = 1.0

    @staticmethod
    def seeded(count: int, width: int, seed: int) -> "Probes":
        """Draw probes uniformly on the sphere. A smaller count gives a prefix of a larger."""
        family = len(SIGNS) if width >= _NARROWEST_FAMILY else 1
        groups = -(-count // (family * GROUP))
        # Unlike Generator's, this stream is promised to stay the same, as profiles need.
        stream = np.random.RandomState(np.random.PCG64(seed))
        shared = stream.standard_normal((groups, width, GROUP))
        shared /= np.linalg.norm(shared, axis=1, keepdims=True)
        return Probes(shared.astype(np.float32), family, count)

    @staticmethod
    def given(matrix: np.ndarray) -> "Probes":
        rows = matrix.astype(np.float64)
        peak = np.abs(rows).max()
        scale = peak * np.linalg.norm(rows / peak, axis=1).max()
        shared = grouped(np.ascontiguousarray(rows / scale, np.float32))
        return Probes(shared, 1, len(rows), float(scale))

    def matrix(self) -> np.ndarray:
        """Write the probes out as a (count, width) array."""
        width = self.shared.shape[1]
        edges = np.arange(BLOCKS + 1) * width // BLOCKS
        signs = np.repeat(SIGNS[: self.family], np.diff(edges), axis=1)  # (family, width)
        members = self.shared.transpose(0, 2, 1)[:, None] * signs[None, :, None]
        return members.reshape(-1, width)[: self.count] * np.float32(self.scale)
