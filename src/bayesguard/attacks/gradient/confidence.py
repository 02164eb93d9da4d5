"""The solver of `hclu`: minimum-norm evasions with high confidence and low uncertainty.

It optimises on a differentiable model, which is the target model itself or a surrogate GP.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from bayesguard.attacks.criterion import ConfidenceCriterion
from bayesguard.attacks.gate import get_uncertainty_function
from bayesguard.attacks.gradient.batch import (
    GradientBatch,
    GradientUnavailableError,
    compute_gradient,
    find_true_indices,
)
from bayesguard.attacks.gradient.constrained import ConstraintValues, minimise_l2_with_slsqp, minimise_norm
from bayesguard.attacks.gradient.norms import TENSOR_NORMS
from bayesguard.attacks.gradient.submission import submit_perturbations
from bayesguard.attacks.state import AttackState
from bayesguard.models.extraction import extract_network
from bayesguard.models.neural.latent import LatentGP
from bayesguard.models.neural.network import Network
from bayesguard.models.target_model import TargetModel
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE

SOLVER_STEPS = 150
REFINEMENT_STEPS = 50
FEASIBILITY_STEPS = 300
RESTART_COUNT = 4
PRIMARY_TARGET_COUNT = 2
# On a GP with few columns, SLSQP solves the rows that have not converged after a few steps.
MAX_SLSQP_COLUMNS = 200
STEPS_BEFORE_SLSQP = 25
# Additional log-odds, tried in turn for the rows that the target model rejects.
RETRY_SLACKS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
SURROGATE_RETRY_SLACKS = RETRY_SLACKS[-2:]
SURROGATE_SCALE_FACTORS = np.geomspace(0.25, 4, 25).tolist()
MIN_UNCERTAINTY_LIMIT = 1e-290  # above MIN_POSITIVE_VALUE, so that an uncertainty of 0 satisfies a limit of 0


@dataclass(frozen=True, eq=False)
class ConfidenceConstraints:
    """The constraints on confidence and uncertainty, on a log scale, where both are much closer to linear.

    Attributes
    ----------
    min_log_odds : float
        The log-odds of the target class against all others.
    max_log_uncertainty : Tensor or None
        One limit per row of the `AttackState`. None omits this constraint.
    slack : float
        Added to `min_log_odds`. A tenth of it is subtracted from `max_log_uncertainty`.
    """

    min_log_odds: float
    max_log_uncertainty: Tensor | None
    slack: float = 1e-6

    def compute_log_outputs(self, network: Network, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the class log-scores, and the log-uncertainty if it is constrained."""
        if self.max_log_uncertainty is None:
            return network.compute_logits(inputs), None
        log_probabilities, uncertainty = network.compute_posterior(inputs)
        return log_probabilities, (uncertainty + MIN_POSITIVE_VALUE).log()

    def __call__(self, batch: GradientBatch, perturbation: Tensor) -> ConstraintValues:
        """Evaluate the constraints at `perturbation`, without rounding its integer columns."""
        feasible_set = batch.feasible_set
        changes = feasible_set.to_column_units(perturbation).detach().requires_grad_()
        scores, log_uncertainty = self.compute_log_outputs(batch.network, batch.apply_changes(changes))
        scores = scores + batch.score_offset
        target_scores = (scores + batch.target_log_mask).amax(1)
        log_odds = target_scores - scores.where(batch.target_log_mask < 0, -torch.inf).logsumexp(1)
        values = [log_odds - self.min_log_odds - self.slack]
        if log_uncertainty is not None and self.max_log_uncertainty is not None:
            values.append(self.max_log_uncertainty[batch.row_indices] - log_uncertainty - self.slack / 10)
        gradients = [
            feasible_set.rescale_gradients(compute_gradient(value, changes, retain_graph=True))
            for value in values
        ]
        return ConstraintValues(torch.stack(values).detach().to(perturbation), torch.stack(gradients))


def run_hclu(model: TargetModel, state: AttackState) -> None:
    """Attack all rows of `state`, whose criterion must be a `ConfidenceCriterion`.

    Parameters
    ----------
    model : TargetModel
        The model to differentiate: the target model or a surrogate. It must end in a network or a GP.
    state : AttackState

    Raises
    ------
    GradientUnavailableError
        If the network takes integers, or its preprocessing is not affine.
    """
    network = extract_network(model.core)
    assert network is not None
    with network.use_evaluation_mode(state.problem.seed):
        batch = GradientBatch.from_state(state, network, model)
        if batch is None:
            raise GradientUnavailableError(
                "hclu requires float inputs, and preprocessing that is affine in the mutable columns."
            )
        constraints = _build_constraints(batch)
        pairs = batch.list_target_pairs()
        first_pair_indices = torch.searchsorted(pairs.batch_indices, pairs.batch_indices)
        target_ranks = torch.arange(len(pairs.batch_indices), device=batch.device) - first_pair_indices
        # The most probable targets come first. The others are tried only for the rows that remain.
        for pair_mask in (target_ranks < PRIMARY_TARGET_COUNT, target_ranks >= PRIMARY_TARGET_COUNT):
            pair_indices = batch.find_unresolved_pairs(pairs, pair_mask)
            if not len(pair_indices):
                continue
            targeted = batch.select_pairs(pairs, pair_indices)
            if targeted.feasible_set.norm.counts_edits:
                targeted = _select_edited_columns(targeted, constraints)
            perturbation, norms = _solve_with_restarts(targeted, constraints)
            _submit_with_retries(targeted, perturbation, norms, constraints)


def _has_surrogate(batch: GradientBatch) -> bool:
    return batch.model is not batch.state.problem.target_model


def _build_constraints(batch: GradientBatch) -> ConfidenceConstraints:
    """Translate the criterion's gate. A surrogate has its own scale, so its uncertainty merely may not rise."""
    state = batch.state
    gate = cast(ConfidenceCriterion, state.problem.criterion).gate
    min_log_odds = math.log(gate.confidence / (1 - gate.confidence))
    if gate.max_uncertainty is None:
        return ConfidenceConstraints(min_log_odds, None)
    if _has_surrogate(batch):
        gate = replace(gate, max_uncertainty="original", uncertainty=get_uncertainty_function(batch.model))
    limits = gate.compute_uncertainty_limits(batch.space.decode_rows(state.X))
    log_limits = np.log(limits + np.full(len(state.X), MIN_UNCERTAINTY_LIMIT))
    return ConfidenceConstraints(min_log_odds, torch.tensor(log_limits, device=batch.device))


def _select_edited_columns(batch: GradientBatch, constraints: ConfidenceConstraints) -> GradientBatch:
    """Spend a budget of edits on the columns that raise the confidence most, and minimise L2 within those."""
    feasible_set = batch.feasible_set
    confidence_gradients = constraints(batch, batch.create_zero_perturbation()).gradients[0]
    is_edited = (
        feasible_set.convert_to_column_changes(feasible_set.compute_ascent_direction(confidence_gradients))
        != 0
    )
    lower = feasible_set.lower * is_edited
    upper = feasible_set.upper * is_edited
    return replace(
        batch, feasible_set=replace(feasible_set, lower=lower, upper=upper, norm=TENSOR_NORMS["l2"])
    )


def _solve_with_restarts(batch: GradientBatch, constraints: ConfidenceConstraints) -> tuple[Tensor, Tensor]:
    """Return the smallest perturbations that satisfy `constraints`, and their norms (inf if none was found)."""
    perturbation, norms = _solve_from_origin(batch, constraints)
    is_promising = torch.ones_like(norms).bool()
    if not batch.feasible_set.norm.is_additive and norms.isinf().any():
        # Here the box is the budget, and no restart helps a row that is far from the confidence within it.
        is_promising = constraints(batch, perturbation).values[0] > -1
    for restart_index in range(RESTART_COUNT):
        failed_indices = find_true_indices(norms.isinf() & is_promising)
        if not len(failed_indices):
            break
        failed = batch[failed_indices]
        start = _choose_restart_point(failed, constraints, restart_index)
        step_size = 1.0  # large steps can cross the many basins of a network
        if isinstance(batch.network.module, LatentGP) or restart_index == RESTART_COUNT - 1:
            start = _find_feasible_point(failed, start, constraints)
            step_size = 0.1  # small steps stay in the single basin of a smooth model
        solution = minimise_norm(failed, start, constraints, SOLVER_STEPS, step_size)
        perturbation[failed_indices] = solution.perturbation
        norms[failed_indices] = solution.norms
    return perturbation, norms


def _solve_from_origin(batch: GradientBatch, constraints: ConfidenceConstraints) -> tuple[Tensor, Tensor]:
    """Return the perturbations and the norms that are reached from the unmodified rows."""
    supports_slsqp = (
        isinstance(batch.network.module, LatentGP)
        and batch.feasible_set.norm.is_quadratic
        and batch.space.column_count <= MAX_SLSQP_COLUMNS
    )
    steps = STEPS_BEFORE_SLSQP if supports_slsqp else SOLVER_STEPS
    perturbation, norms, is_unconverged = minimise_norm(
        batch, batch.create_zero_perturbation(), constraints, steps
    )
    if supports_slsqp and is_unconverged.any():
        with threadpool_limits(1, "blas"):  # the thread pools of SciPy and PyTorch would contend
            for i in find_true_indices(is_unconverged).tolist():
                row_perturbation, row_norm = minimise_l2_with_slsqp(batch[i : i + 1], constraints)
                if row_norm < norms[i]:
                    perturbation[i] = row_perturbation
                    norms[i] = row_norm
    return perturbation, norms


def _choose_restart_point(
    batch: GradientBatch, constraints: ConfidenceConstraints, restart_index: int
) -> Tensor:
    """Return the perturbation to a nearby known row that almost satisfies `constraints`.

    The known rows are a GP's support points, or else the reference rows. Without either, the point is random.
    """
    feasible_set = batch.feasible_set
    module = batch.network.module
    reference = batch.state.problem.reference
    if batch.jacobian is None and isinstance(module, LatentGP):
        known_rows = module.get_support_points().to(batch.inputs)
        known_inputs = known_rows
    elif reference is not None:
        known_rows = torch.tensor(batch.space.encode_rows(reference)).to(batch.inputs)
        known_inputs = batch.network.convert_to_tensor(batch.model.transform(reference))
    else:
        noise = batch.sample_noise() * batch.inputs.std() * (restart_index + 1) / 4
        return feasible_set.project_perturbation(noise + batch.create_zero_perturbation())
    with torch.no_grad():
        scores, log_uncertainty = constraints.compute_log_outputs(batch.network, known_inputs)
    class_shortfalls = (constraints.min_log_odds - scores.softmax(1).logit(1e-12)).clamp_min(0)
    shortfalls = class_shortfalls.T[batch.target_log_mask.argmax(1)]  # (row_count, known_row_count)
    if log_uncertainty is not None and constraints.max_log_uncertainty is not None:
        excess = log_uncertainty - constraints.max_log_uncertainty[batch.row_indices, None]
        shortfalls = shortfalls + 5 * excess.clamp_min(0)
    rows = torch.tensor(batch.state.X).to(known_rows)[batch.row_indices].nan_to_num()
    distances = torch.cdist(rows, known_rows.nan_to_num())
    ranking = (shortfalls + distances / distances.mean(1, keepdim=True)).argsort(1)
    chosen_rows = known_rows[ranking[:, min(3 * restart_index, len(known_rows) - 1)]].nan_to_num()
    return feasible_set.clip_to_box(feasible_set.to_cost_units(chosen_rows - rows))


def _find_feasible_point(
    batch: GradientBatch, perturbation: Tensor, constraints: ConfidenceConstraints
) -> Tensor:
    """Minimise the squared violations of `constraints` with Adam from `perturbation`, ignoring the norm."""
    scale = perturbation.abs().amax(1, keepdim=True).clamp_min(1e-12) / 20
    variables = perturbation / scale
    optimiser = torch.optim.Adam([variables], betas=(0.9, 0.99), fused=True)
    for step in range(FEASIBILITY_STEPS):
        values, gradients = constraints(batch, perturbation)
        is_satisfied = (values > 0).all(0)
        if is_satisfied.all():
            break
        violations = (values - 0.05).clamp_max(0)
        variables.grad = (violations[..., None] * gradients).sum(0) * scale
        optimiser.param_groups[0]["lr"] = 0.985**step
        optimiser.step()
        perturbation = perturbation.where(
            is_satisfied[:, None], batch.feasible_set.clip_to_box(variables * scale)
        )
        variables.copy_(perturbation / scale)
    return perturbation


def _submit_with_retries(
    batch: GradientBatch, perturbation: Tensor, norms: Tensor, constraints: ConfidenceConstraints
) -> None:
    """Submit the perturbations, and solve again with more slack for the rows that the target model rejects.

    A surrogate's boundary differs from the target model's, so its perturbations are tried at several scales.

    Parameters
    ----------
    batch : GradientBatch
    perturbation : Tensor of shape (row_count, column_count)
    norms : Tensor of shape (row_count,)
        Rows with inf are submitted only from a surrogate, whose constraints are approximate.
    constraints : ConfidenceConstraints
    """
    has_surrogate = _has_surrogate(batch)
    is_pending = norms.isfinite() | has_surrogate
    for slack in (0, *(SURROGATE_RETRY_SLACKS if has_surrogate else RETRY_SLACKS)):
        is_pending = is_pending & batch.get_unresolved_mask()
        if not is_pending.any():
            return
        batch = batch[is_pending]
        perturbation = perturbation[is_pending]
        is_pending = is_pending[is_pending]
        if slack:
            constraints = replace(constraints, slack=slack)
            perturbation = minimise_norm(batch, perturbation, constraints, REFINEMENT_STEPS).perturbation
        rounded = _round_integer_columns(batch, perturbation, constraints)
        if has_surrogate:
            for factor in SURROGATE_SCALE_FACTORS:
                submit_perturbations(
                    batch, rounded * factor, batch.get_unresolved_mask(), "HCLU on a substitute"
                )
        else:
            submit_perturbations(batch, rounded, is_pending, "HCLU")


def _round_integer_columns(
    batch: GradientBatch, perturbation: Tensor, constraints: ConfidenceConstraints
) -> Tensor:
    """Round the integer columns, and solve for the other columns with those held fixed."""
    feasible_set = batch.feasible_set
    is_integer = feasible_set.is_integer
    if is_integer is None:
        return perturbation
    rounded = feasible_set.to_cost_units(feasible_set.to_column_units(perturbation).round())
    rounded = rounded.where(is_integer, perturbation)
    integer_part = rounded * is_integer
    remaining_set = replace(
        feasible_set,
        lower=rounded.where(is_integer, feasible_set.lower) - integer_part,
        upper=rounded.where(is_integer, feasible_set.upper) - integer_part,
    )
    inputs = batch.apply_changes(feasible_set.to_column_units(integer_part))
    shifted = replace(batch, inputs=inputs, feasible_set=remaining_set)
    return (
        integer_part
        + minimise_norm(shifted, rounded - integer_part, constraints, REFINEMENT_STEPS).perturbation
    )
