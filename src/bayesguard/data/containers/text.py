"""One-dimensional containers of strings: lists, tuples, arrays and series."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesguard.utils.typing import Rows

TextArray = NDArray[np.object_]  # one string per row


def convert_to_text_array(X: Rows) -> TextArray:
    """Return a new object array of the strings in `X`, or raise `ValueError` if a row is not a string."""
    texts = np.array(list(X), dtype=object)
    for row_index, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"Row {row_index} of X must be a string, not {text!r}.")
    return texts


def restore_text_container(X: Rows, texts: TextArray) -> Rows:
    """Return `texts` in the container type of `X`, with the index and name of a series."""
    if isinstance(X, pd.Series):
        dtype = None if X.dtype == "category" else X.dtype
        return pd.Series(texts, X.index, dtype=dtype, name=X.name)
    if isinstance(X, np.ndarray):
        return texts if X.dtype == object else texts.astype(str)
    if isinstance(X, list | tuple):
        return type(X)(texts.tolist())
    return X.clone().scatter(range(len(X)), texts.tolist())  # type: ignore[union-attr]  # a Polars series
