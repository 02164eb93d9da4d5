"""Detection of the separator and the column count of delimited text."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple, TextIO

from bayesguard.io.readers.chunks import SAMPLE_ROW_COUNT

# In order of preference. The comma is last, since it also occurs in numbers and in prose.
SEPARATORS = "\t;|,"
NO_SEPARATOR = "\x1f"  # for a single column
MAX_SAMPLE_SIZE = 2**25  # characters
MIN_AGREEMENT = 0.5  # a separator must give more than this fraction of the records the same column count
TIE_RATIO = 0.9  # a separator within this ratio of the best agreement is tied with the best
QUOTED_CELL = re.compile(rf'(?<![^\n{SEPARATORS}]) *+"(?:[^"]++|"")*+"(?= *(?:[\n{SEPARATORS}]|\Z))')
DIGITS = re.compile(r"[-+]?\d[\d.]*")


class RecordLayout(NamedTuple):
    """The structure that all records of a delimited text share.

    Parameters
    ----------
    separator : str
        The character between cells, or `NO_SEPARATOR`.
    column_count : int
        Number of cells in a complete record.
    cell_patterns : frozenset of (int, str), default=frozenset()
        The result of `list_cell_patterns` for the unquoted cells of the sample.
    """

    separator: str
    column_count: int
    cell_patterns: frozenset[tuple[int, str]] = frozenset()


SINGLE_COLUMN_LAYOUT = RecordLayout(NO_SEPARATOR, 1)


def read_sample_lines(stream: TextIO) -> list[str]:
    """Return the lines of the first `SAMPLE_ROW_COUNT` records. A quoted cell may span several lines."""
    lines = []
    record_count = 0
    quote_count = 0
    size = 0
    while record_count < SAMPLE_ROW_COUNT and size < MAX_SAMPLE_SIZE and (line := stream.readline()):
        lines.append(line)
        size += len(line)
        quote_count += line.count('"')
        if quote_count % 2 == 0:
            record_count += 1
    return lines


def detect_layout(lines: list[str]) -> RecordLayout:
    """Return the layout whose separator gives the most records the same number of cells."""
    text_without_quoted_cells = QUOTED_CELL.sub('""', "".join(lines))
    records = [line for line in text_without_quoted_cells.split("\n")[:SAMPLE_ROW_COUNT] if line.strip()]
    agreements = {}
    column_counts = {}
    for separator in SEPARATORS:
        agreements[separator], column_counts[separator] = _measure_agreement(records, separator)
    best_agreement = max(agreements.values())
    if best_agreement <= MIN_AGREEMENT:
        return SINGLE_COLUMN_LAYOUT
    separator = next(key for key in SEPARATORS if agreements[key] >= TIE_RATIO * best_agreement)
    patterns = frozenset(pattern for record in records for pattern in list_cell_patterns(record, separator))
    return RecordLayout(separator, column_counts[separator], patterns)


def list_cell_patterns(line: str, separator: str) -> list[tuple[int, str]]:
    """Return the column index and the text of each non-empty cell, with every number replaced by 0."""
    cells = map(str.strip, DIGITS.sub("0", line).split(separator))
    return [(column_index, cell) for column_index, cell in enumerate(cells) if cell]


def _measure_agreement(records: list[str], separator: str) -> tuple[float, int]:
    """Return the fraction of `records` that have the most frequent column count, and that count.

    A tie selects the larger count. The fraction is 0 if the count is 1.
    """
    frequencies = Counter(record.count(separator) + 1 for record in records)
    column_count = max(frequencies, key=lambda count: (frequencies[count], count), default=1)
    agreement = frequencies[column_count] / len(records) if column_count > 1 else 0
    return agreement, column_count
