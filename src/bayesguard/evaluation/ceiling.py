"""An upper bound on the accuracy of any classifier under attack on the given rows.

Two rows of different classes are confusable if the attacker can make them equal. Any classifier then misclassifies
one of the two, so its number of errors is at least the size of a maximum matching of confusable pairs.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from bayesguard.data.rows import take_rows
from bayesguard.data.schema import compute_changed_mask
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import select_spaced_indices, split_into_batches
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray, Rows

# Limits for each class. With fewer rows the bound is looser, and still valid.
MAX_ROW_COUNT = 3_000
MAX_CELL_COUNT = 10**7
MAX_PAIRS_PER_BATCH = 500_000


def compute_accuracy_ceiling(
    space: ThreatSpace, X: Rows, class_indices: IndexArray, success_matrix: BoolArray
) -> float | None:
    """Return the upper bound, or None unless the rows are a table that contains both of two classes.

    Parameters
    ----------
    space : ThreatSpace
    X : table or texts
        The user's rows.
    class_indices : ndarray of shape (row_count,)
        True class of each row.
    success_matrix : ndarray of shape (class_count, class_count)
        Whether a true class (row) and a predicted class (column) are a successful evasion.
    """
    if len(success_matrix) != 2 or not isinstance(space, TabularSpace):
        return None
    source_class = int(success_matrix[1, 0])  # a class that attacks
    both_attack = bool(success_matrix[0, 1] and success_matrix[1, 0])
    source_indices = np.flatnonzero(class_indices == source_class)
    target_indices = np.flatnonzero(class_indices == 1 - source_class)
    if not len(source_indices) or not len(target_indices):
        return None
    X_source = _encode_sample(space, X, source_indices)
    X_target = _encode_sample(space, X, target_indices)

    pair_batches = []
    for batch in split_into_batches(len(X_source), len(X_target), MAX_PAIRS_PER_BATCH):
        pairs = np.array([batch.repeat(len(X_target)), np.tile(np.arange(len(X_target)), len(batch))])
        pairs = _select_close_pairs(space, X_source, X_target, pairs, both_attack)
        pair_batches.append(_select_confusable_pairs(space, X_source, X_target, pairs, both_attack))
    sources, targets = np.concatenate(pair_batches, axis=1)
    graph = sparse.csr_matrix(
        (np.ones(len(sources), bool), (sources, targets)), (len(X_source), len(X_target))
    )
    min_error_count = (maximum_bipartite_matching(graph) >= 0).sum()
    return float(1 - min_error_count / len(class_indices))


def _encode_sample(space: TabularSpace, X: Rows, row_indices: IndexArray) -> FloatArray:
    """Encode an evenly spaced sample of these rows, within `MAX_ROW_COUNT` and `MAX_CELL_COUNT`."""
    sample_size = min(MAX_ROW_COUNT, MAX_CELL_COUNT // space.column_count)
    return space.encode_rows(take_rows(X, row_indices[select_spaced_indices(len(row_indices), sample_size)]))


def _select_close_pairs(
    space: TabularSpace, X_source: FloatArray, X_target: FloatArray, pairs: IndexArray, both_attack: bool
) -> IndexArray:
    """Return the pairs whose distance is within the attackers' total budget, discarding others column by column.

    Parameters
    ----------
    space : TabularSpace
    X_source, X_target : ndarray
        Encoded rows of an attacking class, and of the other class.
    pairs : ndarray of shape (2, pair_count)
        Row indices into `X_source` and `X_target`.
    both_attack : bool
        Whether the rows of `X_target` can be edited too, which doubles the total budget.
    """
    can_change = space.is_mutable | space.is_derived
    variability = compute_changed_mask(X_target, X_target[:1]).mean(axis=0)
    total_costs: FloatArray = np.zeros(pairs.shape[1])
    # Frozen columns and columns with varied values come first, since they discard the most pairs.
    for j in np.lexsort((-variability, can_change)):
        source_values = X_source[pairs[0], j]
        target_values = X_target[pairs[1], j]
        if can_change[j]:
            column_costs = space.compute_column_costs(source_values, target_values, j)
        else:
            column_costs = np.where(compute_changed_mask(source_values, target_values), np.inf, 0)
        total_costs = space.norm.accumulate_costs(total_costs, column_costs)
        is_close = total_costs <= space.cost_limit * (1 + both_attack)
        pairs = pairs[:, is_close]
        total_costs = total_costs[is_close]
    return pairs


def _select_confusable_pairs(
    space: TabularSpace, X_source: FloatArray, X_target: FloatArray, pairs: IndexArray, both_attack: bool
) -> IndexArray:
    """Return the pairs for which a row is found that both can reach. See `_select_close_pairs`."""
    selected = [pairs[:, :0]]
    for batch in split_into_batches(pairs.shape[1], space.column_count):
        sources = X_source[pairs[0, batch]]
        targets = X_target[pairs[1, batch]]
        is_confusable = space.compute_feasible_mask(sources, targets)
        if both_attack:
            column_order = np.broadcast_to(np.arange(space.column_count), sources.shape)
            furthest = space.project_rows(sources, space.truncate_to_budget(sources, targets, column_order))
            for common in (sources, (sources + targets) / 2, furthest):
                is_confusable |= space.compute_feasible_mask(sources, common) & space.compute_feasible_mask(
                    targets, common
                )
        selected.append(pairs[:, batch[is_confusable]])
    return np.concatenate(selected, axis=1)
