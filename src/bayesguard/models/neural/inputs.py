"""Conversion of the user's rows to the dense, finite arrays that a module takes."""

from __future__ import annotations

import numpy as np

from bayesguard.data.rows import is_frame, is_sparse
from bayesguard.utils.typing import FloatArray, Label, Rows


def copy_as_dense(X: Rows, dtype: type[np.floating]) -> FloatArray:
    """Return a C-contiguous copy of `X`. Raise ValueError unless all its values are finite numbers."""
    try:
        values = np.array(X.toarray() if is_sparse(X) else X, dtype=dtype, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"This model takes numbers only: {error}.") from None
    if not np.isfinite(values).all():
        raise ValueError("Input contains NaN or infinity, which this model cannot take.")
    return values


def get_column_names(X: Rows) -> list[Label] | None:
    """Return the column names of a data frame, or None for any other container."""
    return list(X.columns) if is_frame(X) else None
