"""The tabular solvers on a mixed frame whose texts cannot change the model's output."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.base import SolverRunner
from bayesguard.attacks.state import AttackState
from bayesguard.models.text_columns import list_column_branches
from bayesguard.threat.mixed.space import MixedSpace


@dataclass
class ConstantTextSolver:
    """Runs `run_solvers` on the table if each text column is frozen, too expensive to edit, or unread."""

    run_solvers: SolverRunner
    name: str = "constant text"

    def supports_problem(self, problem: Problem) -> bool:
        space = problem.space
        if not isinstance(space, MixedSpace) or not problem.is_white_box:
            return False
        branches = list_column_branches(problem.target_model, space.schema)
        return all(branches is not None and not branches[index] for index in space.editable_text_indices)

    def solve_rows(self, state: AttackState) -> None:
        space = state.space
        assert isinstance(space, MixedSpace)
        row_indices = state.get_improvable_indices()
        if not len(row_indices):
            return
        problem = state.problem
        table, matrix = space.freeze_texts(state.X[row_indices])
        table_state = self.run_solvers(
            replace(problem, space=table), matrix, state.class_indices[row_indices]
        )
        X_adv = space.combine_rows(state.X[row_indices], table_state.X_adv)
        has_candidate = np.isfinite(table_state.cost) | (state.goal == "worst")
        for name in dict.fromkeys(table_state.solver_names):
            is_selected = table_state.solver_names == name
            is_submitted = is_selected & has_candidate
            state.submit_candidates(row_indices[is_submitted], X_adv[is_submitted], name)
            state.record_lower_bound(row_indices[is_selected], table_state.lower_bound[is_selected], name)
        state.copy_diagnostics(table_state)
        state.mark_finished()
