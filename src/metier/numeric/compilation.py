"""Compilation of kernels with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator for `numba.njit(nogil=True, **options)`, cached on disk where that is possible."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # No cache directory is writable, as in a read-only container.
            return numba.njit(nogil=True, **options)(function)

    return decorate
