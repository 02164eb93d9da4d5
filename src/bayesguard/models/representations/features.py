"""The input of the core model as a function of the encoded columns, over all values that the attacker can reach."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier

from bayesguard.data.rows import is_frame, is_sparse
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.preprocessing import (
    Traces,
    create_traces,
    record_categories,
    trace_preprocessing,
)
from bayesguard.models.sklearn_internals import get_category_encoder
from bayesguard.models.steps import flatten_steps
from bayesguard.threat.tabular.space import UNBOUNDED_VALUE, TabularSpace
from bayesguard.utils.indices import concatenate_ranges
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray, Rows

MAX_ENUMERATED_COUNT = 1_024  # of the integers that one row can reach in an enumerated column
MAX_FINITE_THRESHOLD = 1e299  # libraries write larger thresholds for infinity
MIN_ADJACENT_STEP = 1e-30  # one float from 0 is a denormal number, which some libraries flush to 0


class FeatureMap:
    """The features that the core receives for the rows `X` and for all their feasible edits.

    The traces say which column each feature depends on, and how. The values come from the real pipeline.

    Parameters
    ----------
    model : DecomposedModel
        Supplies the preprocessing.
    space : TabularSpace
        The feasible edits.
    X : ndarray of shape (row_count, column_count)
        Encoded rows.
    omits_sparse_zeros : bool, default False
        Whether the core reads the implicit zeros of a sparse matrix as missing values.
    encode_categories : callable, optional
        Replaces the categorical columns of a pandas frame by the codes that the core uses internally.

    Attributes
    ----------
    traces : ndarray of shape (feature_count,)
        Records of `TRACE_DTYPE`.
    source_columns : ndarray of shape (feature_count,)
        The encoded column of each feature.
    min_values, max_values : ndarray of shape (column_count,)
        The reachable range. It is NaN for a column that is always missing.
    can_change, can_be_missing, is_integer : ndarray of shape (column_count,)
        Properties of the reachable values.
    enumerated_values : dict
        By column index, the sorted reachable values of each column whose order the model does not preserve.
    transformed_bounds : rows
        The output of the preprocessing for `min_values` and `max_values`, in the container that the core receives.
    zeros_are_missing : bool
        Whether the core receives a sparse matrix and `omits_sparse_zeros`.
    is_identity : bool
        Whether the features equal the encoded columns.
    """

    def __init__(
        self,
        model: DecomposedModel,
        space: TabularSpace,
        X: FloatArray,
        *,
        omits_sparse_zeros: bool = False,
        encode_categories: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
    ) -> None:
        self.model = model
        self.space = space
        self._X = X
        self._omits_sparse_zeros = omits_sparse_zeros
        self._encode_categories = encode_categories
        core = model.core
        self._internal_encoder = (
            get_category_encoder(core) if type(core) is HistGradientBoostingClassifier else None
        )

        self._lower_bounds, self._upper_bounds, is_nullable = space.compute_relaxed_bounds(X)
        can_change = self._lower_bounds <= self._upper_bounds
        self.min_values = np.fmin.reduce(np.fmin(np.where(can_change, self._lower_bounds, np.nan), X))
        self.max_values = np.fmax.reduce(np.fmax(np.where(can_change, self._upper_bounds, np.nan), X))
        self.can_change = can_change.any(axis=0)
        self.can_be_missing = np.asarray((is_nullable | np.isnan(X)).any(axis=0))
        self.is_integer = (space.is_integer | ~self.can_change) & ~(np.floor(X) < X).any(axis=0)
        self._rounding_space = replace(space, is_integer=self.is_integer)

        steps = flatten_steps(model.steps)
        self.traces = self._trace_features(steps)
        self.source_columns = self.traces["source_column"]
        self.zeros_are_missing = omits_sparse_zeros and self.traces["is_sparse"].any()
        keeps_columns = not steps and np.array_equal(self.source_columns, np.arange(space.column_count))
        has_codes = space.is_categorical.any() or self._internal_encoder is not None
        self.is_identity = keeps_columns and not has_codes and not self.zeros_are_missing

        self.enumerated_values: dict[int, FloatArray] = {}
        self._enumerate_unordered_columns()
        self.transformed_bounds = self._run_preprocessing(np.array([self.min_values, self.max_values]))
        if not self.is_identity:
            self._enumerate_non_finite_columns(self._convert_to_features(self.transformed_bounds))

    @property
    def dtype(self) -> type[np.floating]:
        """The least precise float type that the user's table or the core's input holds."""
        table = self.transformed_bounds
        table_dtypes = table.dtypes if is_frame(table) else [self.array_dtype]
        dtype_names = [str(dtype).lower() for dtype in {*table_dtypes, *self.space.schema.dtypes}]
        for float_type in (np.float16, np.float32):
            if any(name.startswith(float_type.__name__) for name in dtype_names):
                return float_type
        return np.float64

    @property
    def array_dtype(self) -> np.dtype:
        """The dtype of the core's input once it is converted to an array."""
        table = self.transformed_bounds
        return table.dtype if is_sparse(table) else np.asarray(table).dtype

    def compute_features(self, matrix: FloatArray) -> FloatArray:
        """Return the features of encoded rows, as the core reads them internally."""
        return matrix if self.is_identity else self._convert_to_features(self._run_preprocessing(matrix))

    def compute_missing_features(self) -> FloatArray:
        """Return the features of one row in which every column that can be missing is missing."""
        return self.compute_features(np.where(self.can_be_missing, np.nan, self.min_values)[None])[0]

    def evaluate_columns(self, values_by_column: Mapping[int, FloatArray]) -> FloatArray:
        """Return features whose row i results when each of the given columns takes its i-th value.

        Parameters
        ----------
        values_by_column : mapping
            Arrays by column index. They can differ in length; all other entries of the rows are `min_values`.
        """
        if not values_by_column:
            return np.zeros((0, len(self.source_columns)))
        matrix = np.tile(self.min_values, (max(map(len, values_by_column.values())), 1))
        for column_index, values in values_by_column.items():
            matrix[: len(values), column_index] = values
        return self.compute_features(matrix)

    def round_down(self, values: FloatArray, column_indices: IndexArray | int) -> FloatArray:
        """Return the nearest values, at or below `values`, that the columns can hold.

        A fraction in an integer column would change its dtype, and with that the pipeline's rounding.
        """
        return self._rounding_space.round_values(values, False, column_indices)

    def round_up(self, values: FloatArray, column_indices: IndexArray) -> FloatArray:
        """Return the nearest values, at or above `values`, that the columns can hold."""
        return self._rounding_space.round_values(values, True, column_indices)

    def find_enumerated_features(self) -> BoolArray:
        """Return for each feature whether its column is in `enumerated_values`."""
        return np.isin(self.source_columns, list(self.enumerated_values))

    def enumerate_column(self, column_index: int, step_name: str, *, is_undefined: bool = False) -> None:
        """Add a column to `enumerated_values`. Raise `UnsupportedModelError` if it has too many values.

        Parameters
        ----------
        column_index : int
            The encoded column.
        step_name : str
            The step that does not preserve its order, as the subject of the error's sentence.
        is_undefined : bool, default False
            Whether that step is undefined for some reachable values.
        """
        if column_index in self.enumerated_values:
            return
        bounds = np.array([self._lower_bounds[:, column_index], self._upper_bounds[:, column_index]])
        starts, ends = np.unique(bounds[:, bounds[0] <= bounds[1]], axis=1)
        is_short_range = self.space.is_integer[column_index] & (ends - starts < MAX_ENUMERATED_COUNT)
        categories = self.traces["categories"][
            (self.source_columns == column_index) & (self.traces["scale"] != 0)
        ]
        if self.space.is_categorical[column_index] or ((starts == ends) | is_short_range).all():
            reachable_values = concatenate_ranges(starts, (ends - starts + 1).astype(int))[1]
            values = np.union1d(self._X[:, column_index], reachable_values)
        elif len(categories) and all(known is not None for known in categories):
            values = self._select_representative_values(column_index, categories, np.append(starts, ends))
        else:
            column_name = self.space.schema.display_names[column_index]
            cause = f"{step_name} on column {column_name!r}"
            raise UnsupportedModelError(
                f"{cause} is modelled only where the attacker can write at most {MAX_ENUMERATED_COUNT:,} "
                "whole numbers or a list of values.",
                column=column_name,
                rejection_reason=cause if is_undefined else None,
            )
        missing_mask = np.isnan(values)
        self.enumerated_values[column_index] = values if missing_mask.all() else values[~missing_mask]

    @np.errstate(all="ignore")
    def check_thresholds_in_range(self, feature_indices: IndexArray, thresholds: FloatArray) -> None:
        """Raise `UnsupportedModelError` for a split beyond `UNBOUNDED_VALUE`, which stands for an open bound.

        Parameters
        ----------
        feature_indices, thresholds : ndarray of shape (split_count,)
            The numeric splits, in the units of the features.
        """
        traces = self.traces[feature_indices]
        values = (thresholds - traces["offset"]) / traces["scale"]
        column_indices = traces["source_column"]
        is_above = (values > UNBOUNDED_VALUE) & (self.max_values[column_indices] == UNBOUNDED_VALUE)
        is_below = (values < -UNBOUNDED_VALUE) & (self.min_values[column_indices] == -UNBOUNDED_VALUE)
        is_beyond = (is_above | is_below) & np.isfinite(values) & (np.abs(thresholds) < MAX_FINITE_THRESHOLD)
        if is_beyond.any():
            column_name = self.space.schema.display_names[column_indices[is_beyond.argmax()]]
            raise UnsupportedModelError(
                f"Column {column_name!r} has no bounds, and the model splits it beyond 2**53.",
                column=column_name,
            )

    def _trace_features(self, steps: list[BaseEstimator]) -> Traces:
        source_columns = self._find_input_columns(steps)
        traces = create_traces(
            source_columns, self.min_values, self.max_values, is_sparse=self.space.schema.is_sparse
        )
        traces = trace_preprocessing(steps, traces)
        if self._internal_encoder is not None:
            encoder = self._internal_encoder.named_transformers_["encoder"]
            record_categories(traces, np.flatnonzero(self.model.core.is_categorical_), encoder)
        return traces

    def _find_input_columns(self, steps: list[BaseEstimator]) -> IndexArray:
        """Return the encoded column of each input of the first step."""
        schema = self.space.schema
        if not schema.has_column_names:
            return schema.encoded_indices
        first_step = steps[0] if steps else self.model.core
        selected_names = self.model.column_order
        selects_by_name = type(first_step) is ColumnTransformer or (
            not steps and self._internal_encoder is not None
        )
        if selected_names is None and selects_by_name:
            selected_names = getattr(first_step, "feature_names_in_", None)
        if selected_names is not None:  # a column that the model drops may be absent
            return schema.encoded_indices[pd.Index(schema.column_names).get_indexer(selected_names)]
        if (
            steps
            and list(getattr(first_step, "feature_names_in_", schema.column_names)) != schema.column_names
        ):
            raise UnsupportedModelError("The columns of X are not in the order of training.")
        return schema.encoded_indices

    def _enumerate_unordered_columns(self) -> None:
        is_always_missing = np.isnan(self.min_values) & (not self.is_identity)
        for column_index in np.flatnonzero(self.space.is_categorical | is_always_missing).tolist():
            self.enumerate_column(column_index, "A category")
        for trace in self.traces[~self.traces["is_monotone"]]:
            self.enumerate_column(
                int(trace["source_column"]), trace["step_name"], is_undefined=trace["is_undefined"]
            )
        if self._internal_encoder is not None:
            for column_index in self.source_columns[self.model.core.is_categorical_].tolist():
                self.enumerate_column(column_index, "A categorical split")

    def _enumerate_non_finite_columns(self, bound_features: FloatArray) -> None:
        """Check both ends of each range: a monotone feature that is finite at both is finite between them."""
        if bound_features.shape[1] != len(self.source_columns):
            raise UnsupportedModelError(
                f"The preprocessing gives {bound_features.shape[1]} features, "
                f"but {len(self.source_columns)} were traced."
            )
        is_valid = np.isfinite(bound_features) | (np.isnan(bound_features) & self.zeros_are_missing)
        for trace in self.traces[~is_valid.all(axis=0)]:
            step_name = f"{trace['step_name'] or 'A step'}, not finite on the whole range,"
            self.enumerate_column(int(trace["source_column"]), step_name)

    def _select_representative_values(
        self, column_index: int, categories: np.ndarray, bounds: FloatArray
    ) -> FloatArray:
        """Return values that stand for all of a column that only encoders read, since unknown values are all alike.

        The nearest unknown value to a row is adjacent to its own value or to a category, or is one of `bounds`.

        Parameters
        ----------
        column_index : int
            The encoded column.
        categories : ndarray of object
            For each feature of the column, the array of the categories that its encoder knows.
        bounds : ndarray
            The reachable bounds of the rows.
        """
        distinct_arrays = {id(known): known for known in categories}.values()
        all_categories = np.concatenate([known.astype(object) for known in distinct_arrays])
        original_values = self._X[:, column_index]
        centres = np.union1d(original_values, pd.to_numeric(all_categories, errors="coerce").astype(float))
        step_sizes = np.maximum(np.spacing(np.abs(centres)), MIN_ADJACENT_STEP)
        below = self.space.round_values(centres - step_sizes, False, column_index)
        above = self.space.round_values(centres + step_sizes, True, column_index)
        candidates = np.concatenate(
            [below, above, self.space.round_values(centres, True, column_index), bounds]
        )
        is_in_range = (self.min_values[column_index] <= candidates) & (
            candidates <= self.max_values[column_index]
        )
        return np.union1d(original_values, candidates[is_in_range])

    def _run_preprocessing(self, matrix: FloatArray) -> Rows:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return self.model.transform(self.space.schema.decode_rows(matrix))

    def _convert_to_features(self, table: Rows) -> FloatArray:
        """Apply the conversions that the core applies to its input."""
        if self._internal_encoder is not None:  # it moves the categorical features to the front
            order = np.argsort(~self.model.core.is_categorical_, kind="stable")
            return self._internal_encoder.transform(table)[:, np.argsort(order)]
        if is_sparse(table):
            if not self._omits_sparse_zeros:
                return table.toarray().astype(float)
            entries = table.tocoo()
            features = np.full(table.shape, np.nan)
            features[entries.row, entries.col] = entries.data
            return features
        if self._encode_categories is not None and is_frame(table):
            table = self._encode_categories(nw.from_native(table, eager_only=True).to_pandas())
        return np.asarray(table, dtype=float)
