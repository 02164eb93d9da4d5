"""The exact attack on tree ensembles and score tables, which are constant on the bins of each column."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from bayesguard.attacks.kernels.branch_and_bound import FOUND, INFEASIBLE, run_branch_and_bound
from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.verification import extract_tabular_representation, solve_with_verification
from bayesguard.attacks.state import OPTIMALITY_TOLERANCE, QUANTUM_TOLERANCE, AttackState
from bayesguard.data.schema import compute_changed_mask
from bayesguard.models.representations.piecewise import PiecewiseModel
from bayesguard.threat.tabular.space import BUDGET_TOLERANCE, TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

SOLVER_NAME = "branch and bound"
STEPS_PER_SECOND = 1e8
THREAD_COUNT = cpu_count()
MAX_CHUNK_CELLS = 100_000  # rows times bins, in one thread's task
MAX_BISECTIONS = 48
BISECTION_TIME_FRACTION = 0.02  # of the time limit, for each attempt to reduce a continuous cost
MIN_COST_REDUCTION = 1e-7  # relative, for a continuous cost
MAX_DECIMALS = 9


class BranchAndBoundSolver:
    """Decides the rows of a model with a `PiecewiseModel` representation."""

    name = SOLVER_NAME

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, TabularSpace) and problem.is_white_box

    def solve_rows(self, state: AttackState) -> None:
        model = state.get_representation(extract_tabular_representation)
        if isinstance(model, PiecewiseModel):
            solve_with_verification(state, partial(_solve_piecewise_model, model))


class _SearchResult(NamedTuple):
    """The outcome for some rows, according to the representation."""

    is_found: BoolArray
    X_adv: FloatArray
    lower_bound: FloatArray


def _solve_piecewise_model(model: PiecewiseModel, state: AttackState) -> None:
    required_margins = model.compute_required_margins(state.problem.target_model.breaks_ties_by_index)
    row_indices = np.arange(len(state.X))
    result = _search_and_submit(model, state, row_indices, required_margins)
    state.record_lower_bound(row_indices, result.lower_bound, SOLVER_NAME)
    # Candidates that tie within rounding error have failed on the real model: require a margin above that error.
    tied_indices = row_indices[result.is_found & np.isinf(state.cost)]
    if state.goal != "worst" and len(tied_indices):
        _search_and_submit(model, state, tied_indices, np.abs(required_margins))


def _search_and_submit(
    model: PiecewiseModel, state: AttackState, row_indices: IndexArray, required_margins: FloatArray
) -> _SearchResult:
    """Search these rows in a thread pool, and submit the evasions."""
    space = state.space
    assert isinstance(space, TabularSpace)

    def search_chunk(chunk: IndexArray) -> _SearchResult:
        return _BudgetSearch(model, state, space, row_indices[chunk], required_margins).run()

    bin_count = len(model.bins.lower_edges)
    max_cells = min(MAX_CHUNK_CELLS, 1 + bin_count * len(row_indices) // (2 * THREAD_COUNT))
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        chunk_results = list(
            pool.map(search_chunk, split_into_batches(len(row_indices), bin_count, max_cells))
        )
    result = _SearchResult(*(np.concatenate(arrays) for arrays in zip(*chunk_results, strict=True)))

    found_indices = row_indices[result.is_found]
    X_adv = space.apply_relations(state.X[found_indices], result.X_adv[result.is_found], repair=True)
    state.submit_candidates(found_indices, X_adv, SOLVER_NAME)
    return result


class _BudgetSearch:
    """Finds the cheapest evasions of some rows by repeated branch and bound at different budgets.

    It only reads `state`, so several can run in parallel. The `row_indices` of its methods index its own rows.
    """

    def __init__(
        self,
        model: PiecewiseModel,
        state: AttackState,
        space: TabularSpace,
        row_indices: IndexArray,
        required_margins: FloatArray,
    ) -> None:
        self.model = model
        self.space = space
        self.goal = state.goal
        self.time_limit = state.problem.time_limit
        self.required_margins = required_margins
        self.X = state.X[row_indices]
        self.success_mask = state.success_mask[row_indices]
        self.original_bins = model.bins.find_bin_indices(self.X)
        self.bin_values, self.bin_costs = model.bins.find_cheapest_values(
            space, self.X, use_outer_bounds=True
        )
        self.solution_bins = self.original_bins.copy()
        self.cost = np.full(len(row_indices), np.inf)
        self.lower_bound = np.zeros(len(row_indices))

    def run(self) -> _SearchResult:
        """Search at the smallest possible cost, then at the full budget, then in between."""
        space = self.space
        quantum = space.cost_quantum
        budget = space.cost_limit // quantum * quantum if quantum else space.budget
        if self.goal == "cheapest" and 0 < quantum < budget:
            self._search_within(np.arange(len(self.X)), np.full(len(self.X), quantum))
        row_indices = np.flatnonzero(np.isinf(self.cost))
        verdicts = self._search_within(row_indices, np.full(len(row_indices), budget))
        self.lower_bound[row_indices[verdicts == INFEASIBLE]] = np.inf
        if self.goal == "cheapest":
            self._minimise_cost()
        if self.goal == "worst":  # relations are relaxed, so with them the worst case may not be optimal
            self.lower_bound[:] = 0 if space.relations else np.inf
        return _SearchResult(np.isfinite(self.cost), self._build_rows(), self.lower_bound)

    def _minimise_cost(self) -> None:
        """Bisect the budget. Every third attempt accepts any cheaper evasion, and ends the search if none exists."""
        quantum = self.space.cost_quantum
        time_fraction = 1 if quantum else BISECTION_TIME_FRACTION
        # Costs below this were searched without success, whether or not that was a proof.
        searched_cost = np.maximum(self.lower_bound, quantum)
        for attempt in range(MAX_BISECTIONS):
            low = np.maximum(self.lower_bound, searched_cost)
            row_indices = np.flatnonzero(
                np.isfinite(self.cost) & (self.cost > low * (1 + OPTIMALITY_TOLERANCE))
            )
            if not len(row_indices):
                return
            cost = self.cost[row_indices]
            budgets = cost - (quantum or cost * MIN_COST_REDUCTION)
            if attempt % 3 < 2:
                budgets = (low[row_indices] + budgets) / 2
            if quantum:
                budgets = np.floor(budgets / quantum + QUANTUM_TOLERANCE) * quantum
            has_failed = self._search_within(row_indices, budgets, time_fraction) != FOUND
            searched_cost[row_indices[has_failed]] = budgets[has_failed] + quantum

    def _search_within(
        self, row_indices: IndexArray, budgets: FloatArray, time_fraction: float = 1
    ) -> IndexArray:
        """Run branch and bound with one budget per row, store its solutions and bounds, and return its verdicts."""
        norm = self.space.norm
        cost_limits = budgets * (1 + BUDGET_TOLERANCE / 2)
        bin_costs = self.bin_costs[row_indices]
        if norm.is_additive:
            bin_costs = norm.to_additive(bin_costs) if norm.is_quadratic else bin_costs
            additive_budgets = norm.to_additive(cost_limits)
        else:  # every bin within the limit is free
            bin_costs = np.where(bin_costs <= cost_limits[:, None], 0, np.inf)
            additive_budgets = np.zeros(len(row_indices))
        verdicts, solution_bins = run_branch_and_bound(
            self.model.arrays,
            bin_costs,
            self.original_bins[row_indices],
            additive_budgets,
            self.success_mask[row_indices],
            self.required_margins,
            max_steps=STEPS_PER_SECOND * time_fraction * self.time_limit,
            maximise_margin=self.goal == "worst",
        )

        is_found = (verdicts == FOUND) | (self.goal == "worst")
        found_indices = row_indices[is_found]
        self.solution_bins[found_indices] = solution_bins[is_found]
        column_costs = self.bin_costs[found_indices[:, None], solution_bins[is_found]]
        column_costs = np.pad(column_costs, ((0, 0), (0, 1)))  # a model may use no column
        self.cost[found_indices] = norm.aggregate_costs(column_costs, axis=1)

        is_infeasible = verdicts == INFEASIBLE
        proved_indices = row_indices[is_infeasible]
        proved_cost = budgets[is_infeasible] + self.space.cost_quantum
        self.lower_bound[proved_indices] = np.maximum(self.lower_bound[proved_indices], proved_cost)
        return verdicts

    def _build_rows(self) -> FloatArray:
        """Return the rows with a value from each solution bin: the cheapest, or a round one at the same cost."""
        space = self.space
        bins = self.model.bins
        X_adv = self.X.copy()
        X_adv[:, bins.column_indices] = np.take_along_axis(self.bin_values, self.solution_bins, axis=1)

        rows, groups = np.nonzero(self.solution_bins != self.original_bins)
        columns = bins.column_indices[groups]
        is_changed = compute_changed_mask(self.X[rows, columns], X_adv[rows, columns])
        can_round = (space.unit_cost[columns] == 0) & ~space.is_integer[columns] & is_changed
        if can_round.any():
            bin_indices = self.solution_bins[rows, groups][can_round]
            rows = rows[can_round]
            columns = columns[can_round]
            low, high = (bounds[rows, columns] for bounds in space.compute_reachable_bounds(self.X))
            low = np.fmax(low, bins.lower_edges[bin_indices])
            high = np.fmin(high, bins.upper_edges[bin_indices])
            X_adv[rows, columns] = _shorten_decimals(space, columns, X_adv[rows, columns], low, high)
        return X_adv


@np.errstate(all="ignore")
def _shorten_decimals(
    space: TabularSpace, columns: IndexArray, values: FloatArray, low: FloatArray, high: FloatArray
) -> FloatArray:
    """Return nearby values in `[low, high]` with few decimals, instead of values one bit past a threshold."""
    result = values.copy()
    is_upward = values - low <= high - values
    for decimals in range(MAX_DECIMALS, 0, -1):
        scale = 10.0**decimals
        scaled = np.where(is_upward, np.ceil(values * scale + 1e-3), np.floor(values * scale - 1e-3))
        rounded = space.round_values(scaled / scale, is_upward, columns)
        is_close = np.abs(rounded - values) <= np.maximum(0.1 * np.abs(values), 0.011)
        result = np.where((rounded >= low) & (rounded <= high) & is_close, rounded, result)
    return np.where((low <= 0) & (high >= 0) & (np.abs(values) < 1e-30), 0, result)
