"""The `bayesguard` command.

`app` declares the commands, and `options` the option groups. Each command is implemented in the module of
its name; the other modules are steps of those commands.
"""

import gc
import io
import sys

from bayesguard.cli.app import main

GC_THRESHOLD = 200_000  # allocations between garbage collections


def run() -> int:
    """Run `main` as the entry point of a process, and return the exit code.

    Garbage collection is made infrequent, and skipped at exit: traversing the objects of the imported
    libraries would take a quarter of a short run.
    """
    gc.set_threshold(GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # surrogateescape restores the bytes of a path that the locale could not decode.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    exit_code = main()
    gc.freeze()
    return exit_code
