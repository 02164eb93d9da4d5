"""Standardisation of the inputs of a network's first linear layer.

Inputs of large magnitude stall training. The layer therefore trains on standardised inputs, and the scaling
is afterwards folded into its weights, so that the trained module has the user's own architecture.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from bayesguard.data.rows import count_rows, take_rows
from bayesguard.models.neural.network import Network
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.typing import Rows

MAX_UNSCALED_MAGNITUDE = 10.0  # the root mean square of an input above which training degrades
MAX_SAMPLE_ROW_COUNT = 5_000
MIN_RELATIVE_SCALE = (
    1e-3  # of a column's mean; a smaller scale would be lost to rounding in the folded weights
)
LOGIT_TOLERANCE = 1e-2

ModuleT = TypeVar("ModuleT", bound=nn.Module)
LinearT = TypeVar("LinearT", bound=nn.Linear)


class StandardisedLinear(nn.Linear):
    """A linear layer on `(inputs - centre) / scale`. Its `state_dict` has the keys of `nn.Linear`."""

    supports_cuda_graphs = True
    centre: Tensor
    scale: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward((inputs - self.centre) / self.scale)


@torch.no_grad()
def standardise_first_layer(network: Network, X: Rows) -> Network:
    """Return `network` with a `StandardisedLinear` for its first layer, if that helps and can be folded.

    Parameters
    ----------
    network : Network
        It is not modified. It is returned as it is if its module scales the inputs itself, or if the first
        layer with weights is not a trainable `nn.Linear` whose weights are used exactly once.
    X : table
        The training rows, of which a sample gives the statistics.
    """
    sample_indices = select_spaced_indices(count_rows(X), min(MAX_SAMPLE_ROW_COUNT, network.batch_size))
    rows = network.convert_to_tensor(take_rows(X, sample_indices))
    traced = _trace_first_linear_layer(network, rows)
    if traced is None:
        return network
    layer, inputs = traced
    if inputs.square().mean(0).max() < MAX_UNSCALED_MAGNITUDE**2:
        return network
    centre = inputs.mean(0) * (layer.bias is not None)
    scale = (inputs - centre).square().mean(0).sqrt().maximum(MIN_RELATIVE_SCALE * centre.abs())

    module, (scaled_layer,) = _convert_layers(network.module, [layer], StandardisedLinear)
    scaled_layer.register_buffer("centre", centre, persistent=False)
    scaled_layer.register_buffer("scale", scale.where(scale > 0, 1), persistent=False)
    scaled_network = replace(network, module=module)
    # Folding changes the logits if the module also uses the layer's weights elsewhere.
    folded_logits = _compute_logits(replace(network, module=fuse_input_scaling(module)), rows)
    is_foldable = torch.allclose(folded_logits, _compute_logits(scaled_network, rows), atol=LOGIT_TOLERANCE)
    return scaled_network if is_foldable else network


@torch.no_grad()
def fuse_input_scaling(module: ModuleT) -> ModuleT:
    """Return `module` with an equivalent `nn.Linear` for each `StandardisedLinear`. `module` is not modified."""
    scaled_layers = [layer for layer in module.modules() if isinstance(layer, StandardisedLinear)]
    if not scaled_layers:
        return module
    folded_module, folded_layers = _convert_layers(module, scaled_layers, nn.Linear)
    for scaled_layer, layer in zip(scaled_layers, folded_layers, strict=True):
        layer.weight = nn.Parameter(layer.weight / scaled_layer.scale)
        if layer.bias is not None:
            layer.bias = nn.Parameter(layer.bias - layer.weight @ scaled_layer.centre)
        del layer.centre
        del layer.scale
    return folded_module


def _trace_first_linear_layer(network: Network, rows: Tensor) -> tuple[nn.Linear, Tensor] | None:
    """Return the first called layer with weights and its inputs, if it is a trainable `nn.Linear` called once."""
    calls: list[tuple[nn.Module, tuple[Tensor, ...]]] = []
    hook_handles = [
        layer.register_forward_pre_hook(lambda layer, arguments: calls.append((layer, arguments)))
        for layer in network.module.modules()
        if list(layer.parameters(recurse=False))
    ]
    _compute_logits(network, rows)
    for handle in hook_handles:
        handle.remove()
    if not calls:
        return None
    first_layer, arguments = calls[0]
    if type(first_layer) is not nn.Linear or not arguments:
        return None
    is_trainable = all(weight.requires_grad for weight in first_layer.parameters())
    call_count = sum(layer is first_layer for layer, _ in calls)
    return (first_layer, arguments[0].flatten(0, -2)) if is_trainable and call_count == 1 else None


def _convert_layers(
    module: ModuleT, layers: Sequence[nn.Linear], layer_class: type[LinearT]
) -> tuple[ModuleT, list[LinearT]]:
    """Return a copy of `module` in which `layers` are instances of `layer_class`, and those instances.

    Unlike an assignment to the parent, copying also redirects references such as a plain list of layers.
    The copy shares all tensors with `module`.
    """
    attribute_values = [vars(layer) for layer in module.modules()]
    memo: dict[int, object] = {id(tensor): tensor for tensor in _iterate_tensors(attribute_values)}
    # The constructor would draw random weights, which advances the global generator.
    new_layers = [layer_class.__new__(layer_class) for _ in layers]
    memo.update(zip(map(id, layers), new_layers, strict=True))
    for layer, new_layer in zip(layers, new_layers, strict=True):
        new_layer.__setstate__(deepcopy(vars(layer), memo))
    return deepcopy(module, memo), new_layers


def _iterate_tensors(value: object) -> Iterator[Tensor]:
    """Yield the tensors in nested containers, including stored activations, which `deepcopy` would reject."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_tensors(item)


def _compute_logits(network: Network, rows: Tensor) -> Tensor:
    with network.use_evaluation_mode(), torch.no_grad():
        return network.compute_logits(rows.clone())
