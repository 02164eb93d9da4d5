"""Reader of NumPy's npz archives."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bayesguard.io.readers.chunks import Chunk, ReadOptions, check_table_size


def read_npz(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield an npz archive as one chunk. A vector is one column; a matrix `X` gives `X0`, `X1` and so on."""
    columns = {}
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            if array.ndim == 0:
                raise ValueError(f"The array {name!r} is a scalar, not a column.")
            matrix = array.reshape(len(array), -1)
            check_table_size(*matrix.shape)
            if array.ndim == 1:
                columns[name] = array
            else:
                columns |= {f"{name}{j}": column for j, column in enumerate(matrix.T)}
    row_counts = {len(column) for column in columns.values()}
    if len(row_counts) > 1:
        raise ValueError(f"The arrays differ in length: {sorted(row_counts)}.")
    yield Chunk(pd.DataFrame(columns))
