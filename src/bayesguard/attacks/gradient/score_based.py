"""The Square attack (Andriushchenko et al., 2020). It uses only scores, so masked gradients do not affect it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesguard.attacks.gradient.ascent import AscentResult
from bayesguard.attacks.gradient.batch import GradientBatch
from bayesguard.attacks.gradient.iteration import concatenate_fields, iterate_rows, select_rows
from bayesguard.models.neural.acceleration import is_accelerated
from bayesguard.utils.typing import FloatArray, IndexArray

UPLOAD_QUERY_COUNT = 32  # proposals that are sent to the device together
RESTART_COUNT = 8
SIGNS = [-1.0, 1.0]


class _Window(NamedTuple):
    """The columns that one query changes, and the direction of each."""

    column_indices: IndexArray
    signs: FloatArray


@torch.no_grad()
def search_squares(
    batch: GradientBatch, start: Tensor | None, queries: range, restart_indices: Tensor | None = None
) -> AscentResult:
    """Maximise the evasion margin by random search. Each query changes one window, which shrinks over time.

    Parameters
    ----------
    batch : GradientBatch
    start : Tensor of shape (row_count, column_count) or None
        The perturbation to continue from. None starts from random vertical stripes.
    queries : range
        The query numbers, which determine the window sizes and the seed.
    restart_indices : Tensor of shape (row_count,), default=None
        Values below `RESTART_COUNT`. Copies of a row with different values use independent signs.
    """
    pixel_indices = batch.space.schema.pixel_indices
    seed = [batch.state.problem.seed, queries.start]
    if restart_indices is None:
        rng = np.random.default_rng(seed)
        restart_signs = np.ones((len(queries), 1))
        restart_indices = torch.zeros_like(batch.row_indices)
    else:
        rng = np.random.default_rng([*seed, 1])
        restart_signs = rng.choice(SIGNS, (len(queries), RESTART_COUNT))
    device_signs = torch.from_numpy(restart_signs).to(batch.inputs)
    if start is None:
        start = _sample_stripes(batch, restart_indices, restart_signs.shape[1])
    windows: list[_Window] = []  # sampled on demand, and shared by all slices of the batch

    def generate_proposals() -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each query's update in units of the radius, and its sign in each restart."""
        for first_index in range(0, len(queries), UPLOAD_QUERY_COUNT):
            block = slice(first_index, first_index + UPLOAD_QUERY_COUNT)
            if len(windows) == first_index:
                windows.extend(_sample_window(pixel_indices, query, rng) for query in queries[block])
            updates = _upload_updates(batch, queries[block], windows[block])
            yield from zip(updates, device_signs[block], strict=True)

    results = [
        _run_random_search(batch[rows], start[rows], restart_indices[rows], generate_proposals())
        for rows in batch.generate_slices()
    ]
    return AscentResult(*concatenate_fields(results))


def _sample_stripes(batch: GradientBatch, restart_indices: Tensor, restart_count: int) -> Tensor:
    """Return a perturbation with one random sign per restart, channel and image column."""
    pixel_indices = torch.tensor(batch.space.schema.pixel_indices, device=batch.device)
    stripes = (
        batch.sample_noise(restart_count)[:, pixel_indices[:, :1]].sign().expand(-1, *pixel_indices.shape)
    )
    signs = stripes.new_empty(restart_count, pixel_indices.numel())
    signs.index_copy_(1, pixel_indices.flatten(), stripes.flatten(1))
    direction = batch.feasible_set.compute_ascent_direction(signs[restart_indices])
    return batch.feasible_set.project_perturbation(direction)


def _sample_window(pixel_indices: IndexArray, query: int, rng: np.random.Generator) -> _Window:
    """Return a random rectangle of an image, or a random subset of a table's columns, which have no order.

    Parameters
    ----------
    pixel_indices : ndarray of shape (channel_count, height, width)
        The column index of each value. A table has a height of 1.
    query : int
        The query number. The window's area decreases with it.
    rng : Generator
    """
    channel_count, height, width = pixel_indices.shape
    area = 0.4 * height * width / (1 + query / 10) ** 0.8
    if height == 1:
        permutation = rng.permutation(pixel_indices.size)
        column_indices = pixel_indices.flatten()[permutation[: int(area) + rng.geometric(0.4)]]
        return _Window(column_indices, rng.choice(SIGNS, len(column_indices)))
    window_height = min(height, max(1, round(math.sqrt(area))))
    window_width = min(width, max(1, round(area / window_height)))
    top = rng.integers(height - window_height + 1)
    left = rng.integers(width - window_width + 1)
    signs = rng.choice(SIGNS, channel_count).repeat(window_height * window_width)
    return _Window(pixel_indices[:, top : top + window_height, left : left + window_width].flatten(), signs)


def _upload_updates(batch: GradientBatch, queries: range, windows: list[_Window]) -> Tensor:
    """Return the dense update of each query on the batch's device, in units of the radius."""
    norm = batch.feasible_set.norm
    updates = np.zeros((len(queries), batch.space.column_count), batch.network.numpy_dtype)
    for update, query, (column_indices, signs) in zip(updates, queries, windows, strict=True):
        magnitude = 2.0  # if columns share no budget, each moves to the opposite face of the box
        if norm.is_additive:
            magnitude = 0.5 * (1 + query / 10) ** -0.25 * len(column_indices) ** (-1 / norm.order)
        update[column_indices] = signs * magnitude
    return torch.from_numpy(updates).to(batch.device, non_blocking=is_accelerated(batch.device))


def _run_random_search(
    batch: GradientBatch, start: Tensor, restart_indices: Tensor, proposals: Iterator[tuple[Tensor, Tensor]]
) -> AscentResult:
    """Try each proposal in turn on rows that fit in one forward pass.

    Parameters
    ----------
    batch : GradientBatch
    start : Tensor of shape (row_count, column_count)
    restart_indices : Tensor of shape (row_count,)
    proposals : iterator of (Tensor, Tensor)
        An update of shape (column_count,) in units of the radius, and its sign in each restart.
    """
    margins = _compute_margins(batch, start)
    state = (compute_active_mask(batch, margins), start.clone(), margins, restart_indices)
    _, perturbation, margins, _ = iterate_rows(batch, _try_proposal, state, proposals)
    return AscentResult(perturbation, margins, margins > 0)


def _try_proposal(batch: GradientBatch, *arguments: Tensor) -> tuple[Tensor, ...]:
    """Apply one update to the rows whose margin it raises. This is a step of `iterate_rows`."""
    is_active, perturbation, margins, restart_indices, update, restart_signs = arguments
    radius = batch.feasible_set.radius
    scale = radius if len(restart_signs) == 1 else radius * restart_signs[restart_indices, None]
    proposal = batch.feasible_set.project_perturbation(perturbation.addcmul(update, scale))
    proposal_margins = _compute_margins(batch, proposal)
    is_accepted = (proposal_margins > margins) & is_active
    margins = proposal_margins.where(is_accepted, margins)
    perturbation = select_rows(is_accepted, proposal, perturbation)
    return compute_active_mask(batch, margins), perturbation, margins, restart_indices


def _compute_margins(batch: GradientBatch, perturbation: Tensor) -> Tensor:
    return batch.compute_evasion_margins(
        batch.compute_scores(batch.feasible_set.convert_to_column_changes(perturbation))
    )


def compute_active_mask(batch: GradientBatch, margins: Tensor) -> Tensor:
    """Return whether the search continues for each row: until it is evaded, or always for the goal "worst"."""
    return (margins <= 0) | (batch.state.goal == "worst")
