"""Conversion of perturbations to encoded rows, and their submission to the `AttackState` for verification."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from bayesguard.attacks.gradient.batch import GradientBatch
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import FloatArray

BOUNDARY_SCALE_FACTORS = (1, 1.002, 1.02, 1.2)
MAX_COST_RATIO = 0.999  # of a candidate to the best evasion so far


def submit_perturbations(
    batch: GradientBatch, perturbation: Tensor, is_selected: Tensor, solver_name: str
) -> None:
    """Submit the selected perturbations. Those of one row go in order of norm, until one is accepted.

    Parameters
    ----------
    batch : GradientBatch
    perturbation : Tensor of shape (row_count, column_count)
    is_selected : Tensor of shape (row_count,)
    solver_name : str
        The value of `AttackResult.method` for the accepted rows.
    """
    if not is_selected.any():
        return
    state = batch.state
    feasible_set = batch.feasible_set[is_selected]
    perturbation = perturbation[is_selected]
    pending = feasible_set.norm.compute_norms(perturbation).argsort().numpy(force=True)
    row_indices = batch.row_indices[is_selected].numpy(force=True)
    changes = feasible_set.convert_to_column_changes(perturbation).numpy(force=True)
    while len(pending):
        first_occurrences = np.unique(row_indices[pending], return_index=True)[1]
        submitted = pending[first_occurrences]
        X_adv = _build_feasible_rows(batch.space, state.X[row_indices[submitted]], changes[submitted])
        state.submit_candidates(row_indices[submitted], X_adv, solver_name)
        pending = np.delete(pending, first_occurrences)
        pending = pending[np.isinf(state.cost[row_indices[pending]])]


def submit_boundary_perturbations(
    batch: GradientBatch, perturbation: Tensor, norms: Tensor, solver_name: str
) -> None:
    """Submit perturbations that barely cross the decision boundary, and enlarge those that rounding rejects.

    Parameters
    ----------
    batch : GradientBatch
    perturbation : Tensor of shape (row_count, column_count)
    norms : Tensor of shape (row_count,)
        The norm of each perturbation; inf for those that do not cross the boundary.
    solver_name : str
    """
    feasible_set = batch.feasible_set
    for factor in BOUNDARY_SCALE_FACTORS:
        best_costs = torch.tensor(batch.state.cost).to(norms)[batch.row_indices]
        is_selected = (norms <= feasible_set.radius[:, 0]) & (norms * factor < best_costs * MAX_COST_RATIO)
        scaled = perturbation if factor == 1 else feasible_set.project_perturbation(perturbation * factor)
        submit_perturbations(batch, scaled, is_selected, solver_name)


def _build_feasible_rows(space: TabularSpace, X: FloatArray, changes: FloatArray) -> FloatArray:
    """Return `X + changes`, rounded toward `X` to the columns' dtypes and projected onto the threat."""
    X_adv: FloatArray = np.clip(X + changes, np.fmin(space.min_value, X), np.fmax(space.max_value, X))
    if space.is_float32.any() or space.is_integer.any():
        X_adv = space.round_values(X_adv, upward=changes < 0)
    # Projection is slow, and needed only for relations or where rounding exceeds the budget.
    is_infeasible = ~space.compute_feasible_mask(X, X_adv)
    if is_infeasible.any():
        X_adv[is_infeasible] = space.project_rows(X[is_infeasible], X_adv[is_infeasible])
    return X_adv
