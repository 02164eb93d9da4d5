"""Conversion between a user's table and one matrix of floats.

A category becomes its code and a missing value becomes NaN. A one-hot group becomes one code, stored in
its first column, so that column indices are the same on both sides. An image is flattened to one row.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from bayesguard.data.containers.array import flatten_rows
from bayesguard.data.containers.base import EditArray
from bayesguard.data.containers.registry import find_container, get_container
from bayesguard.data.layout import TableLayout, cast_values, create_unknown_column_error
from bayesguard.data.rows import convert_to_rows, count_rows, is_frame, is_sparse, is_text, take_rows
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.settings import get_field_values
from bayesguard.utils.typing import Array, BoolArray, FloatArray, IndexArray, Rows

MAX_EXACT_FLOAT32_INTEGER = 2**24
MAX_EXACT_FLOAT64_INTEGER = 2.0**53
CONVERSION_ERROR = "could not convert string to float: "  # followed by the repr of the string


class Schema(TableLayout):
    """A `TableLayout` that encodes, decodes and edits whole tables."""

    @classmethod
    def from_rows(cls, X: Rows) -> Schema:
        """Return the schema of `X`, without `categories` and `one_hot_groups`, which depend on the threat."""
        return cls(**get_field_values(find_container(X).infer_layout(X)))

    def get_column(self, X: Rows, column_index: int) -> Array:
        """Return the values of one column of `X`, whose container may differ from the schema's."""
        return find_container(X).get_column(self, X, column_index)

    def align_rows(self, X: Rows) -> Rows:
        """Return `X` with the schema's columns in the schema's order, or raise `ValueError`."""
        X = convert_to_rows(X)
        if self.has_column_names and is_frame(X) and list(X.columns) != self.column_names:
            for name in self.column_names:
                if name not in X.columns:
                    raise create_unknown_column_error(name, list(X.columns))
            return X[self.column_names]
        shape = np.shape(X)  # type: ignore[arg-type]
        if shape[1:] != (self.image_shape or (self.column_count,)):
            expected = f"a table of {self.column_count} columns"
            if self.image_shape:
                expected = f"rows of shape {self.image_shape}"
            raise ValueError(f"Expected {expected}, not shape {shape}.")
        return X

    def encode_rows(self, X: Rows) -> FloatArray:
        """Return `X` as a matrix, which may share its memory. A category without a code becomes NaN."""
        X = self.align_rows(X)
        if is_sparse(X):
            X = X.toarray()
        matrix = self._encode_columns(X)
        for name, members in self.one_hot_groups.items():
            indicators = matrix[:, members]
            if not np.isin(indicators, (0, 1)).all() or (indicators.sum(axis=1) > 1).any():
                raise ValueError(f"The group {name!r} is not one-hot: a row needs zeros and at most one 1.")
            matrix[:, members] = 0
            matrix[:, members[0]] = np.where(indicators.any(axis=1), indicators.argmax(axis=1), np.nan)
        return matrix

    def encode_in_batches(self, X: Rows) -> Iterator[FloatArray]:
        """Encode `X` one batch of rows at a time, so that a long or sparse table is never dense at once."""
        X = self.align_rows(X)
        batches = split_into_batches(count_rows(X), self.column_count)
        if len(batches) <= 1:
            return iter([self.encode_rows(X)])
        return (self.encode_rows(take_rows(X, row_indices)) for row_indices in batches)

    def decode_rows(self, matrix: FloatArray) -> Rows:
        """Return encoded rows in the container and dtypes that the user's model takes."""
        matrix = self.expand_one_hot_groups(matrix)
        container = get_container(self.container)
        if not self.categories and self.common_dtype and not self._requires_integer_dtype(matrix):
            table = container.build_from_matrix(self, cast_values(matrix, self.common_dtype))
            if table is not None:
                return table
        columns = [self.decode_column(matrix[:, index], index) for index in range(self.column_count)]
        return container.build_from_columns(self, columns)

    def apply_edits(self, X: Rows, edits: EditArray) -> Rows:
        """Return a copy of `X` in which only the cells listed in `edits` are rewritten."""
        container = find_container(X)
        if is_frame(X) and self.container != "pandas":  # the values are not decoded to pandas dtypes
            container = get_container("narwhals")
        return container.apply_edits(self, X, edits)

    def expand_one_hot_groups(self, matrix: FloatArray) -> FloatArray:
        """Return `matrix` with the code of each one-hot group expanded to zeros and ones."""
        if self.one_hot_groups:
            matrix = matrix.copy()
            for members in self.one_hot_groups.values():
                matrix[:, members] = matrix[:, members[:1]] == np.arange(len(members))
        return matrix

    def find_lossy_rows(
        self, X: Rows, matrix: FloatArray, *, keeps_stored_zeros: bool
    ) -> dict[str, IndexArray]:
        """Find the rows of `X` that `decode_rows` would not restore exactly.

        Parameters
        ----------
        X : table
            The user's rows.
        matrix : ndarray of shape (row_count, column_count)
            The result of `encode_rows(X)`.
        keeps_stored_zeros : bool
            Whether the model distinguishes a stored zero of a sparse matrix from an absent entry.

        Returns
        -------
        dict of str to ndarray
            Row indices, by a description of the cause.
        """
        if is_sparse(X):
            row_indices = X.tocoo().row[X.data == 0] if keeps_stored_zeros else []
            return {"X stores explicit zeros (call eliminate_zeros)": np.array(row_indices, int)}
        causes: dict[str, IndexArray] = {}
        is_rounded = np.abs(matrix) >= MAX_EXACT_FLOAT64_INTEGER
        for index in np.flatnonzero(is_rounded.any(axis=0)).tolist():
            if not self.dtypes[index].lower().startswith("float"):
                name = self.column_names[index]
                cause = f"Column {name!r} holds integers beyond 2**53 (convert it to float)"
                causes[cause] = np.flatnonzero(is_rounded[:, index])
        for index, categories in self.categories.items():
            if categories and self.dtypes[index] == "object" and self.container in ("pandas", "array"):
                cause = f"Column {self.column_names[index]!r} mixes markers of missing values"
                causes[cause] = self._find_other_missing_markers(X, index)
        return causes

    def _encode_columns(self, X: Rows) -> FloatArray:
        """Encode each column of a dense table. The result is a copy if one-hot groups will be written to it."""
        if not self.categories:
            values = flatten_rows(np.asarray(X))
            if values.dtype.kind in "biuf":
                return np.array(values, dtype=float, order="C", copy=True if self.one_hot_groups else None)
        container = find_container(X)
        return np.column_stack(
            [
                self.encode_column(container.get_column(self, X, index), index)
                for index in range(self.column_count)
            ]
        )

    def _find_other_missing_markers(self, X: Rows, column_index: int) -> IndexArray:
        """Return the rows whose missing value is not the marker (None or NaN) that decoding would write."""
        values = self.get_column(X, column_index)
        marker_type = type(None) if column_index in self.none_column_indices else float
        missing_indices = np.flatnonzero(pd.isna(values))
        return np.array([row for row in missing_indices if not isinstance(values[row], marker_type)], int)

    def _requires_integer_dtype(self, matrix: FloatArray) -> bool:
        """Return whether an int64 column must keep its dtype: LightGBM rounds integer arrays to float32."""
        if self.common_dtype != "float64" or "int64" not in self.dtypes:
            return False
        integers = matrix[:, np.array(self.dtypes) == "int64"]
        return bool((np.abs(integers) > MAX_EXACT_FLOAT32_INTEGER).any())


def compute_changed_mask(before: FloatArray, after: FloatArray) -> BoolArray:
    """Return which encoded cells differ. NaN equals NaN."""
    return (before != after) & ~(np.isnan(before) & np.isnan(after))


@contextmanager
def explain_missing_values(X: Rows) -> Iterator[None]:
    """Replace a model's error about a missing value, or a string among numbers, with one that names the cause."""
    try:
        yield
    except (AttributeError, ValueError) as error:  # a vectoriser raises AttributeError for None
        if is_text(X) and not all(isinstance(text, str | bytes) for text in X):
            raise ValueError("X has a missing or non-string text, which this model cannot take.") from error
        has_nan = "contains NaN" in str(error)
        has_string = CONVERSION_ERROR in str(error)
        if not (has_nan or has_string) or is_text(X):
            raise
        X = convert_to_rows(X)
        schema = Schema.from_rows(X)
        for index, name in enumerate(schema.column_names):
            values = schema.get_column(X, index)
            if has_nan and pd.isna(values).any():
                message = f"Column {name!r} has missing values (NaN), which this model cannot take."
                raise ValueError(message) from None
            if has_string and _has_rejected_string(values, str(error)):
                raise ValueError(f"Column {name!r} should hold numbers: {error}.") from None
        raise


def _has_rejected_string(values: Array, message: str) -> bool:
    """Return whether `values` contain the string that a `CONVERSION_ERROR` quotes."""
    quoted = message.partition(CONVERSION_ERROR)[2].removeprefix("np.str_(")
    return values.dtype.kind in "OU" and any(
        isinstance(value, str) and quoted.startswith(repr(str(value))) for value in values
    )
