"""The one place that sets numba's options.

numba's cache does not notice a change in another file, so compiled functions that call each other
must share a module.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """Compile on first use, and cache the result if any cache folder is writable."""
    # Reordered sums let loops vectorise. Full fastmath would also break the tests for NaN.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**options)(function))
