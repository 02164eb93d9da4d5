"""Reader of Excel and OpenDocument workbooks."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from bayesguard.io.cells.number_formats import detect_decimal_commas
from bayesguard.io.readers.chunks import SAMPLE_ROW_COUNT, Chunk, ReadOptions, check_table_size
from bayesguard.io.readers.header import apply_header, find_header


def read_spreadsheet(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the only table of a workbook as one chunk."""
    sheet = _read_table_sheet(path)
    has_values = sheet.notna().any(axis=1)
    sheet = sheet[has_values.cummax() if options.keep_all_rows else has_values]
    check_table_size(*sheet.shape)
    sample_rows = [
        ["" if pd.isna(cell) else str(cell) for cell in row]
        for row in sheet.head(SAMPLE_ROW_COUNT).to_numpy()
    ]
    header, data_start = find_header(sample_rows, options.expected_columns, options.keep_all_rows)
    sample_columns = sheet.iloc[data_start:SAMPLE_ROW_COUNT].to_numpy().T
    string_cells = [[cell for cell in column if isinstance(cell, str)] for column in sample_columns]
    yield Chunk(apply_header(sheet.iloc[data_start:], header), detect_decimal_commas(string_cells))


def _read_table_sheet(path: Path) -> pd.DataFrame:
    """Return the sheet that contains the table, without its empty columns."""
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, engine="calamine", keep_default_na=False
    )
    sheets = {name: sheet.where(sheet != "").dropna(axis=1, how="all") for name, sheet in sheets.items()}
    # A sheet with one row or one column contains notes, unless there is no larger sheet.
    names = [name for name, sheet in sheets.items() if min(sheet.shape) > 1]
    names = names or [name for name, sheet in sheets.items() if sheet.size]
    if len(names) != 1:
        raise ValueError(f"The workbook must contain one sheet with a table, but has {names or 'none'}.")
    return sheets[names[0]]
