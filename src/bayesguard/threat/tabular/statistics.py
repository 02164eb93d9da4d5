"""What the reference data, or else the dtypes, show about each column."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np

from bayesguard.data.rows import count_rows, take_rows
from bayesguard.data.schema import Schema
from bayesguard.threat.tabular.space import QUANTILES, UNBOUNDED_VALUE
from bayesguard.utils.indices import select_spaced_indices, split_into_batches
from bayesguard.utils.typing import Array, BoolArray, FloatArray, Rows

QUANTILE_SAMPLE_SIZE = 500  # rows

SavedStatistics = dict[str, Array]  # the result of `ColumnStatistics.to_dict`


@dataclass
class ColumnStatistics:
    """Properties of each encoded column, before the threat's settings override them.

    Parameters
    ----------
    low, high : ndarray of shape (column_count,)
        Range of the values, or of the dtype if there are none.
    is_integer : ndarray of shape (column_count,)
        Whether all values are integers.
    has_missing : ndarray of shape (column_count,)
        Whether any value is missing.
    std : ndarray of shape (column_count,)
        Standard deviation, or NaN if unknown.
    quantiles : ndarray of shape (len(QUANTILES), column_count)
        Quantiles of a sample of the rows, or NaN if unknown.
    has_integer_dtype : ndarray of shape (column_count,)
        Whether the dtype is integer or boolean.
    """

    low: FloatArray
    high: FloatArray
    is_integer: BoolArray
    has_missing: BoolArray
    std: FloatArray
    quantiles: FloatArray
    has_integer_dtype: BoolArray

    @classmethod
    def from_dtypes(cls, schema: Schema) -> ColumnStatistics:
        """Return what the dtypes alone imply."""
        low, high, integer_flags = schema.map_dtypes(_get_dtype_range).T
        quantiles = np.full((len(QUANTILES), schema.column_count), np.nan)
        return cls(
            low=low,
            high=high,
            is_integer=integer_flags > 0,
            has_missing=np.zeros(schema.column_count, bool),
            std=quantiles[0],
            quantiles=quantiles,
            has_integer_dtype=integer_flags > 0,
        )

    @classmethod
    def from_reference(cls, schema: Schema, reference: Rows) -> ColumnStatistics:
        """Compute the statistics of `reference` in batches. Raise `ValueError` if it contains infinity."""
        row_count = count_rows(reference)
        column_count = schema.column_count
        sample_indices = select_spaced_indices(row_count, QUANTILE_SAMPLE_SIZE, column_count)
        sample = schema.encode_rows(take_rows(reference, sample_indices))
        centre = np.nan_to_num(sample[0])  # subtracted to avoid cancellation in the variance

        low = np.full(column_count, np.inf)
        high = np.full(column_count, -np.inf)
        is_integer = np.ones(column_count, bool)
        present_counts = np.zeros(column_count)
        sums = np.zeros(column_count)
        sums_of_squares = np.zeros(column_count)
        for row_indices in split_into_batches(row_count, column_count):
            batch = reference if len(row_indices) == row_count else take_rows(reference, row_indices)
            matrix = schema.encode_rows(batch)
            if np.isinf(matrix).any():
                name = schema.display_names[np.isinf(matrix).any(axis=0).argmax()]
                raise ValueError(f"Column {name!r} holds infinity.")
            low = np.fmin(low, np.fmin.reduce(matrix))
            high = np.fmax(high, np.fmax.reduce(matrix))
            is_integer &= ~(np.floor(matrix) < matrix).any(axis=0)
            is_present = ~np.isnan(matrix)
            offsets = np.where(is_present, matrix - centre, 0)
            present_counts += is_present.sum(axis=0)
            sums += offsets.sum(axis=0)
            sums_of_squares += np.einsum("ij,ij->j", offsets, offsets)

        if schema.image_shape:  # all pixels share one range, even a corner that is always black
            low[:] = low.min()
            high[:] = high.max()
            is_integer[:] = is_integer.all()
        with warnings.catch_warnings(action="ignore"):  # 0 / 0 for a column without values
            variances = sums_of_squares / present_counts - (sums / present_counts) ** 2
            std = np.sqrt(np.maximum(variances, 0))
        defaults = cls.from_dtypes(schema)
        is_empty = present_counts == 0
        return cls(
            low=np.where(is_empty, defaults.low, low),
            high=np.where(is_empty, defaults.high, high),
            is_integer=np.where(is_empty, defaults.is_integer, is_integer),
            has_missing=present_counts < row_count,
            std=std,
            quantiles=_compute_quantiles(sample),
            has_integer_dtype=defaults.has_integer_dtype,
        )

    def to_dict(self) -> SavedStatistics:
        """Return the statistics that a defence saves. The keys are part of the file format."""
        return {
            "low": self.low,
            "high": self.high,
            "whole": self.is_integer,
            "gaps": self.has_missing,
            "std": self.std,
        }


def _get_dtype_range(dtype: str) -> tuple[float, float, float]:
    """Return the lowest and highest value of a dtype, and 1 if it holds only integers, else 0."""
    name = dtype.lower().removesuffix("[pyarrow]")
    if name.startswith(("int", "uint")):
        limits = np.iinfo(name)
        return max(limits.min, -UNBOUNDED_VALUE), min(limits.max, UNBOUNDED_VALUE), 1.0
    if name.startswith("bool"):
        return 0.0, 1.0, 1.0
    return -UNBOUNDED_VALUE, UNBOUNDED_VALUE, 0.0


def _compute_quantiles(sample: FloatArray) -> FloatArray:
    """Return the `QUANTILES` of each column, ignoring NaN. Each is a value that occurs in `sample`."""
    ranks = np.outer(QUANTILES, (~np.isnan(sample)).sum(axis=0)).astype(int)
    return np.take_along_axis(np.sort(sample, axis=0), ranks, axis=0)
