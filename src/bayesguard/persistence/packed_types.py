"""Plain data that is saved in place of objects whose own state cannot be read safely from a file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

# A kind, such as "tensor" or "list", and its content; see `torch_modules`.
PackedValue = tuple[str, Any]
# The path of a third-party layer class, or the tag and version of a record type.
LayerType = str | tuple[str, int]


@dataclass
class PackedCall:
    """A call that rebuilds an object.

    Parameters
    ----------
    constructor : str
        A key of `packed_calls.CONSTRUCTORS`.
    arguments : tuple
        Its positional arguments.
    keywords : dict
        Its keyword arguments.
    """

    constructor: str
    arguments: tuple[object, ...]
    keywords: dict[str, object]


@dataclass
class PackedModule:
    """A PyTorch module.

    Parameters
    ----------
    layers : list of tuple
        The type and the state of each layer. The first entry is the module itself.
    tensors : bytes
        All tensors, in the safetensors format.
    """

    layers: list[tuple[LayerType, PackedValue]]
    tensors: bytes
