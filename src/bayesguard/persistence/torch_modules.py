"""PyTorch modules as plain data: the type and attributes of each layer, with the tensors as safetensors.

Loading imports no class that the file names. A class must be one of PyTorch's layers, a registered layer of
this package, or one that the program has already defined.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from bayesguard.persistence.packed_types import LayerType, PackedModule, PackedValue
from bayesguard.persistence.registry import find_record_type, get_class_path, get_record_type

ACTIVATION_NAMES = ("relu", "gelu", "silu", "elu", "leaky_relu", "softplus", "tanh", "sigmoid")
FUNCTIONS = {
    **{f"F.{name}": getattr(nn.functional, name) for name in ACTIVATION_NAMES},
    **{f"torch.{name}": getattr(torch, name) for name in ("relu", "tanh", "sigmoid")},
}
HOOK_ATTRIBUTES = [name for name in vars(nn.Module()) if "hook" in name]
LAYER_MODULE_PREFIX = "torch.nn.modules."


def pack_module(module: nn.Module) -> PackedModule:
    """Convert `module` to plain data, or raise ValueError if a layer has forward hooks or generated code."""
    layers = list(module.modules())
    packer = _ValuePacker(layers)
    packed_layers = []
    for layer in layers:
        has_forward_hooks = any(
            getattr(layer, name) for name in HOOK_ATTRIBUTES if name.startswith("_forward")
        )
        if has_forward_hooks or not _is_supported_class(type(layer)):
            raise ValueError(
                f"Cannot save this model: its {type(layer).__name__} has hooks or generated code."
            )
        packed_layers.append(
            (_get_layer_type(type(layer)), packer.pack_value(_omit_hooks(layer.__getstate__())))
        )
    return PackedModule(packed_layers, safetensors.torch.save(packer.tensors))


def unpack_module(packed: PackedModule) -> nn.Module:
    """Rebuild a module on the CPU, or raise ValueError if the class of a layer is not defined."""
    defined_classes = _find_defined_classes()
    layers = [object.__new__(_resolve_class(layer_type, defined_classes)) for layer_type, _ in packed.layers]
    unpacker = _ValueUnpacker(layers, safetensors.torch.load(packed.tensors))
    for layer, (layer_type, packed_state) in zip(layers, packed.layers, strict=True):
        state = unpacker.unpack_value(packed_state)
        if not isinstance(layer_type, str):
            tag, version = layer_type
            state = get_record_type(tag).upgrade_fields(state, version)
        nn.Module.__init__(layer)
        layer.__setstate__(_omit_hooks(state))
    return layers[0]


class _ValuePacker:
    """Converts attribute values to plain data. Layers and tensors become references, so sharing is preserved."""

    def __init__(self, layers: list[nn.Module]) -> None:
        self.indices_by_id = {id(layer): index for index, layer in enumerate(layers)}
        self.tensors: dict[str, Tensor] = {}

    def pack_value(self, value: Any) -> PackedValue:
        if isinstance(value, nn.Module) and id(value) in self.indices_by_id:
            return "layer", self.indices_by_id[id(value)]
        if isinstance(value, Tensor):
            key = str(self.indices_by_id.setdefault(id(value), len(self.indices_by_id)))
            self.tensors[key] = value.detach().cpu().contiguous().clone()
            if isinstance(value, nn.Parameter):
                return "parameter", (key, value.requires_grad)
            return "tensor", key
        if type(value) in (dict, OrderedDict):
            return "dict", [(key, self.pack_value(item)) for key, item in value.items()]
        if type(value) in (list, tuple, torch.Size):
            return "list" if isinstance(value, list) else "tuple", [self.pack_value(item) for item in value]
        for name, function in FUNCTIONS.items():
            if function is value:
                return "function", name
        return "value", value


class _ValueUnpacker:
    """The inverse of `_ValuePacker`."""

    def __init__(self, layers: list[nn.Module], tensors: dict[str, Tensor]) -> None:
        self.layers = layers
        self.tensors = tensors
        self.parameters: dict[str, nn.Parameter] = {}

    def unpack_value(self, packed: PackedValue) -> Any:
        kind, content = packed
        match kind:
            case "layer":
                return self.layers[content]
            case "tensor":
                return self.tensors[content]
            case "parameter":
                key, requires_grad = content
                if key not in self.parameters:
                    self.parameters[key] = nn.Parameter(self.tensors[key], requires_grad)
                return self.parameters[key]
            case "dict":
                return {key: self.unpack_value(item) for key, item in content}
            case "list":
                return [self.unpack_value(item) for item in content]
            case "tuple":
                return tuple(self.unpack_value(item) for item in content)
            case "function":
                return FUNCTIONS[content]
            case "value":
                return content
        raise ValueError(f"a layer has a value of unknown kind {kind!r}")


def _omit_hooks(state: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in state.items() if name not in HOOK_ATTRIBUTES}


def _get_layer_type(layer_class: type[nn.Module]) -> LayerType:
    if layer_class.__module__.startswith(LAYER_MODULE_PREFIX):
        return f"torch.nn.{layer_class.__qualname__}"
    class_path = get_class_path(layer_class)
    record_type = find_record_type(class_path)
    return class_path if record_type is None else (record_type.tag, record_type.version)


def _resolve_class(
    layer_type: LayerType, defined_classes: dict[LayerType, type[nn.Module]]
) -> type[nn.Module]:
    if isinstance(layer_type, str):
        if layer_type not in defined_classes:
            raise ValueError(f"it needs the class {layer_type}: import or define that before loading")
        return defined_classes[layer_type]
    record_type = get_record_type(layer_type[0])
    if not issubclass(record_type.python_class, nn.Module):
        raise ValueError(f"its {record_type.tag!r} record is not a layer")
    return record_type.python_class


def _is_supported_class(layer_class: type[nn.Module]) -> bool:
    """Reject unregistered classes of this package, and PyTorch's modules that compile, download or distribute."""
    module_name = layer_class.__module__
    if module_name.startswith("bayesguard."):
        return find_record_type(get_class_path(layer_class)) is not None
    return not module_name.startswith("torch.") or module_name.startswith(LAYER_MODULE_PREFIX)


def _find_defined_classes() -> dict[LayerType, type[nn.Module]]:
    """Return the supported subclasses of `nn.Module` that exist in this process. A later definition wins."""
    classes = {}
    queue = [nn.Module]
    while queue:
        layer_class = queue.pop(0)
        queue += layer_class.__subclasses__()
        if _is_supported_class(layer_class) and layer_class.__module__ in sys.modules:
            classes[_get_layer_type(layer_class)] = layer_class
    return classes
