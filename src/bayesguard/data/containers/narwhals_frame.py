"""Data frames of the other libraries that narwhals supports, such as Polars and PyArrow."""

from __future__ import annotations

from collections.abc import Hashable
from typing import cast

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.typing import IntoDataFrame

from bayesguard.data.containers.base import EditArray, TableContainer, decode_edits
from bayesguard.data.layout import TableLayout, is_number_dtype
from bayesguard.data.rows import is_frame
from bayesguard.utils.typing import Array, IndexArray


class NarwhalsContainer(TableContainer[IntoDataFrame]):
    """An eager data frame. `TableLayout.container` holds narwhals' name for its library."""

    def matches_type(self, X: object) -> bool:
        return is_frame(X)

    def infer_layout(self, X: IntoDataFrame) -> TableLayout:
        frame = nw.from_native(X, eager_only=True)
        numpy_dtypes = [str(frame[name].head(0).to_numpy().dtype) for name in frame.columns]
        dtypes = [dtype if is_number_dtype(dtype) else "object" for dtype in numpy_dtypes]
        dtype_categories = {
            index: _list_categories(frame[:, index])
            for index, dtype in enumerate(frame.schema.dtypes())
            if frame.implementation.is_polars() and dtype in (nw.Categorical, nw.Enum)
        }
        return TableLayout(frame.implementation.value, list(frame.columns), dtypes, dtype_categories)

    def get_column(self, layout: TableLayout, X: IntoDataFrame, column_index: int) -> Array:
        return nw.from_native(X, eager_only=True)[:, column_index].to_numpy()

    def build_from_columns(self, layout: TableLayout, columns: list[Array]) -> IntoDataFrame:
        names = cast(list[str], layout.column_names)
        data = {}
        dtypes: dict[str, nw.dtypes.DType] = {}
        for name, values in zip(names, columns, strict=True):
            data[name] = values.tolist() if values.dtype == object else values
            if values.dtype == object and pd.isna(values).all():  # inference would give a null dtype
                dtypes[name] = nw.String()
        for index, categories in layout.dtype_categories.items():
            dtypes[names[index]] = nw.Enum(categories)  # type: ignore[arg-type]
        frame = nw.from_dict(data, backend=layout.container)  # type: ignore[arg-type]
        return frame.with_columns(*(nw.col(name).cast(dtype) for name, dtype in dtypes.items())).to_native()

    def apply_edits(self, layout: TableLayout, X: IntoDataFrame, edits: EditArray) -> IntoDataFrame:
        frame = nw.from_native(X, eager_only=True).clone()
        for column_index, row_indices, values in decode_edits(layout, edits):
            frame = frame.with_columns(_scatter_values(frame[:, column_index], row_indices, values))
        return frame.to_native()


def _list_categories(column: nw.Series) -> list[Hashable]:
    """Return the categories of an `Enum` column, or the sorted values of a `Categorical` one."""
    declared = getattr(column.dtype, "categories", None)
    return list(declared or column.drop_nulls().unique().cast(nw.String).sort())


def _can_hold_strings(column: nw.Series, strings: Array) -> bool:
    return (
        set(strings) <= set(_list_categories(column))
        if column.dtype == nw.Enum
        else column.dtype == nw.String
    )


def _scatter_values(column: nw.Series, row_indices: IndexArray, values: Array) -> nw.Series:
    """Return `column` with `values` at `row_indices`. An integer column becomes float for a fraction."""
    if column.dtype == nw.Categorical:  # older Polars cannot combine two sets of categories
        return _scatter_values(column.cast(nw.String), row_indices, values).cast(nw.Categorical)
    present = values[~pd.isna(values)]
    if pd.api.types.infer_dtype(present) == "string" and not _can_hold_strings(column, present):
        column = column.cast(nw.String)
    elif column.dtype.is_integer() and (present != np.floor(present)).any():
        column = column.cast(nw.Float64)
    cells = [None if pd.isna(value) else value for value in values.tolist()]
    replacement = nw.new_series(column.name, cells, backend=column.implementation).cast(column.dtype)
    return column.scatter(row_indices.tolist(), replacement)
