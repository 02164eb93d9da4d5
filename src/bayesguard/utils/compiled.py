"""Decorators that compile inner loops with numba.

This is the only module that uses numba's private API: the option `_nrt` and the attribute `_cache`.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., object])


class _OptionalCache(FunctionCache):
    """A cache that ignores write errors: on a full disk, numba's own cache would fail the call."""

    def save_overload(self, signature: object, data: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, data)


def compile_kernel(function: Function) -> Function:
    """Compile a function that allocates no array, because its caller passes all its memory.

    Reference counting is disabled, since it would cost more than the work of a small kernel.
    """
    return _compile_function(function, _nrt=False)


def compile_allocating_kernel(function: Function) -> Function:
    """Compile a function that may allocate arrays."""
    return _compile_function(function)


def _compile_function(function: Function, **options: bool) -> Function:
    """Compile lazily, without the GIL and with NumPy's rules for division by zero."""
    kernel = njit(nogil=True, error_model="numpy", **options)(function)  # type: ignore[call-overload]
    with suppress(RuntimeError):  # no cache directory is writable
        kernel._cache = _OptionalCache(function)
    return cast(Function, kernel)
