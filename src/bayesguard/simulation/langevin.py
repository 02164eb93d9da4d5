"""The simulated attacker of a network: Algorithm 3 of Gallego et al., projected onto the threat."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from bayesguard.attacks.gradient.batch import compute_gradient
from bayesguard.attacks.gradient.feasible_set import FeasibleSet
from bayesguard.models.neural.acceleration import is_accelerated
from bayesguard.utils.settings import check_choice, check_number, format_repr
from bayesguard.utils.typing import FloatArray

LOSSES = ("cross_entropy", "margin", "divergence", "fgsm")
VICTIMS = ("posterior", "particle", "stand_in")
STEP_SIZE_CONCENTRATION = 8.0  # the shape of the gamma distribution; the sum of the beta's two parameters
PGD_PATH_LENGTH = 2.5  # the sum of all step sizes, in units of the budget


# Checkpoint fingerprints contain the repr, so the class name and the order of the fields cannot change.
@dataclass(frozen=True, kw_only=True, repr=False)
class Langevin:
    """A distribution over gradient attacks, from which `ARAClassifier` draws one for each batch.

    In units of the budget, a step is
    `delta <- project(delta + step * ascent_direction + Normal(0, 2 * step * temperature))`.

    Parameters
    ----------
    steps : float, default=3.0
        Mean number of steps, at least 1. The count is 1 plus a Poisson variable.
    step_size : float, default=1.25
        Mean size of the first step, in units of the budget.
    step_law : {"beta", "gamma", "fixed"}, default="beta"
        Distribution of the first step size. "beta" is rescaled to at most twice `step_size`. With "fixed",
        neither the size nor the count is random.
    decay : float, default=0.6
        Ratio of each step size to the previous one, in (0, 1].
    temperature : float, default=0.001
        Scale of the noise variance in each step; 0 adds no noise.
    losses : mapping of str to float, default={"cross_entropy": 0.5, "margin": 0.5}
        Relative probability of each attack: ascent on the "cross_entropy", on the "margin" or on the
        "divergence" from the clean prediction, or one step of "fgsm".
    victims : mapping of str to float, default={"posterior": 1.0}
        Relative probability of each target: the "posterior" mean, each "particle" separately, or a "stand_in".
    stand_ins : sequence of torch.nn.Module, default=()
        Trained surrogate modules, of which a "stand_in" attack targets one at random.
    ramp : float, default=0.3
        Fraction of the training steps over which the budget grows linearly from 0.

    Raises
    ------
    ValueError
        If a parameter is out of range, or only one of `stand_ins` and `victims["stand_in"]` is given.
    """

    steps: float = 3.0
    step_size: float = 1.25
    step_law: Literal["beta", "gamma", "fixed"] = "beta"
    decay: float = 0.6
    temperature: float = 0.001
    losses: Mapping[str, float] = field(default_factory=lambda: {"cross_entropy": 0.5, "margin": 0.5})
    victims: Mapping[str, float] = field(default_factory=lambda: {"posterior": 1.0})
    stand_ins: Sequence[nn.Module] = ()
    ramp: float = 0.3

    def __post_init__(self) -> None:
        check_number("steps - 1", self.steps - 1)
        check_number("step_size", self.step_size, positive=True)
        check_choice("step_law", self.step_law, ("beta", "gamma", "fixed"))
        check_number("decay", self.decay, positive=True, maximum=1)
        check_number("temperature", self.temperature)
        check_number("ramp", self.ramp, maximum=1)
        _check_weights("losses", self.losses, LOSSES)
        _check_weights("victims", self.victims, VICTIMS)
        if bool(self.stand_ins) != bool(self.victims.get("stand_in")):
            raise ValueError(
                "stand_ins and a positive victims['stand_in'] must be given together, but stand_ins has "
                f"{len(self.stand_ins or ())} modules and victims is {self.victims!r}."
            )

    def __repr__(self) -> str:
        return format_repr(self)

    def sample_attack(self, rng: np.random.Generator) -> SampledAttack:
        """Draw the loss, the victim and the step sizes of one attack.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of all random draws.

        Returns
        -------
        SampledAttack
            The attack to run on one batch.
        """
        loss = _sample_key(self.losses, rng)
        victim = _sample_key(self.victims, rng)
        if loss == "fgsm":
            return SampledAttack("cross_entropy", victim, np.ones(1), temperature=0.0, has_random_start=False)
        step_count = round(self.steps) if self.step_law == "fixed" else 1 + rng.poisson(self.steps - 1)
        first_step_size = self.step_size
        if self.step_law == "beta":
            first_step_size *= 2 * rng.beta(STEP_SIZE_CONCENTRATION / 2, STEP_SIZE_CONCENTRATION / 2)
        elif self.step_law == "gamma":
            first_step_size *= rng.gamma(STEP_SIZE_CONCENTRATION) / STEP_SIZE_CONCENTRATION
        step_sizes = first_step_size * self.decay ** np.arange(step_count)
        return SampledAttack(loss, victim, step_sizes, self.temperature, has_random_start=True)


def create_pgd_attacker(steps: int, loss: str = "cross_entropy") -> Langevin:
    """Return plain PGD against each particle separately, so that the particles train as a plain ensemble."""
    return Langevin(
        steps=steps,
        step_size=PGD_PATH_LENGTH / steps,
        step_law="fixed",
        decay=1,
        temperature=0,
        losses={loss: 1},
        victims={"particle": 1},
        ramp=0,
    )


@dataclass(frozen=True)
class SampledAttack:
    """One draw from a `Langevin`. Attacks that differ only in `step_sizes` are equal, and share a CUDA graph."""

    loss: str
    victim: str
    step_sizes: FloatArray = field(compare=False)
    temperature: float
    has_random_start: bool

    def upload_step_sizes(self, template_tensor: Tensor) -> Tensor:
        """Return `step_sizes` with the dtype and the device of `template_tensor`."""
        device = template_tensor.device
        step_sizes = torch.from_numpy(self.step_sizes).to(template_tensor.dtype)
        return step_sizes.to(device, non_blocking=is_accelerated(device))

    def perturb_rows(
        self,
        compute_logits: Callable[[Tensor], Tensor],
        X: Tensor,
        feasible_set: FeasibleSet,
        success_mask: Tensor,
        step_sizes: Tensor,
    ) -> Tensor:
        """Run the attack, and return the perturbed rows.

        Parameters
        ----------
        compute_logits : callable
            The victim. It maps rows to logits of shape (row_count, class_count).
        X : Tensor of shape (row_count, column_count)
            Clean rows.
        feasible_set : FeasibleSet
            The allowed perturbations of `X`.
        success_mask : bool Tensor of shape (row_count, class_count)
            The predicted classes that count as a successful evasion.
        step_sizes : Tensor of shape (step_count,)
            The result of `upload_step_sizes`. It is an argument so that a CUDA graph can be replayed with others.
        """
        if self.loss == "divergence":
            with torch.no_grad():
                clean_probabilities = compute_logits(X).softmax(1)
        perturbation = torch.zeros_like(X)
        if self.has_random_start:
            perturbation = feasible_set.scale_noise(torch.rand_like(X).mul_(2).sub_(1))
        dimension_factor = X.shape[1] ** (-1 / feasible_set.norm.order)
        noise_scales = (2 * self.temperature * step_sizes).sqrt() * dimension_factor
        reduce_logits = torch.amax if self.loss == "margin" else torch.logsumexp
        failure_mask = ~success_mask
        for step_size, noise_scale in zip(step_sizes, noise_scales, strict=True):
            X_adv = (X + feasible_set.convert_to_column_changes(perturbation)).requires_grad_()
            logits = compute_logits(X_adv)
            if self.loss == "divergence":
                objective = -clean_probabilities * logits.log_softmax(1)
            else:
                success_score = reduce_logits(logits.where(success_mask, -torch.inf), 1)
                objective = success_score - reduce_logits(logits.where(failure_mask, -torch.inf), 1)
            gradients = feasible_set.rescale_gradients(compute_gradient(objective, X_adv))
            perturbation.addcmul_(feasible_set.compute_ascent_direction(gradients), step_size)
            if self.temperature:
                # All rows share one noise vector, which is cheaper and leaves each row's distribution unchanged.
                perturbation.addcmul_(torch.randn_like(X[:1]).mul_(noise_scale), feasible_set.radius)
            perturbation = feasible_set.project_perturbation(perturbation)
        return X + feasible_set.convert_to_column_changes(perturbation)


def _check_weights(name: str, weights: Mapping[str, float], valid_keys: Sequence[str]) -> None:
    for key, weight in weights.items():
        check_choice(f"Each key of {name}", key, valid_keys)
        check_number(f"{name}[{key!r}]", weight)
    check_number(f"The sum of the values of {name}", sum(weights.values()), positive=True)


def _sample_key(weights: Mapping[str, float], rng: np.random.Generator) -> str:
    """Draw a key with probability proportional to its weight."""
    cumulative_weights = np.cumsum(list(weights.values()))
    index = cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1], side="right")
    return list(weights)[index]
