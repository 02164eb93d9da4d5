"""The adapter for PyTorch modules."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, TypeGuard

from bayesguard.data.containers.tensor import is_torch_instance
from bayesguard.data.rows import convert_to_rows
from bayesguard.models.adapters.base import ModelAdapter
from bayesguard.utils.typing import Rows

if TYPE_CHECKING:
    from torch.nn import Module


def is_torch_module(model: object) -> TypeGuard[Module]:
    """Return whether `model` is a `torch.nn.Module`, without importing PyTorch."""
    return is_torch_instance(model, "torch.nn", "Module")


class TorchAdapter(ModelAdapter):
    """Wraps a module in a `Network`, which is attacked by gradient and has no exact representation."""

    name = "torch"

    def matches_model(self, model: object) -> bool:
        return is_torch_module(model)

    def prepare_model(self, model: object, X: Rows | None, classes: Sequence[Hashable] | None) -> object:
        if not is_torch_module(model):  # already inside an `AdaptedClassifier`
            return model
        if X is None:
            raise ValueError(
                f"X is None, but example rows are needed to run the module {type(model).__name__}."
            )
        from bayesguard.models.neural.network import Network

        return Network.from_module(model, convert_to_rows(X), classes)
