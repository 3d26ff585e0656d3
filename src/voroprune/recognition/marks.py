"""Marks are short hashes by which a document is recognised, wherever an engine has moved it."""

import numpy as np
from xxhash import xxh3_64_intdigest

from voroprune.core.collection import Collection
from voroprune.core.ragged import Ragged
from voroprune.kernels.cpu.rows import widened

MARK_BYTES = 6
# With fewer sign bits than this, different documents would collide, so their values are hashed.
_FEWEST_SIGNS = 128


def no_marks() -> np.ndarray:
    return np.empty(0, np.uint64)


def marks_of(batch: Collection) -> np.ndarray:
    """Hash each document's sign bits, which survive when a store rounds or normalises it."""
    tokens = batch.without_padding()
    vectors = widened(tokens.vectors)
    signs = np.packbits(np.signbit(vectors), axis=1)
    # Some image features have no negative values, so the largest coordinate tells them apart.
    if (is_positive := ~signs.any(axis=1)).any():
        signs[is_positive, 0] = vectors[is_positive].argmax(axis=1) & 0xFF
    with np.errstate(over="ignore"):
        is_unit = np.abs(np.einsum("ij,ij->i", vectors, vectors) - 1) < 0.1
    rows = Ragged(np.column_stack([signs, is_unit]), tokens.lengths)
    hashes = [
        xxh3_64_intdigest((own if document.size >= _FEWEST_SIGNS else document).tobytes())
        for own, document in zip(rows, Ragged(vectors, tokens.lengths), strict=True)
    ]
    return np.array(hashes, np.uint64) >> np.uint64(64 - 8 * MARK_BYTES)


def stored_marks(marks: np.ndarray) -> np.ndarray:
    """Return the marks sorted, as rows of MARK_BYTES bytes. `loaded_marks` reads them back."""
    return np.sort(marks).astype("<u8").view(np.uint8).reshape(-1, 8)[:, :MARK_BYTES]


def loaded_marks(rows: np.ndarray) -> np.ndarray:
    marks = np.zeros((len(rows), 8), np.uint8)
    marks[:, :MARK_BYTES] = rows
    return marks.view("<u8").ravel().astype(np.uint64)
