"""The exact attack on any model: evaluate every feasible row, if there are few enough."""

from __future__ import annotations

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.state import AttackState
from bayesguard.threat.tabular.moves import count_neighbours, enumerate_neighbours
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.typing import FloatArray, IndexArray

MAX_NEIGHBOURS_BEFORE_SEARCH = 500  # enumerating these is faster than searching first
NEIGHBOURS_PER_SECOND = 25_000
MAX_ROW_CELLS = 20_000_000  # in all neighbours of one row
MAX_BATCH_CELLS = 4_000_000


class EnumerationSolver:
    """Decides the rows that have only a few neighbours, which are the rows that the threat can produce."""

    name = "enumeration"

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, TabularSpace)

    def get_max_neighbours(self, problem: Problem) -> int:
        """Return the number of neighbours above which a row is skipped."""
        return MAX_NEIGHBOURS_BEFORE_SEARCH

    def solve_rows(self, state: AttackState) -> None:
        space = state.space
        assert isinstance(space, TabularSpace)
        row_indices = state.get_improvable_indices()
        if not len(row_indices):
            return
        column_count = state.X.shape[1]
        neighbour_counts, max_changes = count_neighbours(space, state.X[row_indices])
        max_neighbours = min(self.get_max_neighbours(state.problem), MAX_ROW_CELLS // column_count)
        has_enough_queries = neighbour_counts + max_changes <= state.remaining_queries[row_indices]
        is_enumerable = (neighbour_counts <= max_neighbours) & has_enough_queries
        row_indices = row_indices[is_enumerable]
        cells_per_row = int(neighbour_counts[is_enumerable].max(initial=1)) * column_count

        # The cheapest neighbour that evaded, even if `submit_candidates` then rejected it.
        min_cost = np.full(len(state.X), np.inf)
        for batch in split_into_batches(len(row_indices), cells_per_row, MAX_BATCH_CELLS):
            self._enumerate_batch(state, space, row_indices[batch], max_changes, min_cost)
        min_cost = np.minimum(min_cost, state.cost)
        if state.goal == "any":  # stopping at the first evasion proves nothing about cheaper ones
            row_indices = row_indices[np.isinf(min_cost[row_indices])]
        state.record_lower_bound(row_indices, min_cost[row_indices], self.name)

    def _enumerate_batch(
        self,
        state: AttackState,
        space: TabularSpace,
        row_indices: IndexArray,
        max_changes: int,
        min_cost: FloatArray,
    ) -> None:
        """Evaluate the neighbours in order of the number of changed columns, and update `min_cost`."""
        for change_count in range(1, max_changes + 1):
            # Rows with an evasion at or below this cost cannot improve.
            sufficient_cost = (
                change_count * space.cost_quantum if state.goal == "cheapest" else np.finfo(float).max
            )
            active_indices = row_indices[state.cost[row_indices] > sufficient_cost]
            if not len(active_indices):
                break
            source_indices, X_adv, cost = enumerate_neighbours(space, state.X[active_indices], change_count)
            if not len(X_adv) and not space.relations:
                break
            self._submit_best_neighbours(state, active_indices[source_indices], X_adv, cost, min_cost)

    def _submit_best_neighbours(
        self,
        state: AttackState,
        row_indices: IndexArray,
        X_adv: FloatArray,
        cost: FloatArray,
        min_cost: FloatArray,
    ) -> None:
        """Submit the best neighbour of each row. `row_indices`, `X_adv` and `cost` have one entry per neighbour."""
        is_cheaper = cost < state.cost[row_indices]
        if not is_cheaper.all():
            row_indices = row_indices[is_cheaper]
            X_adv = X_adv[is_cheaper]
            cost = cost[is_cheaper]
        if not len(row_indices):
            return
        if state.goal == "worst":
            objective = -state.query_margins(row_indices, X_adv)
        else:
            objective = np.where(state.query_success(row_indices, X_adv), cost, np.inf)
            np.minimum.at(min_cost, row_indices, objective)
        order = np.lexsort((objective, row_indices))
        _, first_positions = np.unique(row_indices[order], return_index=True)
        best_indices = order[first_positions]
        best_indices = best_indices[objective[best_indices] < np.inf]
        state.submit_candidates(row_indices[best_indices], X_adv[best_indices], self.name)


class TimeLimitedEnumerationSolver(EnumerationSolver):
    """Enumerates as many neighbours as `time_limit` allows, for the rows that a search has left open."""

    def supports_problem(self, problem: Problem) -> bool:
        return super().supports_problem(problem) and problem.goal != "worst"

    def get_max_neighbours(self, problem: Problem) -> int:
        return int(NEIGHBOURS_PER_SECOND * problem.time_limit)
