"""The parallel backend and the progress display of a command."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from joblib import parallel_config

from bayesguard.cli.options import CommonOptions
from bayesguard.utils.progress import show_progress


@contextmanager
def use_workers(options: CommonOptions) -> Iterator[None]:
    """Run the `with` block on the joblib backend that --jobs and --cluster select, with progress bars."""
    with ExitStack() as stack:
        if options.cluster is not None:
            from distributed import Client

            stack.enter_context(Client(options.cluster))
        if options.cluster is not None or options.jobs is not None:
            backend = "dask" if options.cluster else "loky"
            stack.enter_context(parallel_config(backend, n_jobs=options.jobs or -1))
        stack.enter_context(show_progress())
        yield
