"""Reader of Parquet files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesguard.io.readers.chunks import Chunk, ReadOptions, check_table_size

# As floats, long integer codes in a column with nulls would lose digits.
NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the chunks of a Parquet file. A named pandas index is a column; an unnamed one is omitted."""
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        column_count = file.metadata.num_columns
        check_table_size(0 if options.cell_count else file.metadata.num_rows, column_count)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        # pandas stores a RangeIndex as a start and a step in the metadata, not as a column.
        range_indexes = [
            index for index in indexes if isinstance(index, dict) and index["name"] not in (None, *names)
        ]
        batch_size = options.cell_count and max(1, options.cell_count // column_count)
        batches = file.iter_batches(batch_size) if batch_size else [file.read()]
        row_count = 0
        for batch in batches:
            table = batch.to_pandas(ignore_metadata=True, types_mapper=NULLABLE_DTYPES.get)
            table = table.loc[:, table.columns.isin(names)]
            row_indices = np.arange(row_count, row_count + len(table))
            row_count += len(table)
            index_columns = {
                str(index["name"]): index["start"] + index["step"] * row_indices for index in range_indexes
            }
            yield Chunk(table.assign(**index_columns))
