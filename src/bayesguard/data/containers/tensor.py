"""PyTorch tensors and data loaders, which become NumPy arrays on input.

PyTorch is imported only if the user has already imported it.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeGuard, cast

from bayesguard.utils.typing import Array, InputRows, Labels, Rows

if TYPE_CHECKING:
    import torch


def is_torch_instance(value: object, module_name: str, class_name: str) -> bool:
    """Return whether `value` is an instance of a PyTorch class, without importing PyTorch."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_tensor(value: object) -> TypeGuard[torch.Tensor]:
    """Return whether `value` is a `torch.Tensor`."""
    return is_torch_instance(value, "torch", "Tensor")


def is_data_loader(value: object) -> bool:
    """Return whether `value` is a `torch.utils.data.DataLoader`."""
    return is_torch_instance(value, "torch.utils.data", "DataLoader")


def convert_tensor(tensor: torch.Tensor) -> Array:
    """Return a tensor on any device as an array. bfloat16, which NumPy lacks, becomes float32."""
    if str(tensor.dtype) == "torch.bfloat16":
        tensor = tensor.float()
    return tensor.numpy(force=True)


def create_tensor(X: Rows, device: torch.device) -> torch.Tensor:
    """Return an array as a tensor on `device`."""
    import torch

    return torch.as_tensor(X).to(device)


def unpack_data_loader(X: InputRows, y: Labels | None = None) -> tuple[Rows, Labels | None]:
    """Return the rows and labels of a data loader as tensors, and any other `X` and `y` unchanged.

    The labels are None if the batches have none. PyTorch's random state is preserved, even with shuffling.
    """
    if not is_data_loader(X):
        return cast(Rows, X), y
    import torch

    if y is not None:
        raise ValueError("X is a data loader, which supplies its own labels, so y must be None.")
    with torch.random.fork_rng(devices=[]):
        batches: list[Any] = [[batch] if torch.is_tensor(batch) else batch for batch in X]
    if not batches or not all(isinstance(batch, list | tuple) for batch in batches):
        raise ValueError("The data loader must yield batches of (inputs, labels).")
    inputs_and_labels = zip(*(batch[:2] for batch in batches), strict=True)
    rows, *labels = (torch.cat(tensors) for tensors in inputs_and_labels)
    return rows, labels[0] if labels else None
