"""The tests of a tree ensemble, restated on bins of the user's own columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.representations.crossings import MAX_CUT_MAGNITUDE, find_crossings
from bayesguard.models.representations.features import FeatureMap
from bayesguard.models.representations.trees import TreeEnsemble
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

ZERO_RANGE = (float(np.nextafter(0, -1)), 0.0)  # in the convention of `TreeEnsemble.missing_range`


class BinSplits(NamedTuple):
    """Tests on bins. `TreeArrays` documents the fields that it shares with this class."""

    bins: FeatureBins
    is_flipped: BoolArray  # for each split, whether side 0 is the right child
    split_offsets: IndexArray
    split_groups: IndexArray
    cut_bins: IndexArray
    side_offsets: IndexArray
    unordered_sides: NDArray[np.uint8]


@dataclass
class ReorderedBins(FeatureBins):
    """Bins in which some intervals are unordered, because the model reads their values as missing.

    Each such interval is emptied, and a copy joins the unordered bins of its group.

    Parameters
    ----------
    original : FeatureBins
        The bins before that change.
    new_indices : ndarray
        The new index of each bin of `original`.
    """

    original: FeatureBins
    new_indices: IndexArray

    @classmethod
    def from_bins(cls, bins: FeatureBins, moved_bins: IndexArray) -> ReorderedBins:
        """Return `bins` with the ordered bins at the ascending indices `moved_bins` made unordered."""
        group_indices = bins.group_indices[moved_bins]
        insertion_indices = bins.first_ordered_bins[group_indices]
        old_indices = np.arange(len(bins.lower_edges))
        new_indices = old_indices + np.searchsorted(insertion_indices, old_indices, side="right")
        new_indices[moved_bins] = insertion_indices + np.arange(len(moved_bins))
        emptied_lower_edges = bins.lower_edges.copy()
        emptied_lower_edges[moved_bins] = np.nan
        added_counts = np.append(0, np.bincount(group_indices, minlength=len(bins.column_indices)).cumsum())
        return cls(
            column_indices=bins.column_indices,
            bin_offsets=bins.bin_offsets + added_counts,
            first_ordered_bins=bins.first_ordered_bins + added_counts[1:],
            lower_edges=np.insert(emptied_lower_edges, insertion_indices, bins.lower_edges[moved_bins]),
            upper_edges=np.insert(bins.upper_edges, insertion_indices, bins.upper_edges[moved_bins]),
            original=bins,
            new_indices=new_indices,
        )

    def find_bin_indices(self, X: FloatArray) -> IndexArray:
        return self.new_indices[self.original.find_bin_indices(X)]


def translate_splits(trees: TreeEnsemble, node_indices: IndexArray, feature_map: FeatureMap) -> BinSplits:
    """Restate tests on features as tests on bins of the encoded columns.

    Parameters
    ----------
    trees : TreeEnsemble
        The model.
    node_indices : ndarray of shape (split_count,)
        One node for each distinct test, sorted by the source column of its feature.
    feature_map : FeatureMap
        The columns with categorical splits are added to its `enumerated_values`.
    """
    feature_indices = trees.feature_indices[node_indices]
    thresholds = trees.thresholds[node_indices]
    split_columns = feature_map.source_columns[feature_indices]
    is_categorical = np.isin(node_indices, list(trees.category_splits))
    for column_index in np.unique(split_columns[is_categorical]).tolist():
        feature_map.enumerate_column(column_index, "A categorical split")
    enumerated_values = {
        column_index: values
        for column_index, values in feature_map.enumerated_values.items()
        if column_index in split_columns
    }

    is_numeric = ~np.isin(split_columns, list(enumerated_values))
    feature_map.check_thresholds_in_range(feature_indices[is_numeric], thresholds[is_numeric])
    crossings = find_crossings(feature_map, feature_indices[is_numeric], thresholds[is_numeric])
    cut_values = thresholds.copy()
    cut_values[is_numeric] = crossings.values
    cut_values = np.clip(cut_values, -MAX_CUT_MAGNITUDE, MAX_CUT_MAGNITUDE)
    is_flipped = np.zeros(len(node_indices), bool)
    is_flipped[is_numeric] = crossings.starts_above

    column_indices, first_splits = np.unique(split_columns, return_index=True)
    split_offsets = np.append(first_splits, len(node_indices))
    numeric_splits = {
        column_index: slice(split_offsets[group_index], split_offsets[group_index + 1])
        for group_index, column_index in enumerate(column_indices.tolist())
        if column_index not in enumerated_values
    }
    cuts = {column_index: np.unique(cut_values[splits]) for column_index, splits in numeric_splits.items()}
    numeric_features = np.unique(feature_indices[is_numeric])
    bins, unordered_values = _create_bins(trees, feature_map, numeric_features, cuts, enumerated_values)

    split_groups = np.searchsorted(column_indices, split_columns)
    cut_bins = bins.first_ordered_bins[split_groups]
    for splits in numeric_splits.values():
        group_index = split_groups[splits.start]
        upper_edges = bins.upper_edges[
            bins.first_ordered_bins[group_index] : bins.bin_offsets[group_index + 1]
        ]
        cut_bins[splits] += np.searchsorted(upper_edges, cut_values[splits])

    unordered_counts = (bins.first_ordered_bins - bins.bin_offsets[:-1])[split_groups]
    side_offsets = np.cumsum(unordered_counts) - unordered_counts
    goes_left = _route_unordered_bins(trees, node_indices, feature_map, unordered_values, unordered_counts)
    unordered_sides = (goes_left == is_flipped.repeat(unordered_counts)).astype(np.uint8)
    return BinSplits(bins, is_flipped, split_offsets, split_groups, cut_bins, side_offsets, unordered_sides)


def _route_unordered_bins(
    trees: TreeEnsemble,
    node_indices: IndexArray,
    feature_map: FeatureMap,
    unordered_values: dict[int, FloatArray],
    unordered_counts: IndexArray,
) -> BoolArray:
    """Return whether each unordered bin goes left, concatenated over the splits at `node_indices`.

    Parameters
    ----------
    unordered_values : dict
        By column index, a value from each unordered bin after that of the missing value.
    unordered_counts : ndarray of shape (split_count,)
        The number of unordered bins in the group of each split.
    """
    feature_indices = trees.feature_indices[node_indices]
    offsets = np.cumsum(unordered_counts) - unordered_counts
    missing_features = feature_map.compute_missing_features()[feature_indices]  # an imputer makes them finite
    goes_left = np.zeros(unordered_counts.sum(), bool)
    goes_left[offsets] = np.where(
        np.isnan(missing_features),
        trees.missing_goes_left[node_indices],
        missing_features <= trees.thresholds[node_indices],
    )
    unordered_features = feature_map.evaluate_columns(unordered_values)
    for split_index in np.flatnonzero((unordered_counts > 1) | (trees.missing_range is not None)):
        bin_count = unordered_counts[split_index]
        offset = offsets[split_index]
        values = np.append(
            missing_features[split_index], unordered_features[: bin_count - 1, feature_indices[split_index]]
        )
        goes_left[offset : offset + bin_count] = trees.compute_left_mask(node_indices[split_index], values)
    return goes_left


def _create_bins(
    trees: TreeEnsemble,
    feature_map: FeatureMap,
    numeric_features: IndexArray,
    cuts: dict[int, FloatArray],
    enumerated_values: dict[int, FloatArray],
) -> tuple[FeatureBins, dict[int, FloatArray]]:
    """Return the bins, and by column index a value from each unordered bin after that of the missing value.

    Where the model reads a range of numbers as missing, that range is cut out and made unordered.

    Parameters
    ----------
    numeric_features : ndarray
        The distinct features with splits, other than those of enumerated columns.
    cuts, enumerated_values : dict
        As for `FeatureBins.from_cuts`.
    """
    zero_bounds = ZERO_RANGE if feature_map.zeros_are_missing else ()
    missing_bounds = [*(trees.missing_range or ()), *zero_bounds]
    if not missing_bounds or not len(numeric_features):
        return FeatureBins.from_cuts(cuts, enumerated_values), enumerated_values

    feature_indices = numeric_features.repeat(len(missing_bounds))
    crossings = find_crossings(feature_map, feature_indices, np.tile(missing_bounds, len(numeric_features)))
    source_columns = feature_map.source_columns[feature_indices]
    cuts = dict(cuts)
    samples = {}
    for column_index in np.unique(source_columns).tolist():
        # A sparse column's own 0 is omitted, but a value that underflows to 0 in a scaler is stored.
        added_cuts = [*crossings.values[source_columns == column_index], *zero_bounds]
        cuts[column_index] = np.union1d(cuts[column_index], added_cuts)
        # No missing range ends inside an interval now, so one value shows whether the whole interval is missing.
        upper_edges = np.append(cuts[column_index], np.inf)
        upper_edges = np.clip(
            upper_edges, feature_map.min_values[column_index], feature_map.max_values[column_index]
        )
        samples[column_index] = feature_map.round_down(upper_edges, column_index)
    bins = FeatureBins.from_cuts(cuts, enumerated_values)

    sample_features = feature_map.evaluate_columns(samples)
    moved_bins = []
    unordered_values = dict(enumerated_values)
    for column_index, sample in samples.items():
        group_index = np.searchsorted(bins.column_indices, column_index)
        bin_indices = bins.first_ordered_bins[group_index] + np.arange(len(sample))
        column_features = sample_features[: len(sample), feature_indices[source_columns == column_index]]
        is_missing = trees.compute_missing_mask(column_features).any(axis=1)
        is_missing &= (bins.lower_edges[bin_indices] <= sample) & (sample <= bins.upper_edges[bin_indices])
        moved_bins.append(bin_indices[is_missing])
        if is_missing.any():
            unordered_values[column_index] = sample[is_missing]
    return ReorderedBins.from_bins(bins, np.concatenate(moved_bins)), unordered_values
