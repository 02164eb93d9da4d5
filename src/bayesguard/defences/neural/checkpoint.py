"""The state of a training run in one safetensors file.

In format 2 the first layer's weights are for standardised inputs (see `scaling`); in format 1, for unscaled ones.
The metadata keys and the tensor keys, which contain the attribute names of `ParticleEnsemble`, cannot change.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from bayesguard.defences.neural.samplers import Sampler
from bayesguard.defences.neural.scaling import StandardisedLinear
from bayesguard.utils.files import write_atomically
from bayesguard.utils.typing import PathLike

UNSCALED_FORMAT = "1"
STANDARDISED_FORMAT = "2"


@dataclass
class Checkpoint:
    """Saves and restores the weights and the sampler state of one run.

    Parameters
    ----------
    path : Path
        The file, which need not exist yet.
    fingerprint : str
        A hash of the data and the parameters. A file with another fingerprint is rejected.
    module : torch.nn.Module
        The particles that are trained.
    sampler : Sampler
        The sampler of their weights.
    """

    path: Path
    fingerprint: str
    module: nn.Module
    sampler: Sampler

    def save_state(self, step_count: int) -> None:
        """Replace the file atomically with the state after `step_count` steps."""
        tensors = self._get_live_tensors()
        for weight_index, state in self.sampler.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{weight_index}/{name}": tensor for name, tensor in state.items()}
        host_tensors = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
        is_standardised = any(isinstance(layer, StandardisedLinear) for layer in self.module.modules())
        metadata = {
            "format": STANDARDISED_FORMAT if is_standardised else UNSCALED_FORMAT,
            "run": self.fingerprint,
            "step": str(step_count),
        }
        write_atomically(self.path.parent, {self.path.name: safetensors.torch.save(host_tensors, metadata)})

    @torch.no_grad()
    def restore_state(self) -> int:
        """Load the file into `module` and `sampler`, and return the number of completed steps (0 without a file)."""
        if not self.path.exists():
            return 0
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                metadata = file.metadata() or {}
                saved_tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, OSError) as error:
            raise ValueError(f"{self.path} is not a checkpoint that can be read: {error}") from None
        if metadata.get("run") != self.fingerprint:
            raise ValueError(
                f"The checkpoint {self.path} is from other data or settings: delete it, or pass another path."
            )
        for key, tensor in self._get_live_tensors().items():
            tensor.copy_(saved_tensors.pop(key))
        optimiser_state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in saved_tensors.items():
            _, weight_index, name = key.split("/")
            optimiser_state[int(weight_index)][name] = tensor.clone()
        optimiser = self.sampler.optimiser
        optimiser.load_state_dict(optimiser.state_dict() | {"state": optimiser_state})
        return int(metadata["step"])

    def _get_live_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that are restored in place, by their keys in the file."""
        tensors = {f"sampler/{index}": tensor for index, tensor in enumerate(self.sampler.state_tensors)}
        return tensors | {f"module/{name}": tensor for name, tensor in self.module.state_dict().items()}


def is_unscaled_checkpoint(path: PathLike | None) -> bool:
    """Return whether `path` is a readable checkpoint of format 1, whose run must resume without standardisation."""
    with suppress(safetensors.SafetensorError, OSError), safetensors.safe_open(path or "", "pt") as file:
        return (file.metadata() or {}).get("format") == UNSCALED_FORMAT
    return False
