"""Parsing of well-formed CSV records into chunks, with Arrow."""

from __future__ import annotations

import csv
import math
from collections.abc import Iterable, Iterator
from itertools import chain

import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from bayesguard.io.cells.column_names import normalise_name
from bayesguard.io.cells.number_formats import BLANK_CELLS, detect_decimal_commas, is_missing, is_number
from bayesguard.io.readers.chunks import Chunk, ReadOptions, check_table_size
from bayesguard.io.readers.csv_rows import read_csv_rows
from bayesguard.io.readers.header import apply_header, list_positional_names
from bayesguard.io.readers.layout import RecordLayout
from bayesguard.io.readers.records import RecordBlock

MIN_ARROW_BLOCK_SIZE = 2**20  # bytes
ARROW_BLOCK_SIZE_PER_COLUMN = 4096  # bytes
HEXADECIMAL_PREFIXES = (b"0x", b"0X")


def parse_records(
    sample_records: list[str],
    blocks: Iterable[RecordBlock],
    layout: RecordLayout,
    header: list[str] | None,
    options: ReadOptions,
) -> Iterator[Chunk]:
    """Yield `sample_records` and then `blocks` as chunks.

    Parameters
    ----------
    sample_records : list of str
        The first data records. They determine the numeric columns and the decimal mark.
    blocks : iterable of RecordBlock
        The remaining records.
    layout : RecordLayout
        The separator and the column count.
    header : list of str or None
        The column names. None names the columns by position.
    options : ReadOptions
        The chunk size and the string columns.
    """
    numeric_columns = _find_numeric_columns(sample_records, layout.separator)
    has_decimal_commas = detect_decimal_commas(numeric_columns.values())
    if layout.separator == ",":
        has_decimal_commas = bool(has_decimal_commas)
    decimal_mark = "," if has_decimal_commas else "."
    string_names = set(map(normalise_name, options.string_columns))
    # Without an explicit type, Arrow would convert strings to dates, times and booleans.
    string_indices = [
        column_index
        for column_index, name in enumerate(header or list_positional_names(layout.column_count))
        if column_index not in numeric_columns or normalise_name(name) in string_names
    ]
    sample_block = RecordBlock("".join(sample_records).encode(), len(sample_records))
    all_blocks = chain([sample_block], blocks)
    for contents in _group_blocks(all_blocks, layout.column_count, options.cell_count or math.inf):
        table = _parse_blocks(contents, layout, string_indices, decimal_mark)
        yield Chunk(apply_header(table, header), has_decimal_commas)


def _find_numeric_columns(records: list[str], separator: str) -> dict[int, tuple[str, ...]]:
    """Return the cells of each column that has a number and otherwise only missing values, by index."""
    rows = read_csv_rows(csv.reader(records, delimiter=separator))
    return {
        column_index: cells
        for column_index, cells in enumerate(zip(*rows, strict=True))
        if all(is_number(cell) or is_missing(cell) for cell in set(cells)) and any(map(is_number, cells))
    }


def _group_blocks(
    blocks: Iterable[RecordBlock], column_count: int, cell_count: float
) -> Iterator[list[bytes]]:
    """Yield the contents of `blocks` in groups of about `cell_count` cells."""
    contents = []
    row_count = 0
    for block in blocks:
        contents.append(block.content)
        row_count += block.row_count
        check_table_size(row_count, column_count)
        if row_count * column_count >= cell_count:
            yield contents
            contents = []
            row_count = 0
    if row_count:
        yield contents


def _parse_blocks(
    contents: list[bytes], layout: RecordLayout, string_indices: list[int], decimal_mark: str
) -> pd.DataFrame:
    """Parse the concatenation of `contents`. The list is cleared, to release its memory before parsing."""
    # Arrow rejects a row that is longer than its block size.
    block_size = max(
        MIN_ARROW_BLOCK_SIZE, ARROW_BLOCK_SIZE_PER_COLUMN * layout.column_count, *map(len, contents)
    )
    content = b"".join(contents)
    contents.clear()

    def parse_content(string_indices: list[int]) -> pa.Table:
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                column_names=list_positional_names(layout.column_count), block_size=block_size
            ),
            arrow_csv.ParseOptions(delimiter=layout.separator, newlines_in_values=b'"' in content),
            arrow_csv.ConvertOptions(
                column_types={str(index): pa.string() for index in string_indices},
                null_values=BLANK_CELLS,
                decimal_point=decimal_mark,
            ),
        )

    table = parse_content(string_indices)
    integer_indices = [index for index, dtype in enumerate(table.schema.types) if pa.types.is_integer(dtype)]
    if integer_indices and any(_has_parsed_prefix(content, table, prefix) for prefix in HEXADECIMAL_PREFIXES):
        table = parse_content(string_indices + integer_indices)
    columns = [_replace_empty_strings(column) for column in table.columns]
    return pa.table(columns, names=table.column_names).to_pandas()


def _replace_empty_strings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace empty strings by null. Arrow's `strings_can_be_null` would also replace the text "?"."""
    if not pa.types.is_string(column.type):
        return column
    return compute.if_else(compute.equal(column, ""), None, column)


def _has_parsed_prefix(content: bytes, table: pa.Table, prefix: bytes) -> bool:
    """Return whether Arrow converted a code such as 0x1F to an integer.

    It did so if `prefix` occurs more often in `content` than in the string columns of `table`.
    """
    # The search for one byte is much faster than counting two.
    if prefix[1:] not in content or not (prefix_count := content.count(prefix)):
        return False
    string_columns = (column for column in table.columns if pa.types.is_string(column.type))
    retained_count = sum(
        compute.sum(compute.count_substring(column, prefix), min_count=0).as_py() for column in string_columns
    )
    return prefix_count > retained_count
