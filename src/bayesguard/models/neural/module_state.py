"""Restoration of the state that `eval()` and forward passes change in a user's module."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

# In evaluation mode, layers from these packages change nothing but their `training` flag.
STATELESS_PACKAGES = ("torch.nn.modules.", "torch.jit.", "bayesguard.")


@contextmanager
def preserve_state(module: nn.Module) -> Iterator[None]:
    """Restore modes, attributes and buffers on exit, and the weights under an overridden `train` or `eval`."""
    layers = list(module.modules())
    custom_layers = [layer for layer in layers if not type(layer).__module__.startswith(STATELESS_PACKAGES)]
    # An override may change any layer below it, for example by merging an adapter into the weights.
    overridden_layers = {
        child for layer in custom_layers if _has_mode_override(layer) for child in layer.modules()
    }
    with ExitStack() as stack:
        for layer in layers:
            if hasattr(layer, "training"):
                stack.callback(setattr, layer, "training", layer.training)
        for layer in overridden_layers.union(custom_layers):
            if not any(map(is_lazy, chain(layer.parameters(recurse=False), layer.buffers(recurse=False)))):
                _register_restoration(stack, layer, include_parameters=layer in overridden_layers)
        yield


def _has_mode_override(layer: nn.Module) -> bool:
    return type(layer).train is not nn.Module.train or type(layer).eval is not nn.Module.eval


def _register_restoration(stack: ExitStack, layer: nn.Module, *, include_parameters: bool) -> None:
    """Add callbacks to `stack` that restore the containers and tensors that `layer` holds directly."""
    attributes = vars(layer)
    for value in (attributes, *attributes.values()):
        if isinstance(value, dict | list | set):
            stack.callback(_restore_container, value, copy(value))
    tensors = [*layer.buffers(recurse=False), *filter(torch.is_tensor, attributes.values())]
    if include_parameters:
        tensors += layer.parameters(recurse=False)
    for tensor in tensors:
        if tensor.layout == torch.strided and tensor.is_leaf:
            stack.callback(_restore_tensor, tensor, tensor.data, tensor.data.clone(), tensor.requires_grad)


def _restore_container(container: Any, saved: Any) -> None:
    """Restore a dict, list or set in place from its copy `saved`."""
    if isinstance(container, list):
        container[:] = saved
        return
    # Not cleared first: another thread may be running the module.
    remove = container.pop if isinstance(container, dict) else container.remove
    for key in [key for key in container if key not in saved]:
        remove(key)
    container.update(saved)


def _restore_tensor(tensor: Tensor, storage: Tensor, values: Tensor, requires_grad: bool) -> None:
    """Point `tensor` at its original `storage`, and restore its `values` and `requires_grad`."""
    # Writing through `.data` does not increment the version counter, so a pending backward pass stays valid.
    if tensor.data_ptr() != storage.data_ptr():
        tensor.data = storage
    if not torch.equal(storage, values):
        storage.copy_(values)
    if tensor.requires_grad != requires_grad:
        tensor.requires_grad_(requires_grad)
