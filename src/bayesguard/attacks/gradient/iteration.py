"""The loop that iterative attacks share: repeat a step, and drop finished rows from the batch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from bayesguard.attacks.gradient.batch import GradientBatch, find_true_indices
from bayesguard.models.neural.cuda_graphs import Step

GPU_CHECK_INTERVAL = 8  # steps between host reads of the active rows
# A batch is compacted when the fraction of active rows falls to this.
COMPACTION_FRACTION = 0.9
LAUNCH_BOUND_COMPACTION_FRACTION = 0.4


def iterate_rows(
    batch: GradientBatch, step: Step, state: Sequence[Tensor], schedule: Iterable[Sequence[object]]
) -> list[Tensor]:
    """Run `state = step(batch, *state, *arguments)` for each item of `schedule`, and return the last state.

    Parameters
    ----------
    batch : GradientBatch
    step : callable
        An inactive row may stay in the batch, so `step` must leave its results unchanged. It may be replayed
        as a CUDA graph; see `GraphPool.wrap`.
    state : sequence of Tensor
        Each tensor has one entry per row. The first is the mask of active rows.
    schedule : iterable of sequences
        The further arguments of each step.
    """
    check_interval = 1 if batch.row_indices.is_cpu else GPU_CHECK_INTERVAL
    run_step = batch.bind_step(step)
    indices = torch.arange(len(batch), device=batch.device)
    finished: list[list[Tensor]] = []
    for step_index, arguments in enumerate(schedule):
        if step_index % check_interval == 0:
            active_count = int(state[0].sum())
            if not active_count:
                break
            fraction = LAUNCH_BOUND_COMPACTION_FRACTION if batch.is_launch_bound else COMPACTION_FRACTION
            if active_count <= fraction * len(batch):
                kept = find_true_indices(state[0])
                dropped = find_true_indices(~state[0])
                finished.append([values[dropped] for values in (indices, *state)])
                indices, *state = (values[kept] for values in (indices, *state))
                batch = batch[kept]
                run_step = batch.bind_step(step)
        state = run_step(*state, *arguments)
    if not finished:
        return list(state)
    indices, *state = concatenate_fields([*finished, (indices, *state)])
    order = indices.argsort()
    return [values[order] for values in state]


def concatenate_fields(records: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    """Concatenate the records' first tensors, their second tensors, and so on."""
    return [torch.cat(tensors) for tensors in zip(*records, strict=True)]


def select_rows(mask: Tensor, new_rows: Tensor, old_rows: Tensor) -> Tensor:
    """Return `old_rows` with the masked rows from `new_rows`. It may overwrite `old_rows`."""
    if not mask.is_cpu:
        return new_rows.where(mask[:, None], old_rows)
    indices = find_true_indices(mask)  # on a CPU, copying rows is several times as fast as `where`
    return old_rows.index_copy_(0, indices, new_rows.index_select(0, indices))
