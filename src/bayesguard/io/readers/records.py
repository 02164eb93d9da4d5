"""Normalisation of delimited text to well-formed CSV. Each irregular line is repaired or rejected.

Arrow parses the result. It cannot repair a row itself.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from bayesguard.io.readers.csv_rows import format_record, read_csv_rows
from bayesguard.io.readers.layout import RecordLayout, list_cell_patterns

BLOCK_SIZE = 2**18  # characters


class RecordBlock(NamedTuple):
    """Consecutive well-formed CSV records, encoded as UTF-8."""

    content: bytes
    row_count: int


class RecordReader:
    """Reader of delimited text that returns well-formed CSV records with a constant column count.

    Short lines above the first complete row, such as a title, are padded with empty cells.

    Parameters
    ----------
    sample_lines : list of str
        Lines that were already consumed from `stream`.
    stream : text stream
        The remaining text.
    layout : RecordLayout
        The separator and the column count.
    keep_empty_rows : bool, default=False
        Whether a row without values is returned or skipped.

    Attributes
    ----------
    padded_records : set of str
        The records that were padded so far.
    """

    def __init__(
        self, sample_lines: list[str], stream: TextIO, layout: RecordLayout, keep_empty_rows: bool = False
    ) -> None:
        self.padded_records: set[str] = set()
        self._buffered_lines = deque(sample_lines)
        self._stream = stream
        self._separator, self._column_count, self._cell_patterns = layout
        self._keep_empty_rows = keep_empty_rows
        self._line_number = 0  # of the last line read
        self._has_complete_row = False

    def read_records(self) -> Iterator[str]:
        """Yield one record at a time."""
        while line := self._read_line():
            if record := self._repair_record(line):
                yield record

    def read_blocks(self) -> Iterator[RecordBlock]:
        """Yield the records in blocks of about `BLOCK_SIZE`. Only an irregular block is parsed by line."""
        while text := self._read_block_text():
            content = text.encode()
            if row_count := _count_regular_rows(content, self._separator.encode(), self._column_count):
                self._line_number += row_count
                self._has_complete_row = True
                yield RecordBlock(content, row_count)
            else:
                yield self._repair_block(text)

    def _read_block_text(self) -> str:
        """Return the next whole lines, buffered lines first."""
        lines = []
        size = 0
        while self._buffered_lines and size < BLOCK_SIZE:
            lines.append(self._buffered_lines.popleft())
            size += len(lines[-1])
        if not self._buffered_lines:
            lines.append(self._stream.read(BLOCK_SIZE))
            lines.append(self._stream.readline())
        return "".join(lines)

    def _read_line(self) -> str:
        self._line_number += 1
        return self._buffered_lines.popleft() if self._buffered_lines else self._stream.readline()

    def _repair_block(self, text: str) -> RecordBlock:
        """Return the records that start in `text`. The last one may continue beyond it."""
        lines = list(io.StringIO(text))
        self._buffered_lines.extendleft(reversed(lines))
        last_line_number = self._line_number + len(lines)
        records = []
        while self._line_number < last_line_number:
            records.append(self._repair_record(self._read_line()))
        return RecordBlock("".join(records).encode(), sum(map(bool, records)))

    def _repair_record(self, line: str) -> str:
        """Return the record that starts with `line`, or an empty string if the line is skipped."""
        separator = self._separator
        column_count = self._column_count
        line_number = self._line_number
        if not line.strip(f" \t\n{separator}"):
            return format_record([""] * column_count, separator) if self._is_empty_row(line) else ""
        if '"' not in line and line.count(separator) == column_count - 1:
            self._has_complete_row = True
            return line if line.endswith("\n") else line + "\n"
        cells = self._parse_cells(line)
        if not any(map(str.strip, cells)) and not self._keep_empty_rows:
            return ""
        self._has_complete_row |= len(cells) == column_count
        if len(cells) < column_count and not self._has_complete_row:
            record = format_record(cells + [""] * (column_count - len(cells)), separator)
            self.padded_records.add(record)
            return record
        if len(cells) >= column_count and not any(map(str.strip, cells[column_count:])):
            return format_record(cells[:column_count], separator)
        if not self._has_complete_row:
            return ""
        raise ValueError(
            f"Line {line_number} has {len(cells)} cells, but the other rows have {column_count}: {line[:60]!r}"
        )

    def _is_empty_row(self, line: str) -> bool:
        """Return whether `line`, which has no values, is a row to keep."""
        if not self._keep_empty_rows:
            return False
        return self._separator in line or (self._column_count == 1 and self._has_more_text())

    def _has_more_text(self) -> bool:
        """Return whether a non-blank line remains. If none does, discard the remaining lines."""
        while not any(map(str.strip, reversed(self._buffered_lines))):
            if not (line := self._stream.readline()):
                self._buffered_lines.clear()
                return False
            self._buffered_lines.append(line)
        return True

    def _parse_cells(self, line: str) -> list[str]:
        """Return the cells of the record that starts with `line`.

        An open quote continues on the next lines. If that gives no valid record, the quote is a literal
        character, and those lines return to the buffer.
        """
        lines = [line]

        def iterate_lines() -> Iterator[str]:
            while lines[-1]:
                yield lines[-1]
                lines.append(self._read_line())

        reader = csv.reader(iterate_lines(), delimiter=self._separator, strict=True, skipinitialspace=True)
        try:
            (cells,) = read_csv_rows(reader, 1)
            if len(lines) == 1 or (len(cells) == self._column_count and not self._has_separate_rows(lines)):
                return cells
        except csv.Error:
            pass
        self._buffered_lines.extendleft(filter(None, reversed(lines[1:])))
        self._line_number -= len(lines) - 1
        line = line.rstrip("\n")
        cells = line.split(self._separator)
        if len(cells) != self._column_count:
            (cells,) = read_csv_rows(csv.reader([line], delimiter=self._separator), 1)
        return cells

    def _has_separate_rows(self, lines: list[str]) -> bool:
        """Return whether `lines` are rows between two unmatched quotes, and not one multi-line record.

        That requires every line to be complete, and one column to match the sample in most lines.
        """
        lines = [line for line in lines if line.strip()]
        if any(line.count(self._separator) != self._column_count - 1 for line in lines):
            return False
        match_counts = Counter(
            column_index
            for line in lines
            for column_index, pattern in list_cell_patterns(line, self._separator)
            if (column_index, pattern) in self._cell_patterns
        )
        return max(match_counts.values(), default=0) > len(lines) / 2


def _count_regular_rows(content: bytes, separator: bytes, column_count: int) -> int:
    """Return the number of lines in `content` if all are regular, and 0 otherwise.

    A regular line is a complete, non-empty row whose quotes enclose whole cells without separators,
    quotes or newlines. The check uses only bulk operations on bytes.
    """
    other_bytes = bytes(set(range(256)) - set(separator + b'"\n'))
    delimiters = content.translate(None, other_bytes)
    if quote_count := delimiters.count(b'"'):
        cell_lines = content.replace(separator, b"\n")
        enclosing_count = cell_lines.count(b'"\n') + cell_lines.count(b'\n"') + content.startswith(b'"')
        if quote_count != enclosing_count:
            return 0
        delimiters = delimiters.replace(b'""', b"")
    row_count = len(delimiters) // column_count
    row_delimiters = separator * (column_count - 1) + b"\n"
    if not content.endswith(b"\n") or delimiters != row_delimiters * row_count:
        return 0
    empty_row = b'[ \t"%s]*\n' % re.escape(separator)
    has_empty_row = re.match(empty_row, content) or re.search(b"\n" + empty_row, content)
    return 0 if has_empty_row else row_count
