"""The perturbations that a threat allows around each row, as tensors.

Categorical and derived columns are held fixed, and relations are ignored. `TabularSpace.compute_feasible_mask`
therefore verifies every candidate.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bayesguard.attacks.gradient.bounds import Bounds, truncate_integers
from bayesguard.attacks.gradient.norms import TENSOR_NORMS, TensorNorm
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import FloatArray

UNBOUNDED_CHANGE = 1e9
BUDGET_SAFETY_FACTOR = 1 - 2e-6  # keeps float32 sums of costs within the budget


@dataclass(frozen=True, eq=False)
class FeasibleSet(Bounds):
    """The intersection of a box and a norm ball for each row. `TensorNorm` documents the operations."""

    norm: TensorNorm

    def __getitem__(self, rows: Tensor | slice) -> FeasibleSet:
        return replace(self, lower=self.lower[rows], upper=self.upper[rows], radius=self.radius[rows])

    def select_cells(self, row_indices: Tensor, column_indices: Tensor) -> FeasibleSet:
        """Return the set of sparse perturbations that change only the given cells. Requires the norm "edits".

        Parameters
        ----------
        row_indices : Tensor of shape (row_count,)
        column_indices : Tensor of shape (row_count, cell_count)
            The columns of each row. They become the columns of the result.
        """
        return replace(
            self,
            lower=self.lower[row_indices[:, None], column_indices],
            upper=self.upper[row_indices[:, None], column_indices],
            radius=self.radius[row_indices],
            fixed_cost=self.fixed_cost[column_indices],
            unit_cost=self.unit_cost[column_indices],
        )

    def with_radius(self, radius: Tensor) -> FeasibleSet:
        """Return the set for a smaller `radius`, of shape (row_count, 1)."""
        lower, upper = self.norm.clip_box(self, radius)
        return replace(self, lower=lower, upper=upper, radius=radius)

    def clip_to_box(self, perturbation: Tensor) -> Tensor:
        return perturbation.clamp(self.lower, self.upper)

    def project_perturbation(self, perturbation: Tensor) -> Tensor:
        return self.norm.project_perturbation(perturbation, self)

    def compute_ascent_direction(self, gradients: Tensor) -> Tensor:
        return self.norm.compute_ascent_direction(gradients, self)

    def solve_linear_constraint(self, gradients: Tensor, min_gain: Tensor) -> Tensor:
        return self.norm.solve_linear_constraint(gradients, min_gain.clamp_min(0), self)

    def scale_noise(self, noise: Tensor) -> Tensor:
        return self.norm.scale_noise(noise, self)

    def convert_to_column_changes(self, perturbation: Tensor) -> Tensor:
        return self.norm.convert_to_column_changes(perturbation, self)


class ColumnConstraints:
    """The part of a threat that is the same for every row, as tensors.

    Parameters
    ----------
    space : TabularSpace
    template_tensor : Tensor
        Determines the device and the dtype.
    """

    def __init__(self, space: TabularSpace, template_tensor: Tensor) -> None:
        def convert_to_tensor(values: ArrayLike) -> Tensor:
            return torch.tensor(np.asarray(values, dtype=float)).to(template_tensor)

        self.norm = TENSOR_NORMS[space.norm.name]
        # Discrete costs can equal the budget exactly, so their radius is not reduced.
        has_discrete_costs = space.is_integer.any() or self.norm.counts_edits
        self.radius = space.budget if has_discrete_costs else space.budget * BUDGET_SAFETY_FACTOR

        is_perturbable = space.is_mutable & ~space.is_categorical & ~space.is_derived
        is_perturbable &= space.fixed_cost <= space.cost_limit
        max_change = _compute_affordable_change(space)
        self.max_decrease = convert_to_tensor(
            np.where(is_perturbable, np.fmin(space.max_decrease, max_change), 0)
        )
        self.max_increase = convert_to_tensor(
            np.where(is_perturbable, np.fmin(space.max_increase, max_change), 0)
        )
        self.min_value = convert_to_tensor(space.min_value)
        self.max_value = convert_to_tensor(space.max_value)

        self.fixed_cost = convert_to_tensor(np.where(is_perturbable, space.fixed_cost, 1))
        self.unit_cost = convert_to_tensor(space.unit_cost)
        cost_scale = np.where(is_perturbable & (not self.norm.counts_edits), space.unit_cost, 1)
        self.cost_scale = None if (cost_scale == 1).all() else convert_to_tensor(cost_scale)
        is_integer = space.is_integer & is_perturbable
        self.is_integer = convert_to_tensor(is_integer) > 0 if is_integer.any() else None

    def build_feasible_set(self, rows: Tensor) -> FeasibleSet:
        """Return the feasible set around the encoded `rows`. Missing values cannot change.

        Parameters
        ----------
        rows : Tensor of shape (row_count, column_count)
            With the device and the dtype of `template_tensor`. A value outside its bounds cannot move further out.
        """
        lower = torch.maximum(self.min_value - rows, -self.max_decrease).clamp_max_(0).nan_to_num_()
        upper = torch.minimum(self.max_value - rows, self.max_increase).clamp_min_(0).nan_to_num_()
        lower = truncate_integers(lower, self.is_integer)
        upper = truncate_integers(upper, self.is_integer)
        if self.cost_scale is not None:
            lower = lower * self.cost_scale
            upper = upper * self.cost_scale
        return FeasibleSet(
            lower=lower,
            upper=upper,
            radius=rows.new_full((len(rows), 1), self.radius),
            cost_scale=self.cost_scale,
            is_integer=self.is_integer,
            fixed_cost=self.fixed_cost,
            unit_cost=self.unit_cost,
            norm=self.norm,
        )


def _compute_affordable_change(space: TabularSpace) -> FloatArray:
    """Return the largest change of each column if it receives the whole budget."""
    with np.errstate(all="ignore"):
        max_change = np.fmin((space.budget - space.fixed_cost) / space.unit_cost, UNBOUNDED_CHANGE)
    max_change = max_change * np.where(space.is_integer, 1, BUDGET_SAFETY_FACTOR)
    return np.where(space.unit_cost > 0, max_change, UNBOUNDED_CHANGE)
