"""Reader of JSON Lines files."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

import pandas as pd

from bayesguard.io.readers.chunks import Chunk, ReadOptions, check_table_size

ASSUMED_COLUMN_COUNT = 100  # converts a cell count to a row count; the keys are not known in advance


def read_json_lines(stream: TextIO, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the chunks of a file that has one JSON object, array or scalar on each line."""
    records = (_parse_line(line, line_number) for line_number, line in enumerate(stream, 1) if line.strip())
    chunk_row_count = options.cell_count and max(1, options.cell_count // ASSUMED_COLUMN_COUNT)
    names = pd.Index([], dtype=object)
    while batch := list(islice(records, chunk_row_count)):
        table = pd.DataFrame(batch, dtype=object)
        # An optional key may be absent from a whole chunk.
        names = names.union(table.columns, sort=False)
        check_table_size(len(table), len(names))
        yield Chunk(table.reindex(columns=names))


def _parse_line(line: str, line_number: int) -> dict[str | int, object]:
    """Return the cells of a line by key, or by position if the line is not a JSON object."""
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"Line {line_number} is not a complete JSON value: {error.msg}.") from None
    if isinstance(record, dict):
        return record
    cells = record if isinstance(record, list) else [record]
    if any(isinstance(cell, dict) for cell in cells):
        raise ValueError(
            f"Line {line_number} is an array of objects; JSON Lines has one object on each line."
        )
    return dict(enumerate(cells))
