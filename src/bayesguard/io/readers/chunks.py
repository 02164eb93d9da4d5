"""The argument and the result type of every reader, and the limits on the size of a table."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

MAX_COLUMN_COUNT = 20_000
MAX_CELL_COUNT = 400_000_000
SAMPLE_ROW_COUNT = 200  # leading rows from which the separator, the header and the decimal mark are detected


class ReadOptions(NamedTuple):
    """The options of a reader.

    Parameters
    ----------
    cell_count : int or None
        Approximate number of cells in a chunk. None reads the whole table as one chunk.
    string_columns : collection of str
        Columns that must not be parsed as numbers.
    expected_columns : collection of str
        All column names that the caller expects. They help to identify the header.
    keep_all_rows : bool
        Whether to keep empty rows, and to reject a first line that may be either a header or a row.
    """

    cell_count: int | None
    string_columns: Collection[str]
    expected_columns: Collection[str]
    keep_all_rows: bool


class Chunk(NamedTuple):
    """Consecutive rows of a table.

    Parameters
    ----------
    table : DataFrame
        The cells as stored, before conversion to numbers or strings.
    has_decimal_commas : bool or None, default=None
        Whether the decimal mark is a comma. None if the file does not determine it.
    """

    table: pd.DataFrame
    has_decimal_commas: bool | None = None


def check_table_size(row_count: int, column_count: int) -> None:
    """Raise `ValueError` if a table of this shape exceeds `MAX_COLUMN_COUNT` or `MAX_CELL_COUNT`."""
    if column_count > MAX_COLUMN_COUNT or row_count * column_count > MAX_CELL_COUNT:
        raise ValueError(
            f"The table is over the limit of {MAX_COLUMN_COUNT:,} columns and {MAX_CELL_COUNT:,} cells; "
            "use a sample of it."
        )
