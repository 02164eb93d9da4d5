"""Transfer attacks: worst cases of simpler models, which a defence lists in `transfer_models_`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.base import SolverRunner
from bayesguard.attacks.state import AttackState
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.tabular.space import TabularSpace


@dataclass
class TransferSolver:
    """Attacks each transfer model with `run_solvers`, and submits the worst cases. It proves nothing."""

    run_solvers: SolverRunner
    name: str = "transfer"

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, TabularSpace)

    def solve_rows(self, state: AttackState) -> None:
        row_indices = state.get_unresolved_indices()
        if not len(row_indices):
            return
        for model in getattr(state.problem.target_model.model, "transfer_models_", ()):
            problem = replace(state.problem, target_model=TargetModel(model), goal="worst", max_queries=None)
            transfer_state = self.run_solvers(problem, state.X[row_indices], state.class_indices[row_indices])
            state.submit_candidates(row_indices, transfer_state.X_adv, self.name)
