"""Reader of delimited text, such as CSV and TSV."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from bayesguard.io.cells.column_names import normalise_name
from bayesguard.io.readers.arrow_parser import parse_records
from bayesguard.io.readers.chunks import SAMPLE_ROW_COUNT, Chunk, ReadOptions, check_table_size
from bayesguard.io.readers.csv_rows import read_csv_rows
from bayesguard.io.readers.header import find_header
from bayesguard.io.readers.layout import SINGLE_COLUMN_LAYOUT, detect_layout, read_sample_lines
from bayesguard.io.readers.records import RecordReader


def read_delimited(stream: TextIO, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the chunks of delimited text, whose separator and header are detected."""
    lines = read_sample_lines(stream)
    # If the whole first line is the name of a string column, the separators below it are punctuation.
    is_single_column = bool(lines) and normalise_name(lines[0]) in map(normalise_name, options.string_columns)
    layout = SINGLE_COLUMN_LAYOUT if is_single_column else detect_layout(lines)
    check_table_size(0, layout.column_count)
    reader = RecordReader(lines, stream, layout, options.keep_all_rows)
    sample_records = list(islice(reader.read_records(), SAMPLE_ROW_COUNT))
    sample_rows = read_csv_rows(csv.reader(sample_records, delimiter=layout.separator))
    header, data_start = find_header(sample_rows, options.expected_columns, options.keep_all_rows)
    is_header_padded = header and sample_records[data_start - 1] in reader.padded_records
    if is_header_padded and all(row[-1].strip() for row in sample_rows[data_start:]):
        raise ValueError(
            f"The header has fewer cells than the rows, which have {layout.column_count}, so its names may "
            "be shifted. Name every column."
        )
    yield from parse_records(sample_records[data_start:], reader.read_blocks(), layout, header, options)
