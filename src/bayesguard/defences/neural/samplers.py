"""Samplers of a network's weights."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

SGLD_MOMENTUM = 0.5
NOISE_INTERVAL = 4  # steps; drawing noise is slow, and Adam's momentum averages over more steps than this
INITIAL_RELATIVE_STD = 0.1  # of a variational weight, relative to the root mean square of its tensor
MIN_WEIGHT_SCALE = 0.01
STD_LEARNING_RATE_FACTOR = 5.0  # relative to the learning rate of the means


class Sampler(ABC):
    """Updates weights so that they follow a tempered posterior.

    The target density is `exp(-(row_count * loss + |weights|^2 / (2 * prior_scale^2)) / temperature)`.

    Parameters
    ----------
    weights : sequence of Tensor
        The trainable weights, which are updated in place.
    row_count : int
        Number of training rows.
    prior_scale : float
        Standard deviation of the Gaussian prior.
    temperature : float
        1 gives the Bayesian posterior, and 0 its mode.

    Attributes
    ----------
    optimiser : torch.optim.Optimizer
        Applies the gradients. Checkpoints store its state.
    state_tensors : list of Tensor
        Any other state that checkpoints must store.
    """

    optimiser: torch.optim.Optimizer

    def __init__(
        self, weights: Sequence[Tensor], row_count: int, prior_scale: float, temperature: float
    ) -> None:
        self.weights = weights
        self.temperature_per_row = temperature / row_count
        self.weight_decay = 1 / (row_count * prior_scale**2)
        self.state_tensors: list[Tensor] = []
        self._initialise_state()

    @abstractmethod
    def update_weights(self, learning_rate: float) -> None:
        """Take one step. The `grad` of each weight must hold the gradient of a batch's mean loss."""

    @abstractmethod
    def _initialise_state(self) -> None:
        """Create `optimiser` and any other state."""

    def _step_optimiser(self, learning_rate: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate * group.get("lr_factor", 1)
        self.optimiser.step()


class SGLDSampler(Sampler):
    """Stochastic gradient Langevin dynamics (Algorithm 4), with the momentum of the paper's experiments."""

    def _initialise_state(self) -> None:
        self.optimiser = torch.optim.SGD(
            self.weights, momentum=SGLD_MOMENTUM, weight_decay=self.weight_decay, fused=True
        )

    @torch.no_grad()
    def update_weights(self, learning_rate: float) -> None:
        if self.temperature_per_row:
            noise_scale = math.sqrt(2 * self.temperature_per_row * (1 - SGLD_MOMENTUM) / learning_rate)
            for weight in self.weights:
                if weight.grad is not None:
                    weight.grad.add_(torch.randn_like(weight), alpha=noise_scale)
        self._step_optimiser(learning_rate)


class AdaptiveSampler(Sampler):
    """Langevin dynamics with Adam's momentum and preconditioner. At temperature 0 it is Adam.

    The noise is added to the momentum only. In the gradient, it would inflate the preconditioner's estimate.
    """

    def _initialise_state(self) -> None:
        self.optimiser = torch.optim.Adam(self.weights, weight_decay=self.weight_decay, fused=True)
        self.step_counts: dict[Tensor, int] = {}  # a host copy: reading Adam's own would synchronise a GPU

    @torch.no_grad()
    def update_weights(self, learning_rate: float) -> None:
        self._step_optimiser(learning_rate)
        if not self.temperature_per_row:
            return
        for weight in self.weights:
            state = self.optimiser.state.get(weight)
            if not state:
                continue
            if weight in self.step_counts:
                self.step_counts[weight] += weight.grad is not None
            else:
                self.step_counts[weight] = int(state["step"])
            if self.step_counts[weight] % NOISE_INTERVAL == 0:
                self._add_momentum_noise(state, self.step_counts[weight], learning_rate)

    def _add_momentum_noise(self, state: dict[str, Tensor], step_count: int, learning_rate: float) -> None:
        """Add the noise of `NOISE_INTERVAL` steps to Adam's `state` for one weight."""
        beta1, beta2 = self.optimiser.defaults["betas"]
        bias_correction = math.sqrt(1 - beta2**step_count)
        variance = 2 * self.temperature_per_row * NOISE_INTERVAL / learning_rate / bias_correction
        noise = torch.randn_like(state["exp_avg"])
        noise_scale = (1 - beta1) / beta1 * math.sqrt(variance)
        state["exp_avg"].addcmul_(noise, state["exp_avg_sq"].sqrt().sqrt_(), value=noise_scale)


class VariationalSampler(Sampler):
    """An independent Gaussian for each weight (Blundell et al., 2015). `weights` always holds one draw."""

    @torch.no_grad()
    def _initialise_state(self) -> None:
        self.means = [weight.clone() for weight in self.weights]
        self.log_stds = []
        for mean in self.means:
            weight_scale = max(float(mean.square().mean().sqrt()), MIN_WEIGHT_SCALE)
            self.log_stds.append(torch.full_like(mean, math.log(INITIAL_RELATIVE_STD * weight_scale)))
        self.state_tensors = self.means + self.log_stds
        parameter_groups = [
            {"params": self.means, "weight_decay": self.weight_decay},
            {"params": self.log_stds, "lr_factor": STD_LEARNING_RATE_FACTOR},
        ]
        self.optimiser = torch.optim.Adam(parameter_groups, fused=True)
        self.sample_weights()

    @torch.no_grad()
    def update_weights(self, learning_rate: float) -> None:
        for weight, mean, log_std in zip(self.weights, self.means, self.log_stds, strict=True):
            if weight.grad is not None:
                mean.grad = weight.grad
                likelihood_gradient = weight.grad * (weight - mean)
                prior_gradient = self.weight_decay * (2 * log_std).exp()
                log_std.grad = likelihood_gradient + prior_gradient - self.temperature_per_row
        self._step_optimiser(learning_rate)
        self.sample_weights()

    @torch.no_grad()
    def sample_weights(self) -> None:
        """Overwrite `weights` with a new draw from the variational distribution."""
        for weight, mean, log_std in zip(self.weights, self.means, self.log_stds, strict=True):
            torch.addcmul(mean, torch.randn_like(mean), log_std.exp(), out=weight)
