"""What the Numba kernels share: how they are compiled, and short vectors."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import register_jitable

# Sums may be reordered, but infinities keep their meaning, unlike under full `fastmath`.
_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile to run without the GIL, and keep that on disk if any cache folder is writable."""
    try:
        return numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(nogil=True, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. With no way in from Python, it compiles faster."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A piece of a kernel that is too small to pay for a call."""
    return numba.njit(inline="always")(function)
