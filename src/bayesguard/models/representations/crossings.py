"""Inverts monotone preprocessing: finds the column value at which a feature crosses a threshold.

The search runs over the floats themselves and through the real pipeline, so its result has no rounding error.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesguard.models.representations.features import FeatureMap
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

MAX_CUT_MAGNITUDE = 1e300
# A call to the pipeline costs as much as thousands of cells, so small problems evaluate many probes in each call.
CELLS_PER_CALL = 20_000
MAX_PROBE_COUNT = 63
# The first probes, as distances in floats from the affine estimate. They are taken from the front.
INITIAL_PROBE_OFFSETS = np.array([0, 1, -16, 16, -(2**10), 2**10, -(2**30), 2**30])


class Crossings(NamedTuple):
    """For each threshold, the last column value before the crossing, and whether the feature is above it there."""

    values: FloatArray
    starts_above: BoolArray


def find_crossings(feature_map: FeatureMap, feature_indices: IndexArray, thresholds: FloatArray) -> Crossings:
    """Find where monotone features cross their thresholds, by a k-ary search on all of them at once.

    Parameters
    ----------
    feature_map : FeatureMap
        Computes the features, and gives the range of each column.
    feature_indices, thresholds : ndarray of shape (threshold_count,)
        The pairs to search. If a feature does not cross within the range, the value is the upper end of the range.
    """
    if feature_map.is_identity or not len(feature_indices):
        return Crossings(thresholds.copy(), np.zeros(len(feature_indices), bool))
    column_indices = feature_map.source_columns[feature_indices]
    # Thresholds on different columns share a row of the pipeline's input.
    row_indices = _number_occurrences(column_indices)
    row_count = row_indices.max() + 1
    probe_count = int(
        np.clip(CELLS_PER_CALL // (row_count * len(feature_map.source_columns)), 1, MAX_PROBE_COUNT)
    )

    def is_above(ranks: IndexArray) -> BoolArray:
        probe_rows = row_indices + row_count * np.arange(len(ranks))[:, None]
        matrix = np.tile(feature_map.min_values, (row_count * len(ranks), 1))
        matrix[probe_rows, column_indices] = feature_map.round_down(_convert_to_floats(ranks), column_indices)
        values = feature_map.compute_features(matrix)[probe_rows, feature_indices]
        return np.where(np.isnan(values), 0, values) > thresholds  # NaN here is an implicit zero

    lower_ranks = _convert_to_ranks(feature_map.min_values[column_indices])
    upper_ranks = _convert_to_ranks(feature_map.max_values[column_indices])
    starts_above, ends_above = is_above(np.array([lower_ranks, upper_ranks]))
    lower_ranks = np.where(starts_above == ends_above, upper_ranks, lower_ranks)
    probes = _create_initial_probes(feature_map, feature_indices, thresholds, probe_count)
    threshold_indices = np.arange(len(thresholds))
    while (is_open := lower_ranks + 1 < upper_ranks).any():
        probes = np.clip(probes, lower_ranks, upper_ranks)
        before_counts = np.logical_and.accumulate(is_above(probes) == starts_above).sum(axis=0)
        brackets = np.vstack([lower_ranks, probes, upper_ranks])
        value_before = _convert_to_floats(brackets[before_counts, threshold_indices])
        value_after = _convert_to_floats(brackets[before_counts + 1, threshold_indices])
        # All floats that round down to the same value of the column lie on the same side.
        last_before = (
            _convert_to_ranks(feature_map.round_up(np.nextafter(value_before, np.inf), column_indices)) - 1
        )
        first_after = _convert_to_ranks(feature_map.round_down(value_after, column_indices))
        lower_ranks = np.where(is_open, last_before, lower_ranks)
        upper_ranks = np.where(is_open, first_after, upper_ranks)
        # Dividing first avoids an overflow of int64.
        strides = np.maximum(upper_ranks // (probe_count + 1) - lower_ranks // (probe_count + 1), 1)
        probes = lower_ranks + strides * np.arange(1, probe_count + 1)[:, None]
    return Crossings(_convert_to_floats(lower_ranks), starts_above)


def _create_initial_probes(
    feature_map: FeatureMap, feature_indices: IndexArray, thresholds: FloatArray, probe_count: int
) -> IndexArray:
    """Return ascending ranks around the crossing that each feature's affine trace predicts."""
    traces = feature_map.traces
    with np.errstate(all="ignore"):
        estimates = (thresholds - traces["offset"][feature_indices]) / traces["scale"][feature_indices]
    estimates = np.clip(np.nan_to_num(estimates), -MAX_CUT_MAGNITUDE, MAX_CUT_MAGNITUDE)
    return _convert_to_ranks(estimates) + np.sort(INITIAL_PROBE_OFFSETS[: probe_count + 1])[:, None]


def _number_occurrences(values: IndexArray) -> IndexArray:
    """Return for each entry how many earlier entries are equal to it."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), int)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts


def _convert_to_ranks(values: FloatArray) -> IndexArray:
    """Return integers in the order of the floats, such that adjacent floats differ by 1."""
    return _reverse_negative_order(np.ascontiguousarray(values).view(np.int64))


def _convert_to_floats(ranks: IndexArray) -> FloatArray:
    return _reverse_negative_order(ranks).view(float)


def _reverse_negative_order(bits: IndexArray) -> IndexArray:
    """Convert between sign-and-magnitude and two's complement. The map is its own inverse."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
