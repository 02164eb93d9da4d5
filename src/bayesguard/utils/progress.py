"""Parallel jobs, and progress bars that appear only inside `with bayesguard.show_progress():`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")
_active_display: ContextVar[Progress | None] = ContextVar("active_display", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show a progress bar on standard error for each long-running step inside the `with` block.

    Nothing is printed unless standard error is a terminal or a Jupyter notebook.

    Returns
    -------
    context manager
        Removes the bars on exit.
    """
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    is_visible = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not is_visible) as display:
        token = _active_display.set(display)
        try:
            yield
        finally:
            _active_display.reset(token)


def run_jobs(
    jobs: Sequence[Callable[[], Item]], description: str, n_jobs: int | None, **parallel_options: str
) -> Iterator[Item]:
    """Run jobs with joblib, and yield their results in order.

    Parameters
    ----------
    jobs : sequence of callable
        Each job holds its own data, because data that Dask scatters is lost when a worker fails.
    description : str
        Label of the progress bar.
    n_jobs : int or None
        Number of workers, as in joblib.
    **parallel_options : str
        Passed to `joblib.Parallel`, such as `prefer="threads"`.
    """
    from joblib import effective_n_jobs
    from sklearn.utils.parallel import Parallel, delayed  # they pass scikit-learn's configuration to workers

    results = (job() for job in jobs)
    if len(jobs) > 1 and effective_n_jobs(n_jobs) > 1:
        results = Parallel(n_jobs, return_as="generator", **parallel_options)(delayed(job)() for job in jobs)
    for _, result in zip(track_progress(jobs, description), results, strict=True):
        yield result


def track_progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield `items`, advancing a progress bar if `show_progress` is active and there are at least two."""
    display = _active_display.get()
    if display is None or len(items) < 2:
        yield from items
        return
    task_id = display.add_task(description, total=len(items))
    try:
        for item in items:
            yield item
            display.advance(task_id)
    finally:
        display.remove_task(task_id)
