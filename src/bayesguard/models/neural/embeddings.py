"""Range checks on the indices that reach a module's embedding layers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

EmbeddingLayer = nn.Embedding | nn.EmbeddingBag


def find_embeddings(module: nn.Module) -> list[EmbeddingLayer]:
    """Return the embedding layers of `module`, at any depth."""
    return [layer for layer in module.modules() if isinstance(layer, EmbeddingLayer)]


@contextmanager
def validate_embedding_indices(module: nn.Module) -> Iterator[None]:
    """Raise ValueError before an out-of-range lookup, which on a GPU would invalidate the CUDA context."""
    with ExitStack() as stack:
        for layer in find_embeddings(module):
            if type(layer).forward in (nn.Embedding.forward, nn.EmbeddingBag.forward):
                stack.enter_context(layer.register_forward_pre_hook(_check_indices))
        yield


def _check_indices(layer: EmbeddingLayer, arguments: tuple[Tensor, ...]) -> None:
    if not arguments or arguments[0].is_floating_point():
        return
    indices = arguments[0]
    invalid_indices = indices[(indices < 0) | (indices >= layer.num_embeddings)]
    if len(invalid_indices):
        raise ValueError(
            f"Index {int(invalid_indices[0])} is outside an embedding with "
            f"num_embeddings={layer.num_embeddings}. "
            "Set the threat's bounds, or pass reference data, to limit the values of its columns."
        )
