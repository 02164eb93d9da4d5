"""The fitting steps that `ARAClassifier` and `BayesianNetwork` share."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import joblib
import torch
from torch import Tensor, nn

from bayesguard.defences.neural.checkpoint import Checkpoint, is_unscaled_checkpoint
from bayesguard.defences.neural.loop import TrainingLoop
from bayesguard.defences.neural.objective import Objective
from bayesguard.defences.neural.samplers import Sampler
from bayesguard.defences.neural.scaling import fuse_input_scaling, standardise_first_layer
from bayesguard.defences.neural.step import Adversary, ParallelChains, TrainingStep
from bayesguard.models.neural.estimator import UncertainClassifier
from bayesguard.models.neural.inputs import copy_as_dense, get_column_names
from bayesguard.models.neural.network import Network
from bayesguard.models.neural.particles import ParticleEnsemble
from bayesguard.models.neural.seeding import fork_seeded_rng
from bayesguard.utils.settings import check_integer, check_number
from bayesguard.utils.typing import IndexArray, PathLike, RandomStateLike, Rows

DEFAULT_EPOCH_COUNT = 10
MIN_DEFAULT_STEP_COUNT = 1_000

Device = str | int | torch.device | None


class BaseNetworkClassifier(UncertainClassifier):
    """An estimator that trains copies of the user's module. Subclasses set the parameters declared here."""

    module: nn.Module
    epochs: int | None
    batch_size: int
    learning_rate: float
    prior_scale: float
    warm_start: bool
    device: Device
    mixed_precision: bool
    checkpoint: PathLike | None
    random_state: RandomStateLike
    augmentation: nn.Module | None = None  # also the value for saved models that lack it

    def _create_prototype(self, X: Rows) -> Network:
        """Validate the shared parameters, and return the copy of `module` on `device` that chains start from."""
        if not isinstance(self.module, nn.Module) or isinstance(self.module, torch.jit.ScriptModule):
            raise ValueError(f"module must be a plain torch.nn.Module, not a {type(self.module).__name__}.")
        if self.epochs is not None:
            check_integer("epochs", self.epochs)
        check_integer("batch_size", self.batch_size)
        check_number("learning_rate", self.learning_rate, positive=True)
        check_number("prior_scale", self.prior_scale, positive=True)
        if not any(weight.requires_grad for weight in self.module.parameters()):
            raise ValueError("module has no weights to train: no parameter has requires_grad=True.")
        module = deepcopy(self.module).to(self.device)
        if next(module.parameters()).dtype != torch.float64:
            module.float()  # small updates are lost in half precision
        prototype = Network.from_module(module, X, self.classes_)
        if (
            len(prototype.row_shape) == 1
            and not self.warm_start
            and not is_unscaled_checkpoint(self.checkpoint)
        ):
            return standardise_first_layer(prototype, X)
        return prototype

    def _train_particles(
        self,
        prototype: Network,
        X: Rows,
        class_indices: IndexArray,
        *,
        seed: int,
        chain_count: int,
        sampler_class: type[Sampler],
        temperature: float,
        objective: Objective,
        adversary: Adversary | None = None,
    ) -> tuple[ParticleEnsemble, Sampler]:
        """Train `chain_count` copies of the prototype, and return them with the sampler of their weights."""
        rows = torch.from_numpy(copy_as_dense(X, prototype.numpy_dtype)).flatten(1)
        labels = torch.from_numpy(class_indices)
        device = prototype.template_tensor.device
        with fork_seeded_rng(seed, device), torch.enable_grad():
            members = [self._create_chain(prototype.module) for _ in range(chain_count)]
            particles = ParticleEnsemble(members, prototype.outputs_probabilities)
            weights = [weight for weight in particles.parameters() if weight.requires_grad]
            sampler = sampler_class(weights, len(rows), self.prior_scale, temperature)
            checkpoint = None
            if self.checkpoint is not None:
                fingerprint = self._compute_fingerprint(prototype, rows, labels, seed)
                checkpoint = Checkpoint(Path(self.checkpoint), fingerprint, particles, sampler)
            steps_per_epoch = max(1, round(len(rows) / self.batch_size))
            epoch_count = self.epochs or max(DEFAULT_EPOCH_COUNT, MIN_DEFAULT_STEP_COUNT // steps_per_epoch)
            augmentation = deepcopy(self.augmentation)
            if augmentation is not None:
                augmentation.to(device).train()
            chains = ParallelChains(particles)
            step = TrainingStep(chains, objective, adversary, augmentation, prototype, self.mixed_precision)
            loop = TrainingLoop(step, sampler, epoch_count, self.batch_size, self.learning_rate, seed)
            loop.run(rows, labels, checkpoint)
        particles.zero_grad()
        return particles.eval(), sampler

    def _create_chain(self, module: nn.Module) -> nn.Module:
        """Return a copy of `module`, with new random trainable weights unless `warm_start` is set."""
        chain = deepcopy(module)
        if self.warm_start:
            return chain
        for layer in chain.modules():
            is_trainable = [weight.requires_grad for weight in layer.parameters(recurse=False)]
            reset_parameters = getattr(layer, "reset_parameters", None)
            if is_trainable and all(is_trainable) and reset_parameters is not None:
                reset_parameters()
        # A weight that no layer has reinitialised is permuted, so that the chains start from different points.
        for weight, original in zip(chain.parameters(), module.parameters(), strict=True):
            if weight.requires_grad and torch.equal(weight, original):
                weight.data = original.data.flatten()[torch.randperm(original.numel())].view(original.shape)
        return chain

    def _compute_fingerprint(self, prototype: Network, rows: Tensor, labels: Tensor, seed: int) -> str:
        """Hash everything that determines a run. Stored checkpoints depend on the exact input of the hash."""
        parameters = self.get_params() | {"checkpoint": None, "device": None, "random_state": seed}
        if self.augmentation is None:  # checkpoints from before this parameter keep their fingerprint
            parameters.pop("augmentation", None)
        inherited_weights = [
            weight.numpy(force=True)
            for weight in prototype.module.parameters()
            if self.warm_start or not weight.requires_grad
        ]
        return str(joblib.hash((repr(parameters), rows.numpy(), labels.numpy(), *inherited_weights)))


def build_ensemble_network(particles: ParticleEnsemble, prototype: Network, X: Rows) -> Network:
    """Return the fitted network of an estimator.

    Parameters
    ----------
    particles : ParticleEnsemble
        The trained members. Any input standardisation is folded into their weights.
    prototype : Network
        Describes the inputs and the classes of one member.
    X : table
        The training rows, which give the column names.
    """
    # The cache holds one particle's activations at a time, but memory holds those of all.
    activation_count = prototype.activation_count * (1 + len(particles.members) // 4)
    return replace(
        prototype,
        module=fuse_input_scaling(particles),
        column_names=get_column_names(X),
        outputs_probabilities=False,
        activation_count=activation_count,
    )
