"""Readers for models that add one table entry for each column: `AdditiveModel` and discrete naive Bayes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from sklearn.naive_bayes import BernoulliNB, CategoricalNB

from bayesguard.models.adapters.sklearn.linear import extract_bernoulli_bayes
from bayesguard.models.additive import AdditiveModel
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.representations.crossings import find_crossings
from bayesguard.models.representations.features import FeatureMap
from bayesguard.models.representations.piecewise import PiecewiseModel
from bayesguard.models.representations.smooth import SmoothModel
from bayesguard.threat.tabular.moves import apply_single_moves
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.typing import FloatArray

DISCRETE_BAYES_TYPES = (BernoulliNB, CategoricalNB)


def extract_additive_model(model: DecomposedModel, space: TabularSpace) -> PiecewiseModel:
    """Return the table of an `AdditiveModel`, with the column order and the category codes of `space`."""
    core = model.core
    if model.steps:
        raise UnsupportedModelError(
            "An additive model is modelled only without preprocessing in front of it."
        )
    if space.schema.one_hot_groups != core.schema_.one_hot_groups:
        raise UnsupportedModelError(
            "The threat's one_hot groups differ from those that the model was trained on."
        )

    def compute_scores(matrix: FloatArray) -> FloatArray:
        return core.compute_scores(core.schema_.encode_rows(space.schema.decode_rows(matrix)))

    bins = _translate_bins(core, space)
    return _tabulate_scores(
        bins, _compute_interior_values(bins), np.zeros(space.column_count), compute_scores
    )


def extract_discrete_bayes(
    core: BernoulliNB | CategoricalNB, feature_map: FeatureMap
) -> PiecewiseModel | SmoothModel:
    """Return the joint log-probabilities. `BernoulliNB` without binarisation is linear, so its result is smooth."""
    if type(core) is CategoricalNB:
        for column_index in feature_map.source_columns.tolist():
            feature_map.enumerate_column(column_index, "CategoricalNB")
        bins = FeatureBins.from_cuts({}, feature_map.enumerated_values)
    elif core.binarize is None:
        return SmoothModel.from_polynomial(extract_bernoulli_bayes(core), feature_map)
    else:
        bins = _create_binarisation_bins(core.binarize, feature_map)

    def compute_scores(matrix: FloatArray) -> FloatArray:
        rows = feature_map.space.schema.decode_rows(matrix)
        return core.predict_joint_log_proba(feature_map.model.transform(rows))

    column_indices = bins.column_indices[bins.group_indices]
    min_values = feature_map.min_values[column_indices]
    max_values = feature_map.max_values[column_indices]
    # The upper edge of a bin stays inside it when it is rounded down to a value that the column can hold.
    values = feature_map.round_down(np.clip(bins.upper_edges, min_values, max_values), column_indices)
    values = np.where(np.isnan(values) & ~feature_map.can_be_missing[column_indices], min_values, values)
    return _tabulate_scores(bins, values, feature_map.min_values, compute_scores)


def _translate_bins(core: AdditiveModel, space: TabularSpace) -> FeatureBins:
    """Return the bins of `core` on the encoded columns of `space`."""
    schema = space.schema
    model_bins = core.bins_
    matches_by_name = schema.has_column_names and core.schema_.has_column_names
    cuts = {}
    enumerated_values = {}
    for group_index, column_index in enumerate(model_bins.column_indices.tolist()):
        if matches_by_name:
            column_index = schema.column_names.index(core.schema_.column_names[column_index])
        first_ordered_bin = model_bins.first_ordered_bins[group_index]
        end_bin = model_bins.bin_offsets[group_index + 1]
        name = schema.display_names[column_index]
        if space.is_categorical[column_index]:
            categories = schema.categories.get(column_index) or schema.one_hot_groups[name]
            enumerated_values[column_index] = np.arange(len(categories), dtype=float)
        elif first_ordered_bin == end_bin:
            raise UnsupportedModelError(
                f"Column {name!r} is categorical in the model, but not in the threat.", column=name
            )
        else:
            cuts[column_index] = model_bins.upper_edges[first_ordered_bin : end_bin - 1]
    return FeatureBins.from_cuts(cuts, enumerated_values)


def _compute_interior_values(bins: FeatureBins) -> FloatArray:
    """Return the middle of each bin, which stays inside it when it is rounded to the column's precision."""
    edges = np.array([bins.lower_edges, bins.upper_edges])
    opposite_edges = np.where(np.isinf(edges[::-1]), 0, edges[::-1])
    substitute_edges = opposite_edges + np.sign(edges) * (np.abs(opposite_edges) + 1)
    return np.where(np.isinf(edges), substitute_edges, edges).mean(axis=0)


def _create_binarisation_bins(threshold: float, feature_map: FeatureMap) -> FeatureBins:
    """Return bins that are cut where any feature crosses `threshold`."""
    numeric_features = np.flatnonzero(~feature_map.find_enumerated_features())
    dtype = feature_map.array_dtype
    # NumPy compares an array with a Python number in the dtype of the array.
    threshold = float(dtype.type(threshold) if dtype.kind == "f" else threshold)
    crossing_values = find_crossings(
        feature_map, numeric_features, np.full(len(numeric_features), threshold)
    ).values
    source_columns = feature_map.source_columns[numeric_features]
    order = np.argsort(source_columns, kind="stable")
    column_indices, first_indices = np.unique(source_columns[order], return_index=True)
    values_by_column = zip(
        column_indices.tolist(), np.split(crossing_values[order], first_indices[1:]), strict=False
    )
    cuts = {column_index: np.unique(values) for column_index, values in values_by_column}
    return FeatureBins.from_cuts(cuts, feature_map.enumerated_values)


def _tabulate_scores(
    bins: FeatureBins,
    values: FloatArray,
    base_row: FloatArray,
    compute_scores: Callable[[FloatArray], FloatArray],
) -> PiecewiseModel:
    """Read the table of an additive model by changing one column of `base_row` at a time.

    Parameters
    ----------
    bins : FeatureBins
        The model is constant on each bin.
    values : ndarray of shape (bin_count,)
        A value inside each bin.
    base_row : ndarray of shape (column_count,)
        Any encoded row that the model accepts.
    compute_scores : callable
        Maps encoded rows to class scores.
    """
    column_indices = bins.column_indices[bins.group_indices]
    bias = compute_scores(base_row[None])[0]
    bin_scores = np.zeros((len(values), len(bias)))
    for batch in split_into_batches(len(values), len(base_row)):
        edited_rows = apply_single_moves(base_row[None], column_indices[batch], values[batch])
        bin_scores[batch] = compute_scores(edited_rows) - bias
    return PiecewiseModel.from_bin_scores(bins, bin_scores, bias)
