"""A beam search for any tabular model. It finds evasions and proves nothing.

Each round probes single moves from the best row so far. It then evaluates the proposals of
`search_proposals.py`, which combine the best moves.
"""

from __future__ import annotations

from collections.abc import Generator

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.search_proposals import ProposalGenerator
from bayesguard.attacks.solvers.search_scheduler import RowSearch, run_searches
from bayesguard.attacks.state import AttackState
from bayesguard.data.schema import compute_changed_mask
from bayesguard.threat.tabular.moves import apply_single_moves
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import MAX_DENSE_CELLS
from bayesguard.utils.typing import FloatArray

BEAM_WIDTH = 4
MAX_ROUNDS = 40
MAX_STALLED_ROUNDS = 3
MIN_RELATIVE_IMPROVEMENT = 1e-3  # of the margin; a round with less has stalled
MIN_PROBES = 8  # single moves per round
MAX_PROBES = 1000
MAX_EXAMPLES = 32  # reference rows, the closest to the attacked row
MAX_BUDGET_REDUCTIONS = 4
MAX_TRIM_ROUNDS = 8
MAX_TRIMMED_COST_RATIO = 0.999  # trimming stops when a round saves less


class TabularSearchSolver:
    """Searches the unresolved rows, using only the model's scores."""

    name = "search"

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, TabularSpace)

    def solve_rows(self, state: AttackState) -> None:
        space = state.space
        assert isinstance(space, TabularSpace)
        row_indices = state.get_unresolved_indices()
        if not len(row_indices):
            return
        examples = _select_evading_reference_rows(state)
        column_count = state.X.shape[1]
        query_limit = state.remaining_queries[row_indices].min() / 4
        probe_count = int(max(MIN_PROBES, min(MAX_PROBES, MAX_DENSE_CELLS // column_count, query_limit)))

        def create_search(row_index: int) -> RowSearch:
            row = state.X[row_index : row_index + 1]
            class_examples = examples[state.class_indices[row_index]]
            return BeamSearch(state.problem, space, row, class_examples, probe_count).run()

        searches = ((row_index, create_search(row_index)) for row_index in row_indices)
        run_searches(state, searches, self.name, max(1, MAX_DENSE_CELLS // (probe_count * column_count)))


def _select_evading_reference_rows(state: AttackState) -> list[FloatArray]:
    """Return the encoded reference rows that are predicted as a successful class, per row of the success matrix."""
    problem = state.problem
    examples = state.X[:0] if problem.reference is None else state.space.encode_rows(problem.reference)
    if problem.reference is None or not problem.is_white_box:  # a query limit leaves none for reference rows
        return [examples] * len(problem.success_matrix)
    predictions = problem.target_model.predict_class_indices(problem.reference)
    return [examples[success_mask[predictions]] for success_mask in problem.success_matrix]


class BeamSearch:
    """The search for one row. Every row draws the same random numbers, so its batch does not affect it.

    Parameters
    ----------
    problem : Problem
    space : TabularSpace
    row : ndarray of shape (1, column_count)
    examples : ndarray of shape (example_count, column_count)
        Rows to copy values from.
    probe_count : int
        Maximum number of single moves that are evaluated per round.
    """

    def __init__(
        self, problem: Problem, space: TabularSpace, row: FloatArray, examples: FloatArray, probe_count: int
    ) -> None:
        self.space = space
        self.goal = problem.goal
        self.row = row
        self.probe_count = probe_count
        self.rng = np.random.default_rng(problem.seed)
        distances = np.nan_to_num(space.compute_column_costs(row, examples)).sum(axis=1)
        self.examples = examples[np.argsort(distances, kind="stable")[:MAX_EXAMPLES]]

    def run(self) -> RowSearch:
        """Find an evasion and, for the goal `"cheapest"`, repeat the search with smaller budgets."""
        best_row, margin = yield from self._maximise_margin(self.space.budget, self.row, MAX_STALLED_ROUNDS)
        if self.goal != "cheapest" or margin <= 0:
            return best_row[0] if margin > 0 or self.goal == "worst" else None
        quantum = self.space.cost_quantum
        for _ in range(MAX_BUDGET_REDUCTIONS):
            best_row = yield from self._trim_changes(best_row)
            cost = self.space.compute_cost(self.row, best_row)[0]
            if cost <= quantum:
                break
            reduced_budget = cost - (quantum or cost / 5)
            cheaper_row, margin = yield from self._maximise_margin(
                reduced_budget, best_row, max_stalled_rounds=1
            )
            if margin <= 0:
                break
            best_row = cheaper_row
        return best_row[0]

    def _maximise_margin(
        self, budget: float, start_row: FloatArray, max_stalled_rounds: int
    ) -> Generator[FloatArray, FloatArray, tuple[FloatArray, float]]:
        """Raise the margin within `budget` until it is positive or stalls. Return the best row and its margin."""
        generator = ProposalGenerator(self.space, self.row, budget, self.examples, self.probe_count, self.rng)
        columns, values = generator.list_single_moves()
        beam = np.vstack([self.row, generator.project_to_budget(start_row)])
        margins = yield beam
        stalled_rounds = 0
        for _ in range(MAX_ROUNDS if len(columns) else 0):
            beam, margins = self._select_beam(generator, beam, margins)
            best_margin = margins[0]
            is_solved = best_margin > 0 and self.goal != "worst"
            if best_margin == -np.inf or stalled_rounds >= max_stalled_rounds or is_solved:
                break

            # Moves are sampled at random. Those of non-zero values come first, which matters in a wide table.
            sort_keys = self.rng.random(len(columns)) - (self.row[0, columns] != 0)
            move_indices = np.argsort(sort_keys)[: self.probe_count]
            probes = apply_single_moves(beam[:1], columns[move_indices], values[move_indices])
            probes = self.space.apply_relations(self.row.repeat(len(move_indices), 0), probes)
            probe_margins = yield probes

            is_feasible = generator.compute_feasible_mask(probes)
            proposals = probes[:0]
            if self.goal == "worst" or not (probe_margins[is_feasible] > 0).any():
                order = np.argsort(-probe_margins, kind="stable")
                move_indices = move_indices[order]
                gains = probe_margins[order] - best_margin
                proposals = generator.propose_rows(beam, columns[move_indices], values[move_indices], gains)
            proposal_margins = yield proposals

            new_margins = np.append(probe_margins[is_feasible], proposal_margins)
            required_margin = best_margin + MIN_RELATIVE_IMPROVEMENT * abs(best_margin)
            stalled_rounds = 0 if new_margins.max(initial=-np.inf) > required_margin else stalled_rounds + 1
            beam = np.vstack([probes[is_feasible], proposals, beam])
            margins = np.append(new_margins, margins)
        beam, margins = self._select_beam(generator, beam, margins)
        return beam[:1], margins[0]

    def _select_beam(
        self, generator: ProposalGenerator, candidates: FloatArray, margins: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the best distinct feasible candidates and their margins, in descending order.

        Ties go to the earlier candidates, which are the newer ones, so that the search moves across plateaus.
        """
        order = np.argsort(-margins, kind="stable")[: 8 * BEAM_WIDTH]
        order = order[generator.compute_feasible_mask(candidates[order])]
        first_occurrences = {candidates[i].tobytes(): i for i in order[::-1]}
        order = order[np.isin(order, list(first_occurrences.values()))][:BEAM_WIDTH]
        if not len(order):
            return self.row, np.array([-np.inf])
        return candidates[order], margins[order]

    def _trim_changes(self, evasion: FloatArray) -> Generator[FloatArray, FloatArray, FloatArray]:
        """Revert or shorten the changes that `evasion` does not need, and return the result."""
        space = self.space
        row = self.row
        for _ in range(MAX_TRIM_ROUNDS):
            is_changed = compute_changed_mask(row, evasion)[0] & ~space.is_derived
            columns = np.flatnonzero(is_changed)[: self.probe_count]
            candidates = apply_single_moves(evasion, columns, row[0, columns])
            if space.unit_cost.any():
                shortened = row + (evasion - row) * (1 - np.geomspace(0.002, 0.95, 24))[:, None]
                shortened = np.where(space.is_categorical | np.isnan(shortened), evasion, shortened)
                candidates = np.vstack([candidates, shortened])
            X = row.repeat(len(candidates), 0)
            candidates = space.project_rows(X, candidates)
            candidates = candidates[space.compute_feasible_mask(X, candidates)]
            margins = yield candidates
            cost = np.where(margins > 0, space.compute_cost(row, candidates), np.inf)
            if cost.min(initial=np.inf) >= space.compute_cost(row, evasion)[0] * MAX_TRIMMED_COST_RATIO:
                break
            evasion = candidates[[cost.argmin()]]
        return evasion
