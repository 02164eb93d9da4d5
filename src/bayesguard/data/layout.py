"""The columns of a table, and the conversion of one column between values and floats."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from bayesguard.utils.settings import get_field_values
from bayesguard.utils.typing import Array, FloatArray, IndexArray

MIN_INFERRED_IMAGE_SIDE = 8  # a shorter flat row is not treated as a square image
MAX_LISTED_COLUMNS = 8  # in an error message
STRING_DTYPES = ("object", "str", "string")

Value = TypeVar("Value")


@dataclass
class TableLayout:
    """Names, dtypes and categories of a table's columns. `Schema` adds the operations on whole tables.

    Parameters
    ----------
    container : str
        "array", "sparse", "pandas", or narwhals' name for another data frame library.
    column_names : list
        The user's column names, or the column indices if the container has no names.
    dtypes : list of str
        Name of each column's dtype.
    dtype_categories : dict of int to list
        For each column with a categorical dtype, that dtype's categories in their own order.
    categories : dict of int to list
        For each column that is encoded as categorical, the value of each code.
    one_hot_groups : dict of str to list of int
        Column indices of each one-hot group, by the group's name.
    image_shape : tuple of int
        Shape of one row if it has several axes, else empty.
    none_column_indices : tuple of int
        Columns whose missing value is None, which encoders distinguish from NaN.
    """

    container: str
    column_names: list[Hashable]
    dtypes: list[str]
    dtype_categories: dict[int, list[Hashable]] = field(default_factory=dict)
    categories: dict[int, list[Hashable]] = field(default_factory=dict)
    one_hot_groups: dict[Hashable, list[int]] = field(default_factory=dict)
    image_shape: tuple[int, ...] = ()
    none_column_indices: tuple[int, ...] = ()

    __getstate__ = get_field_values

    @property
    def column_count(self) -> int:
        """Number of columns, which is the same in the table and in its encoded matrix."""
        return len(self.column_names)

    @property
    def has_column_names(self) -> bool:
        """Whether the container is a data frame."""
        return self.container not in ("array", "sparse")

    @property
    def is_sparse(self) -> bool:
        """Whether the container is a sparse matrix."""
        return self.container == "sparse"

    @cached_property
    def display_names(self) -> list[Hashable]:
        """Name of each encoded column: a one-hot group's name replaces that of its first member."""
        group_names = {members[0]: name for name, members in self.one_hot_groups.items()}
        return [group_names.get(index, name) for index, name in enumerate(self.column_names)]

    @property
    def encoded_indices(self) -> IndexArray:
        """For each of the user's columns, the index of the encoded column that represents it."""
        indices = np.arange(self.column_count)
        for members in self.one_hot_groups.values():
            indices[members] = members[0]
        return indices

    @property
    def pixel_indices(self) -> IndexArray:
        """Column indices in the shape (channels, height, width). A long flat row of square length is a square."""
        indices = np.arange(self.column_count)
        if len(self.image_shape) == 3:
            indices = indices.reshape(self.image_shape)
            is_channels_last = self.image_shape[2] < self.image_shape[0]
            return np.moveaxis(indices, 2, 0) if is_channels_last else indices
        if self.image_shape:
            return indices.reshape(1, self.image_shape[0], -1)
        side = math.isqrt(self.column_count)
        is_square = side**2 == self.column_count and side >= MIN_INFERRED_IMAGE_SIDE
        return indices.reshape(1, side if is_square else 1, -1)

    @cached_property
    def common_dtype(self) -> str | None:
        """The NumPy dtype that can represent every column, or None."""
        dtypes = set(self.dtypes)
        if dtypes == {"int64", "float64"}:
            return "float64"
        return self.dtypes[0] if len(dtypes) == 1 and is_number_dtype(self.dtypes[0]) else None

    def map_dtypes(self, function: Callable[[str], object]) -> Array:
        """Return `function(dtype)` for each column, with one call per distinct dtype: an image has only one."""
        codes, distinct_dtypes = pd.factorize(np.array(self.dtypes, dtype=object))
        return np.array([function(dtype) for dtype in distinct_dtypes])[codes]

    def get_column_index(self, column: Hashable) -> int:
        """Return the index of a column, given its name, its index, or the name of its one-hot group."""
        if column in self.one_hot_groups:
            return self.one_hot_groups[column][0]
        if self.has_column_names and column in self.column_names:
            return self.column_names.index(column)
        if str(column).isdecimal() and int(str(column)) < self.column_count:
            return int(str(column))
        if not self.has_column_names:
            raise ValueError(
                f"Unknown column {column!r}: X has no column names, only indices 0 to {self.column_count - 1}."
            )
        raise create_unknown_column_error(column, self.column_names)

    def key_by_column_index(self, values_by_column: Mapping[Hashable, Value]) -> dict[int, Value]:
        """Key a mapping by column index, dropping unknown columns. A name takes precedence over an index."""
        if not values_by_column:
            return {}
        indices: dict[Hashable, int] = {index: index for index in range(self.column_count)}
        indices |= {name: index for index, name in enumerate(self.column_names)}
        return {indices[column]: value for column, value in values_by_column.items() if column in indices}

    def mark_text_column(self, column_index: int) -> None:
        """Make a column categorical without categories, so that each of its strings is encoded as NaN."""
        self.categories[column_index] = []
        self.dtype_categories.pop(column_index, None)
        if self.dtypes[column_index] not in STRING_DTYPES:
            self.dtypes[column_index] = "object"

    def encode_column(self, values: Array, column_index: int) -> FloatArray:
        """Return one column's values as floats. A missing value or a category without a code becomes NaN."""
        if column_index in self.categories:
            if not self.categories[column_index]:
                return np.full(len(values), np.nan)
            categories = pd.Index(self.categories[column_index], dtype=object)
            codes = categories.get_indexer(pd.Index(values, dtype=object))
            return np.where(codes < 0, np.nan, codes)
        try:
            if values.dtype == object:
                values = np.where(pd.isna(values), np.nan, values)
            return values.astype(float)
        except ValueError as error:
            name = self.column_names[column_index]
            raise ValueError(f"Column {name!r} should hold numbers: {error}.") from None

    def decode_column(self, encoded: FloatArray, column_index: int) -> Array:
        """Invert `encode_column`, using the column's own dtype if that can represent the values."""
        dtype = self.dtypes[column_index].lower()
        if column_index not in self.categories:
            return cast_values(encoded, dtype) if is_number_dtype(dtype) else encoded
        categories = self.categories[column_index]
        supports_nan = self.container in ("pandas", "array", "sparse")
        missing_value = np.nan if supports_nan and column_index not in self.none_column_indices else None
        choices = np.array([*categories, missing_value], dtype=object)
        codes = np.nan_to_num(encoded, nan=-1).astype(int)
        if column_index in self.dtype_categories and self.container == "pandas":
            return pd.Categorical(choices, categories=self.dtype_categories[column_index])[codes]
        if is_number_dtype(dtype):
            # Floats would round integer categories beyond 2**53, so only a missing value forces them.
            numbers = choices.astype(float) if (codes < 0).any() else np.array(categories)
            return cast_values(numbers[codes], dtype)
        return choices[codes]

    def decode_value(self, column_index: int, encoded: float) -> Hashable:
        """Return one encoded cell as a Python value: None if missing, a column name for a one-hot group."""
        if np.isnan(encoded):
            return None
        name = self.display_names[column_index]
        if name in self.one_hot_groups:
            return self.column_names[self.one_hot_groups[name][int(encoded)]]
        if column_index in self.categories:
            return self.categories[column_index][int(encoded)]
        return int(encoded) if encoded == int(encoded) else float(encoded)


def create_unknown_column_error(column: Hashable, column_names: Sequence[Hashable]) -> ValueError:
    """Return an error that suggests the most similar of `column_names`, or else lists the first few."""
    matches = difflib.get_close_matches(str(column), [str(name) for name in column_names], n=1)
    if matches:
        return ValueError(f"Unknown column {column!r}; did you mean {matches[0]!r}?")
    verb = "begin" if len(column_names) > MAX_LISTED_COLUMNS else "are"
    return ValueError(f"Unknown column {column!r}; the columns {verb} {column_names[:MAX_LISTED_COLUMNS]}.")


def is_number_dtype(dtype: str) -> bool:
    """Return whether `dtype` is the name of a NumPy boolean, integer or float type."""
    return dtype == "bool" or dtype.rstrip("0123456789") in ("int", "uint", "float")


def cast_values(values: Array, dtype: str) -> Array:
    """Cast `values` to `dtype`, unless that would turn a fraction or NaN into an integer."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype, copy=False)
    return converted if converted.dtype.kind == "f" or np.array_equal(converted, values) else values
