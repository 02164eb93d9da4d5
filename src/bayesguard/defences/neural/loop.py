"""The training loop for all networks (Algorithm 4).

Every random draw in a step is determined by the seed and the step's index. A resumed run therefore equals an
uninterrupted one, and the processes of a distributed run add the same noise to the weights.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, distributed, nn

from bayesguard.defences.neural.checkpoint import Checkpoint
from bayesguard.defences.neural.samplers import Sampler
from bayesguard.defences.neural.step import TrainingStep
from bayesguard.models.neural.acceleration import is_accelerated
from bayesguard.models.neural.cuda_graphs import GraphPool
from bayesguard.models.neural.seeding import seed_generators
from bayesguard.utils.progress import track_progress

WARMUP_FRACTION = 0.05
CHECKPOINT_INTERVAL_SECONDS = 60
MAX_WEIGHT_MAGNITUDE = 1e6  # a larger weight means that the chain has diverged
MAX_DATA_MEMORY_FRACTION = 0.25  # of a GPU's free memory; larger data stays on the host
# Second entries of the seed sequences, which make the two random streams independent.
SHUFFLE_STREAM = 0
STEP_STREAM = 1


@dataclass
class TrainingLoop:
    """Minibatch training, in one process or under `torch.distributed`.

    Parameters
    ----------
    step : TrainingStep
        Computes the gradients of a batch.
    sampler : Sampler
        Updates the weights.
    epoch_count : int
        Number of passes over the rows.
    batch_size : int
        Approximate number of rows in a step, over all processes.
    learning_rate : float
        The peak: it rises linearly over `WARMUP_FRACTION` of the steps, then falls linearly to 0.
    seed : int
        The same in every process.
    """

    step: TrainingStep
    sampler: Sampler
    epoch_count: int
    batch_size: int
    learning_rate: float
    seed: int

    def run(self, X: Tensor, class_indices: Tensor, checkpoint: Checkpoint | None) -> None:
        """Train the weights in place.

        Parameters
        ----------
        X : Tensor of shape (row_count, column_count)
            All training rows, on the host.
        class_indices : Tensor of shape (row_count,)
            Their true classes.
        checkpoint : Checkpoint or None
            Restored first, then saved after each epoch and, unless training is distributed, each minute.

        Raises
        ------
        FloatingPointError
            If a chain diverges.
        """
        device = self.sampler.weights[0].device
        is_distributed = distributed.is_available() and distributed.is_initialized()
        if (
            is_accelerated(device)
            and X.nbytes < MAX_DATA_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        ):
            X = X.to(device)
            class_indices = class_indices.to(device)
        # Graphs hold a second copy of a step's memory, and gain nothing on a batch that fills the device.
        particle_count = len(self.step.chains.particles.members)
        is_small_batch = self.batch_size * particle_count <= self.step.network.batch_size
        with GraphPool(
            device, self.step.list_modules(), is_allowed=is_small_batch and not is_distributed
        ) as graphs:
            self._run_steps(X, class_indices, checkpoint, graphs, is_distributed)
        if is_distributed:
            for buffer in self.step.chains.buffers():
                distributed.broadcast(buffer, 0)

    def _run_steps(
        self,
        X: Tensor,
        class_indices: Tensor,
        checkpoint: Checkpoint | None,
        graphs: GraphPool,
        is_distributed: bool,
    ) -> None:
        template_tensor = self.step.network.template_tensor
        device = template_tensor.device
        adversary = self.step.adversary
        rank = distributed.get_rank() if is_distributed else 0
        world_size = distributed.get_world_size() if is_distributed else 1
        steps_per_epoch = max(1, round(len(X) / max(self.batch_size, 2 * world_size)))
        step_count = self.epoch_count * steps_per_epoch
        first_step_index = checkpoint.restore_state() if checkpoint else 0
        last_save_time = time.monotonic()
        chains = self.step.chains
        model = nn.parallel.DistributedDataParallel(chains) if is_distributed else chains
        compute_gradients = self.step.build_gradient_function(model, graphs)

        for step_index in track_progress(range(first_step_index, step_count), "Training"):
            epoch_index, batch_index = divmod(step_index, steps_per_epoch)
            if batch_index == 0 or step_index == first_step_index:
                permutation = np.random.default_rng([self.seed, SHUFFLE_STREAM, epoch_index]).permutation(
                    len(X)
                )
                batches = torch.from_numpy(permutation).to(X.device).tensor_split(steps_per_epoch)
            progress = (step_index + 0.5) / step_count
            rng = np.random.default_rng([self.seed, STEP_STREAM, step_index])
            sampler_seed, batch_seed = rng.integers(2**62, size=2).tolist()

            seed_generators(batch_seed + rank, device)
            row_indices = batches[batch_index][rank::world_size]
            attack_arguments = adversary.sample_arguments(rng, progress, template_tensor) if adversary else ()
            loss_scale = world_size / len(batches[batch_index])  # the processes' gradients are averaged
            compute_gradients(
                X[row_indices].to(device),
                class_indices[row_indices].to(device),
                loss_scale,
                *attack_arguments,
            )
            seed_generators(sampler_seed, device)
            self.sampler.update_weights(self._compute_learning_rate(progress))

            is_overdue = (
                not is_distributed and time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS
            )
            if batch_index == steps_per_epoch - 1 or is_overdue:
                self._check_divergence(epoch_index, checkpoint)
                if checkpoint and rank == 0:
                    checkpoint.save_state(step_index + 1)
                last_save_time = time.monotonic()

    def _compute_learning_rate(self, progress: float) -> float:
        return self.learning_rate * min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))

    @torch.no_grad()
    def _check_divergence(self, epoch_index: int, checkpoint: Checkpoint | None) -> None:
        magnitude = float(torch.stack([weight.abs().max() for weight in self.sampler.weights]).max())
        if math.isfinite(magnitude) and magnitude <= MAX_WEIGHT_MAGNITUDE:
            return
        message = (
            f"A chain diverged in epoch {epoch_index + 1}, with a weight of magnitude {magnitude:g}: "
            "lower learning_rate or temperature, or scale the inputs."
        )
        if checkpoint and checkpoint.path.exists():
            message += f" The last checkpoint, {checkpoint.path}, is kept."
        raise FloatingPointError(message)
