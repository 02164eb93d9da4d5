"""The check on every proof from a representation: its worst case for each safe row is run on the real model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesguard.attacks.state import AttackState
from bayesguard.models.adapters.base import Representation
from bayesguard.models.extraction import extract_representation
from bayesguard.threat.base import EncodedRows
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import IndexArray

WORST_CASE_TIME_LIMIT = 2e-4  # seconds per row; the first descent of a search finds nearly all of the gain
REFUTATION_MESSAGE = (
    "The real model is evaded on a row that its representation proved safe, so those proofs are withdrawn."
)


def extract_tabular_representation(state: AttackState) -> Representation | None:
    """Return the exact representation of the model for this batch; None for a network, which has none."""
    if state.network is not None:
        return None
    assert isinstance(state.space, TabularSpace)
    return extract_representation(state.problem.target_model, state.space, state.X)


def solve_with_verification(state: AttackState, solve: Callable[[AttackState], None]) -> None:
    """Run an exact solver, and keep its proofs only if the real model agrees with them.

    Parameters
    ----------
    state : AttackState
    solve : callable
        Called on `state`, then with the goal `"worst"` on the rows that it has proved safe. If one of those
        worst cases evades the real model, all its lower bounds are withdrawn.
    """
    previous_lower_bound = state.lower_bound.copy()
    solve(state)
    if state.goal == "worst":
        return
    proved_indices = np.flatnonzero(np.isinf(state.lower_bound) & np.isfinite(previous_lower_bound))
    if len(proved_indices):
        solve(_WorstCaseState(state, proved_indices))
    if np.isfinite(state.cost[proved_indices]).any():
        state.record_refutation(REFUTATION_MESSAGE)
    if state.refutation is not None:
        state.withdraw_lower_bound(np.arange(len(state.X)), previous_lower_bound)


class _WorstCaseState(AttackState):
    """Some rows of `parent` with the goal `"worst"`. Candidates are forwarded to `parent` as evasions."""

    def __init__(self, parent: AttackState, parent_indices: IndexArray) -> None:
        time_limit = min(parent.problem.time_limit, WORST_CASE_TIME_LIMIT)
        problem = replace(parent.problem, goal="worst", time_limit=time_limit)
        super().__init__(problem, parent.X[parent_indices], parent.class_indices[parent_indices])
        self._parent = parent
        self._parent_indices = parent_indices

    def submit_candidates(self, row_indices: IndexArray, X_adv: EncodedRows, solver_name: str) -> None:
        self._parent.submit_candidates(self._parent_indices[row_indices], X_adv, solver_name)
