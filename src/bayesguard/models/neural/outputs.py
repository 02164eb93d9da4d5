"""Conversion of a module's output, in any supported form, to one logit per row and class."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

ForwardFunction = Callable[[Tensor], object]

# Autograd nodes that change only the shape, the dtype or the device of a tensor.
LAYOUT_OPERATIONS = ("View", "Reshape", "Squeeze", "Select", "ToCopy")
# Tolerances for the rounding of probabilities in half precision.
UNIT_INTERVAL_TOLERANCE = 1e-3
PROBABILITY_SUM_TOLERANCE = 1e-2


class _ActivationRecorder(TorchFunctionMode):
    """Records the input and the output of the last sigmoid or softmax call."""

    logits: Tensor | None = None
    probabilities: Tensor

    def __torch_function__(
        self,
        func: Callable[..., Tensor],
        types: object,
        args: Sequence[Tensor] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> Tensor:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", "") in ("sigmoid", "softmax"):
            self.logits = args[0]
            self.probabilities = result
        return result

    def has_produced(self, output: Tensor) -> bool:
        return self.logits is not None and torch.equal(self.probabilities.flatten(), output.flatten())


def compute_output(module: ForwardFunction, rows: Tensor) -> Tensor:
    """Return the module's output with shape (row_count, output_count), even if it squeezes either axis."""
    output = _extract_scores(module(rows))
    if output is None or output.ndim > 2 or output.numel() % max(1, len(rows)):
        raise ValueError(
            "The module must return one tensor with a score for each row and class: alone, as the first item "
            "of a tuple or list, or under the name 'logits'."
        )
    return output if output.ndim == 2 else output.reshape(len(rows), -1 if len(rows) else 1)


def _extract_scores(output: object) -> Tensor | None:
    """Return the score tensor inside a structured output, or None if there is no unambiguous one."""
    if torch.is_tensor(output):
        return output
    if isinstance(output, Mapping) and "logits" in output:
        return _extract_scores(output["logits"])
    if hasattr(output, "logits"):
        return _extract_scores(output.logits)
    if isinstance(output, Mapping) and len(output) == 1:
        return _extract_scores(*output.values())
    if isinstance(output, tuple | list) and output:
        return _extract_scores(output[0])
    return None


def compute_module_logits(module: ForwardFunction, rows: Tensor, outputs_probabilities: bool) -> Tensor:
    """Return logits of shape (row_count, class_count).

    Parameters
    ----------
    module : callable
        If it has a single output, that is the score of the second of two classes.
    rows : Tensor
        In the shape and dtype that `module` takes.
    outputs_probabilities : bool
        Whether `module` returns probabilities. One that has rounded to 0 or 1 has no gradient, so the input
        of the final sigmoid or softmax is returned if it can be recorded, and the logarithm otherwise.
    """
    if not outputs_probabilities:
        output = compute_output(module, rows)
    else:
        with _ActivationRecorder() as recorder:
            output = compute_output(module, rows)
        if recorder.logits is None or not recorder.has_produced(output):
            output = torch.cat([1 - output, output], dim=1) if output.shape[1] == 1 else output
            return output.clamp_min(torch.finfo(output.dtype).tiny).log()
        output = recorder.logits.reshape(output.shape)
    return torch.cat([torch.zeros_like(output), output], dim=1) if output.shape[1] == 1 else output


def compute_log_mean(log_values: Tensor) -> Tensor:
    """Return `log(mean(exp(log_values)))` over the first axis."""
    return log_values[0] if len(log_values) == 1 else log_values.logsumexp(0) - math.log(len(log_values))


def has_probability_activation(module: ForwardFunction, rows: Tensor) -> bool:
    """Return whether the module's output on `rows` is the result of a sigmoid or softmax."""
    with _ActivationRecorder() as recorder:
        output = compute_output(module, rows)
    return recorder.has_produced(output)


def is_in_unit_interval(output: Tensor) -> bool:
    return bool(((output >= 0) & (output <= 1 + UNIT_INTERVAL_TOLERANCE)).all())


def is_probability_matrix(output: Tensor) -> bool:
    """Return whether `output` is in [0, 1] and, if it has several columns, each row sums to 1."""
    if not is_in_unit_interval(output):
        return False
    return output.shape[1] == 1 or bool(((output.sum(1) - 1).abs() < PROBABILITY_SUM_TOLERANCE).all())


def has_final_operation(output: Tensor, operation_name: str) -> bool:
    """Return whether the autograd graph of `output` ends in `operation_name`, ignoring layout changes.

    Parameters
    ----------
    output : Tensor
    operation_name : str
        A prefix of the autograd node's name, such as `"LogSigmoid"`.
    """
    node = output.grad_fn
    while node is not None and node.name().startswith(LAYOUT_OPERATIONS):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith(operation_name)
