"""Wrappers of the standard `csv` module."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from threading import Lock

MAX_FIELD_SIZE = 2**31 - 1  # characters; the default limit of `csv` rejects a long e-mail

_field_size_lock = Lock()


def read_csv_rows(reader: Iterator[list[str]], max_row_count: int | None = None) -> list[list[str]]:
    """Return the next rows of a `csv.reader`, with cells of up to `MAX_FIELD_SIZE` characters.

    The field size limit of `csv` is global to the process, so it is restored before the function returns.

    Parameters
    ----------
    reader : iterator of list of str
        The result of `csv.reader`.
    max_row_count : int or None, default=None
        Maximum number of rows to consume. None consumes all.
    """
    with _field_size_lock:
        previous_limit = csv.field_size_limit(MAX_FIELD_SIZE)
        try:
            return list(islice(reader, max_row_count))
        finally:
            csv.field_size_limit(previous_limit)


def format_record(cells: Iterable[str], separator: str) -> str:
    """Return `cells` as one CSV record that ends in a newline."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator="\n").writerow(cells)
    return buffer.getvalue()
