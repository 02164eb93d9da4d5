"""Detection of the header among the first rows of a table, and removal of its repetitions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from bayesguard.io.cells.column_names import normalise_name
from bayesguard.io.cells.number_formats import is_missing, is_number

COLUMN_NAME = re.compile(r"[^\W\d]\w*( \w+)?")
TEXT_COLUMN_NAME = re.compile(
    r"(_?(body|comment|content|e?_?mail|message|msg|review|sms|subject|text|url)s?)+"
)
NUMERIC_COLUMN_FRACTION = 0.8  # a column is numeric if more than this fraction of its values are numbers
MAX_NAME_LENGTH = 255
MIN_CATEGORY_SAMPLE_SIZE = 20  # rows that are required to recognise a column of categories


class _ColumnProfile(NamedTuple):
    """Properties of the data rows, estimated from the second half of the sample."""

    numeric_indices: list[int]
    filled_column_count: int  # columns that have a value in most rows


def find_header(
    rows: list[list[str]], expected_columns: Collection[str], reject_ambiguous: bool
) -> tuple[list[str] | None, int]:
    """Locate the header and the first data row. Title rows above them are skipped.

    Parameters
    ----------
    rows : list of list of str
        The first rows of the table, all of the same length.
    expected_columns : collection of str
        Names that identify a row as the header.
    reject_ambiguous : bool
        Whether to raise `ValueError` if the first cell of a single column may be a name or a value.
        Otherwise it is taken as a name.

    Returns
    -------
    header : list of str or None
        The column names, or None if there is no header.
    data_start : int
        Index of the first data row.
    """
    rows = [[cell.strip() for cell in row] for row in rows]
    filled_rows = [row for row in rows if any(row)]
    if not filled_rows:
        return None, 0
    profile = _profile_columns(filled_rows)
    expected_names = set(map(normalise_name, expected_columns))
    row_index = _find_candidate_index(rows, profile, expected_names)
    candidate = rows[row_index]
    later_rows = [row for row in rows[row_index + 1 :] if any(row) and row != candidate]

    if _count_expected_names(candidate, expected_names) or _is_positional_header(candidate, later_rows):
        is_header = True
    elif profile.numeric_indices:
        is_header = any(_is_string(candidate[index]) for index in profile.numeric_indices)
    elif len(candidate) == 1:
        name = candidate[0]
        cells = [row[0] for row in rows[row_index + 1 :]]
        is_header = name in expected_names or _is_single_column_header(name, cells, reject_ambiguous)
    else:
        expects_positions = bool(expected_names) and all(map(str.isdecimal, expected_names))
        is_header = not expects_positions and _is_string_table_header(candidate, later_rows)
    if is_header:
        return candidate, row_index + 1

    # Without a header, a sparse row is a title only if it has a value that its column does not repeat.
    while row_index and all(
        not cell or _is_in_column(cell, index, later_rows) for index, cell in enumerate(rows[row_index - 1])
    ):
        row_index -= 1
    return None, row_index


def apply_header(table: pd.DataFrame, header: list[str] | None) -> pd.DataFrame:
    """Return `table` with its columns named, and without rows that repeat the header.

    Parameters
    ----------
    table : DataFrame
        The cells as parsed.
    header : list of str or None
        The column names. An empty name becomes "unnamed INDEX". None names the columns by position.
    """
    if header is None:
        return table.set_axis(list_positional_names(table.shape[1]), axis=1)
    names = [name or f"unnamed {index}" for index, name in enumerate(header)]
    return _drop_repeated_headers(table, header).set_axis(names, axis=1)


def list_positional_names(column_count: int) -> list[str]:
    """Return "0", "1" and so on: the column names of a table without a header."""
    return list(map(str, range(column_count)))


def _profile_columns(filled_rows: list[list[str]]) -> _ColumnProfile:
    second_half = filled_rows[len(filled_rows) // 2 :]
    data_rows = [row for row in second_half if row != filled_rows[0]] or filled_rows
    columns = [[cell for cell in column if not is_missing(cell)] for column in zip(*data_rows, strict=True)]
    numeric_indices = [
        index
        for index, column in enumerate(columns)
        if sum(map(is_number, column)) > NUMERIC_COLUMN_FRACTION * len(column)
    ]
    filled_column_count = sum(len(column) > len(data_rows) / 2 for column in columns)
    return _ColumnProfile(numeric_indices, filled_column_count)


def _find_candidate_index(rows: list[list[str]], profile: _ColumnProfile, expected_names: set[str]) -> int:
    """Return the index of the only row that may be the header.

    That is the first row below the titles. Of consecutive rows of names it is the last, unless an earlier
    one has more `expected_names` than its successor.
    """
    row_index = next((index for index, row in enumerate(rows) if not _is_title(row, profile)), 0)
    while len(profile.numeric_indices) > 1 and row_index + 1 < len(rows):
        row = rows[row_index]
        next_row = rows[row_index + 1]
        if not (_has_names(row, profile) and _has_names(next_row, profile)):
            break
        if _count_expected_names(row, expected_names) > _count_expected_names(next_row, expected_names):
            break
        row_index += 1
    return row_index


def _is_title(row: list[str], profile: _ColumnProfile) -> bool:
    """Return whether `row` is empty, or is sparse and has no number in a numeric column."""
    max_title_cell_count = max(1, profile.filled_column_count // 3)
    is_sparse = sum(map(bool, row)) <= max_title_cell_count < profile.filled_column_count
    return not any(row) or (is_sparse and not any(is_number(row[index]) for index in profile.numeric_indices))


def _has_names(row: list[str], profile: _ColumnProfile) -> bool:
    """Return whether `row` has strings in most numeric columns."""
    return sum(_is_string(row[index]) for index in profile.numeric_indices) > len(profile.numeric_indices) / 2


def _count_expected_names(row: list[str], expected_names: set[str]) -> int:
    return sum(normalise_name(cell) in expected_names and _is_string(cell) for cell in row)


def _is_string(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def _is_in_column(cell: str, column_index: int, rows: list[list[str]]) -> bool:
    return any(row[column_index].casefold() == cell.casefold() for row in rows)


def _is_positional_header(row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `row` is the header 0, 1, 2, ... of unnamed columns. Its last cell may be a name."""
    positions = list_positional_names(len(row))
    if len(row) < 3 or row[:-1] != positions[:-1]:
        return False
    if len(row) > 4:
        return True
    # A short row of this form may be data.
    ends_with_name = row[-1] == positions[-1] or COLUMN_NAME.fullmatch(row[-1]) is not None
    return ends_with_name and not all(_is_in_column(cell, j, later_rows) for j, cell in enumerate(row))


def _is_string_table_header(row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `row` is the header of a table that has several columns and no numeric one."""
    if not any(_is_string(cell) and _is_in_column(cell, j, later_rows) for j, cell in enumerate(row)):
        return True
    return any(_is_name_of_column(cell, [other[j] for other in later_rows]) for j, cell in enumerate(row))


def _is_single_column_header(cell: str, column: list[str], reject_ambiguous: bool) -> bool:
    """Return whether `cell` is the header of a file that has only one string `column`."""
    if TEXT_COLUMN_NAME.fullmatch(normalise_name(cell)):
        return True
    words = re.findall(r"[^\W_]+", cell.casefold())
    contains_text_name = len(words) <= 3 and any(map(TEXT_COLUMN_NAME.fullmatch, words))
    is_pandas_default_name = cell == "0"
    if cell in column or not (COLUMN_NAME.fullmatch(cell) or contains_text_name or is_pandas_default_name):
        return False
    if reject_ambiguous:
        raise ValueError(
            f"The first line, {cell!r}, may be a header or a row. If it is a header, pass --text {cell!r}; "
            "otherwise add the header line 'text'."
        )
    return True


def _is_name_of_column(cell: str, column: list[str]) -> bool:
    """Return whether `cell` has the form of a name, and `column` has longer texts or a few other values."""
    value_counts = Counter(value.casefold() for value in column)
    if not COLUMN_NAME.fullmatch(cell) or cell.casefold() in value_counts:
        return False
    if TEXT_COLUMN_NAME.fullmatch(normalise_name(cell)) or not any(map(COLUMN_NAME.fullmatch, column)):
        return True
    return len(column) >= MIN_CATEGORY_SAMPLE_SIZE and min(value_counts.values()) > 2


def _drop_repeated_headers(table: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Remove the header lines of concatenated files. Raise `ValueError` if one has another column order."""
    # A repeated header gives every column with a string name the object dtype.
    if len(header) < 2 or any(
        table.dtypes.iloc[index].kind != "O" for index, name in enumerate(header) if _is_string(name)
    ):
        return table
    names = list(map(normalise_name, header))
    # Candidates are selected by the last named column, since a byte order mark may precede the first.
    last_column = table.iloc[:, max(index for index, name in enumerate(header) if name)]
    name_spellings = [
        cell
        for cell in last_column.dropna().unique()
        if len(str(cell)) <= MAX_NAME_LENGTH and normalise_name(cell) in names
    ]
    header_row_indices = []
    for row_index, row in table[last_column.isin(name_spellings)].iterrows():
        cells = ["" if pd.isna(cell) else normalise_name(str(cell).strip('\ufeff"')) for cell in row]
        if cells == names:
            header_row_indices.append(row_index)
        elif sorted(cells) == sorted(names):
            raise ValueError(f"The header is repeated with its columns in another order: {row.tolist()}.")
    return table.drop(index=header_row_indices) if header_row_indices else table
