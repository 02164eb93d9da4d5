"""The one-pixel attack (Su et al., 2019): differential evolution under a budget of edits, using only scores.

An individual has one gene per edited pixel: its vertical and horizontal position, and a value for each
channel, all in [0, 1). A population has shape (row_count, POPULATION_SIZE, pixel_count, 2 + channel_count).
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from bayesguard.attacks.gradient.ascent import AscentResult
from bayesguard.attacks.gradient.batch import GradientBatch, find_true_indices
from bayesguard.attacks.gradient.score_based import compute_active_mask

SOLVER_NAME = "one pixel"
POPULATION_SIZE = 40
DIFFERENTIAL_WEIGHT = 0.5
CROSSOVER_PROBABILITY = 0.7


@torch.no_grad()
def evolve_pixels(batch: GradientBatch, generation_count: int) -> AscentResult:
    """Maximise the evasion margin over the positions and the values of as many pixels as the budget allows.

    Parameters
    ----------
    batch : GradientBatch
        Its norm must be `"edits"`. In a table, each column is a pixel with one channel.
    generation_count : int
        Each generation costs `POPULATION_SIZE` queries per active row.
    """
    space = batch.space
    pixel_indices = torch.tensor(space.schema.pixel_indices, device=batch.device)
    channel_count, height, width = pixel_indices.shape
    min_pixel_cost = channel_count * space.switch_cost[space.is_mutable].min()
    pixel_count = int(np.clip(space.cost_limit / min_pixel_cost, 1, height * width))
    # All rows start from the same population, so that a row's result does not depend on its batch.
    population = torch.rand(POPULATION_SIZE, pixel_count, 2 + channel_count).to(batch.feasible_set.lower)
    population = population.repeat(len(batch), 1, 1, 1)
    all_indices = torch.arange(len(batch), device=batch.device)
    fitness = _compute_fitness(batch, all_indices, population, pixel_indices)
    for _ in range(generation_count):
        active_indices = find_true_indices(compute_active_mask(batch, fitness.amax(1)))
        if not len(active_indices):
            break
        parents = population[active_indices]
        children = _create_children(parents)
        child_fitness = _compute_fitness(batch, active_indices, children, pixel_indices)
        is_fitter = child_fitness > fitness[active_indices]
        population[active_indices] = children.where(is_fitter[..., None, None], parents)
        fitness[active_indices] = child_fitness.maximum(fitness[active_indices])
    margins, best_indices = fitness.max(1)
    column_indices, values = _decode_individuals(population[all_indices, best_indices], pixel_indices)
    perturbation = batch.create_zero_perturbation().scatter_(1, column_indices, values)
    return AscentResult(perturbation, margins, margins > 0)


def _create_children(parents: Tensor) -> Tensor:
    """Apply the mutation and the crossover of the DE/rand/1/bin scheme. Genes wrap around at 0 and 1."""
    donor_indices = torch.rand(POPULATION_SIZE, POPULATION_SIZE).argsort()[:, :3].T
    base, first_donor, second_donor = (parents[:, indices] for indices in donor_indices)
    mutants = (base + DIFFERENTIAL_WEIGHT * (first_donor - second_donor)) % 1
    return mutants.where(torch.rand_like(base[:1]) < CROSSOVER_PROBABILITY, parents)


def _decode_individuals(individuals: Tensor, pixel_indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return the columns that each individual edits, and the perturbation of those columns.

    Parameters
    ----------
    individuals : Tensor of shape (individual_count, pixel_count, 2 + channel_count)
    pixel_indices : Tensor of shape (channel_count, height, width)
        The column index of each value of the image.
    """
    _, height, width = pixel_indices.shape
    positions = (individuals[..., :2] * individuals.new_tensor([height, width])).long()
    vertical = positions[..., 0].clamp_max(height - 1)
    horizontal = positions[..., 1].clamp_max(width - 1)
    column_indices = pixel_indices[:, vertical, horizontal].permute(1, 2, 0).flatten(1)
    return column_indices, individuals[..., 2:].flatten(1) - 0.5


def _compute_fitness(
    batch: GradientBatch, batch_indices: Tensor, population: Tensor, pixel_indices: Tensor
) -> Tensor:
    """Return the evasion margin of each individual in the `population` of the rows at `batch_indices`."""
    lower = batch.feasible_set.lower
    individual_rows = batch_indices.repeat_interleave(POPULATION_SIZE)
    column_indices, values = _decode_individuals(population.flatten(0, 1), pixel_indices)
    margins = []
    for chunk in torch.arange(len(individual_rows), device=batch.device).split(batch.network.batch_size):
        rows = individual_rows[chunk]
        columns = column_indices[chunk]
        sparse_changes = batch.feasible_set.select_cells(rows, columns).convert_to_column_changes(
            values[chunk]
        )
        changes = lower.new_zeros(len(rows), lower.shape[1]).scatter_(1, columns, sparse_changes)
        margins.append(batch.compute_evasion_margins(batch.compute_scores(changes, rows), rows))
    return torch.cat(margins).view(-1, POPULATION_SIZE)
