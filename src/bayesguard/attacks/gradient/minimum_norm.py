"""Minimum-norm evasions of a network."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bayesguard.attacks.gradient.allocation import MIN_DIVISOR
from bayesguard.attacks.gradient.ascent import ascend_with_apgd
from bayesguard.attacks.gradient.batch import GradientBatch, estimate_rounding_error, find_true_indices
from bayesguard.attacks.gradient.constrained import ConstraintValues, minimise_norm
from bayesguard.attacks.gradient.submission import submit_boundary_perturbations, submit_perturbations

SOLVER_NAME = "minimum norm"
NEAREST_CLASS_COUNT = 2
SCREENING_STEPS = 8  # toward each of the nearest classes
MAX_SCREENED_NORM_RATIO = 1.1  # a target is refined if its norm is within this factor of the row's best
BUDGET_BISECTION_STEPS = 6
BISECTION_APGD_STEPS = 10


def minimise_perturbation(batch: GradientBatch, steps: int = 25) -> None:
    """Submit the cheapest evasion found for each row, toward the classes that are nearest to first order.

    Parameters
    ----------
    batch : GradientBatch
        Each row must occur once.
    steps : int, default=25
        The steps of each refinement. Discrete costs are bisected instead, and ignore it.
    """
    if not len(batch):
        return
    if batch.feasible_set.norm.counts_edits or batch.feasible_set.is_integer is not None:
        _bisect_budget(batch)
        return
    targeted = _target_nearest_classes(batch)
    start = targeted.create_zero_perturbation()
    perturbation, norms, _ = minimise_norm(targeted, start, _evaluate_margin_constraint, SCREENING_STEPS)
    submit_boundary_perturbations(targeted, perturbation, norms, SOLVER_NAME)
    min_norms = norms.new_full((len(batch.state.X),), torch.inf)
    min_norms = min_norms.scatter_reduce_(0, targeted.row_indices, norms, "amin")[targeted.row_indices]
    is_promising = norms <= MAX_SCREENED_NORM_RATIO * min_norms.minimum(targeted.feasible_set.radius[:, 0])
    is_promising |= min_norms.isinf()
    minimise_and_submit_perturbation(targeted[is_promising], perturbation[is_promising], steps)
    _refine_earlier_evasions(batch, steps)


def minimise_and_submit_perturbation(batch: GradientBatch, start: Tensor, steps: int) -> None:
    """Minimise the norm along the decision boundary of the batch's targets, and submit the result.

    Parameters
    ----------
    batch : GradientBatch
    start : Tensor of shape (row_count, column_count)
        It need not evade, nor be within the radius.
    steps : int
    """
    perturbation, norms, _ = minimise_norm(batch, start, _evaluate_margin_constraint, steps)
    submit_boundary_perturbations(batch, perturbation, norms, SOLVER_NAME)


def _evaluate_margin_constraint(batch: GradientBatch, perturbation: Tensor) -> ConstraintValues:
    """Evaluate the constraint that the target margin exceeds the rounding error."""
    scores, margins, gradients = batch.evaluate_loss(perturbation, GradientBatch.compute_target_margins)
    values = margins - estimate_rounding_error(scores, batch.network.precision)
    return ConstraintValues(values[None], gradients[None])


def _target_nearest_classes(batch: GradientBatch) -> GradientBatch:
    """Return a copy of each row for each of the classes that would be nearest if the model were linear."""
    batch_indices, target_classes, _ = batch.list_target_pairs()
    if len(batch_indices) > NEAREST_CLASS_COUNT * len(batch):
        distances = batch.feasible_set.lower.new_full(batch.success_log_mask.shape, torch.inf)
        for pair_indices in torch.arange(len(batch_indices)).split(batch.network.batch_size):
            rows = batch_indices[pair_indices]
            targets = target_classes[pair_indices]
            distances[rows, targets] = _estimate_boundary_distances(batch[rows].with_targets(targets))
        max_distances = distances.topk(NEAREST_CLASS_COUNT, largest=False).values[batch_indices, -1]
        is_near = distances[batch_indices, target_classes] <= max_distances
        batch_indices = batch_indices[is_near]
        target_classes = target_classes[is_near]
    return batch[batch_indices].with_targets(target_classes)


def _estimate_boundary_distances(batch: GradientBatch) -> Tensor:
    """Return each row's distance to its linearised decision boundary, extrapolated beyond the box."""
    start = batch.create_zero_perturbation()
    _, margins, gradients = batch.evaluate_loss(start, GradientBatch.compute_target_margins)
    perturbation = batch.feasible_set.solve_linear_constraint(gradients, -margins[:, None])
    gains = torch.linalg.vecdot(perturbation, gradients).clamp_min(MIN_DIVISOR)
    return batch.feasible_set.norm.compute_norms(perturbation) * -margins / gains


def _refine_earlier_evasions(batch: GradientBatch, steps: int) -> None:
    """Refine the evasions of other solvers that the search from the unmodified row did not improve."""
    state = batch.state
    row_indices = batch.row_indices.numpy(force=True)
    is_unimproved = ~np.isin(state.solver_names[row_indices], (SOLVER_NAME, ""))
    if not is_unimproved.any():
        return
    batch = batch[torch.tensor(is_unimproved)]
    row_indices = row_indices[is_unimproved]
    changes = torch.tensor(state.X_adv[row_indices] - state.X[row_indices]).to(batch.inputs).nan_to_num()
    minimise_and_submit_perturbation(batch, batch.feasible_set.to_cost_units(changes), steps)


def _bisect_budget(batch: GradientBatch) -> None:
    """Reduce discrete costs (edits and integer columns) by running APGD with bisected budgets."""
    quantum = batch.space.cost_quantum
    max_radius = batch.feasible_set.radius
    failed_radius = torch.zeros_like(max_radius)
    for _ in range(BUDGET_BISECTION_STEPS):
        best_costs = (
            torch.tensor(batch.state.cost).to(max_radius)[batch.row_indices, None].minimum(max_radius)
        )
        active_indices = find_true_indices((best_costs - failed_radius > 1.5 * quantum)[:, 0])
        if not len(active_indices):
            return
        radius = (failed_radius + best_costs)[active_indices] / 2
        active = batch[active_indices]
        active = replace(active, feasible_set=active.feasible_set.with_radius(radius))
        start = active.create_zero_perturbation()
        result = ascend_with_apgd(active, start, GradientBatch.compute_log_odds, BISECTION_APGD_STEPS)
        submit_perturbations(active, result.perturbation, result.is_candidate, "APGD")
        if quantum:
            radius = (radius / quantum + 1e-6).floor() * quantum
        failed_radius[active_indices] = radius.where(
            ~result.is_candidate[:, None], failed_radius[active_indices]
        )
