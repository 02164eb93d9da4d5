"""The box, the radius and the column costs that constrain a perturbation, whatever the norm."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

INTEGER_TOLERANCE = 1e-4  # a change this close below an integer counts as that integer


@dataclass(frozen=True, eq=False)
class Bounds:
    """The limits on the perturbation of each row in a batch.

    Attributes
    ----------
    lower, upper : Tensor of shape (row_count, column_count)
        The box, in units of cost. It contains zero.
    radius : Tensor of shape (row_count, 1)
        The maximum norm.
    cost_scale : Tensor of shape (column_count,) or None
        The perturbation per unit of change. None stands for ones.
    is_integer : Tensor of shape (column_count,) or None
        The mask of the perturbable integer columns. None if there are none.
    fixed_cost, unit_cost : Tensor of shape (column_count,)
        Under the norm `"edits"`, a changed column costs `fixed_cost + unit_cost * abs(change)`.
    """

    lower: Tensor
    upper: Tensor
    radius: Tensor
    cost_scale: Tensor | None
    is_integer: Tensor | None
    fixed_cost: Tensor
    unit_cost: Tensor

    def compute_capacities(self, direction: Tensor) -> Tensor:
        """Return the distance from zero to the face of the box that each entry of `direction` points to."""
        sign = direction.sign()
        return torch.maximum(sign * self.upper, sign * self.lower)

    def compute_edit_costs(self, distances: Tensor) -> Tensor:
        """Return the cost of changing each column by `distances` under the norm `"edits"`."""
        return self.fixed_cost + self.unit_cost * distances

    def to_column_units(self, perturbation: Tensor) -> Tensor:
        """Convert a perturbation to changes, without rounding."""
        return perturbation if self.cost_scale is None else perturbation / self.cost_scale

    def to_cost_units(self, changes: Tensor) -> Tensor:
        """Convert changes to a perturbation."""
        return changes if self.cost_scale is None else changes * self.cost_scale

    def rescale_gradients(self, gradients: Tensor) -> Tensor:
        """Convert gradients with respect to the changes to gradients with respect to the perturbation."""
        return self.to_column_units(gradients)


def truncate_integers(changes: Tensor, is_integer: Tensor | None) -> Tensor:
    """Round the changes of the columns in the mask `is_integer` toward zero.

    Parameters
    ----------
    changes : Tensor of shape (row_count, column_count)
        In the columns' own units.
    is_integer : Tensor of shape (column_count,) or None
        None returns `changes` itself.
    """
    if is_integer is None:
        return changes
    return torch.where(is_integer, (changes + INTEGER_TOLERANCE * changes.sign()).trunc(), changes)
