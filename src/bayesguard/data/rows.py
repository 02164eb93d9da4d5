"""Row operations that accept every supported container: arrays, sparse matrices, frames and texts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard, cast

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from bayesguard.data.containers.tensor import convert_tensor, is_data_loader, is_tensor, unpack_data_loader
from bayesguard.utils.typing import Array, ArrayContainer, IndexArray, InputRows, Rows


def is_sparse(X: object) -> TypeGuard[sparse.csr_matrix]:
    """Return whether `X` is a SciPy sparse matrix or array, in any format."""
    return sparse.issparse(X)


def is_frame(X: object) -> TypeGuard[pd.DataFrame]:
    """Return whether `X` is a data frame of pandas or of another library that narwhals supports."""
    if isinstance(X, np.ndarray | list) or is_tensor(X):  # narwhals is slow to reject these
        return False
    return isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X)


def is_text(X: Rows) -> bool:
    """Return whether `X` is one-dimensional and contains a string, like the input of a vectoriser."""
    if is_frame(X) or is_sparse(X) or getattr(X, "ndim", 1) != 1 or not hasattr(X, "__len__"):
        return False
    if is_data_loader(X) or isinstance(X, str):
        return False
    return any(isinstance(row, str) for row in X)


def convert_to_array(values: object) -> Array:
    """Return an array-like, or a tensor on any device, as a NumPy array."""
    return convert_tensor(values) if is_tensor(values) else np.asarray(values)


def convert_to_rows(X: InputRows) -> Rows:
    """Return `X` in a container that `take_rows` can index.

    Frames and texts are unchanged, a sparse matrix becomes CSR, and anything else becomes an array.
    """
    X, _ = unpack_data_loader(X)
    if is_sparse(X):
        return X.tocsr()
    if is_frame(X) or is_text(X):
        return X
    array = convert_to_array(X)
    if array.ndim < 2:
        raise ValueError(
            f"X must be a table of rows and columns, images or texts; it has shape {array.shape}."
        )
    return array


def count_rows(X: Rows) -> int:
    """Return the number of rows. `len` is undefined for a sparse matrix."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Rows, row_indices: IndexArray) -> Rows:
    """Return the rows at the given positions. A tuple becomes a list."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[row_indices]
    if isinstance(X, list | tuple):
        return [X[index] for index in row_indices]
    return cast(ArrayContainer, X)[row_indices]


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    """Stack containers of the same type vertically. A pandas index is reset."""
    first_part = parts[0]
    if is_sparse(first_part):
        return sparse.vstack(parts, format="csr")
    if isinstance(first_part, pd.DataFrame | pd.Series):
        return pd.concat(parts, ignore_index=True)
    if is_frame(first_part):
        return nw.concat([nw.from_native(part, eager_only=True) for part in parts]).to_native()
    if isinstance(first_part, np.ndarray):
        return np.concatenate(cast(Sequence[Array], parts))
    return [row for part in parts for row in part]
