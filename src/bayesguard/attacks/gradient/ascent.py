"""Projected gradient ascent within the budget: PGD and APGD. A row stops as soon as it is evaded."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from bayesguard.attacks.gradient.batch import GradientBatch, Loss, find_true_indices
from bayesguard.attacks.gradient.iteration import concatenate_fields, iterate_rows, select_rows

PGD_CHECK_INTERVAL = 3  # steps between tests for early stopping
APGD_MOMENTUM = 0.25
APGD_INITIAL_STEP_SIZE = 2.0  # in units of the radius
APGD_MIN_INCREASE_FRACTION = 0.75  # of the steps between two checkpoints
# One estimate for a stochastic module is noisy, so rows above this loss are verified with more samples.
MIN_STOCHASTIC_CANDIDATE_LOSS = -1


class AscentResult(NamedTuple):
    """The outcome of maximising a loss for each row of a batch."""

    perturbation: Tensor
    losses: Tensor  # the highest loss reached
    is_candidate: Tensor  # whether the perturbation appears to evade, pending verification


def ascend_with_pgd(batch: GradientBatch, start: Tensor, steps: int, step_size: float) -> AscentResult:
    """Take steps of fixed size up the cross-entropy.

    As in the paper, the attack runs until the loss levels off: a row is dropped when the remaining steps would
    not reach the decision boundary at its recent rate. The `losses` are set only for a stochastic module.

    Parameters
    ----------
    batch : GradientBatch
    start : Tensor of shape (row_count, column_count)
        A feasible perturbation.
    steps : int
    step_size : float
        In units of the radius.
    """
    results = [_run_pgd(batch[rows], start[rows], steps, step_size) for rows in batch.generate_slices()]
    return AscentResult(*concatenate_fields(results))


def ascend_with_apgd(batch: GradientBatch, start: Tensor, loss: Loss, steps: int) -> AscentResult:
    """Ascend with momentum, halving a row's step size when its loss stops rising (Croce and Hein, 2020).

    Parameters
    ----------
    batch : GradientBatch
    start : Tensor of shape (row_count, column_count)
        A feasible perturbation.
    loss : Loss
    steps : int
    """
    results = [_run_apgd(batch[rows], start[rows], loss, steps) for rows in batch.generate_slices()]
    return AscentResult(*concatenate_fields(results))


def _run_pgd(batch: GradientBatch, perturbation: Tensor, steps: int, step_size: float) -> AscentResult:
    """Run PGD on rows that fit in one forward pass."""
    is_stochastic = batch.network.is_stochastic
    result = _create_initial_result(perturbation)
    active_indices = torch.arange(len(batch), device=perturbation.device)
    best_margins = result.losses
    checkpoint_margins = result.losses
    for step in range(steps + 1):
        scores, _, gradients = batch.evaluate_loss(
            perturbation, GradientBatch.compute_log_odds, needs_gradients=step < steps
        )
        margins = batch.compute_target_margins(scores)
        best_margins = best_margins.maximum(margins)
        if is_stochastic:
            result = AscentResult(perturbation, margins, margins > MIN_STOCHASTIC_CANDIDATE_LOSS)
        elif margins.max() > 0:
            is_new = (batch.compute_evasion_margins(scores) > 0) & ~result.is_candidate[active_indices]
            if len(new_indices := find_true_indices(is_new)):
                result.perturbation[active_indices[new_indices]] = perturbation[new_indices]
                result.is_candidate[active_indices[new_indices]] = True
        if step == steps:
            break
        direction = batch.feasible_set.compute_ascent_direction(gradients)
        perturbation = batch.feasible_set.project_perturbation(
            torch.add(perturbation, direction, alpha=step_size)
        )
        if step % PGD_CHECK_INTERVAL == 0 and not is_stochastic:
            expected_gains = (best_margins - checkpoint_margins) * (steps - step) / PGD_CHECK_INTERVAL
            is_active = (best_margins + expected_gains > 0) & ~result.is_candidate[active_indices]
            if not is_active.any():
                break
            if not is_active.all():
                batch = batch[is_active]
                active_indices = active_indices[is_active]
                perturbation = perturbation[is_active]
                best_margins = best_margins[is_active]
            checkpoint_margins = best_margins
    return result


class _ApgdState(NamedTuple):
    """The per-row state of APGD, in the layout of `iterate_rows`."""

    is_active: Tensor
    perturbation: Tensor
    previous_perturbation: Tensor
    gradients: Tensor
    step_sizes: Tensor
    increase_counts: Tensor  # steps that raised the loss since the last checkpoint
    losses: Tensor
    best_perturbation: Tensor
    best_losses: Tensor


def _run_apgd(batch: GradientBatch, start: Tensor, loss: Loss, steps: int) -> AscentResult:
    """Run APGD on rows that fit in one forward pass."""
    is_stochastic = batch.network.is_stochastic
    stops_at_evasion = batch.state.goal != "worst" and not is_stochastic

    def evaluate_state(active_batch: GradientBatch, state: _ApgdState, needs_gradients: bool) -> _ApgdState:
        scores, losses, gradients = active_batch.evaluate_loss(
            state.perturbation, loss, needs_gradients=needs_gradients
        )
        is_evaded = (active_batch.compute_evasion_margins(scores) > 0) & stops_at_evasion
        # The maximum of a stochastic module's losses is biased by noise, so its last iterate is kept.
        is_best = ((losses > state.best_losses) | is_evaded | is_stochastic) & state.is_active
        return state._replace(
            is_active=state.is_active & ~is_evaded,
            gradients=gradients,
            increase_counts=state.increase_counts + (losses > state.losses),
            losses=losses,
            best_perturbation=select_rows(is_best, state.perturbation, state.best_perturbation),
            best_losses=losses.where(is_best, state.best_losses),
        )

    def take_step(active_batch: GradientBatch, *arguments: Any) -> _ApgdState:
        *tensors, checkpoint_interval, has_momentum, needs_gradients = arguments
        state = _ApgdState(*tensors)
        if checkpoint_interval is not None:
            state = _halve_stalled_step_sizes(state, checkpoint_interval)
        feasible_set = active_batch.feasible_set
        direction = feasible_set.compute_ascent_direction(state.gradients)
        updated = feasible_set.project_perturbation(
            state.perturbation.addcmul(direction, state.step_sizes[:, None])
        )
        if has_momentum:
            extrapolated = 2 * state.perturbation - state.previous_perturbation
            updated = feasible_set.project_perturbation(updated.lerp_(extrapolated, APGD_MOMENTUM))
        state = state._replace(perturbation=updated, previous_perturbation=state.perturbation)
        return evaluate_state(active_batch, state, needs_gradients)

    initial = _create_initial_result(start)
    state = _ApgdState(
        is_active=~initial.is_candidate,
        perturbation=start,
        previous_perturbation=start,
        gradients=start,  # a placeholder until the first evaluation
        step_sizes=torch.full_like(initial.losses, APGD_INITIAL_STEP_SIZE),
        increase_counts=torch.zeros_like(initial.losses),
        losses=initial.losses,
        best_perturbation=initial.perturbation,
        best_losses=initial.losses,
    )
    # The intervals are tensors, so that all checkpoints share one CUDA graph.
    intervals = {
        step: initial.losses.new_full((), length) for step, length in _plan_checkpoints(steps).items()
    }
    schedule = ((intervals.get(step), step > 0, step < steps - 1) for step in range(steps))
    state = _ApgdState(*iterate_rows(batch, take_step, evaluate_state(batch, state, True), schedule))
    is_candidate = state.best_losses > MIN_STOCHASTIC_CANDIDATE_LOSS if is_stochastic else ~state.is_active
    return AscentResult(state.best_perturbation, state.best_losses, is_candidate)


def _halve_stalled_step_sizes(state: _ApgdState, checkpoint_interval: Tensor) -> _ApgdState:
    """Halve the step size of the rows whose loss rose too rarely in the last `checkpoint_interval` steps."""
    is_stalled = state.increase_counts <= APGD_MIN_INCREASE_FRACTION * checkpoint_interval
    step_sizes = torch.where(is_stalled, state.step_sizes / 2, state.step_sizes)
    return state._replace(step_sizes=step_sizes, increase_counts=torch.zeros_like(step_sizes))


def _create_initial_result(start: Tensor) -> AscentResult:
    losses = start.new_full((len(start),), -torch.inf)
    return AscentResult(start.clone(), losses, losses > 0)


def _plan_checkpoints(steps: int) -> dict[int, int]:
    """Map the step of each APGD checkpoint to the number of steps since the previous one."""
    intervals = {}
    step = 0
    fraction = 0.22
    while step < steps:
        interval = max(1, round(fraction * steps))
        step += interval
        intervals[step] = interval
        fraction = max(fraction - 0.03, 0.06)
    return intervals
