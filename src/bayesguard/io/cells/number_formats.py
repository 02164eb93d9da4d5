"""Recognition of numbers and missing values in string cells, and detection of the decimal mark."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence

BLANK_CELLS = ("", "?")  # missing in a column of any type
SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
INFINITIES = [f"{sign}{word}" for sign in ("", "+", "-", "\u2212") for word in ("inf", "infinity", "∞")]
PLACEHOLDERS = ("na", "n/a", "nan", "null", "none", "-", "\u2013", "\u2014", ".")
MISSING_NUMBER_CELLS = {*BLANK_CELLS, *SPREADSHEET_ERRORS, *INFINITIES, *PLACEHOLDERS}
BOOLEAN_DIGITS = {"true": "1", "false": "0"}
MAX_FORMATTED_NUMBER_LENGTH = 100

NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
DECIMAL_POINT_NUMBER = re.compile(r"[-+]?[\d,]*\.\d+")
COMMA_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
POINT_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?")
UNITS_AND_GROUP_SPACES = re.compile(r"\s?[$€£¥₹]\s?|\s?%(?=[-)]?$)|(?<=\d)[\s'\u2019](?=\d{3}\b)")
ACCOUNTING_NEGATIVE = re.compile(r"\(\s*([\d.,]+)\s*\)|([\d.,]+)\s?-")
# Minus signs and full-width forms. NFKC would also turn 10² into 102.
ASCII_TRANSLATION = {0x2212: "-", 0x2013: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with or without formatting."""
    return bool(NUMBER.fullmatch(cell) or NUMBER.fullmatch(strip_number_formatting(cell)))


def is_missing(cell: str) -> bool:
    """Return whether `cell` denotes a missing value in a numeric column."""
    return cell.strip().lower() in MISSING_NUMBER_CELLS


def strip_number_formatting(cell: str) -> str:
    """Remove units and spaces between digit groups, and write a negative number with a leading hyphen."""
    if NUMBER.fullmatch(cell) or len(cell) > MAX_FORMATTED_NUMBER_LENGTH:
        return cell
    text = UNITS_AND_GROUP_SPACES.sub("", cell.strip().translate(ASCII_TRANSLATION))
    negative = ACCOUNTING_NEGATIVE.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


def detect_decimal_commas(columns: Collection[Sequence[str]]) -> bool | None:
    """Return whether the decimal mark of a file is a comma, or None if the sample does not determine it.

    Parameters
    ----------
    columns : collection of sequence of str
        The sample cells of each column. One column with unambiguous decimal commas decides for all.
    """
    if any(map(_has_decimal_commas, columns)):
        return True
    numbers = (strip_number_formatting(cell) for column in columns for cell in column if "." in cell)
    has_decimal_points = any(
        DECIMAL_POINT_NUMBER.fullmatch(number) and not POINT_GROUPED_NUMBER.fullmatch(number)
        for number in numbers
    )
    return False if has_decimal_points else None


def build_mark_translation(
    numbers: list[str], has_decimal_commas: bool | None, column_name: Hashable
) -> dict[int, str]:
    """Return the `str.translate` table that deletes thousands marks and makes the decimal mark a point.

    Parameters
    ----------
    numbers : list of str
        The distinct cells of one column, after `strip_number_formatting`.
    has_decimal_commas : bool or None
        The decimal mark of the file, or None if it is undetermined. Unambiguous `numbers` override it.
    column_name : hashable
        Used in error messages.

    Raises
    ------
    ValueError
        If a mark may be either a decimal mark or a thousands mark.
    """
    comma_numbers = [number for number in numbers if "," in number and NUMBER.fullmatch(number)]
    point_numbers = [number for number in numbers if "." in number]
    may_group_by_points = all(map(POINT_GROUPED_NUMBER.fullmatch, point_numbers))
    if not all(map(COMMA_GROUPED_NUMBER.fullmatch, comma_numbers)):
        has_both_marks = any("," in number for number in point_numbers)
        if point_numbers and may_group_by_points and not has_decimal_commas and not has_both_marks:
            raise ValueError(
                f"In column {column_name!r}, {point_numbers[0]!r} may have a decimal point or a thousands mark."
            )
        has_decimal_commas = True
    elif not may_group_by_points or any(number.count(",") > 1 for number in comma_numbers):
        has_decimal_commas = False
    elif comma_numbers and has_decimal_commas is None:
        raise ValueError(
            f"In column {column_name!r}, {comma_numbers[0]!r} may have a decimal comma or a thousands mark."
        )
    if not has_decimal_commas:
        return {ord(","): ""}
    return {ord(","): ".", ord("."): "" if may_group_by_points else "."}


def _has_decimal_commas(cells: Sequence[str]) -> bool:
    """Return whether a comma in `cells` cannot be a thousands mark, and points do not outnumber commas."""
    if "," not in "".join(cells):
        return False
    numbers = [number for number in map(strip_number_formatting, cells) if NUMBER.fullmatch(number)]
    comma_numbers = [number for number in numbers if number.count(",") == 1]
    point_count = sum("." in number and "," not in number for number in numbers)
    return len(comma_numbers) >= point_count and any(
        re.search(r",\d+$", number) and not COMMA_GROUPED_NUMBER.fullmatch(number) for number in comma_numbers
    )
