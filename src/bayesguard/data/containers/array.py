"""NumPy arrays: tables, and images with several axes per row."""

from __future__ import annotations

import math

import numpy as np

from bayesguard.data.containers.base import EditArray, TableContainer, decode_edits
from bayesguard.data.layout import TableLayout, cast_values
from bayesguard.utils.typing import Array


class NumpyContainer(TableContainer[Array]):
    """An array with at least two axes, of which the first indexes the rows."""

    def matches_type(self, X: object) -> bool:
        return isinstance(X, np.ndarray)

    def infer_layout(self, X: Array) -> TableLayout:
        return infer_unnamed_layout("array", X)

    def get_column(self, layout: TableLayout, X: Array, column_index: int) -> Array:
        return flatten_rows(X)[:, column_index]

    def build_from_columns(self, layout: TableLayout, columns: list[Array]) -> Array:
        return self.build_from_matrix(layout, np.column_stack(columns))

    def build_from_matrix(self, layout: TableLayout, values: Array) -> Array:
        return values.reshape(-1, *layout.image_shape) if layout.image_shape else values

    def apply_edits(self, layout: TableLayout, X: Array, edits: EditArray) -> Array:
        if layout.container == "array" and not layout.categories and layout.common_dtype:
            values = cast_values(edits["value"], layout.common_dtype)
            edited = X.astype(np.result_type(X, values), order="C")
            flatten_rows(edited)[edits["row"], edits["column"]] = values
            return edited
        edited = X.copy()
        for column_index, row_indices, values in decode_edits(layout, edits):
            edited = edited.astype(np.result_type(edited, values), copy=False)
            flatten_rows(edited)[row_indices, column_index] = values
        return edited


def infer_unnamed_layout(container: str, X: Array) -> TableLayout:
    """Return the layout of a dense or sparse array, whose columns have indices and one dtype."""
    dtype = str(X.dtype) if X.dtype.kind in "biuf" else "object"
    column_count = math.prod(X.shape[1:])
    image_shape = X.shape[1:] if X.ndim > 2 else ()
    return TableLayout(container, list(range(column_count)), [dtype] * column_count, image_shape=image_shape)


def flatten_rows(X: Array) -> Array:
    """Return `X` with two axes. The result is a view if `X` is C-contiguous."""
    return X if X.ndim == 2 else X.reshape(len(X), math.prod(X.shape[1:]))
