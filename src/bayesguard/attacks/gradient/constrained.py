"""The smallest perturbation that satisfies one or two smooth constraints, in the L1, L2 or L-infinity norm.

Each step linearises the constraints, solves the linear problem, and moves part of the way to its solution.
A fixed point satisfies the conditions for a local minimum; on a linear model the first step is exact.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.linalg import vecdot

from bayesguard.attacks.gradient.allocation import MIN_DIVISOR
from bayesguard.attacks.gradient.batch import GradientBatch
from bayesguard.attacks.gradient.feasible_set import FeasibleSet
from bayesguard.attacks.gradient.iteration import concatenate_fields, iterate_rows, select_rows
from bayesguard.utils.typing import FloatArray

CONSTRAINT_SLACK = 1e-4  # the value aimed for, relative to the perturbation's effect on the constraint
# The distance to the linear solution, relative to the perturbation. The excess L2 norm is about half its square.
CONVERGENCE_TOLERANCE = 0.03
WEIGHT_SEARCH_STEPS = 6


class ConstraintValues(NamedTuple):
    """Constraints evaluated at one perturbation per row. A constraint holds if its value is positive."""

    values: Tensor  # (constraint_count, row_count)
    gradients: Tensor  # (constraint_count, row_count, column_count)


Constraints = Callable[[GradientBatch, Tensor], ConstraintValues]


class ConstrainedSolution(NamedTuple):
    """The result of `minimise_norm` for each row."""

    perturbation: Tensor  # the smallest that satisfied the constraints, or else the last iterate
    norms: Tensor  # inf if the constraints were never satisfied
    is_unconverged: Tensor


class _SolverState(NamedTuple):
    """The per-row state of `minimise_norm`, in the layout of `iterate_rows`."""

    is_active: Tensor
    best_perturbation: Tensor
    best_norms: Tensor
    perturbation: Tensor
    step_sizes: Tensor
    previous_direction: Tensor


def minimise_norm(
    batch: GradientBatch, start: Tensor, constraints: Constraints, steps: int, step_size: float = 1.0
) -> ConstrainedSolution:
    """Minimise the norm of each row's perturbation within the box, subject to `constraints`.

    Parameters
    ----------
    batch : GradientBatch
        The radius of its feasible set is ignored.
    start : Tensor of shape (row_count, column_count)
    constraints : Constraints
    steps : int
    step_size : float, default=1.0
        The initial fraction of the way to the linear solution that a step covers.
    """
    if not len(batch):
        return ConstrainedSolution(start, start.new_zeros(0), start.new_zeros(0, dtype=torch.bool))
    elapsed_fractions = (torch.arange(steps, device=start.device) / steps).to(start)
    results = []
    for rows in batch.generate_slices():
        chunk = batch[rows]
        perturbation = start[rows]
        norms = perturbation.new_full((len(perturbation),), torch.inf)
        state = _SolverState(
            is_active=norms > 0,
            best_perturbation=perturbation.clone(),
            best_norms=norms,
            perturbation=perturbation,
            step_sizes=torch.full_like(chunk.feasible_set.radius, step_size),
            previous_direction=torch.zeros_like(perturbation),
        )
        state = _SolverState(
            *iterate_rows(chunk, partial(_take_step, constraints), state, zip(elapsed_fractions))
        )
        results.append((state.is_active, state.best_perturbation, state.best_norms))
    is_active, best_perturbation, best_norms = concatenate_fields(results)
    return ConstrainedSolution(best_perturbation, best_norms, is_active | best_norms.isinf())


def _take_step(constraints: Constraints, batch: GradientBatch, *arguments: Tensor) -> _SolverState:
    """Run one step of `minimise_norm`. `arguments` are the state and the fraction of the steps that is done."""
    *tensors, elapsed_fraction = arguments
    state = _SolverState(*tensors)
    perturbation = state.perturbation
    norm = batch.feasible_set.norm
    values, gradients = constraints(batch, perturbation)
    is_satisfied = (values > 0).all(0)
    norms = norm.compute_norms(perturbation)
    is_best = ((is_satisfied & (norms < state.best_norms)) | state.best_norms.isinf()) & state.is_active
    best_perturbation = select_rows(is_best, perturbation, state.best_perturbation)
    best_norms = norms.where(is_satisfied, torch.inf).where(is_best, state.best_norms)

    # Near the last step, a row without a comparable solution trades a slightly larger norm for feasibility.
    extra_slack = (best_norms > 1.02 * norms) * 0.02 * elapsed_fraction**2
    constraint_scale = vecdot(gradients.abs(), perturbation.abs()).maximum(values.abs())
    shortfall = (CONSTRAINT_SLACK + extra_slack) * constraint_scale - values
    min_gains = vecdot(gradients, perturbation) + shortfall / state.step_sizes[:, 0]
    linear_solution = _solve_linear_constraints(batch.feasible_set, gradients, min_gains)

    direction = linear_solution - perturbation
    distance = direction.norm(dim=1, keepdim=True)
    length = perturbation.norm(dim=1, keepdim=True)
    is_distant = (distance > CONVERGENCE_TOLERANCE * length)[:, 0]
    is_improvable = norm.compute_norms(linear_solution) < norms * (1 - CONVERGENCE_TOLERANCE**2)
    can_move = distance[:, 0] > 1e-6 * length[:, 0]  # False in a corner of the box that is still infeasible
    is_active = state.is_active & (~is_satisfied | is_distant | is_improvable) & can_move

    # Where the model is flat the linear solution is far away, so a step is limited to the current length.
    trust_factor = (length / (state.step_sizes * distance + MIN_DIVISOR)).clamp_max(1).where(length > 0, 1.0)
    perturbation = perturbation.addcmul(direction, state.step_sizes * trust_factor)
    has_reversed = vecdot(direction, state.previous_direction)[:, None] < 0
    step_sizes = (state.step_sizes * torch.where(has_reversed, 0.6, 1.2)).clamp(0.01, 1)
    step_sizes = step_sizes.minimum(1.02 - elapsed_fraction.sqrt())
    return _SolverState(is_active, best_perturbation, best_norms, perturbation, step_sizes, direction)


class _WeightedSolution(NamedTuple):
    """The solution for a weighted mean of two linear constraints."""

    weight: Tensor  # (row_count, 1): of the second constraint
    imbalance: Tensor  # (row_count, 1): the slack of the first constraint minus that of the second
    perturbation: Tensor

    def replace_rows(self, mask: Tensor, other: _WeightedSolution) -> _WeightedSolution:
        return _WeightedSolution(*(new.where(mask, old) for new, old in zip(other, self, strict=True)))


def _solve_linear_constraints(feasible_set: FeasibleSet, gradients: Tensor, min_gains: Tensor) -> Tensor:
    """Return the smallest perturbation in the box with `vecdot(gradients, perturbation) >= min_gains`.

    Two constraints are replaced by their weighted mean. Regula falsi finds the weight at which both hold.

    Parameters
    ----------
    feasible_set : FeasibleSet
    gradients : Tensor of shape (constraint_count, row_count, column_count)
    min_gains : Tensor of shape (constraint_count, row_count)
    """
    if len(gradients) == 1:
        return feasible_set.solve_linear_constraint(gradients[0], min_gains[0, :, None])
    scale = gradients.norm(dim=2).clamp_min(MIN_DIVISOR)
    gradients = gradients / scale[..., None]
    min_gains = min_gains / scale

    def solve_weighted_mean(weight: Tensor) -> _WeightedSolution:
        perturbation = feasible_set.solve_linear_constraint(
            gradients[0].lerp(gradients[1], weight), min_gains[0, :, None].lerp(min_gains[1, :, None], weight)
        )
        first_slack, second_slack = vecdot(gradients, perturbation) - min_gains
        return _WeightedSolution(weight, (first_slack - second_slack)[:, None], perturbation)

    def interpolate_root(low: _WeightedSolution, high: _WeightedSolution) -> Tensor:
        return (low.imbalance / (low.imbalance - high.imbalance).clamp_min(MIN_DIVISOR)).clamp(0, 1)

    low = solve_weighted_mean(torch.zeros_like(feasible_set.radius))
    high = solve_weighted_mean(torch.ones_like(feasible_set.radius))
    for _ in range(WEIGHT_SEARCH_STEPS):
        middle = solve_weighted_mean(
            low.weight.lerp(high.weight, interpolate_root(low, high).clamp(0.2, 0.8))
        )
        is_below_root = middle.imbalance > 0
        low = low.replace_rows(is_below_root, middle)
        high = middle.replace_rows(is_below_root, high)
    return low.perturbation.lerp(high.perturbation, interpolate_root(low, high))


def minimise_l2_with_slsqp(single_row: GradientBatch, constraints: Constraints) -> tuple[Tensor, float]:
    """Return one row's smallest L2 perturbation and its norm, which is inf if it violates `constraints`.

    SLSQP estimates the curvature. That helps with strongly curved constraints, but is slow with many columns.

    Parameters
    ----------
    single_row : GradientBatch
        A batch of length 1. The search starts at the unmodified row.
    constraints : Constraints
    """

    @lru_cache(1)
    def evaluate_constraints(point_bytes: bytes) -> list[FloatArray]:
        perturbation = single_row.inputs.new_tensor(np.frombuffer(point_bytes).copy())[None]
        return [tensor[:, 0].double().numpy(force=True) for tensor in constraints(single_row, perturbation)]

    box = torch.cat([single_row.feasible_set.lower, single_row.feasible_set.upper]).T.tolist()
    result = minimize(
        lambda point: (point @ point / 2, point),
        np.zeros(len(box)),
        jac=True,
        method="SLSQP",
        bounds=box,
        constraints={
            "type": "ineq",
            "fun": lambda point: evaluate_constraints(point.tobytes())[0] - CONSTRAINT_SLACK,
            "jac": lambda point: evaluate_constraints(point.tobytes())[1],
        },
    )
    is_satisfied = (evaluate_constraints(result.x.tobytes())[0] > 0).all()
    return single_row.inputs.new_tensor(result.x), float(np.linalg.norm(result.x)) if is_satisfied else np.inf
