"""The candidate rows of the tabular search. A *move* writes one value in one column."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesguard.data.schema import compute_changed_mask
from bayesguard.threat.tabular.moves import apply_single_moves, write_edits
from bayesguard.threat.tabular.space import BUDGET_TOLERANCE, TabularSpace
from bayesguard.utils.indices import concatenate_ranges
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

MAX_CATEGORIES = 64  # per column
TOP_MOVE_COUNT = 16  # applied to every row of the beam
MAX_RANDOM_ROWS = 96
MAX_RANDOM_MOVES = 256  # per random row


@dataclass
class ProposalGenerator:
    """Generates edited versions of one row within one budget.

    Parameters
    ----------
    space : TabularSpace
    row : ndarray of shape (1, column_count)
        The unmodified row.
    budget : float
        At most that of `space`.
    examples : ndarray of shape (example_count, column_count)
        Rows that random proposals copy values from.
    probe_count : int
        Limits the number of random proposals.
    rng : numpy.random.Generator
    """

    space: TabularSpace
    row: FloatArray
    budget: float
    examples: FloatArray
    probe_count: int
    rng: np.random.Generator

    def list_single_moves(self) -> tuple[IndexArray, FloatArray]:
        """Return the column and the value of each move: numeric values, each category, and the missing value."""
        space = self.space
        low, high = (bounds[0] for bounds in space.compute_reachable_bounds(self.row, self.budget))
        numeric_columns = np.flatnonzero((low <= high) & ~space.is_categorical)
        grid = self._build_value_grid(numeric_columns, low[numeric_columns], high[numeric_columns])
        is_new = (np.diff(grid, axis=0, prepend=np.nan) != 0) & (grid != self.row[0, numeric_columns])

        categorical_columns = np.flatnonzero((low <= high) & space.is_categorical)
        category_counts = np.minimum(high - low + 1, MAX_CATEGORIES)[categorical_columns].astype(int)
        range_indices, codes = concatenate_ranges(low[categorical_columns], category_counts)

        nullable_columns = np.flatnonzero(space.compute_nullable_mask(self.row)[0])
        columns = [
            numeric_columns[np.nonzero(is_new)[1]],
            categorical_columns[range_indices],
            nullable_columns,
        ]
        values = [grid[is_new], codes, np.full(len(nullable_columns), np.nan)]
        return np.concatenate(columns), np.concatenate(values)

    def propose_rows(
        self, beam: FloatArray, columns: IndexArray, values: FloatArray, gains: FloatArray
    ) -> FloatArray:
        """Return feasible rows that are likely to raise the margin.

        They combine the best moves, follow the estimated gradient, apply the best moves to the other rows
        of the beam, and mutate the best row at random.

        Parameters
        ----------
        beam : ndarray of shape (beam_width, column_count)
            The best rows so far, in descending order of margin.
        columns, values, gains : ndarray of shape (move_count,)
            The probed moves from `beam[0]`, and how much each raised the margin, in descending order of gain.
        """
        best_row = beam[0]
        _, first_positions = np.unique(columns, return_index=True)
        best_moves = np.sort(first_positions)  # of each column
        useful_moves = best_moves[gains[best_moves] > 0]
        useful_columns = columns[useful_moves]
        column_ranks = np.full(len(best_row), np.inf)
        column_ranks[useful_columns] = np.arange(len(useful_moves))
        combined_row = best_row.copy()
        combined_row[useful_columns] = values[useful_moves]

        move_counts = np.unique(np.geomspace(1, max(len(useful_moves), 1), 8).astype(int))[:, None]
        top_moves = np.union1d(best_moves[:TOP_MOVE_COUNT], np.arange(min(TOP_MOVE_COUNT, len(columns))))
        proposal_groups = [
            np.where(column_ranks < move_counts, combined_row, best_row),
            self._propose_gradient_steps(best_row, combined_row, useful_columns, gains[useful_moves]),
            *(apply_single_moves(row[None], columns[top_moves], values[top_moves]) for row in beam),
            self._propose_random_rows(best_row, columns, values),
        ]
        group_sizes = [len(group) for group in proposal_groups]
        parents = np.repeat([best_row, best_row, *beam, best_row], group_sizes, axis=0)
        proposals = np.vstack(proposal_groups)

        # If the budget is exceeded, the new changes are kept before those of the parent.
        is_new = compute_changed_mask(parents, proposals)
        proposals = self.project_to_budget(proposals, priority=is_new * (1 + 1 / (1 + column_ranks)))
        return proposals[self.compute_feasible_mask(proposals)]

    def project_to_budget(self, X_adv: FloatArray, priority: FloatArray | float = 0.0) -> FloatArray:
        """Return `X_adv` within the budget: drop the changes of low `priority`, and shorten the continuous ones."""
        space = self.space
        X = self.row.repeat(len(X_adv), 0)
        low, high = space.compute_reachable_bounds(self.row, self.budget)
        X_adv = np.where((low <= high) & compute_changed_mask(X, X_adv), np.clip(X_adv, low, high), X)
        X_adv = np.where(np.isnan(X_adv) & ~space.compute_nullable_mask(self.row), X, X_adv)
        order = np.argsort(-(priority + self.rng.random(X_adv.shape) * 0.01), axis=1)

        # Changes of integers and missing values are dropped in every other row, and shortened in the rest.
        is_even_row = (np.arange(len(X_adv)) % 2 == 0)[:, None]
        can_drop = (space.is_integer | np.isnan(X_adv - X)) & is_even_row
        can_drop |= space.is_categorical | space.norm.counts_edits
        truncated = space.truncate_to_budget(X, X_adv, order, self.budget)
        return space.project_rows(X, np.where(can_drop, truncated, X_adv), self.budget)

    def compute_feasible_mask(self, X_adv: FloatArray) -> BoolArray:
        """Return whether the threat allows each row, within `budget`."""
        X = self.row.repeat(len(X_adv), 0)
        is_feasible = self.space.compute_feasible_mask(X, X_adv)
        if self.budget < self.space.budget:
            is_feasible &= self.space.compute_cost(X, X_adv) <= self.budget * (1 + BUDGET_TOLERANCE)
        return is_feasible

    def _build_value_grid(self, columns: IndexArray, low: FloatArray, high: FloatArray) -> FloatArray:
        """Return sorted values to try, one column per entry of `columns`: bounds, inner points and quantiles."""
        current = np.nan_to_num(self.row[0, columns])
        radius = 4 * np.maximum(np.abs(current), 1)
        grid = [
            np.maximum(low, current - 1e6 * radius),
            np.minimum(high, current + 1e6 * radius),
            (current + np.maximum(low, current - radius)) / 2,
            (3 * current + np.minimum(high, current + radius)) / 4,
        ]
        if self.space.norm.counts_edits:
            grid.extend(np.nan_to_num(self.space.quantiles[:, columns]))
        values = np.vstack(grid)
        return np.sort(self.space.round_values(np.clip(values, low, high), values < current, columns), axis=0)

    def _propose_gradient_steps(
        self, best_row: FloatArray, probed_row: FloatArray, columns: IndexArray, gains: FloatArray
    ) -> FloatArray:
        """Return steps of several lengths from `best_row` along the finite-difference gradient.

        `gains` are the changes of the margin from writing `probed_row[columns]`, one column at a time.
        """
        space = self.space
        if space.norm.counts_edits:
            return np.zeros((0, len(best_row)))
        differences = probed_row - best_row
        is_numeric_step = (~space.is_categorical & ~np.isnan(differences) & (probed_row != best_row))[columns]
        columns = columns[is_numeric_step]
        direction = np.zeros(len(best_row))
        direction[columns] = gains[is_numeric_step] / differences[columns] / space.unit_cost[columns] ** 2
        cost = float(np.linalg.norm(direction * space.unit_cost, space.norm.order))
        direction *= self.budget / max(cost, MIN_POSITIVE_VALUE)
        return best_row + np.geomspace(1 / 16, 8, 8)[:, None] * direction

    def _propose_random_rows(
        self, best_row: FloatArray, columns: IndexArray, values: FloatArray
    ) -> FloatArray:
        """Return copies of `best_row` in which a growing fraction of columns comes from random moves or examples."""
        column_count = len(best_row)
        row_count = min(MAX_RANDOM_ROWS, self.probe_count)
        move_indices = self.rng.integers(
            len(columns), size=(row_count, min(2 * column_count, MAX_RANDOM_MOVES))
        )
        donors = write_edits(np.tile(best_row, (row_count, 1)), columns[move_indices], values[move_indices])
        if len(self.examples):
            donors[::2] = self.examples[self.rng.integers(len(self.examples), size=len(donors[::2]))]
        probabilities = np.maximum(np.geomspace(1 / column_count, 1, row_count)[:, None], 2 / column_count)
        return np.where(self.rng.random((row_count, column_count)) < probabilities, donors, best_row)
