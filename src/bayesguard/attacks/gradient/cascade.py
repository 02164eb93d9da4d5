"""The default attack on a network: gradient ascent, then score-based search, then norm minimisation.

Evaded rows drop out. The effort spent on a row depends only on its own *progress*: the fraction of its clean
score gap that has been closed, which is 0 at the unmodified row and 1 at the decision boundary.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from bayesguard.attacks.gradient import one_pixel
from bayesguard.attacks.gradient.ascent import AscentResult, ascend_with_apgd
from bayesguard.attacks.gradient.batch import GradientBatch, TargetPairs, find_true_indices, open_batch
from bayesguard.attacks.gradient.minimum_norm import minimise_and_submit_perturbation, minimise_perturbation
from bayesguard.attacks.gradient.score_based import RESTART_COUNT, search_squares
from bayesguard.attacks.gradient.submission import submit_perturbations
from bayesguard.attacks.state import AttackState
from bayesguard.models.neural.acceleration import is_accelerated
from bayesguard.models.neural.network import Network
from bayesguard.threat.tabular.space import TabularSpace


class TargetedRound(NamedTuple):
    """One round of targeted APGD on the pairs of a row and a target class."""

    steps: int
    min_progress: float
    restart_count: int  # random starts; 0 starts at the unmodified row


class SquareRound(NamedTuple):
    """One round of the Square attack, and the conditions for a row to take part."""

    queries: range
    gradient_fraction: float  # of the gradient attack's progress, which the search must have matched
    min_progress: float  # required unless the search exceeds the gradient attack
    min_forecast: float = -torch.inf  # of the progress, extrapolated from the previous round


UNTARGETED_STEPS = 10
TARGETED_ROUNDS = (
    TargetedRound(5, 0.0, 0),
    TargetedRound(20, 0.5, 1),
    TargetedRound(60, 0.8, 0),
    TargetedRound(30, 0.9, 3),
    TargetedRound(60, 0.96, 8),
    TargetedRound(100, 0.99, 16),
)
MIN_BOUNDARY_SEARCH_PROGRESS = 0.97
BOUNDARY_SEARCH_RESTART_COUNT = 8
BOUNDARY_SEARCH_STEPS = 100

SQUARE_ROUNDS = (
    SquareRound(range(30), 0.0, 0.0),
    SquareRound(range(30, 200), 0.5, 0.3),
    SquareRound(range(200, 1000), 0.9, 0.7),
    SquareRound(range(1000, 5000), 1.0, 0.0),
)
# On a GPU more rows in a batch cost little, so the thresholds are lower and nearly evaded rows are restarted.
GPU_SQUARE_ROUNDS = (
    SquareRound(range(30), 0.0, 0.0),
    SquareRound(range(30, 200), 0.3, 0.2),
    SquareRound(range(200, 1000), 0.7, 0.5, 0.6),
    SquareRound(range(1000, 2500), 0.9, 0.0, 0.95),
    SquareRound(range(2500, 5000), 0.95, 0.0, 0.99),
)
FORECAST_FACTOR = 1.5  # the expected further progress, as a multiple of that of the previous round
MIN_RESTART_PROGRESS = 0.8
MAX_QUERIES_PER_COLUMN = 20
HIDDEN_GRADIENT_PROGRESS_GAP = 0.05  # by which the Square attack must exceed the gradient attack

ONE_PIXEL_GENERATION_COUNT = 10
MAX_SEARCHABLE_COLUMNS = 200  # up to this, the general tabular search is affordable too


def run_cascade(state: AttackState, network: Network) -> bool:
    """Attack all rows of `state`, and return whether the general solvers can be skipped afterwards.

    Parameters
    ----------
    state : AttackState
        Its space must be a `TabularSpace`. It is left unchanged if the model cannot be differentiated.
    network : Network
        The final step of the target model.
    """
    with open_batch(state, network) as batch:
        if batch is None:
            return False
        gradient_progress = _attack_with_gradients(batch)
        if not batch.feasible_set.norm.counts_edits:
            _attack_with_squares(batch, gradient_progress)
        elif _has_many_mutable_columns(batch.space) and len(unresolved := batch[batch.get_unresolved_mask()]):
            result = one_pixel.evolve_pixels(unresolved, ONE_PIXEL_GENERATION_COUNT)
            _submit_result(unresolved, result, one_pixel.SOLVER_NAME)
        if state.goal == "cheapest" and not network.is_stochastic:
            minimise_perturbation(batch[~batch.get_unresolved_mask()])
    return not _needs_general_search(batch.space)


def get_square_rounds(batch: GradientBatch) -> tuple[SquareRound, ...]:
    return GPU_SQUARE_ROUNDS if is_accelerated(batch.device) else SQUARE_ROUNDS


def _has_many_mutable_columns(space: TabularSpace) -> bool:
    return bool(space.is_mutable.sum() > MAX_SEARCHABLE_COLUMNS)


def _needs_general_search(space: TabularSpace) -> bool:
    """Return whether the threat has edits that gradients miss, or is discrete and small enough to search."""
    has_symbolic_edits = (space.is_mutable & (space.is_categorical | space.is_nullable)).any()
    if space.relations or has_symbolic_edits or not space.budget:
        return True
    return bool(space.is_discrete) and not _has_many_mutable_columns(space)


def _attack_with_gradients(batch: GradientBatch) -> Tensor:
    """Ascend the cross-entropy, then the margin of each target class. Return each row's best progress."""
    start = batch.create_zero_perturbation()
    _submit_result(
        batch, ascend_with_apgd(batch, start, GradientBatch.compute_log_odds, UNTARGETED_STEPS), "APGD"
    )
    pairs = batch.list_target_pairs()
    pair_progress = torch.zeros_like(pairs.score_gaps)
    for targeted_round in TARGETED_ROUNDS:
        _run_targeted_round(batch, pairs, pair_progress, targeted_round)
    if not batch.feasible_set.norm.counts_edits and not batch.network.is_stochastic:
        _search_along_boundary(batch, pairs, pair_progress)
    row_progress = torch.zeros_like(batch.feasible_set.radius[:, 0])
    return row_progress.scatter_reduce_(0, pairs.batch_indices, pair_progress, "amax")


def _run_targeted_round(
    batch: GradientBatch, pairs: TargetPairs, pair_progress: Tensor, targeted_round: TargetedRound
) -> None:
    """Run APGD on the pairs that qualify for the round, and update `pair_progress` in place.

    Parameters
    ----------
    batch : GradientBatch
    pairs : TargetPairs
    pair_progress : Tensor of shape (pair_count,)
        The best progress of each pair so far.
    targeted_round : TargetedRound
    """
    steps, min_progress, restart_count = targeted_round
    noise = batch.sample_noise(max(restart_count, 1))
    selected_pairs = batch.find_unresolved_pairs(pairs, pair_progress >= min_progress)
    if not len(selected_pairs):
        return
    for chunk in selected_pairs.split(1 + 4 * batch.network.batch_size // len(noise)):
        pair_indices = chunk.repeat_interleave(len(noise))
        targeted = batch.select_pairs(pairs, pair_indices)
        if restart_count:
            start = targeted.feasible_set.scale_noise(noise.repeat(len(chunk), 1))
        else:
            start = targeted.create_zero_perturbation()
        result = ascend_with_apgd(targeted, start, GradientBatch.compute_target_margins, steps)
        progress = 1 + result.losses / pairs.score_gaps[pair_indices]
        pair_progress.scatter_reduce_(0, pair_indices, progress, "amax")
        _submit_result(targeted, result, "targeted APGD")


def _search_along_boundary(batch: GradientBatch, pairs: TargetPairs, pair_progress: Tensor) -> None:
    """Minimise the norm from outside the budget, which finds small evading regions that ascent steps over."""
    selected_pairs = batch.find_unresolved_pairs(pairs, pair_progress >= MIN_BOUNDARY_SEARCH_PROGRESS)
    noise = batch.sample_noise(BOUNDARY_SEARCH_RESTART_COUNT)
    pair_indices = selected_pairs.repeat_interleave(BOUNDARY_SEARCH_RESTART_COUNT)
    targeted = batch.select_pairs(pairs, pair_indices).with_doubled_box()
    start = targeted.feasible_set.scale_noise(noise.repeat(len(selected_pairs), 1)) / 4
    minimise_and_submit_perturbation(targeted, start, BOUNDARY_SEARCH_STEPS)


def _attack_with_squares(batch: GradientBatch, gradient_progress: Tensor) -> None:
    """Run the Square attack on the unresolved rows, and record those on which it outperforms the gradient."""
    is_unresolved = batch.get_unresolved_mask()
    batch = batch[is_unresolved]
    gradient_progress = gradient_progress[is_unresolved]
    rounds = get_square_rounds(batch)
    progress = _run_square_rounds(batch, gradient_progress, rounds)
    if not batch.network.is_stochastic:
        has_hidden_gradient = progress > gradient_progress + HIDDEN_GRADIENT_PROGRESS_GAP
        batch.state.record_hidden_gradients(batch.row_indices[has_hidden_gradient].numpy(force=True))
    if rounds is GPU_SQUARE_ROUNDS:
        nearly_evaded = find_true_indices((progress >= MIN_RESTART_PROGRESS) & batch.get_unresolved_mask())
        copies = nearly_evaded.repeat_interleave(RESTART_COUNT)
        restart_indices = torch.arange(len(copies), device=copies.device) % RESTART_COUNT
        _run_square_rounds(batch[copies], progress[copies], rounds[:-1], restart_indices)


def _run_square_rounds(
    batch: GradientBatch,
    known_progress: Tensor,
    rounds: tuple[SquareRound, ...],
    restart_indices: Tensor | None = None,
) -> Tensor:
    """Run the Square attack, dropping the rows that fail a round's conditions. Return each row's progress.

    Parameters
    ----------
    batch : GradientBatch
    known_progress : Tensor of shape (row_count,)
        The progress of the earlier attacks.
    rounds : tuple of SquareRound
    restart_indices : Tensor of shape (row_count,), default=None
        See `search_squares`.
    """
    progress = torch.zeros_like(known_progress)
    if not len(batch):
        return progress
    score_gaps = -batch.compute_evasion_margins(batch.compute_clean_scores())
    max_queries = MAX_QUERIES_PER_COLUMN * batch.space.is_mutable.sum()
    forecast = progress.clone()
    perturbation = batch.create_zero_perturbation()
    is_active = torch.ones_like(progress, dtype=torch.bool)
    for queries, gradient_fraction, min_progress, min_forecast in rounds:
        threshold = (gradient_fraction * known_progress).maximum(known_progress.clamp_max(min_progress))
        is_active &= (progress >= threshold) & (forecast >= min_forecast) & batch.get_unresolved_mask()
        indices = find_true_indices(is_active)
        if not len(indices) or queries.start > max_queries:
            break
        active = batch[indices]
        start = perturbation[indices] if queries.start else None
        result = search_squares(
            active, start, queries, None if restart_indices is None else restart_indices[indices]
        )
        new_progress = 1 + result.losses / score_gaps[indices]
        forecast[indices] = new_progress + FORECAST_FACTOR * (new_progress - progress[indices])
        progress[indices] = new_progress
        perturbation[indices] = result.perturbation
        _submit_result(active, result, "square")
    return progress


def _submit_result(batch: GradientBatch, result: AscentResult, solver_name: str) -> None:
    """Submit the candidates; for the goal "worst", every row is one."""
    is_selected = result.is_candidate | (batch.state.goal == "worst")
    submit_perturbations(batch, result.perturbation, is_selected, solver_name)
