"""`compile_kernel` falls back to uncached compilation."""

import os
import shutil
import subprocess
import sys

import pytest

from bayesguard.utils import compiled

KERNEL_SCRIPT = """\
from compiled import compile_kernel

@compile_kernel
def add_one(x):
    return x + 1

print(add_one(1))
"""
FILE_SIZE_LIMIT_SCRIPT = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits and paths")
@pytest.mark.parametrize("cause", ["no_directory", "full_disk"])
def test_kernel_runs_without_a_writable_cache(cause, tmp_path):
    shutil.copy(compiled.__file__, tmp_path)
    script = KERNEL_SCRIPT
    if cause == "no_directory":
        (tmp_path / "__pycache__").touch()  # unlike permissions, a file also blocks the superuser
    else:
        script = FILE_SIZE_LIMIT_SCRIPT + script
    (tmp_path / "script.py").write_text(script)
    environment = os.environ | {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": ""}
    result = subprocess.run(
        [sys.executable, "-B", "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stdout == "2\n", result.stderr
