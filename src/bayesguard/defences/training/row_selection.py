"""Validation of the per-row arguments of `fit`, and selection of the rows that they leave for training."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from bayesguard.data.rows import convert_to_array, is_text
from bayesguard.defences.training.task import SMALL_TASK_ROW_COUNT
from bayesguard.utils.typing import FloatArray, IndexArray, Rows


def select_training_rows(
    X: Rows, class_indices: IndexArray, sample_weight: ArrayLike | None
) -> tuple[IndexArray, FloatArray | None]:
    """Return the indices of the training rows, and their weights with mean 1, or None if all are equal.

    On a small table, the model depends heavily on which rows are held out. Integer weights therefore become
    repeated rows, and the rows are sorted by content, so that the same data in another form give the same model.
    """
    row_count = len(class_indices)
    weights = (
        np.ones(row_count) if sample_weight is None else _validate_sample_weight(sample_weight, row_count)
    )
    row_indices = np.flatnonzero(weights)
    if weights.sum() < SMALL_TASK_ROW_COUNT and not (weights % 1).any():
        row_indices = row_indices[np.lexsort((_hash_rows(X)[row_indices], class_indices[row_indices]))]
        return row_indices.repeat(weights[row_indices].astype(int)), None
    weights = weights[row_indices]
    return row_indices, weights / weights.mean() if np.ptp(weights) else None


def rank_timestamps(timestamps: ArrayLike, row_count: int) -> IndexArray:
    """Validate `timestamps` and return their dense ranks, in which equal values have equal ranks."""
    values = convert_to_array(timestamps)
    if values.shape != (row_count,):
        raise ValueError(f"timestamps must have shape ({row_count},), one value per row, not {values.shape}.")
    if pd.isna(values).any():
        raise ValueError(f"timestamps is missing for row {pd.isna(values).argmax()}.")
    return np.unique(values, return_inverse=True)[1]


def _validate_sample_weight(sample_weight: ArrayLike, row_count: int) -> FloatArray:
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=float, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ValueError(
            f"sample_weight must have shape ({row_count},), one value per row, not {weights.shape}."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row.")
    return weights


def _hash_rows(X: Any) -> IndexArray:
    if sparse.issparse(X):
        return np.array([zlib.crc32(row.toarray().tobytes()) for row in X])
    rows = X if is_text(X) else np.asarray(X).tolist()
    return np.array([zlib.crc32(ascii(row).encode()) for row in rows])
