"""Reading of a table file: delimited text, Excel, OpenDocument, Parquet, ARFF, JSON Lines or npz.

To add a format, write a reader in `readers/` and register its suffix in `BINARY_READERS` or `TEXT_READERS`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TextIO

import pandas as pd

from bayesguard.io.cells.column_names import match_columns
from bayesguard.io.cells.conversion import (
    convert_column,
    convert_to_numbers,
    convert_to_strings,
    convert_to_texts,
)
from bayesguard.io.readers.arff import read_arff
from bayesguard.io.readers.chunks import Chunk, ReadOptions
from bayesguard.io.readers.decoding import open_text_file
from bayesguard.io.readers.delimited import read_delimited
from bayesguard.io.readers.json_lines import read_json_lines
from bayesguard.io.readers.npz import read_npz
from bayesguard.io.readers.parquet import read_parquet
from bayesguard.io.readers.spreadsheet import read_spreadsheet

BINARY_READERS: dict[str, Callable[[Path, ReadOptions], Iterator[Chunk]]] = {
    ".npz": read_npz,
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_spreadsheet),
}
# A file with an unregistered suffix is read as delimited text.
TEXT_READERS: dict[str, Callable[[TextIO, ReadOptions], Iterator[Chunk]]] = {
    ".arff": read_arff,
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
}
ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip", ".7z")


def read_table(
    path: Path,
    *,
    string_columns: Collection[str] = (),
    text_columns: Collection[str] = (),
    expected_columns: Collection[str] = (),
    encoding: str | None = None,
) -> pd.DataFrame:
    """Return the whole table, with each column as numbers or as strings.

    Parameters
    ----------
    path : Path
        The file. Its suffix selects the reader.
    string_columns : collection of str, default=()
        Columns that are never converted to numbers.
    text_columns : collection of str, default=()
        String columns whose cells are neither stripped nor normalised.
    expected_columns : collection of str, default=()
        Further columns that the caller expects, such as the label. They help to identify the header.
    encoding : str or None, default=None
        Encoding of a text file. None detects it.
    """
    (table,) = read_chunks(
        path,
        string_columns=string_columns,
        text_columns=text_columns,
        expected_columns=expected_columns,
        encoding=encoding,
    )
    return table


def read_chunks(
    path: Path,
    cell_count: int | None = None,
    *,
    string_columns: Collection[str] = (),
    text_columns: Collection[str] = (),
    numeric_columns: Collection[str] | None = None,
    expected_columns: Collection[str] = (),
    keep_all_rows: bool = False,
    encoding: str | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield a table in non-empty chunks, each indexed by the row indices of the whole table.

    Parameters
    ----------
    path : Path
        The file. Its suffix selects the reader.
    cell_count : int or None, default=None
        Approximate number of cells in a chunk. None yields one chunk.
    string_columns : collection of str, default=()
        Columns that are never converted to numbers.
    text_columns : collection of str, default=()
        String columns whose cells are neither stripped nor normalised.
    numeric_columns : collection of str or None, default=None
        Columns that must be numeric. Unless this is None, a column that is in none of the four
        collections is not converted.
    expected_columns : collection of str, default=()
        Further columns that the caller expects, such as the label. They help to identify the header.
    keep_all_rows : bool, default=False
        Whether to keep empty rows, and to reject a first line that may be either a header or a row.
    encoding : str or None, default=None
        Encoding of a text file. None detects it.

    Raises
    ------
    ValueError
        If the file is missing, corrupt, ambiguous or too large, or has no data rows.
    """
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r}.")
    string_columns = [*string_columns, *text_columns]
    all_expected_columns = [*string_columns, *(numeric_columns or ()), *expected_columns]
    options = ReadOptions(cell_count, string_columns, all_expected_columns, keep_all_rows)
    row_count = 0
    for table, has_decimal_commas in _read_raw_chunks(path, options, encoding):
        table.index = pd.RangeIndex(row_count, row_count + len(table))
        row_count += len(table)
        columns = _merge_duplicate_columns(table, path)
        string_names = set(match_columns(string_columns, columns).values())
        text_names = set(match_columns(text_columns, columns).values())
        numeric_names = set(match_columns(numeric_columns or (), columns).values())
        expected_names = set(match_columns(expected_columns, columns).values())
        for name, column in columns.items():
            if name in text_names:
                columns[name] = convert_to_texts(column.rename(name))
            elif name in string_names:
                columns[name] = convert_to_strings(column)
            elif name in numeric_names:
                columns[name] = convert_to_numbers(column, has_decimal_commas)
            elif numeric_columns is None or name in expected_names:
                columns[name] = convert_column(column, has_decimal_commas)
        if len(table):
            yield pd.DataFrame(columns, index=table.index, copy=False)
    if not row_count:
        raise ValueError(f"{path.name} has no rows of data.")


def _read_raw_chunks(path: Path, options: ReadOptions, encoding: str | None) -> Iterator[Chunk]:
    """Run the reader for the suffix of `path`, and report any failure as a `ValueError` with the file name."""
    suffix = path.suffix.lower()
    if suffix in ARCHIVE_SUFFIXES:
        raise ValueError(f"{path.name} is compressed: unpack it first.")
    try:
        if suffix in BINARY_READERS:
            yield from BINARY_READERS[suffix](path, options)
        else:
            with open_text_file(path, encoding) as stream:
                yield from TEXT_READERS.get(suffix, read_delimited)(stream, options)
    except Exception as error:  # a corrupt file can raise any error of Arrow, calamine, zipfile or zlib
        raise ValueError(f"Cannot read {path.name}: {error}") from error


def _merge_duplicate_columns(table: pd.DataFrame, path: Path) -> dict[str, pd.Series]:
    """Return the columns by stripped name. Columns with the same name must have the same values."""
    columns: dict[str, pd.Series] = {}
    for raw_name, column in table.items():
        name = str(raw_name).strip()
        if name not in columns:
            columns[name] = column
        elif not convert_to_strings(column).equals(convert_to_strings(columns[name])):
            raise ValueError(f"{path.name} has two columns named {name!r}, and their values differ.")
    return columns
