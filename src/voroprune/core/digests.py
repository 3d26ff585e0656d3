"""Hashes of documents' vectors, which tell documents apart wherever they are stored."""

import numpy as np
from xxhash import xxh3_64_intdigest

from voroprune.core.ragged import Ragged


def digests_of(documents: Ragged) -> np.ndarray:
    """Hash each document. Pass `widened` vectors, so that float16 and float32 copies hash alike."""
    return np.array([xxh3_64_intdigest(document.ravel().data) for document in documents], np.uint64)
