"""Proofs by relaxation: a row is safe if it is safe under a model that accepts a superset of the evasions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.base import SolverRunner
from bayesguard.attacks.solvers.verification import solve_with_verification
from bayesguard.attacks.state import AttackState
from bayesguard.models.allowlist import has_library_type
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import BoolArray


@runtime_checkable
class RelaxableModel(Protocol):
    """A defence that can bound itself by a model with an exact representation."""

    def build_relaxation(self, success_matrix: BoolArray) -> object | None:
        """Return a model that every evasion of this one also evades; None if there is none.

        Parameters
        ----------
        success_matrix : ndarray of shape (class_count, class_count)
            The criterion's definition of an evasion.
        """


@dataclass
class RelaxationSolver:
    """Attacks the model's relaxation with `run_solvers`, and adopts its lower bounds and its valid evasions."""

    run_solvers: SolverRunner
    name: str = "relaxation"

    def supports_problem(self, problem: Problem) -> bool:
        if not isinstance(problem.space, TabularSpace) or not problem.is_white_box or problem.goal == "worst":
            return False
        model = problem.target_model.model
        # A user's subclass may predict differently, so only the library's own types are trusted.
        return has_library_type(model, "bayesguard") and isinstance(model, RelaxableModel)

    def solve_rows(self, state: AttackState) -> None:
        model = state.problem.target_model.model
        assert isinstance(model, RelaxableModel)
        if not len(state.get_improvable_indices()):
            return
        relaxed_model = model.build_relaxation(state.problem.success_matrix)
        if relaxed_model is not None:
            solve_with_verification(state, partial(self._solve_relaxation, relaxed_model))

    def _solve_relaxation(self, relaxed_model: object, state: AttackState) -> None:
        row_indices = state.get_improvable_indices()
        problem = replace(state.problem, target_model=TargetModel(relaxed_model))
        relaxed_state = self.run_solvers(problem, state.X[row_indices], state.class_indices[row_indices])
        has_candidate = np.isfinite(relaxed_state.cost) | (state.goal == "worst")
        state.submit_candidates(row_indices[has_candidate], relaxed_state.X_adv[has_candidate], self.name)
        state.record_lower_bound(row_indices, relaxed_state.lower_bound, self.name)
        state.copy_diagnostics(relaxed_state)
