"""Columns divided into bins, such as quantile bins or the intervals between a forest's thresholds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

TAIL_BIN_WIDTH = 0.5  # in log-odds
TAIL_PSEUDOCOUNT = 3  # about the fewest benign rows in a bin


@dataclass
class FeatureBins:
    """The bins of several columns, numbered consecutively.

    The bins of one column form a *group*. Its unordered bins come first: the missing value, then any enumerated
    values. Its ordered bins follow: the intervals between the column's cuts.

    Parameters
    ----------
    column_indices : ndarray of shape (group_count,)
        The encoded column of each group.
    bin_offsets : ndarray of shape (group_count + 1,)
        The first bin of each group, and then the number of bins.
    first_ordered_bins : ndarray of shape (group_count,)
        The first ordered bin of each group, or the end of the group if it has none.
    lower_edges, upper_edges : ndarray of shape (bin_count,)
        The smallest and the largest value in each bin.
    """

    column_indices: IndexArray
    bin_offsets: IndexArray
    first_ordered_bins: IndexArray
    lower_edges: FloatArray
    upper_edges: FloatArray

    @classmethod
    def from_cuts(
        cls, cuts: Mapping[int, FloatArray], enumerated_values: Mapping[int, FloatArray]
    ) -> FeatureBins:
        """Create the bins from sorted values, which both mappings hold by column index.

        Parameters
        ----------
        cuts : mapping
            The boundaries of the ordered bins. A value equal to a cut is in the lower bin.
        enumerated_values : mapping
            The values of the columns that have one unordered bin for each value. It overrides `cuts`.
        """
        column_indices = sorted({*cuts, *enumerated_values})
        lower_edges = []
        upper_edges = []
        for column_index in column_indices:
            if column_index in enumerated_values:
                edges = np.concatenate([[np.nan], enumerated_values[column_index]])
                lower_edges.append(edges)
                upper_edges.append(edges)
            else:
                column_cuts = cuts[column_index]
                lower_edges.append(np.concatenate([[np.nan, -np.inf], np.nextafter(column_cuts, np.inf)]))
                upper_edges.append(np.concatenate([[np.nan], column_cuts, [np.inf]]))
        bin_offsets = np.cumsum([0, *map(len, upper_edges)])
        is_enumerated = np.isin(column_indices, list(enumerated_values))
        return cls(
            np.array(column_indices, int),
            bin_offsets,
            np.where(is_enumerated, bin_offsets[1:], bin_offsets[:-1] + 1),
            np.concatenate([np.zeros(0), *lower_edges]),
            np.concatenate([np.zeros(0), *upper_edges]),
        )

    @classmethod
    def from_quantiles(cls, X: FloatArray, is_categorical: BoolArray, bin_count: int) -> FeatureBins:
        """Create bins of about equal frequency. A very common value, such as 0, counts as only one bin.

        Parameters
        ----------
        X : ndarray of shape (row_count, column_count)
            Encoded rows.
        is_categorical : ndarray of shape (column_count,)
            The columns that get one bin for each category code.
        bin_count : int
            The target for each numeric column.
        """

        def assign_bins(column: FloatArray, values: FloatArray, counts: IndexArray) -> FloatArray:
            max_weight = max(counts.sum() - counts.max(initial=0), 1) / bin_count
            weights = np.minimum(counts, max_weight)
            return (np.cumsum(weights) - weights / 2) * bin_count // max(weights.sum(), 1e-9)

        return cls._from_assignment(X, is_categorical, bin_count, assign_bins)

    @classmethod
    def from_tail_quantiles(
        cls, X: FloatArray, is_categorical: BoolArray, is_benign: BoolArray, bin_count: int
    ) -> FeatureBins:
        """Create bins of equal width in the log-odds of the benign quantile, so that they are finest in the tails.

        With `from_quantiles`, a threshold at a low false-positive rate would lie inside the last bin.

        Parameters
        ----------
        X, is_categorical
            As for `from_quantiles`.
        is_benign : ndarray of shape (row_count,)
            The rows that define the quantiles.
        bin_count : int
            A column with at most this many distinct values gets one bin for each.
        """

        def assign_bins(column: FloatArray, values: FloatArray, counts: IndexArray) -> FloatArray:
            benign = np.sort(column[is_benign & ~np.isnan(column)])
            ranks = (np.searchsorted(benign, values) + np.searchsorted(benign, values, side="right")) / 2
            log_odds = np.log((ranks + TAIL_PSEUDOCOUNT) / (len(benign) - ranks + TAIL_PSEUDOCOUNT))
            return np.floor(log_odds / TAIL_BIN_WIDTH)

        return cls._from_assignment(X, is_categorical, bin_count, assign_bins)

    @classmethod
    def _from_assignment(
        cls,
        X: FloatArray,
        is_categorical: BoolArray,
        bin_count: int,
        assign_bins: Callable[[FloatArray, FloatArray, IndexArray], FloatArray],
    ) -> FeatureBins:
        """Cut midway between adjacent distinct values to which `assign_bins` gives different bins.

        Parameters
        ----------
        X, is_categorical, bin_count
            As for `from_tail_quantiles`.
        assign_bins : callable
            Maps a column, its sorted distinct values and their counts to a non-decreasing bin number for each value.
        """
        cuts = {}
        enumerated_values = {}
        for column_index, column in enumerate(X.T):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if is_categorical[column_index]:
                enumerated_values[column_index] = np.arange(values.max(initial=0) + 1)
                continue
            midpoints = values[:-1] / 2 + values[1:] / 2
            is_boundary = np.diff(assign_bins(column, values, counts)) > 0
            cuts[column_index] = midpoints[is_boundary | (len(values) <= bin_count)]
        return cls.from_cuts(cuts, enumerated_values)

    @property
    def group_indices(self) -> IndexArray:
        """The group of each bin."""
        return np.repeat(np.arange(len(self.column_indices)), np.diff(self.bin_offsets))

    def find_bin_indices(self, X: FloatArray) -> IndexArray:
        """Return the bin of each encoded row in each group, with shape (row_count, group_count)."""
        bin_indices = np.empty((len(X), len(self.column_indices)), np.int64)
        X = np.require(X, float, ["C", "W"])
        _search_bins(X, self.column_indices, self.bin_offsets, self.upper_edges, bin_indices)
        return bin_indices

    def encode_one_hot(self, bin_indices: IndexArray) -> sparse.csr_matrix:
        """Return the result of `find_bin_indices` as indicators of shape (row_count, bin_count)."""
        row_count, group_count = bin_indices.shape
        row_offsets = np.arange(row_count + 1) * group_count
        shape = (row_count, len(self.lower_edges))
        return sparse.csr_matrix((np.ones(bin_indices.size), bin_indices.ravel(), row_offsets), shape)

    @staticmethod
    def sum_bin_scores(bin_scores: FloatArray, bin_indices: IndexArray) -> FloatArray:
        """Return for each row the sum of `bin_scores`, of shape (bin_count, class_count), over its bins."""
        return np.column_stack(
            [class_scores[bin_indices].sum(axis=1) for class_scores in bin_scores.T.copy()]
        )

    def find_cheapest_values(
        self, space: TabularSpace, X: FloatArray, *, use_outer_bounds: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Find, for each row and bin, the nearest value in the bin that the attacker can write.

        Parameters
        ----------
        space : TabularSpace
            The feasible edits.
        X : ndarray of shape (row_count, column_count)
            Encoded rows.
        use_outer_bounds : bool, default False
            Whether derived columns range freely, as a proof requires.

        Returns
        -------
        values, costs : ndarray of shape (row_count, bin_count)
            The cost is 0 in the row's own bins, and infinite in unreachable ones.
        """
        if use_outer_bounds:
            lower_bounds, upper_bounds, is_nullable = space.compute_relaxed_bounds(X)
        else:
            lower_bounds, upper_bounds = space.compute_reachable_bounds(X)
            is_nullable = space.compute_nullable_mask(X)
        bin_columns = self.column_indices[self.group_indices]
        original_values = X[:, bin_columns]
        min_values = np.maximum(
            lower_bounds[:, bin_columns], space.round_values(self.lower_edges, True, bin_columns)
        )
        max_values = np.minimum(
            upper_bounds[:, bin_columns], space.round_values(self.upper_edges, False, bin_columns)
        )
        values = np.fmin(np.fmax(original_values, min_values), max_values)
        is_reachable = min_values <= max_values

        missing_bins = self.bin_offsets[:-1]
        values[:, missing_bins] = np.nan
        is_reachable[:, missing_bins] = is_nullable[:, self.column_indices]
        costs = np.where(
            is_reachable, space.compute_column_costs(original_values, values, bin_columns), np.inf
        )

        row_indices = np.arange(len(X))[:, None]
        original_bins = self.find_bin_indices(X)
        values[row_indices, original_bins] = X[:, self.column_indices]
        costs[row_indices, original_bins] = 0
        return values, costs


@compile_kernel
def _search_bins(
    X: FloatArray,
    column_indices: IndexArray,
    bin_offsets: IndexArray,
    upper_edges: FloatArray,
    bin_indices: IndexArray,
) -> None:
    """Fill `bin_indices` by binary search in each group."""
    for row_index in range(len(X)):
        for group_index in range(len(column_indices)):
            value = X[row_index, column_indices[group_index]]
            missing_bin = bin_offsets[group_index]
            first_bin = missing_bin + 1
            last_bin = bin_offsets[group_index + 1] - 1
            while first_bin < last_bin:
                middle_bin = (first_bin + last_bin) // 2
                if value <= upper_edges[middle_bin]:
                    last_bin = middle_bin
                else:
                    first_bin = middle_bin + 1
            bin_indices[row_index, group_index] = missing_bin if np.isnan(value) else last_bin
