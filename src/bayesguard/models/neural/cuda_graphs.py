"""Replay of a repeated step as one CUDA graph, because kernel launches dominate a small network's run time.

A step is written once, as a function of tensors. On a CPU, or where replay is not safe, it is called directly.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from bayesguard.models.neural.acceleration import is_accelerated

Step = Callable[..., Sequence[Tensor]]

# Exact types from these files run the same kernels on every call. A subclass has another `__module__`.
STATIC_LAYER_FILES = (
    *("activation", "batchnorm", "container", "conv", "dropout", "flatten"),
    *("instancenorm", "linear", "normalization", "padding", "pooling"),
)
HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
SIDE_STREAM_COUNT = 8
SYNCHRONISATION_WARNING = "called a synchronizing CUDA operation"


def supports_cuda_graphs(module: nn.Module) -> bool:
    """Return whether replaying `module` is equivalent to calling it.

    Replay skips Python code, so a custom layer must opt in with the attribute `supports_cuda_graphs`.
    """
    has_global_hooks = any(getattr(nn.modules.module, f"_global{name}", None) for name in HOOK_ATTRIBUTES)
    has_weight_hooks = any(weight._backward_hooks for weight in module.parameters())
    return not has_global_hooks and not has_weight_hooks and all(map(_is_static, module.modules()))


def _is_static(layer: nn.Module) -> bool:
    """Return whether `layer` itself, apart from its children, launches the same kernels on every call."""
    if "forward" in vars(layer) or any(getattr(layer, name, None) for name in HOOK_ATTRIBUTES):
        return False
    is_listed = type(layer).__module__.removeprefix("torch.nn.modules.") in STATIC_LAYER_FILES
    is_builtin = type(layer).__module__.startswith("torch.nn.modules.")
    return bool(getattr(layer, "supports_cuda_graphs", is_builtin and is_listed))


class GraphPool:
    """The CUDA graphs of one attack or training run. They share memory, which is released on exit.

    Parameters
    ----------
    device : torch.device
    modules : sequence of Module
        Every module that the wrapped steps call. The pool is disabled unless all support CUDA graphs.
    is_allowed : bool, default=True
        False disables the pool.
    """

    def __init__(
        self, device: torch.device, modules: Sequence[nn.Module], *, is_allowed: bool = True
    ) -> None:
        self.device = device
        self.graphs: list[torch.cuda.CUDAGraph] = []
        # A capture takes over the device's random generator, so only one thread may capture.
        self.is_enabled = (
            is_allowed
            and is_accelerated(device)
            and threading.current_thread() is threading.main_thread()
            and all(map(supports_cuda_graphs, modules))
        )

    def __enter__(self) -> GraphPool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.is_enabled = False
        if self.graphs:
            torch.cuda.synchronize(self.device)
            while self.graphs:
                self.graphs.pop().reset()
            torch.cuda.empty_cache()

    def wrap(self, step: Step) -> Step:
        """Return `step`, replayed from the second call with the same shapes and non-tensor arguments.

        Parameters
        ----------
        step : callable
            Returns new values for its leading tensor arguments, which the next call may overwrite. Its other
            arguments are tensors or hashable constants. Tensors in its closure must keep their memory.
        """
        if not self.is_enabled:
            return step
        replays: dict[tuple[object, ...], Step | None] = {}

        def run_step(*arguments: object) -> Sequence[Tensor]:
            if not self.is_enabled:
                return step(*arguments)
            key = tuple(
                (value.shape, value.dtype) if torch.is_tensor(value) else value for value in arguments
            )
            if key not in replays:
                replays[key] = None
                return self._warm_up(step, arguments)
            replay = replays[key] or self._capture(step, arguments)
            replays[key] = replay
            return replay(*arguments)

        return run_step

    def _warm_up(self, step: Step, arguments: Sequence[object]) -> Sequence[Tensor]:
        """Run `step`, and disable the pool if it reads a value on the host, which a graph cannot do."""
        previous_mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            caught.clear()  # the first use of the debug mode has a warning of its own
            try:
                outputs = step(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        for warning in caught:
            if SYNCHRONISATION_WARNING in str(warning.message):
                self.is_enabled = False
            else:
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        return outputs

    def _capture(self, step: Step, arguments: Sequence[object]) -> Step:
        """Record `step` on copies of `arguments`, and return a function that replays it on new arguments."""
        buffers: list[Any] = [value.clone() if torch.is_tensor(value) else value for value in arguments]
        output_count = 0

        def update_buffers() -> None:
            nonlocal output_count
            output_count = _copy_to_buffers(step(*buffers), buffers)

        replay_graph = self._record(update_buffers)

        def replay(*values: object) -> Sequence[Tensor]:
            _copy_to_buffers(values, buffers)
            replay_graph()
            return buffers[:output_count]

        return replay

    def _record(self, function: Callable[[], None]) -> Callable[[], None]:
        """Record the kernels of `function` in a new graph, and return the graph's `replay`."""
        graph = torch.cuda.CUDAGraph()
        stream = _get_streams(self.device)[-1]
        stream.wait_stream(torch.cuda.current_stream(self.device))
        # `torch.cuda.graph` would also synchronise and empty the allocator's cache for each capture.
        with torch.cuda.stream(stream):
            pool = self.graphs[0].pool() if self.graphs else None
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                function()
            finally:
                graph.capture_end()
        torch.cuda.current_stream(self.device).wait_stream(stream)
        self.graphs.append(graph)
        return graph.replay


def _copy_to_buffers(values: Sequence[object], buffers: list[Any]) -> int:
    """Copy each tensor to the buffer at its index, and return the number of values."""
    buffer_ids = set(map(id, buffers))
    # A value that is another index's buffer must be read before that buffer is overwritten.
    copies = [
        (buffer, value.clone() if id(value) in buffer_ids else value)
        for buffer, value in zip(buffers, values, strict=False)
        if torch.is_tensor(value) and value is not buffer
    ]
    for buffer, value in copies:
        buffer.copy_(value)
    return len(values)


def map_concurrently(function: Callable[[int], Tensor], count: int, device: torch.device) -> list[Tensor]:
    """Return `function(index)` for each index below `count`. In a CUDA graph the calls are parallel branches."""
    if count == 1 or not is_accelerated(device) or not torch.cuda.is_current_stream_capturing():
        return [function(index) for index in range(count)]
    main_stream = torch.cuda.current_stream(device)
    side_streams = _get_streams(device)[: min(count, SIDE_STREAM_COUNT)]
    results = []
    for stream in side_streams:
        stream.wait_stream(main_stream)
    for index in range(count):
        with torch.cuda.stream(side_streams[index % len(side_streams)]):
            results.append(function(index))
    for stream in side_streams:
        main_stream.wait_stream(stream)
    return results


@cache
def _get_streams(device: torch.device) -> list[torch.cuda.Stream]:
    """Return the side streams, then the capture stream. They are reused because each has a cuBLAS workspace."""
    return [torch.cuda.Stream(device) for _ in range(SIDE_STREAM_COUNT + 1)]
