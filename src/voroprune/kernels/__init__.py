"""What the Numba kernels share: how they are compiled, and short vectors."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile without the GIL, and keep the result on disk if any cache folder is writable.

    Sums may be reordered, but infinities keep their meaning, unlike under full `fastmath`.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A piece of a kernel that is too small to pay for a call."""
    return numba.njit(inline="always")(function)
