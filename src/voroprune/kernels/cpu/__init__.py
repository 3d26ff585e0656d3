"""The decorators with which the Numba kernels are compiled."""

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
    """Compile a function to run without the GIL, cached on disk if a cache folder is writable."""
    try:
        return numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(nogil=True, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """Mark a function that only kernels call. It compiles faster, as Python cannot call it."""
    return register_jitable(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Mark a function that is too small to be worth a call, so that kernels inline it."""
    return numba.njit(inline="always")(function)
