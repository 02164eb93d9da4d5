"""Traces each feature of the core model back to its column, through the transformers that are modelled exactly.

A trace is derived from the fitted attributes of each step, never from probes. A feature is an affine function
of its column, or a monotone one, or an arbitrary one, for which the column's values must be enumerated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd
from sklearn import feature_selection, preprocessing
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion

from bayesguard.models.allowlist import UnsupportedModelError, has_exact_type
from bayesguard.models.steps import flatten_steps, list_branches
from bayesguard.models.text_columns import MissingTextFiller
from bayesguard.utils.typing import FloatArray, IndexArray

# One record for each feature. Its value for a missing input is not traced: the real pipeline supplies that.
TRACE_DTYPE = np.dtype(
    [
        ("source_column", int),  # the index of the encoded column
        ("scale", float),  # feature = scale * column + offset; both are NaN if it is not affine
        ("offset", float),
        ("lower_bound", float),  # of the feature
        ("upper_bound", float),
        ("is_monotone", bool),
        ("is_sparse", bool),
        ("step_name", object),  # of the step that ended affinity or monotonicity
        ("is_undefined", bool),  # whether that step returns NaN on part of the range
        ("categories", object),  # if not None, the feature is the same for all other values of the column
    ]
)
Traces: TypeAlias = np.ndarray  # of TRACE_DTYPE

INCREASING_FUNCTIONS = (
    *(np.log, np.log1p, np.log2, np.log10, np.exp, np.expm1),
    *(np.sqrt, np.cbrt, np.tanh, np.arctan, np.arcsinh),
)
SELECTOR_TYPES = (
    feature_selection.GenericUnivariateSelect,
    feature_selection.RFE,
    feature_selection.RFECV,
    feature_selection.SelectFdr,
    feature_selection.SelectFpr,
    feature_selection.SelectFromModel,
    feature_selection.SelectFwe,
    feature_selection.SelectKBest,
    feature_selection.SelectPercentile,
    feature_selection.SequentialFeatureSelector,
    feature_selection.VarianceThreshold,
)
MAX_NORMAL_QUANTILE = 6.0  # QuantileTransformer clips at about 5.2
CLIP_TOLERANCE = 1e-14


def create_traces(
    source_columns: IndexArray, min_values: FloatArray, max_values: FloatArray, *, is_sparse: bool
) -> Traces:
    """Return the traces of features that equal their columns.

    Parameters
    ----------
    source_columns : ndarray of shape (feature_count,)
        The encoded column of each feature.
    min_values, max_values : ndarray of shape (column_count,)
        The range of each encoded column.
    is_sparse : bool
        Whether the features are in a sparse matrix.
    """
    traces = np.zeros(len(source_columns), TRACE_DTYPE)
    traces["source_column"] = source_columns
    traces["scale"] = 1
    traces["lower_bound"] = min_values[source_columns]
    traces["upper_bound"] = max_values[source_columns]
    traces["is_monotone"] = True
    traces["is_sparse"] = is_sparse
    traces["categories"] = None
    return traces


@np.errstate(all="ignore")
def trace_preprocessing(steps: list[BaseEstimator], traces: Traces) -> Traces:
    """Return the traces of the output of `steps`, given those of their input."""
    for step in flatten_steps(steps):
        if not has_exact_type(step, TRACERS):
            raise UnsupportedModelError(
                f"The preprocessing step {type(step).__name__} is not modelled exactly."
            )
        traces = TRACERS[type(step)](step, traces.copy())
    return traces


def record_categories(traces: Traces, feature_indices: Iterable[int], encoder: BaseEstimator) -> None:
    """Store the categories of `encoder` in the traces of its inputs, where those equal their columns.

    Parameters
    ----------
    traces : ndarray of shape (feature_count,)
        Modified in place.
    feature_indices : iterable of int
        The index in `traces` of each input of `encoder`.
    encoder : estimator
        Fitted, with `categories_`.
    """
    for index, categories in zip(feature_indices, encoder.categories_, strict=True):
        if traces["scale"][index] == 1 and traces["offset"][index] == 0:
            traces["categories"][index] = categories


def _trace_composite(step: ColumnTransformer | FeatureUnion, traces: Traces) -> Traces:
    blocks = [
        _apply_affine(trace_preprocessing(branch.steps, traces[branch.column_indices]), branch.weight, 0.0)
        for branch in list_branches(step, len(traces))
    ]
    output = np.concatenate([traces[:0], *blocks])
    output["is_sparse"] = getattr(step, "sparse_output_", output["is_sparse"].any())
    return output


def _trace_selector(step: feature_selection.SelectorMixin, traces: Traces) -> Traces:
    return traces[step.get_support()]


def _trace_standard_scaler(step: preprocessing.StandardScaler, traces: Traces) -> Traces:
    scale = 1 / step.scale_.astype(float) if step.with_std else 1.0
    return _apply_affine(traces, scale, -scale * step.mean_ if step.with_mean else 0.0)


def _trace_robust_scaler(step: preprocessing.RobustScaler, traces: Traces) -> Traces:
    scale = 1 / step.scale_.astype(float) if step.with_scaling else 1.0
    is_centred = step.with_centering and not traces["is_sparse"].any()  # sparse input is never centred
    return _apply_affine(traces, scale, -scale * step.center_ if is_centred else 0.0)


def _trace_min_max_scaler(step: preprocessing.MinMaxScaler, traces: Traces) -> Traces:
    traces = _apply_affine(traces, step.scale_, step.min_)
    return _apply_clip(step, traces, *step.feature_range) if step.clip else traces


def _trace_max_abs_scaler(step: preprocessing.MaxAbsScaler, traces: Traces) -> Traces:
    traces = _apply_affine(traces, 1 / step.scale_.astype(float), 0.0)
    return _apply_clip(step, traces, -1, 1) if getattr(step, "clip", False) else traces


def _trace_quantile_transformer(step: preprocessing.QuantileTransformer, traces: Traces) -> Traces:
    if traces["is_sparse"].any():  # implicit zeros are not transformed
        return _mark_arbitrary(step, traces)
    if step.output_distribution == "normal":
        return _mark_nonlinear(step, traces, -MAX_NORMAL_QUANTILE, MAX_NORMAL_QUANTILE)
    return _mark_nonlinear(step, traces, 0, 1)


def _trace_power_transformer(step: preprocessing.PowerTransformer, traces: Traces) -> Traces:
    return _mark_nonlinear(step, traces, -np.inf, np.inf)


def _trace_binarizer(step: preprocessing.Binarizer, traces: Traces) -> Traces:
    return _mark_nonlinear(step, traces, 0, 1)


def _trace_discretizer(step: preprocessing.KBinsDiscretizer, traces: Traces) -> Traces:
    if step.encode == "ordinal":
        return _mark_nonlinear(step, traces, 0, step.n_bins_)
    traces["is_sparse"] = step.encode == "onehot"
    return _mark_arbitrary(step, traces.repeat(step.n_bins_))


def _trace_function_transformer(step: preprocessing.FunctionTransformer, traces: Traces) -> Traces:
    if step.func is None:
        return traces
    step_name = f"FunctionTransformer({getattr(step.func, '__name__', type(step.func).__name__)})"
    if step.kw_args or not any(step.func is function for function in INCREASING_FUNCTIONS):
        raise UnsupportedModelError(f"The preprocessing step {step_name} is not modelled exactly.")
    traces = _mark_nonlinear(
        step_name, traces, step.func(traces["lower_bound"]), step.func(traces["upper_bound"])
    )
    # Outside its domain the function returns NaN, which a later step may accept as a missing value.
    is_undefined = np.isnan(traces["lower_bound"])
    traces["is_undefined"] |= is_undefined & traces["is_monotone"]
    traces[is_undefined] = _mark_arbitrary(
        f"{step_name}, undefined on part of the range,", traces[is_undefined]
    )
    return traces


def _trace_imputer(step: SimpleImputer, traces: Traces) -> Traces:
    is_kept = ~pd.isna(step.statistics_) | step.keep_empty_features
    imputed = traces[is_kept] if _has_nan_marker(step) else _mark_arbitrary(step, traces[is_kept])
    if step.indicator_ is None:
        return imputed
    return np.concatenate([imputed, _trace_missing_indicator(step.indicator_, traces)])


def _trace_missing_indicator(step: MissingIndicator, traces: Traces) -> Traces:
    traces = traces[step.features_]
    traces["is_sparse"] |= step.sparse is True
    if not _has_nan_marker(step):
        return _mark_arbitrary(step, traces)
    for field in ("scale", "offset", "lower_bound", "upper_bound"):  # 0 for every value that is present
        traces[field][traces["is_monotone"]] = 0
    return traces


def _trace_one_hot_encoder(step: preprocessing.OneHotEncoder, traces: Traces) -> Traces:
    record_categories(traces, range(len(traces)), step)
    output_counts = np.array([len(categories) for categories in step.categories_])
    for index, infrequent_categories in enumerate(getattr(step, "infrequent_categories_", [])):
        if infrequent_categories is not None:
            output_counts[index] -= len(infrequent_categories) - 1
    if step.drop_idx_ is not None:
        output_counts -= [index is not None for index in step.drop_idx_]
    traces["is_sparse"] = step.sparse_output
    return _mark_arbitrary(step, traces.repeat(output_counts))


def _trace_dense_encoder(
    step: preprocessing.OrdinalEncoder | preprocessing.TargetEncoder, traces: Traces
) -> Traces:
    record_categories(traces, range(len(traces)), step)
    is_multiclass = getattr(step, "target_type_", None) == "multiclass"
    return _mark_arbitrary(step, traces.repeat(len(step.classes_) if is_multiclass else 1))


def _trace_vectoriser(step: CountVectorizer, traces: Traces) -> Traces:
    """Trace the features of a text column that is categorical, usually because it is frozen."""
    has_user_code = any(map(callable, (step.analyzer, step.preprocessor, step.tokenizer, step.strip_accents)))
    if len(traces) != 1 or step.input != "content" or has_user_code:
        raise UnsupportedModelError(f"This {type(step).__name__} is not modelled exactly on a table.")
    traces["is_sparse"] = True
    return _mark_arbitrary(step, traces.repeat(len(step.vocabulary_)))


def _trace_single_column_step(step: TfidfTransformer | MissingTextFiller, traces: Traces) -> Traces:
    """Trace a step that may combine its features, which must therefore come from one column."""
    if len(np.unique(traces["source_column"])) > 1:
        raise UnsupportedModelError(f"{type(step).__name__} on several columns is not modelled exactly.")
    traces["is_sparse"] = type(step) is TfidfTransformer
    return _mark_arbitrary(step, traces)


def _has_nan_marker(step: SimpleImputer | MissingIndicator) -> bool:
    return step.missing_values is not None and bool(pd.isna(step.missing_values))


def _apply_affine(traces: Traces, scale: FloatArray | float, offset: FloatArray | float) -> Traces:
    traces["scale"] *= scale
    traces["offset"] = traces["offset"] * scale + offset
    bounds = np.array([traces["lower_bound"], traces["upper_bound"]]) * scale + offset
    traces["lower_bound"] = bounds.min(axis=0)
    traces["upper_bound"] = bounds.max(axis=0)
    return traces


def _apply_clip(step: BaseEstimator, traces: Traces, lower_bound: float, upper_bound: float) -> Traces:
    """Mark as nonlinear only the features whose range exceeds the bounds."""
    is_clipped = traces["lower_bound"] < lower_bound - CLIP_TOLERANCE
    is_clipped |= traces["upper_bound"] > upper_bound + CLIP_TOLERANCE
    traces[is_clipped] = _mark_nonlinear(step, traces[is_clipped], lower_bound, upper_bound)
    return traces


def _mark_nonlinear(
    step: BaseEstimator | str,
    traces: Traces,
    lower_bound: FloatArray | float,
    upper_bound: FloatArray | float,
) -> Traces:
    """Record that `step` is monotone but not affine, with outputs within the bounds."""
    traces["step_name"][traces["is_monotone"]] = step if isinstance(step, str) else type(step).__name__
    traces["scale"] = np.nan
    traces["offset"] = np.nan
    traces["lower_bound"] = lower_bound
    traces["upper_bound"] = upper_bound
    return traces


def _mark_arbitrary(step: BaseEstimator | str, traces: Traces) -> Traces:
    """Record that `step` is not monotone."""
    traces = _mark_nonlinear(step, traces, -np.inf, np.inf)
    traces["is_monotone"] = False
    return traces


# The allow-list of transformers. Each tracer may modify the traces that it receives.
TRACERS: dict[type, Callable[[BaseEstimator, Traces], Traces]] = {
    ColumnTransformer: _trace_composite,
    FeatureUnion: _trace_composite,
    CountVectorizer: _trace_vectoriser,
    TfidfVectorizer: _trace_vectoriser,
    TfidfTransformer: _trace_single_column_step,
    MissingTextFiller: _trace_single_column_step,
    SimpleImputer: _trace_imputer,
    MissingIndicator: _trace_missing_indicator,
    preprocessing.StandardScaler: _trace_standard_scaler,
    preprocessing.RobustScaler: _trace_robust_scaler,
    preprocessing.MinMaxScaler: _trace_min_max_scaler,
    preprocessing.MaxAbsScaler: _trace_max_abs_scaler,
    preprocessing.QuantileTransformer: _trace_quantile_transformer,
    preprocessing.PowerTransformer: _trace_power_transformer,
    preprocessing.Binarizer: _trace_binarizer,
    preprocessing.KBinsDiscretizer: _trace_discretizer,
    preprocessing.FunctionTransformer: _trace_function_transformer,
    preprocessing.OneHotEncoder: _trace_one_hot_encoder,
    preprocessing.OrdinalEncoder: _trace_dense_encoder,
    preprocessing.TargetEncoder: _trace_dense_encoder,
    **dict.fromkeys(SELECTOR_TYPES, _trace_selector),
}
