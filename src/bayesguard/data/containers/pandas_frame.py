"""pandas data frames."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesguard.data.containers.base import EditArray, TableContainer, decode_edits
from bayesguard.data.layout import STRING_DTYPES, TableLayout
from bayesguard.utils.typing import Array


class PandasContainer(TableContainer[pd.DataFrame]):
    """A `pandas.DataFrame` with unique column names."""

    def matches_type(self, X: object) -> bool:
        return isinstance(X, pd.DataFrame)

    def infer_layout(self, X: pd.DataFrame) -> TableLayout:
        if X.columns.has_duplicates:
            raise ValueError(f"Column {X.columns[X.columns.duplicated()][0]!r} appears twice.")
        dtype_categories = {
            index: dtype.categories.tolist()
            for index, dtype in enumerate(X.dtypes)
            if isinstance(dtype, pd.CategoricalDtype)
        }
        return TableLayout("pandas", X.columns.tolist(), [str(dtype) for dtype in X.dtypes], dtype_categories)

    def get_column(self, layout: TableLayout, X: pd.DataFrame, column_index: int) -> Array:
        dtype = object if column_index in layout.dtype_categories else None
        return X.iloc[:, column_index].to_numpy(dtype=dtype)

    def build_from_columns(self, layout: TableLayout, columns: list[Array]) -> pd.DataFrame:
        columns_by_name = dict(zip(layout.column_names, columns, strict=True))
        for index in layout.categories:
            dtype = layout.dtypes[index]
            if dtype in STRING_DTYPES:  # dtype inference would change the marker of a missing value
                columns_by_name[layout.column_names[index]] = pd.Series(columns[index], dtype=dtype)
        return pd.DataFrame(columns_by_name, copy=False)

    def build_from_matrix(self, layout: TableLayout, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, columns=layout.column_names, copy=False)

    def apply_edits(self, layout: TableLayout, X: pd.DataFrame, edits: EditArray) -> pd.DataFrame:
        edited = X.copy()
        for column_index, row_indices, values in decode_edits(layout, edits):
            column = _widen_dtype(edited.iloc[:, column_index], values).copy()
            dtype = object if column_index in layout.dtype_categories else None
            column.iloc[row_indices] = np.asarray(values, dtype=dtype)
            edited.isetitem(column_index, column)
        return edited


def _widen_dtype(column: pd.Series, values: Array) -> pd.Series:
    """Return `column` in a dtype that can also represent `values`."""
    if isinstance(values, pd.Categorical):
        new_categories = [value for value in values.dropna().unique() if value not in column.cat.categories]
        return column.cat.add_categories(new_categories)
    if values.dtype == object and isinstance(column.dtype, pd.CategoricalDtype):
        return _widen_dtype(column, pd.Categorical(values))
    if pd.api.types.infer_dtype(values) == "string" and column.dtype.kind == "f":  # all its cells are missing
        return column.astype(object)
    if column.dtype.kind not in "biu" or values.dtype.kind != "f":
        return column
    is_nullable = not isinstance(column.dtype, np.dtype)
    if is_nullable and not (values[~pd.isna(values)] % 1).any():
        return column
    return column.astype(float)
