"""A posterior over a network's weights, represented by a fixed set of samples (particles).

Markov chains, ensembles, variational samples and dropout masks all take this form, so a row's prediction is
deterministic and independent of its batch. The attribute and buffer names of these modules are in saved files.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from bayesguard.models.neural.cuda_graphs import map_concurrently
from bayesguard.models.neural.outputs import compute_log_mean, compute_module_logits

DropoutLayer = nn.Dropout | nn.Dropout1d | nn.Dropout2d | nn.Dropout3d


class ParticleEnsemble(nn.Module):
    """The posterior predictive distribution of equally weighted modules.

    Parameters
    ----------
    members : sequence of Module
        One module per particle.
    outputs_probabilities : bool
        Whether the members return probabilities instead of logits.
    """

    supports_cuda_graphs = True
    utility: Tensor | None

    def __init__(self, members: Sequence[nn.Module], outputs_probabilities: bool) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.outputs_probabilities = outputs_probabilities
        self.register_buffer("utility", None)

    def set_utility(self, utility: Tensor) -> None:
        """Make `forward` score each class by its expected utility.

        Parameters
        ----------
        utility : Tensor of shape (class_count, class_count)
            Entry `[y, c]` is the utility of predicting class `c` for a row of class `y`. Each row is shifted
            to a minimum of 0, which changes no prediction and makes the logarithm defined.
        """
        self.utility = utility - utility.amin(1, keepdim=True)

    def compute_member_logits(self, index: int, rows: Tensor) -> Tensor:
        """Return the logits of one member. It receives a copy of `rows`, which it may modify in place."""
        return compute_module_logits(self.members[index], rows.clone(), self.outputs_probabilities)

    def stack_member_logits(self, rows: Tensor) -> Tensor:
        """Return the logits of all members, with shape (member_count, row_count, class_count)."""
        member_logits = map_concurrently(
            lambda index: self.compute_member_logits(index, rows), len(self.members), rows.device
        )
        return torch.stack(member_logits)

    def forward(self, rows: Tensor) -> Tensor:
        """Return the log of each class's expected utility (Algorithm 5); by default, of its probability."""
        log_probabilities = compute_log_mean(self.stack_member_logits(rows).log_softmax(2))
        if self.utility is None:
            return log_probabilities
        return (log_probabilities[:, :, None] + self.utility.log()).logsumexp(1)

    def compute_posterior(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log of the mean probabilities, and their variance over members, averaged over classes."""
        log_probabilities = self.stack_member_logits(rows).double().log_softmax(2)
        return compute_log_mean(log_probabilities), log_probabilities.exp().var(0, correction=0).mean(1)

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Accept a state dict that a user saved with 0.3.0 or earlier, where `utility` has the key "worth"."""
        if f"{prefix}worth" in state_dict:
            state_dict[f"{prefix}utility"] = state_dict.pop(f"{prefix}worth")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class FixedDropoutMask(nn.Module):
    """One sample of a dropout layer's mask, applied to every row.

    Parameters
    ----------
    rate : float
        The probability of zeroing a unit.
    is_channelwise : bool
        Whether whole channels are zeroed, as by `Dropout2d`.
    seed : int
        Determines the mask.
    """

    def __init__(self, rate: float, is_channelwise: bool, seed: int) -> None:
        super().__init__()
        self.rate = rate
        self.is_channelwise = is_channelwise
        self.seed = seed

    def forward(self, rows: Tensor) -> Tensor:
        shape = (rows.shape[1], *[1] * (rows.ndim - 2)) if self.is_channelwise else rows.shape[1:]
        is_kept = torch.rand(shape, generator=torch.Generator().manual_seed(self.seed)) >= self.rate
        return rows * (is_kept / max(1 - self.rate, 1e-12)).to(rows)


def sample_dropout_members(module: nn.Module, member_count: int, seed: int) -> list[nn.Module]:
    """Return copies of `module` that share its weights, with each dropout layer replaced by a fixed mask.

    Parameters
    ----------
    module : torch.nn.Module
    member_count : int
    seed : int
        Determines the seed of each mask. The global generator is not used.
    """
    layers = require_dropout_layers(module)
    shared_tensors = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    generator = torch.Generator().manual_seed(seed)
    members = []
    for layer_seeds in torch.randint(2**62, (member_count, len(layers)), generator=generator).tolist():
        masks = {
            id(layer): FixedDropoutMask(layer.p, not isinstance(layer, nn.Dropout), layer_seed)
            for layer, layer_seed in zip(layers, layer_seeds, strict=True)
        }
        # `deepcopy` substitutes the objects in its memo instead of copying the originals.
        members.append(deepcopy(module, shared_tensors | masks))
    return members


def require_dropout_layers(module: nn.Module) -> list[DropoutLayer]:
    """Return the dropout layers of `module`. Raise ValueError if it has none."""
    layers = [layer for layer in module.modules() if isinstance(layer, DropoutLayer)]
    if not layers:
        raise ValueError("module has no torch.nn.Dropout layer, which a dropout posterior requires.")
    return layers
