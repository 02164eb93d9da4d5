"""Enumeration of the rows that the attacker can write, for threats that allow few enough."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import concatenate_ranges
from bayesguard.utils.typing import FloatArray, IndexArray

MAX_COUNTED_NEIGHBOURS = 1e18  # a count beyond this is not refined


class Neighbours(NamedTuple):
    """Edited rows, each with the index of its original row and its cost."""

    row_indices: IndexArray
    X_adv: FloatArray
    costs: FloatArray


class NeighbourEdits(NamedTuple):
    """Edited rows as changed cells. `column_indices` and `values` have shape (neighbour_count, cell_count)."""

    row_indices: IndexArray
    column_indices: IndexArray
    values: FloatArray
    costs: FloatArray


def count_neighbours(space: TabularSpace, X: FloatArray) -> tuple[FloatArray, int]:
    """Bound the number of rows that the attacker can make of each row.

    Parameters
    ----------
    space : TabularSpace
        The resolved threat.
    X : ndarray of shape (row_count, column_count)
        Encoded rows.

    Returns
    -------
    neighbour_counts : ndarray of shape (row_count,)
        An upper bound; inf if a real-valued column can change.
    max_change_count : int
        An upper bound on the number of columns that can change together.
    """
    X = X[:, space.is_mutable]
    space = space.select_mutable_columns()
    value_counts = _count_other_values(space, X)
    max_change_count = _bound_change_count(space, X)
    neighbour_counts = np.zeros(len(X))
    with np.errstate(all="ignore"):
        # prefix_counts[:, j] counts the combinations of the changes so far that use only columns before j.
        prefix_counts = np.ones_like(value_counts)
        for _ in range(max_change_count):
            is_extendable = (value_counts > 0) & (prefix_counts > 0)  # avoids 0 * inf
            cumulative_counts = np.cumsum(np.where(is_extendable, prefix_counts * value_counts, 0), axis=1)
            new_counts = cumulative_counts[:, -1]
            neighbour_counts += new_counts
            if not new_counts[neighbour_counts < MAX_COUNTED_NEIGHBOURS].any():
                break
            prefix_counts = np.pad(cumulative_counts[:, :-1], ((0, 0), (1, 0)))
    return neighbour_counts, max_change_count


def enumerate_neighbours(space: TabularSpace, X: FloatArray, change_count: int) -> Neighbours:
    """Return every feasible row in which the attacker changes exactly `change_count` columns of a row of `X`."""
    edits = enumerate_neighbour_edits(space, X, change_count)
    X_adv = write_edits(X[edits.row_indices], edits.column_indices, edits.values)
    return Neighbours(edits.row_indices, X_adv, edits.costs)


def enumerate_neighbour_edits(space: TabularSpace, X: FloatArray, change_count: int) -> NeighbourEdits:
    """Return the result of `enumerate_neighbours` as changed cells, followed by the derived columns' cells."""
    rows, mutable_columns, values = _enumerate_single_moves(
        space.select_mutable_columns(), X[:, space.is_mutable]
    )
    columns = np.flatnonzero(space.is_mutable)[mutable_columns]
    move_costs = space.compute_column_costs(X[rows, columns], values, columns)
    # The moves are sorted by cell, so those that can follow a move form a range: the later columns of its row.
    cells = rows * X.shape[1] + columns
    successor_starts = np.searchsorted(cells, cells, side="right")
    successor_counts = np.searchsorted(rows, rows, side="right") - successor_starts

    combinations = np.arange(len(rows))[:, None]
    costs = move_costs
    for _ in range(change_count - 1):
        last_moves = combinations[:, -1]
        parents, next_moves = concatenate_ranges(successor_starts[last_moves], successor_counts[last_moves])
        costs = space.norm.aggregate_costs(np.array([costs[parents], move_costs[next_moves]]), axis=0)
        is_affordable = costs <= space.cost_limit
        combinations = np.column_stack([combinations[parents], next_moves])[is_affordable]
        costs = costs[is_affordable]
    edits = NeighbourEdits(rows[combinations[:, 0]], columns[combinations], values[combinations], costs)
    return _apply_relations(space, X, edits) if space.relations else edits


def write_edits(X: FloatArray, column_indices: IndexArray, values: FloatArray) -> FloatArray:
    """Write `values` into `X` in place, and return `X`.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        Encoded rows.
    column_indices, values : ndarray of shape (row_count, cell_count)
        The cells of each row to overwrite, and their new values.
    """
    np.put_along_axis(X, column_indices, values, axis=1)
    return X


def apply_single_moves(row: FloatArray, column_indices: IndexArray, values: FloatArray) -> FloatArray:
    """Return one copy of `row` for each move, with that move applied.

    Parameters
    ----------
    row : ndarray of shape (1, column_count)
        One encoded row.
    column_indices, values : ndarray of shape (move_count,)
        The column and the new value of each move.
    """
    return write_edits(row.repeat(len(column_indices), 0), column_indices[:, None], values[:, None])


def _apply_relations(space: TabularSpace, X: FloatArray, edits: NeighbourEdits) -> NeighbourEdits:
    """Append the derived columns to each edit, and drop the edits that violate a relation."""
    originals = X[edits.row_indices]
    X_adv = space.apply_relations(
        originals, write_edits(originals.copy(), edits.column_indices, edits.values)
    )
    derived_indices = np.tile(np.flatnonzero(space.is_derived), (len(X_adv), 1))
    column_indices = np.hstack([edits.column_indices, derived_indices])
    values = np.take_along_axis(X_adv, column_indices, axis=1)
    is_feasible = space.compute_feasible_mask(originals, X_adv)
    return NeighbourEdits(
        edits.row_indices[is_feasible],
        column_indices[is_feasible],
        values[is_feasible],
        edits.costs[is_feasible],
    )


def _count_other_values(space: TabularSpace, X: FloatArray) -> FloatArray:
    """Return how many values other than its own each cell can take, counting the missing value."""
    low, high = space.compute_reachable_bounds(X)
    includes_own_value = (low <= X) & (high >= X) & (~space.is_integer | (X % 1 == 0))
    is_finite_set = space.is_integer | (low == high)
    counts = np.where(is_finite_set, high - low + 1 - includes_own_value, np.inf)
    return np.where(low <= high, counts, 0) + space.compute_nullable_mask(X)


def _bound_change_count(space: TabularSpace, X: FloatArray) -> int:
    """Return how many columns fit in the budget if each has its cheapest possible change."""
    # From a fraction, the next integer is less than one unit away.
    has_unit_steps = space.is_integer & ~(np.floor(X) < X).any(axis=0)
    min_costs = np.minimum(space.switch_cost, space.fixed_cost + space.unit_cost * has_unit_steps)
    min_costs = np.sort(np.where(space.is_categorical, space.switch_cost, min_costs)[space.is_mutable])
    norm = space.norm
    if not norm.is_additive:
        return int((min_costs <= space.cost_limit).sum())
    return int((np.cumsum(norm.to_additive(min_costs)) <= norm.to_additive(space.cost_limit)).sum())


def _enumerate_single_moves(space: TabularSpace, X: FloatArray) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Return the row index, column index and new value of every change of one cell, sorted in that order."""
    low, high = space.compute_reachable_bounds(X)
    low = low.ravel()
    high = high.ravel()
    value_counts = np.where(low <= high, high - low + 1, 0).astype(int)
    move_counts = value_counts + space.compute_nullable_mask(X).ravel()
    cells, offsets = concatenate_ranges(np.zeros(len(move_counts), int), move_counts)
    values = np.where(offsets < value_counts[cells], low[cells] + offsets, np.nan)
    is_change = values != X.ravel()[cells]
    row_indices, column_indices = np.divmod(cells[is_change], max(X.shape[1], 1))
    return row_indices, column_indices, values[is_change]
