"""The ABC posterior for every summary at once, as sums over the nearby draws of a reference table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesguard.defences.abacra.reference_table import NO_ORIGIN, ReferenceTable
from bayesguard.defences.abacra.summaries import Summary
from bayesguard.simulation.attacker import Attacker
from bayesguard.simulation.candidates import CandidateSet
from bayesguard.simulation.simulator import LevelPredictor
from bayesguard.utils.typing import Array, FloatArray, IndexArray

KERNEL_DECAY = 0.3  # the weight of a draw at distance 1, if there is no tolerance
MAX_DECAY_DIGITS = 12  # per unit of distance, in the kernel that selects the nearest draws
MAX_TOTAL_DECAY_DIGITS = 290  # over the whole grid, so that this kernel does not underflow


@dataclass
class PosteriorCalculator:
    """Converts a reference table into posterior probabilities.

    Parameters
    ----------
    summary : Summary
        Defines the grid and its distance.
    origin_probabilities : ndarray of shape (origin_count, class_count)
        p(y | x) for each clean row that the table refers to.
    tolerance : int or None
        The largest accepted distance. None weights every draw by its distance.
    """

    summary: Summary
    origin_probabilities: FloatArray
    tolerance: int | None

    def compute_table(self, reference_table: ReferenceTable, component_weights: FloatArray) -> FloatArray:
        """Return one row per summary index: the probability of each class, followed by that of an edit."""
        origin_indices = reference_table.origin_indices
        one_hot_classes = np.eye(self.origin_probabilities.shape[1])[reference_table.class_indices]
        is_observed = origin_indices[:, None] == NO_ORIGIN
        class_probabilities = np.where(
            is_observed, one_hot_classes, self.origin_probabilities[origin_indices]
        )
        probabilities = np.column_stack([class_probabilities, reference_table.edit_probabilities])
        values = probabilities * reference_table.compute_draw_weights(component_weights)[:, None]
        sums = sum_accepted_values(self.summary, reference_table.summary_indices, values, self.tolerance)
        return sums / sums[:, :-1].sum(axis=1, keepdims=True)

    def build_level_predictor(
        self,
        reference_table: ReferenceTable,
        attacker: Attacker,
        get_summary_indices: Callable[[], IndexArray] | None = None,
    ) -> LevelPredictor:
        """Return the defence that an attacker of each level assumes: one that expects only the lower levels.

        Parameters
        ----------
        reference_table : ReferenceTable
            Must contain the draws of all levels below those that the predictor is called with.
        attacker : Attacker
            Its prior weights are used, whatever updates have been made.
        get_summary_indices : callable, optional
            Returns the cached summary indices of the candidates, if the predictor always gets the same ones.
        """
        levels = np.array([component.level for component in attacker.components])
        prior_weights = attacker.weights
        no_attack_weight = prior_weights[0]

        @cache
        def compute_level_table(level: int) -> FloatArray:
            lower_weights = (prior_weights + 1e-12) * ((levels > 0) & (levels < level))
            attack_weights = lower_weights[1:] / lower_weights.sum() * (1 - no_attack_weight)
            return self.compute_table(reference_table, np.append(no_attack_weight, attack_weights))

        def predict_probabilities(candidates: CandidateSet, level: int) -> FloatArray:
            if get_summary_indices is None:
                summary_indices = candidates.map_rows(self.summary.compute_indices)
            else:
                summary_indices = get_summary_indices()
            return compute_level_table(level)[summary_indices, :-1]

        return predict_probabilities


def sum_accepted_values(
    summary: Summary, summary_indices: IndexArray, values: FloatArray, tolerance: int | None
) -> FloatArray:
    """Return, for each index of the grid, the sum of the values of the draws that ABC accepts there.

    Parameters
    ----------
    summary : Summary
        Defines the grid and its distance.
    summary_indices : ndarray of shape (draw_count,)
        The summary of each draw.
    values : ndarray of shape (draw_count, channel_count)
        The channels are summed separately.
    tolerance : int or None
        The largest accepted distance. An index with no draw within it takes the nearest draws, on an arbitrary
        scale. With None, every draw counts, weighted by `KERNEL_DECAY` to the power of its distance.

    Returns
    -------
    ndarray of shape (grid_size, channel_count)
    """
    distance_matrices = summary.distance_matrices
    grid_size = int(np.prod([len(matrix) for matrix in distance_matrices]))
    grid = np.array([np.bincount(summary_indices, channel, grid_size) for channel in values.T], float)
    if tolerance is None:
        return _smooth_grid(grid, distance_matrices, KERNEL_DECAY).T
    max_distance = sum(matrix.max() for matrix in distance_matrices)
    sums = _sum_within_radius(grid, distance_matrices, min(tolerance, max_distance))
    is_empty = ~sums.any(axis=0)
    if is_empty.any():
        decay = 10 ** -min(MAX_DECAY_DIGITS, MAX_TOTAL_DECAY_DIGITS / max_distance)
        sums[:, is_empty] = _smooth_grid(grid, distance_matrices, decay)[:, is_empty]
    return sums.T


def _sum_within_radius(grid: FloatArray, distance_matrices: Sequence[IndexArray], radius: int) -> FloatArray:
    """Sum the grid's cells within `radius` of each cell, by dynamic programming over the axes."""
    # sums_by_distance[d] sums the cells at exactly distance d along the axes processed so far.
    sums_by_distance = [grid, *[np.zeros(grid.shape)] * radius]
    for matrix in distance_matrices:
        previous_sums = sums_by_distance
        sums_by_distance = []
        for distance in range(radius + 1):
            total = np.zeros(grid.shape)
            for axis_distance in range(min(matrix.max(), distance) + 1):
                total += _apply_axis_kernel(previous_sums[distance - axis_distance], matrix == axis_distance)
            sums_by_distance.append(total)
    return np.sum(sums_by_distance, axis=0)


def _smooth_grid(grid: FloatArray, distance_matrices: Sequence[IndexArray], decay: float) -> FloatArray:
    """Sum all cells of the grid for each cell, weighted by `decay` to the power of their distance."""
    for matrix in distance_matrices:
        grid = _apply_axis_kernel(grid, decay**matrix)
    return grid


def _apply_axis_kernel(grid: FloatArray, kernel: Array) -> FloatArray:
    """Apply `kernel` to the first grid axis and move that axis last, so that one call per axis restores the order.

    `grid` has shape (channel_count, grid_size).
    """
    rotated_grid = grid.reshape(len(grid), len(kernel), -1).transpose(0, 2, 1)
    return (rotated_grid @ kernel.astype(float)).reshape(grid.shape)
