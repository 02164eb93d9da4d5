"""Conversion of a column of raw cells to numbers or strings. Each distinct cell is parsed once."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayesguard.io.cells.number_formats import (
    BLANK_CELLS,
    BOOLEAN_DIGITS,
    NUMBER,
    build_mark_translation,
    is_missing,
    strip_number_formatting,
)
from bayesguard.threat.text.words import MAX_TEXT_LENGTH
from bayesguard.utils.typing import IndexArray

INTEGER = re.compile(r"[-+]?\d{1,15}")
# A date, a version or an IP address.
DOTTED_IDENTIFIER = re.compile(r"(?:\d+\.){2,}\d{1,2}|\d+\.\d+\.\d{4}|(?:\d+\.){3}\d+")
NUMERIC_INFERRED_DTYPES = ("integer", "boolean", "floating", "mixed-integer-float", "decimal", "empty")
MAX_EXACT_INTEGER = 2**53  # of a float64
# Within both limits, the strings in a column are invalid numbers. Beyond either, it is a string column.
MAX_INVALID_VALUE_COUNT = 3
MAX_INVALID_CELL_FRACTION = 0.1


class _FactorisedColumn(NamedTuple):
    """A column as its distinct cells and an index into them."""

    codes: IndexArray  # for each row, an index into `cells`, or -1 for a missing value
    cells: list[object]


def convert_column(column: pd.Series, has_decimal_commas: bool | None) -> pd.Series:
    """Return `column` as numbers if it is numeric, and as strings otherwise.

    Parameters
    ----------
    column : Series
        The cells as stored.
    has_decimal_commas : bool or None
        The decimal mark of the file, or None if it is undetermined.

    Raises
    ------
    ValueError
        If a numeric column has a few cells that are not numbers, or an ambiguous decimal mark.
    """
    if _has_numeric_cells(column):
        return convert_to_numbers(column, has_decimal_commas)
    factorised = _factorise_column(column)
    if _is_string_column(factorised):
        return _build_string_column(column, factorised)
    return _parse_numeric_column(column, factorised, has_decimal_commas)


def convert_to_strings(column: pd.Series) -> pd.Series:
    """Return `column` as stripped strings in NFC, with NaN for blanks. The numeric cell 1.0 gives "1"."""
    return _build_string_column(column, _factorise_column(column))


def convert_to_texts(column: pd.Series) -> pd.Series:
    """Return `column` as strings with every character preserved, and with NaN for an empty cell.

    Raises
    ------
    ValueError
        If a text has more than `MAX_TEXT_LENGTH` characters.
    """
    cells = _format_non_string_cells(column).astype(object).mask(column.isna(), "")
    texts = [cell if type(cell) is str else _format_cell(cell) for cell in cells]
    for row_index, text in zip(column.index, texts, strict=True):
        if len(text) > MAX_TEXT_LENGTH:
            raise ValueError(
                f"In column {column.name!r}, data row {row_index + 1} has {len(text):,} characters, "
                f"above the limit of {MAX_TEXT_LENGTH:,} for a text."
            )
    return pd.Series([text or np.nan for text in texts], column.index, dtype=object, name=column.name)


def convert_to_numbers(column: pd.Series, has_decimal_commas: bool | None) -> pd.Series:
    """Return `column` with a NumPy integer or float dtype. Infinite values become NaN.

    Parameters
    ----------
    column : Series
        The cells as stored.
    has_decimal_commas : bool or None
        The decimal mark of the file. If None, an ambiguous cell such as "1,234" is an error.

    Raises
    ------
    ValueError
        If a cell is neither missing nor an unambiguous number.
    """
    if not _has_numeric_cells(column):
        return _parse_numeric_column(column, _factorise_column(column), has_decimal_commas)
    if column.dtype == object:
        column = column.infer_objects()
    if column.dtype.kind in "iu" and isinstance(column.dtype, np.dtype):
        return column
    if column.dtype.kind in "biu" and not column.hasnans:
        return column.astype(int if column.dtype.kind == "b" else column.dtype.type)
    if column.dtype.kind != "f":
        column = pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)
    is_infinite = np.isinf(column.to_numpy())
    return column.mask(is_infinite) if is_infinite.any() else column


def _has_numeric_cells(column: pd.Series) -> bool:
    if column.dtype.kind in "biuf":
        return True
    return column.dtype == object and infer_dtype(column) in NUMERIC_INFERRED_DTYPES


def _factorise_column(column: pd.Series) -> _FactorisedColumn:
    codes, cells = pd.factorize(_format_non_string_cells(column))
    return _FactorisedColumn(codes, cells.to_numpy(object).tolist())


def _format_non_string_cells(column: pd.Series) -> pd.Series:
    """Return `column` with dates, float32 values and objects such as bytes formatted as strings."""
    if column.dtype.kind in "mM" or column.dtype == np.float32:
        return column.astype("string").str.removesuffix(".0")
    if column.dtype == object and infer_dtype(column) != "string":
        return column.map(
            lambda cell: cell if type(cell) in (int, float, str) else _format_cell(cell), na_action="ignore"
        )
    return column


def _format_cell(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _normalise_number(cell: str) -> str:
    """Return `cell` without number formatting, and "true" or "false" as a digit."""
    return strip_number_formatting(BOOLEAN_DIGITS.get(cell.strip().lower(), cell))


def _is_string_column(factorised: _FactorisedColumn) -> bool:
    """Return whether too many of the non-missing cells are not numbers."""
    cell_counts = np.bincount(factorised.codes + 1, minlength=len(factorised.cells) + 1)[1:]
    string_counts = []
    for index, cell in enumerate(map(str, factorised.cells)):
        number = _normalise_number(cell)
        if NUMBER.fullmatch(number) and not DOTTED_IDENTIFIER.fullmatch(number):
            continue
        if is_missing(cell):
            cell_counts[index] = 0
            continue
        string_counts.append(cell_counts[index])
        if len(string_counts) > MAX_INVALID_VALUE_COUNT:
            return True
    return bool(sum(string_counts) > MAX_INVALID_CELL_FRACTION * cell_counts.sum())


def _build_string_column(column: pd.Series, factorised: _FactorisedColumn) -> pd.Series:
    strings = (
        unicodedata.normalize("NFC", cell if type(cell) is str else _format_cell(cell)).strip()
        for cell in factorised.cells
    )
    # The code -1 selects the appended NaN.
    values = np.array([np.nan if string in BLANK_CELLS else string for string in strings] + [np.nan], object)
    return pd.Series(values[factorised.codes], column.index, dtype=object, name=column.name, copy=False)


def _parse_numeric_column(
    column: pd.Series, factorised: _FactorisedColumn, has_decimal_commas: bool | None
) -> pd.Series:
    """Parse the string cells of `column`. The decimal mark does not affect a spreadsheet's numeric cells."""
    codes, cells = factorised
    texts = {
        index: _normalise_number(cell)
        for index, cell in enumerate(cells)
        if isinstance(cell, str) and not is_missing(cell)
    }
    translation = build_mark_translation(list(texts.values()), has_decimal_commas, column.name)
    # The code -1 selects the appended NaN.
    values = np.array([np.nan if isinstance(cell, str) else cell for cell in cells] + [np.nan], dtype=float)
    for index, text in texts.items():
        try:
            # `float` alone would also accept forms such as "1_000".
            value = float(text.translate(translation) if NUMBER.fullmatch(text) else "")
        except ValueError:
            row_number = column.index[np.argmax(codes == index)] + 1
            raise ValueError(
                f"Column {column.name!r} is numeric, but data row {row_number} has {cells[index]!r}."
            ) from None
        values[index] = value / 100 if "%" in str(cells[index]) else value
    values[np.isinf(values)] = np.nan
    numbers = pd.Series(values[codes], column.index, name=column.name)
    is_integer = (
        (numbers % 1 == 0).all()
        and numbers.abs().max() < MAX_EXACT_INTEGER
        and all(INTEGER.fullmatch(text.translate(translation)) for text in texts.values())
    )
    return numbers.astype(int) if is_integer else numbers
