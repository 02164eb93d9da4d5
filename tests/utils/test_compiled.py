"""The private numba API on which the kernel decorators rely."""

import errno
from unittest import mock

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache
from numba.core.errors import NumbaError

from bayesguard.utils.compiled import compile_allocating_kernel, compile_kernel


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def add_one(value):
    return value + 1


def create_zeros(size):
    return np.zeros(size)


def test_compile_kernel_disables_allocation():
    with pytest.raises((NumbaError, RuntimeError)):  # in type inference, or in code generation
        compile_kernel(create_zeros)(2)


def test_compile_allocating_kernel_allows_allocation():
    assert compile_allocating_kernel(create_zeros)(2).tolist() == [0, 0]


def test_kernel_is_cached_on_disk(cache_directory):
    assert compile_kernel(add_one)(1) == 2
    assert list(cache_directory.rglob("*.nbc"))


def test_cache_write_error_does_not_fail_call():
    error = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(FunctionCache, "save_overload", side_effect=error) as save_overload:
        assert compile_kernel(add_one)(1) == 2
    save_overload.assert_called_once()
