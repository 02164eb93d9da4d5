"""The attacks that `attack(method=...)` selects. The default cascade is stronger than any one of them.

The keyword parameters of each `run_` function are the public settings of that method.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from bayesguard.attacks.gradient import one_pixel
from bayesguard.attacks.gradient.allocation import MIN_DIVISOR
from bayesguard.attacks.gradient.ascent import ascend_with_pgd
from bayesguard.attacks.gradient.batch import GradientBatch, GradientUnavailableError, open_batch
from bayesguard.attacks.gradient.minimum_norm import minimise_perturbation
from bayesguard.attacks.gradient.norms import TENSOR_NORMS
from bayesguard.attacks.gradient.score_based import search_squares
from bayesguard.attacks.gradient.submission import submit_boundary_perturbations, submit_perturbations
from bayesguard.attacks.state import AttackState
from bayesguard.utils.settings import check_choice


def run_named_method(
    state: AttackState, name: str, run_method: Callable[..., None], settings: Mapping[str, object]
) -> None:
    """Attack all rows of `state` with one method.

    Parameters
    ----------
    state : AttackState
    name : str
        The value of `method`, for error messages.
    run_method : callable
        Takes a `GradientBatch` and `settings` as keywords, and submits its candidates.
    settings : mapping

    Raises
    ------
    ValueError
        If the model is neither a network nor a Gaussian process.
    GradientUnavailableError
        If the network takes integers, or its preprocessing is not affine.
    """
    network = state.network
    if network is None:
        model_type = type(state.problem.target_model.core).__name__
        raise ValueError(f"method={name!r} needs a network or a GP, not a {model_type}.")
    with open_batch(state, network) as batch:
        if batch is None:
            cause = "integer inputs" if network.integer_dtype else "preprocessing that is not affine"
            raise GradientUnavailableError(
                f"method={name!r} cannot differentiate through {cause}. Use method='auto'."
            )
        run_method(batch, **settings)


def run_fgsm(batch: GradientBatch) -> None:
    """Take one gradient step of the whole budget."""
    result = ascend_with_pgd(batch, batch.create_zero_perturbation(), steps=1, step_size=1.0)
    submit_perturbations(batch, result.perturbation, result.is_candidate, "FGSM")


def run_pgd(batch: GradientBatch, steps: int = 50, restarts: int = 1, step_size: float | None = None) -> None:
    """Run projected gradient ascent from random starts.

    Parameters
    ----------
    batch : GradientBatch
    steps : int, default=50
    restarts : int, default=1
        The number of runs. Each attacks only the rows that are not yet evaded.
    step_size : float, default=None
        A fraction of the budget. None stands for `max(2.5 / steps, 0.1)`.
    """
    for _ in range(restarts):
        batch = batch[batch.get_unresolved_mask()]
        if not len(batch):
            return
        start = batch.feasible_set.scale_noise(batch.sample_noise())
        result = ascend_with_pgd(batch, start, steps, step_size or max(2.5 / steps, 0.1))
        submit_perturbations(batch, result.perturbation, result.is_candidate, "PGD")


def run_carlini_wagner(batch: GradientBatch, steps: int = 100, restarts: int = 6, kappa: float = 0.0) -> None:
    """Minimise `|perturbation|^2 + penalty * max(kappa - margin, 0)` with Adam.

    Parameters
    ----------
    batch : GradientBatch
    steps : int, default=100
    restarts : int, default=6
        The maximum number of runs. Every sufficiently large penalty has the same minimum, so a row is run
        again, with ten times its penalty, only if it failed.
    kappa : float, default=0.0
        The margin that an evasion must exceed.
    """
    _check_norm(batch, "carlini_wagner", counts_edits=False)
    for rows in batch.generate_slices():
        chunk = batch[rows]
        start = chunk.create_zero_perturbation()
        _, margins, gradients = chunk.evaluate_loss(start, GradientBatch.compute_target_margins)
        # The linear estimate of the solution makes the penalty and the step size independent of the units.
        estimate = chunk.feasible_set.solve_linear_constraint(gradients, (kappa - margins)[:, None])
        penalties = 4 * estimate.square().sum(1) / (kappa - margins)
        step_sizes = (estimate.abs().amax(1, keepdim=True) / 10).clamp_min(MIN_DIVISOR)
        for _ in range(restarts):
            perturbation, norms = _minimise_penalised_norm(chunk, penalties, step_sizes, steps, kappa)
            submit_boundary_perturbations(chunk, perturbation, norms, "Carlini-Wagner")
            has_failed = norms.isinf()
            if not has_failed.any():
                break
            chunk = chunk[has_failed]
            penalties = 10 * penalties[has_failed]
            step_sizes = step_sizes[has_failed]


def run_minimum_norm(batch: GradientBatch, steps: int = 25) -> None:
    """Find the nearest evasion of each row. With a large budget, the costs give the whole security curve."""
    _check_norm(batch, "minimum_norm", counts_edits=False)
    run_pgd(batch, steps=10)
    minimise_perturbation(batch, steps)


def run_one_pixel(batch: GradientBatch, steps: int = 30) -> None:
    """Run `steps` generations of the one-pixel attack. A pixel with three channels costs three edits."""
    _check_norm(batch, "one_pixel", counts_edits=True)
    result = one_pixel.evolve_pixels(batch, steps)
    submit_perturbations(batch, result.perturbation, result.is_candidate, one_pixel.SOLVER_NAME)


def run_square(batch: GradientBatch, steps: int = 5000) -> None:
    """Run the Square attack with at most `steps` queries per row."""
    _check_norm(batch, "square", counts_edits=False)
    result = search_squares(batch, None, range(steps))
    submit_perturbations(batch, result.perturbation, result.is_candidate, "square")


def _minimise_penalised_norm(
    batch: GradientBatch, penalties: Tensor, step_sizes: Tensor, steps: int, kappa: float
) -> tuple[Tensor, Tensor]:
    """Return the smallest iterate of each row whose margin exceeds `kappa`, and its norm (inf if none does).

    Parameters
    ----------
    batch : GradientBatch
    penalties : Tensor of shape (row_count,)
        The weight of the margin term, which is c in Carlini and Wagner (2017).
    step_sizes : Tensor of shape (row_count, 1)
        The initial learning rate in units of cost. It decays linearly to 0.
    steps : int
    kappa : float
    """
    feasible_set = batch.feasible_set
    best_perturbation = batch.create_zero_perturbation()
    best_norms = torch.full_like(penalties, torch.inf)
    variables = batch.create_zero_perturbation()  # the perturbation in units of each row's step size
    optimiser = torch.optim.Adam([variables], fused=True)
    for step in range(steps):
        perturbation = (variables * step_sizes).clamp_(feasible_set.lower, feasible_set.upper)
        scores, _, gradients = batch.evaluate_loss(perturbation, GradientBatch.compute_target_margins)
        is_evaded = batch.compute_evasion_margins(scores) > kappa
        norms = feasible_set.norm.compute_norms(perturbation)
        is_best = is_evaded & (norms < best_norms)
        best_perturbation[is_best] = perturbation[is_best]
        best_norms[is_best] = norms[is_best]
        torch.div(perturbation, step_sizes, out=variables)
        variables.grad = 2 * variables - (penalties * ~is_evaded)[:, None] / step_sizes * gradients
        optimiser.param_groups[0]["lr"] = 1 - step / steps
        optimiser.step()
    return best_perturbation, best_norms


def _check_norm(batch: GradientBatch, method: str, *, counts_edits: bool) -> None:
    """Raise ValueError unless the threat's norm has the value of `counts_edits` that `method` requires."""
    supported_names = [name for name, norm in TENSOR_NORMS.items() if norm.counts_edits == counts_edits]
    check_choice(f"For method={method!r}, the threat's norm", batch.feasible_set.norm.name, supported_names)
