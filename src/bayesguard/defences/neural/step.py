"""The gradients of one training batch: augmentation, the simulated attack, and the objective.

Values that vary between steps are tensors and are not read on the host, so a step can be one CUDA graph.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bayesguard.attacks.gradient.feasible_set import ColumnConstraints
from bayesguard.defences.neural.objective import Objective
from bayesguard.models.neural.cuda_graphs import GraphPool, map_concurrently
from bayesguard.models.neural.network import Network
from bayesguard.models.neural.particles import ParticleEnsemble
from bayesguard.simulation.langevin import Langevin, SampledAttack


class AttackArguments(NamedTuple):
    """The random choices for one step's attack, each a tensor or a hashable constant as `GraphPool` requires."""

    attack: SampledAttack
    stand_in_index: int
    step_sizes: Tensor
    budget_fraction: Tensor | None  # None after the ramp


class ParallelChains(nn.Module):
    """Runs each particle on its own batch within one forward call, as DistributedDataParallel requires."""

    supports_cuda_graphs = True

    def __init__(self, particles: ParticleEnsemble) -> None:
        super().__init__()
        self.particles = particles
        self.frozen_norm_layers = [
            layer
            for layer in particles.modules()
            if getattr(layer, "track_running_stats", False)
            and {weight.requires_grad for weight in layer.parameters()} == {False}
        ]

    def train(self, mode: bool = True) -> ParallelChains:
        """Set the training mode, except on frozen normalisation layers, which keep their running statistics."""
        super().train(mode)
        for layer in self.frozen_norm_layers:
            layer.eval()
        return self

    def forward(self, batches: list[Tensor]) -> Tensor:
        """Return logits of shape (particle_count, row_count, class_count), given one batch per particle."""

        def compute_logits(index: int) -> Tensor:
            return self.particles.compute_member_logits(index, batches[index])

        return torch.stack(map_concurrently(compute_logits, len(batches), batches[0].device))


@dataclass
class Adversary:
    """A `Langevin` attacker, with the threat and the surrogates on the training device.

    Parameters
    ----------
    attacker : Langevin
        The distribution of attacks.
    constraints : ColumnConstraints
        The resolved threat.
    success_matrix : bool Tensor of shape (class_count, class_count)
        For each true class, the predicted classes that count as a successful evasion.
    stand_ins : list of Network
        One for each module in `attacker.stand_ins`.
    """

    attacker: Langevin
    constraints: ColumnConstraints
    success_matrix: Tensor
    stand_ins: list[Network]

    @cached_property
    def attacks_every_class(self) -> bool:
        return bool(self.success_matrix.any(1).all())

    def sample_arguments(
        self, rng: np.random.Generator, progress: float, template_tensor: Tensor
    ) -> AttackArguments:
        """Draw the attack of one step.

        Parameters
        ----------
        rng : numpy.random.Generator
            The step's generator.
        progress : float
            Fraction of the training steps that are complete.
        template_tensor : Tensor
            Gives the dtype and the device of the result.
        """
        attack = self.attacker.sample_attack(rng)
        stand_in_index = int(rng.integers(len(self.stand_ins))) if attack.victim == "stand_in" else 0
        ramp = self.attacker.ramp
        budget_fraction = template_tensor.new_full((), progress / ramp) if progress < ramp else None
        return AttackArguments(
            attack, stand_in_index, attack.upload_step_sizes(template_tensor), budget_fraction
        )


@dataclass
class TrainingStep:
    """The computation from a batch to the gradients of all particles.

    Parameters
    ----------
    chains : ParallelChains
        The particles that are trained.
    objective : Objective
        The loss.
    adversary : Adversary or None
        None if `objective` needs no attack.
    augmentation : torch.nn.Module or None
        Applied to each batch before the attack.
    network : Network
        Describes the inputs and the classes of each particle.
    mixed_precision : bool
        Whether forward passes run in bfloat16.
    """

    chains: ParallelChains
    objective: Objective
    adversary: Adversary | None
    augmentation: nn.Module | None
    network: Network
    mixed_precision: bool

    def list_modules(self) -> list[nn.Module]:
        """Return every module that a step calls."""
        modules: list[nn.Module] = [self.chains]
        if self.adversary is not None:
            modules += [stand_in.module for stand_in in self.adversary.stand_ins]
        if self.augmentation is not None:
            modules.append(self.augmentation)
        return modules

    def build_gradient_function(self, model: nn.Module, graphs: GraphPool) -> Callable[..., object]:
        """Return a function of `(X, class_indices, loss_scale, *AttackArguments)` that sets each weight's `grad`.

        Parameters
        ----------
        model : torch.nn.Module
            `chains`, or its DistributedDataParallel wrapper.
        graphs : GraphPool
            Replays the function as a CUDA graph, if it is enabled.
        """
        has_benign_class = self.adversary is not None and not self.adversary.attacks_every_class

        def compute_gradients(
            X: Tensor, class_indices: Tensor, loss_scale: float, *arguments: Any
        ) -> tuple[()]:
            X = self._augment_rows(X)
            batches = [X]
            with torch.autocast(X.device.type, torch.bfloat16, self.mixed_precision):
                if self.adversary is not None:
                    self.chains.eval()  # the attack targets the network as it is deployed
                    attack_rows = partial(self._attack_rows, self.adversary, AttackArguments(*arguments))
                    success_mask = self.adversary.success_matrix[class_indices]
                    if has_benign_class:
                        batches = _attack_malicious_rows(
                            attack_rows, X, success_mask, keep_shape=graphs.is_enabled
                        )
                    else:
                        batches = attack_rows(X, success_mask)
                    if self.objective.requires_clean_rows:
                        # One batch, so that BatchNorm uses the same statistics for clean and attacked rows.
                        batches = [torch.cat([X, X_adv]) for X_adv in batches]
                batches *= len(self.chains.particles.members) // len(batches)
                logits = model.train()([self.network.reshape_rows(batch) for batch in batches]).to(X.dtype)
            all_class_indices = torch.arange(len(self.network.classes_), device=X.device)
            one_hot_labels = (class_indices[:, None] == all_class_indices).to(X)
            loss = self.objective.compute_loss(logits[:, : len(X)], logits[:, -len(X) :], one_hot_labels)
            # Every graph must write to the same `grad` tensors.
            self.chains.zero_grad(set_to_none=not graphs.is_enabled)
            (loss * loss_scale).backward()
            return ()

        return graphs.wrap(compute_gradients)

    @torch.no_grad()
    def _augment_rows(self, X: Tensor) -> Tensor:
        if self.augmentation is None:
            return X
        inputs = self.network.reshape_rows(X)
        augmented = self.augmentation(inputs)
        if augmented.shape != inputs.shape:
            raise ValueError(
                f"augmentation must keep the batch's shape {tuple(inputs.shape)}, not {tuple(augmented.shape)}."
            )
        return augmented.flatten(1).to(X.dtype)

    def _attack_rows(
        self, adversary: Adversary, arguments: AttackArguments, X: Tensor, success_mask: Tensor
    ) -> list[Tensor]:
        """Return one attacked batch for all particles, or one for each if the victim is "particle"."""
        particles = self.chains.particles
        attack = arguments.attack
        victims: list[Callable[[Tensor], Tensor]] = [particles]
        if attack.victim == "particle":
            victims = [
                partial(particles.compute_member_logits, index) for index in range(len(particles.members))
            ]
        elif attack.victim == "stand_in":
            stand_in = adversary.stand_ins[arguments.stand_in_index]
            victims = [lambda inputs: stand_in.compute_logits(inputs.flatten(1))]
        feasible_set = adversary.constraints.build_feasible_set(X)
        if arguments.budget_fraction is not None:
            feasible_set = feasible_set.with_radius(feasible_set.radius * arguments.budget_fraction)

        def attack_target_model(index: int) -> Tensor:
            def compute_logits(X_adv: Tensor) -> Tensor:
                return victims[index](self.network.reshape_rows(X_adv)).to(X.dtype)

            return attack.perturb_rows(compute_logits, X, feasible_set, success_mask, arguments.step_sizes)

        return map_concurrently(attack_target_model, len(victims), X.device)


def _attack_malicious_rows(
    attack_rows: Callable[[Tensor, Tensor], list[Tensor]],
    X: Tensor,
    success_mask: Tensor,
    *,
    keep_shape: bool,
) -> list[Tensor]:
    """Return the batches of `attack_rows` with the benign rows unchanged.

    With `keep_shape`, which a CUDA graph requires, benign rows are attacked too and the result is discarded.
    """
    is_malicious = success_mask.any(1)
    if keep_shape:
        return [X_adv.where(is_malicious[:, None], X) for X_adv in attack_rows(X, success_mask)]
    if not is_malicious.any():
        return [X]
    attacked_batches = attack_rows(X[is_malicious], success_mask[is_malicious])
    return [X.index_put((is_malicious,), X_adv) for X_adv in attacked_batches]
