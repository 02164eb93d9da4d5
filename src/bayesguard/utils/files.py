"""Atomic file output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def write_atomically(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write files so that an error or an interrupt leaves none of them partly written.

    All files are written to a temporary directory first, and then renamed one at a time.

    Parameters
    ----------
    directory : Path
        Destination, which is created if necessary.
    contents : mapping of str to bytes
        Content of each file, by file name.
    """
    with ExitStack() as stack:
        with annotate_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            temporary_directory = stack.enter_context(TemporaryDirectory(prefix=".writing-", dir=directory))
        for name, content in contents.items():
            with annotate_write_errors(directory / name):
                Path(temporary_directory, name).write_bytes(content)
        for name in contents:
            with annotate_write_errors(directory / name):
                Path(temporary_directory, name).replace(directory / name)


@contextmanager
def annotate_write_errors(destination: Path | str) -> Iterator[None]:
    """Re-raise an `OSError` with `destination` as its file name. The subclass is preserved."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(destination)) from None
