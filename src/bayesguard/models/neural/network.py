"""A PyTorch module as a classifier. The module's state and the global random state are preserved."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Protocol, cast

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from bayesguard.data.rows import convert_to_rows, count_rows, is_frame, take_rows
from bayesguard.data.schema import Schema
from bayesguard.models.neural.acceleration import is_accelerated
from bayesguard.models.neural.embeddings import find_embeddings, validate_embedding_indices
from bayesguard.models.neural.inputs import copy_as_dense
from bayesguard.models.neural.module_state import preserve_state
from bayesguard.models.neural.outputs import (
    compute_log_mean,
    compute_module_logits,
    compute_output,
    has_final_operation,
    has_probability_activation,
    is_in_unit_interval,
    is_probability_matrix,
)
from bayesguard.models.neural.seeding import fork_seeded_rng
from bayesguard.utils.indices import MAX_DENSE_CELLS, split_into_batches
from bayesguard.utils.typing import Array, ArrayContainer, FloatArray, Label, Labels, Rows

PREDICTION_SAMPLE_COUNT = 64  # forward passes over which a stochastic module's probabilities are averaged
MAX_CPU_ACTIVATIONS = 1_500_000  # per batch: a CPU is fastest within its cache
MAX_DEVICE_ACTIVATIONS = 200_000_000
CUDA_BYTES_PER_ACTIVATION = 64  # a batch's float32 activations take 1/16 of the device's memory
CUDA_BYTES_PER_CELL = 2048  # an attack holds one copy of its rows for each target class and restart
MIN_BATCH_SIZE = 16
MIN_PADDED_ROW_COUNT = 16
PROBE_ROW_COUNT = 7


class PosteriorModule(Protocol):
    """A module that has an uncertainty as well as class scores."""

    def compute_posterior(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return log-probabilities of shape (row_count, class_count) and a variance of shape (row_count,)."""


@dataclass(eq=False)
class Network:
    """A PyTorch module with a description of its input and output. The field names are in saved files.

    Methods that take `X` accept the user's containers. Methods that take `rows` expect the flat tensor from
    `convert_to_tensor`, and run the module in its current mode: see `use_evaluation_mode`.

    Attributes
    ----------
    module : torch.nn.Module
    row_shape : tuple of int
        The shape of one input row.
    classes_ : ndarray of shape (class_count,)
    column_names : list or None
        The names by which the columns of a data frame are matched.
    outputs_probabilities : bool
        Whether the module returns probabilities instead of logits.
    is_stochastic : bool
        Whether two calls in evaluation mode return different outputs.
    activation_count : int
        The number of values that autograd keeps per row. It determines `batch_size`.
    integer_dtype : str or None
        The name of the input dtype, if the module rejects floats.
    """

    module: nn.Module
    row_shape: tuple[int, ...]
    classes_: Array
    column_names: list[Label] | None = None
    outputs_probabilities: bool = False
    is_stochastic: bool = False
    activation_count: int = 1
    integer_dtype: str | None = None

    @classmethod
    def from_module(cls, module: nn.Module, X: Rows, classes: Labels | None = None) -> Network:
        """Infer the fields by running `module` on a few rows of `X`. `classes` defaults to 0, 1, ...

        Parameters
        ----------
        module : torch.nn.Module
        X : array or data frame of shape (row_count, ...)
            A result of `convert_to_rows`.
        classes : array-like of shape (class_count,), default=None
        """
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) < 2 or not shape[0]:
            raise ValueError(
                "A network needs rows of numbers: X must have two or more axes and at least one row."
            )
        network = cls(module, tuple(shape[1:]), np.zeros(0))
        sample = take_rows(X, np.arange(PROBE_ROW_COUNT) % count_rows(X))
        network._detect_input_dtype(sample)
        rows = network.convert_to_tensor(sample)
        output, saved_count = network._trace_forward_pass(rows)
        if output.shape[1] == 1 and has_final_operation(output, "LogSigmoid"):
            raise ValueError("The module ends in LogSigmoid. Return the logit or the probability instead.")
        network.activation_count = saved_count + 2 * rows.shape[1]
        with network.use_evaluation_mode(), torch.no_grad():
            first_output = network._compute_output(rows.clone())
            network.is_stochastic = not torch.equal(first_output, network._compute_output(rows.clone()))
            network.outputs_probabilities = is_probability_matrix(output) and network._is_bounded(
                rows, output
            )
        class_count = max(2, output.shape[1])
        network.classes_ = np.arange(class_count) if classes is None else np.asarray(classes)
        if len(network.classes_) != class_count:
            raise ValueError(
                f"The module scores {class_count} classes, but there are {len(network.classes_)} labels."
            )
        return network

    @property
    def template_tensor(self) -> Tensor:
        """An empty tensor with the device and the dtype in which rows are held."""
        weights = self._first_weights
        # float32 would round indices above 2**24.
        min_dtype = torch.float64 if self.integer_dtype else torch.float32
        return torch.empty(0, dtype=torch.promote_types(weights.dtype, min_dtype), device=weights.device)

    @property
    def numpy_dtype(self) -> type[np.floating]:
        """The NumPy equivalent of the dtype of `template_tensor`."""
        return np.float64 if self.template_tensor.dtype == torch.float64 else np.float32

    @property
    def precision(self) -> float:
        """The relative rounding error of a score between batches. A GPU convolves with ten bits by default."""
        weights = self._first_weights
        return max(1e-5 if weights.device.type == "cpu" else 1e-3, torch.finfo(weights.dtype).eps)

    @property
    def batch_size(self) -> int:
        """The number of rows per forward pass."""
        device = self.template_tensor.device
        capacity = MAX_CPU_ACTIVATIONS if device.type == "cpu" else MAX_DEVICE_ACTIVATIONS
        if is_accelerated(device):
            capacity = torch.cuda.get_device_properties(device).total_memory // CUDA_BYTES_PER_ACTIVATION
        return max(MIN_BATCH_SIZE, capacity // self.activation_count)

    @property
    def max_attack_cells(self) -> int:
        """The number of input values to attack together. On a GPU, a step on few rows costs as much as on many."""
        device = self.template_tensor.device
        if not is_accelerated(device):
            return MAX_DENSE_CELLS
        return max(
            MAX_DENSE_CELLS, torch.cuda.get_device_properties(device).total_memory // CUDA_BYTES_PER_CELL
        )

    @property
    def predict_uncertainty(self) -> Callable[[Rows], FloatArray]:
        """The uncertainty function. `hasattr` is False for a plain module and for a single particle."""
        if not hasattr(self.module, "compute_posterior") or len(getattr(self.module, "members", ())) == 1:
            raise AttributeError("predict_uncertainty")
        return lambda X: self.map_batches(lambda rows: self.compute_posterior(rows)[1], X)

    def get_network(self) -> Network:
        """Return this network. Estimators that wrap a network have the same method."""
        return self

    @contextmanager
    def use_evaluation_mode(self, seed: int = 0) -> Iterator[None]:
        """Put the module in evaluation mode, with autograd enabled and a private random state, until exit."""
        with (
            fork_seeded_rng(seed, self.template_tensor.device),
            torch.inference_mode(False),
            torch.enable_grad(),
            preserve_state(self.module),
            validate_embedding_indices(self.module),
        ):
            with suppress(NotImplementedError):  # the mode of an exported program is fixed
                self.module.eval()
            yield

    def convert_to_tensor(self, X: Rows) -> Tensor:
        """Return `X` as a matrix with the device and the dtype of `template_tensor`."""
        X = convert_to_rows(X)
        if self.column_names is not None and is_frame(X):
            X = Schema("pandas", self.column_names, []).align_rows(X)
        row_shape = cast(ArrayContainer, X).shape[1:]
        if row_shape not in (self.row_shape, (math.prod(self.row_shape),)):
            raise ValueError(f"Expected rows of shape {self.row_shape}, not {row_shape}.")
        values = copy_as_dense(X, self.numpy_dtype)
        if self.integer_dtype and (values % 1).any():
            raise ValueError(
                f"The module takes {self.integer_dtype} inputs, not {values[values % 1 != 0][0]}. "
                "Pass integer rows, or set kind='integer' in the threat."
            )
        return torch.from_numpy(values).flatten(1).to(self.template_tensor)

    def reshape_rows(self, rows: Tensor) -> Tensor:
        """Return flat `rows` in the shape and the dtype that the module takes."""
        dtype = getattr(torch, self.integer_dtype) if self.integer_dtype else self._first_weights.dtype
        return rows.reshape(-1, *self.row_shape).to(dtype)

    def compute_logits(self, rows: Tensor, sample_count: int = 1) -> Tensor:
        """Return one score per row and class, on the scale of log-probabilities.

        Parameters
        ----------
        rows : Tensor of shape (row_count, input_count)
        sample_count : int, default=1
            The number of forward passes over which the probabilities of a stochastic module are averaged.
        """
        if self.is_stochastic and sample_count > 1:
            samples = [self.compute_logits(rows).log_softmax(1) for _ in range(sample_count)]
            return compute_log_mean(torch.stack(samples))
        if is_accelerated(rows.device) and 0 < len(rows) < (padded_count := round_up_row_count(len(rows))):
            padding = rows[:1].detach().expand(padded_count - len(rows), -1)
            return self.compute_logits(torch.cat([rows, padding]))[: len(rows)]
        logits = compute_module_logits(self.module, self.reshape_rows(rows), self.outputs_probabilities)
        return logits.to(rows.dtype)

    def compute_posterior(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities and the uncertainty. The module must be a `PosteriorModule`."""
        return cast(PosteriorModule, self.module).compute_posterior(self.reshape_rows(rows))

    def map_batches(self, function: Callable[[Tensor], Tensor], X: Rows) -> FloatArray:
        """Apply `function` to `X` in batches, in evaluation mode without autograd, and concatenate the results.

        Parameters
        ----------
        function : callable
            Maps a result of `convert_to_tensor` to a tensor with one entry per row.
        X : rows
        """
        X = convert_to_rows(X)
        batch_indices = split_into_batches(count_rows(X), 1, self.batch_size)
        with self.use_evaluation_mode(), torch.no_grad():
            batches = (take_rows(X, indices) for indices in batch_indices) if len(batch_indices) > 1 else [X]
            outputs = [function(self.convert_to_tensor(batch)) for batch in batches]
            return torch.cat(outputs).double().numpy(force=True)

    def decision_function(self, X: Rows) -> FloatArray:
        """Return the logits; for two classes, the second minus the first."""
        logits = self._predict_logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Rows) -> FloatArray:
        return softmax(self._predict_logits(X), axis=1)

    def predict(self, X: Rows) -> Array:
        return self.classes_[self._predict_logits(X).argmax(axis=1)]

    def compute_input_gradients(self, X: Rows) -> tuple[FloatArray, FloatArray]:
        """Return the gradients of the highest class probability and of the uncertainty, per row of `X`."""
        if self.integer_dtype:
            raise ValueError(f"The module takes {self.integer_dtype} inputs, which have no gradient.")

        @torch.enable_grad()
        def compute_batch_gradients(rows: Tensor) -> Tensor:
            log_probabilities, uncertainty = self.compute_posterior(rows.requires_grad_())
            totals = (log_probabilities.amax(1).exp().sum(), uncertainty.sum())
            return torch.stack(
                [torch.autograd.grad(total, rows, retain_graph=True)[0] for total in totals], 1
            )

        gradients = self.map_batches(compute_batch_gradients, X).reshape(-1, 2, *self.row_shape)
        return gradients[:, 0], gradients[:, 1]

    @property
    def _first_weights(self) -> Tensor:
        tensors = chain(self.module.parameters(), self.module.buffers())
        return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))

    def _compute_output(self, rows: Tensor) -> Tensor:
        return compute_output(self.module, self.reshape_rows(rows))

    def _predict_logits(self, X: Rows) -> FloatArray:
        logits = self.map_batches(lambda rows: self.compute_logits(rows, PREDICTION_SAMPLE_COUNT), X)
        if np.isnan(logits).any():
            raise ValueError(f"The module returns NaN for row {np.isnan(logits).any(axis=1).argmax()}.")
        return logits

    def _detect_input_dtype(self, sample: Rows) -> None:
        """Set `integer_dtype` to the first dtype that the module accepts; floats have priority."""
        is_integral = not (self.convert_to_tensor(sample) % 1).any()
        errors = []
        for dtype in (None, "int64", "int32") if is_integral else (None,):
            self.integer_dtype = dtype
            try:
                with self.use_evaluation_mode(), torch.no_grad():
                    self._compute_output(self.convert_to_tensor(sample))
                return
            except (RuntimeError, IndexError, TypeError, AssertionError) as error:
                errors.append(error)
        raise ValueError(f"The module cannot take rows of shape {self.row_shape}: {errors[0]}") from errors[0]

    def _trace_forward_pass(self, rows: Tensor) -> tuple[Tensor, int]:
        """Return the output with its autograd graph, and the number of values that autograd saved per row."""
        saved_counts = []

        def record_size(saved: Tensor) -> Tensor:
            saved_counts.append(saved.numel() // len(rows) if saved.shape[:1] == (len(rows),) else 0)
            return saved.detach()

        with (
            self.use_evaluation_mode(),
            torch.autograd.graph.saved_tensors_hooks(record_size, lambda saved: saved),
        ):
            # The second copy is not a leaf, so the module may modify it in place.
            output = self._compute_output(rows.clone().requires_grad_().clone())
        return output, sum(saved_counts)

    def _is_bounded(self, rows: Tensor, output: Tensor) -> bool:
        """Return whether the output stays in [0, 1] far from `rows`, which is not true of logits."""
        if self.integer_dtype or find_embeddings(self.module):  # noise would produce invalid indices
            if output.shape[1] > 1:
                return torch.allclose(output.sum(1), output.new_ones(1), atol=self.precision)
            return has_probability_activation(self.module, self.reshape_rows(rows.clone()))
        noise = torch.randn_like(rows) * torch.logspace(-1, 3, len(rows)).to(rows)[:, None]
        outputs = (self._compute_output(rows + sign * noise).nan_to_num(nan=0.5) for sign in (1, -1))
        return all(map(is_in_unit_interval, outputs))


def round_up_row_count(row_count: int) -> int:
    """Round up to one of four sizes per octave, because cuDNN slowly builds a plan for each new batch size."""
    multiple = max(MIN_PADDED_ROW_COUNT, 2 ** (row_count.bit_length() - 3))
    return -(-row_count // multiple) * multiple
