"""Reader of dense ARFF files."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from bayesguard.io.readers.arrow_parser import parse_records
from bayesguard.io.readers.chunks import SAMPLE_ROW_COUNT, Chunk, ReadOptions
from bayesguard.io.readers.csv_rows import format_record, read_csv_rows
from bayesguard.io.readers.layout import RecordLayout
from bayesguard.io.readers.records import RecordBlock

ATTRIBUTE_DECLARATION = re.compile(r"""\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)
ESCAPED_CHARACTERS = {"n": "\n", "r": "\n", "t": "\t"}
BLOCK_ROW_COUNT = 200


def read_arff(stream: TextIO, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the chunks of an ARFF file. Only the names of the attributes are used, not their types."""
    numbered_lines = (
        (line_number, line) for line_number, line in enumerate(stream, 1) if line.strip()[:1] not in ("", "%")
    )
    header = []
    for _, line in numbered_lines:
        if match := ATTRIBUTE_DECLARATION.match(line):
            header.append(match[match.lastindex or 0])
        elif line.strip().lower().startswith("@data"):
            break
    records = (_convert_line(line.strip(), line_number, len(header)) for line_number, line in numbered_lines)
    sample_records = list(islice(records, SAMPLE_ROW_COUNT))
    layout = RecordLayout(",", len(header))
    yield from parse_records(sample_records, _join_records(records), layout, header, options)


def _join_records(records: Iterator[str]) -> Iterator[RecordBlock]:
    while batch := list(islice(records, BLOCK_ROW_COUNT)):
        yield RecordBlock("".join(batch).encode(), len(batch))


def _convert_line(line: str, line_number: int, column_count: int) -> str:
    """Return a data line as a CSV record."""
    if line.startswith("{"):
        raise ValueError("Sparse ARFF rows are not supported; save the file as dense ARFF or CSV.")
    first_quote = re.search("['\"]", line)
    cells = _split_quoted_line(line, first_quote[0]) if first_quote else line.split(",")
    if len(cells) != column_count:
        raise ValueError(
            f"Line {line_number} has {len(cells)} cells, but {column_count} attributes are declared."
        )
    return format_record(cells, ",") if first_quote else line + "\n"


def _split_quoted_line(line: str, quote: str) -> list[str]:
    """Return the unescaped cells of a line whose first quote character is `quote`."""
    line = re.sub(r"\\(.)", lambda match: "\\" + ESCAPED_CHARACTERS.get(match[1], match[1]), line)
    (cells,) = read_csv_rows(csv.reader([line], quotechar=quote, escapechar="\\", skipinitialspace=True), 1)
    other_quote = '"' if quote == "'" else "'"
    return [cell[1:-1] if cell[:1] == cell[-1:] == other_quote else cell for cell in cells]
