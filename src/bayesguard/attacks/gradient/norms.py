"""The tensor operations of each norm. `TENSOR_NORMS` has one entry for each entry of `threat.norms.NORMS`."""

from __future__ import annotations

from abc import abstractmethod

import torch
from torch import Tensor

from bayesguard.attacks.gradient.allocation import (
    MIN_DIVISOR,
    allocate_greedily,
    normalise_rows,
    solve_water_level,
)
from bayesguard.attacks.gradient.bounds import INTEGER_TOLERANCE, Bounds, truncate_integers
from bayesguard.threat.norms import L0Norm, L1Norm, L2Norm, LinfNorm, Norm, NormName

BUDGET_ROUNDING_FACTOR = 1 + 1e-6  # admits a float32 sum of costs that equals the budget
BISECTION_STEPS = 12
NEWTON_STEPS = 12
L2_PROJECTION_STEPS = 3


class TensorNorm(Norm):
    """A norm with the operations that gradient attacks need. All act row by row on tensors.

    Unless stated otherwise, arguments and results have shape (row_count, column_count).
    """

    @abstractmethod
    def project_perturbation(self, perturbation: Tensor, bounds: Bounds) -> Tensor:
        """Return a nearby perturbation whose changes are in the box and cost at most the radius.

        Parameters
        ----------
        perturbation : Tensor
        bounds : Bounds
        """

    @abstractmethod
    def compute_ascent_direction(self, gradients: Tensor, bounds: Bounds) -> Tensor:
        """Return the steepest ascent step whose length is the radius. The caller projects the result.

        Parameters
        ----------
        gradients : Tensor
            With respect to the perturbation.
        bounds : Bounds
        """

    @abstractmethod
    def solve_linear_constraint(self, gradients: Tensor, min_gain: Tensor, bounds: Bounds) -> Tensor:
        """Return the smallest perturbation in the box with `vecdot(gradients, perturbation) >= min_gain`.

        If there is none, the result approaches the corner of the box with the highest gain.

        Parameters
        ----------
        gradients : Tensor
        min_gain : Tensor of shape (row_count, 1)
            Non-negative.
        bounds : Bounds
            Its radius is ignored.
        """

    def compute_norms(self, perturbation: Tensor) -> Tensor:
        """Return the norm of each row: the tensor equivalent of `aggregate_costs(abs(perturbation))`."""
        return torch.linalg.vector_norm(perturbation, self.order, dim=1)

    def scale_noise(self, noise: Tensor, bounds: Bounds) -> Tensor:
        """Return a random feasible perturbation.

        Parameters
        ----------
        noise : Tensor of shape (row_count, column_count) or (1, column_count)
            Uniform in [-1, 1].
        bounds : Bounds
        """
        return self.project_perturbation(noise / self.compute_norms(noise)[:, None] * bounds.radius, bounds)

    def clip_box(self, bounds: Bounds, radius: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lower and upper limits of the box for a smaller `radius`, of shape (row_count, 1)."""
        return bounds.lower.maximum(-radius), bounds.upper.minimum(radius)

    def convert_to_column_changes(self, perturbation: Tensor, bounds: Bounds) -> Tensor:
        """Return the values to add to the rows, in the columns' own units, with integer columns rounded.

        Truncation alone could remove a perturbation that is spread over many columns. The budget that it
        frees is therefore used to round up the columns with the largest remainders.

        Parameters
        ----------
        perturbation : Tensor
            A result of `project_perturbation`.
        bounds : Bounds
        """
        exact_changes = bounds.to_column_units(perturbation)
        if bounds.is_integer is None:
            return exact_changes
        rounded_down = truncate_integers(exact_changes, bounds.is_integer)
        rounded_up = rounded_down + exact_changes.sign()
        remainders = (exact_changes.abs() - rounded_down.abs()).clamp_min(0)
        costs = bounds.to_cost_units(rounded_down).abs() ** self.order
        extra_costs = bounds.to_cost_units(rounded_up).abs() ** self.order - costs
        unused_budget = bounds.radius**self.order * BUDGET_ROUNDING_FACTOR - costs.sum(1, keepdim=True)
        is_candidate = (remainders > INTEGER_TOLERANCE) & (extra_costs <= unused_budget)
        fractions = allocate_greedily(remainders * is_candidate, extra_costs * is_candidate, unused_budget)
        return rounded_up.where(is_candidate & (fractions >= 1), rounded_down)


class L0TensorNorm(L0Norm, TensorNorm):
    """A continuous relaxation of the number of edits.

    A perturbation is a signed priority in [-1, 1] for each column, not a cost, so `compute_norms` is not the
    cost either. The columns of highest priority that fit in the budget change to the face of the box.
    """

    def project_perturbation(self, perturbation: Tensor, bounds: Bounds) -> Tensor:
        return normalise_rows(perturbation)

    def compute_ascent_direction(self, gradients: Tensor, bounds: Bounds) -> Tensor:
        capacities = bounds.compute_capacities(gradients)
        edit_costs = bounds.compute_edit_costs(capacities).clamp_min(MIN_DIVISOR)
        return normalise_rows(gradients * capacities / edit_costs)

    def solve_linear_constraint(self, gradients: Tensor, min_gain: Tensor, bounds: Bounds) -> Tensor:
        raise NotImplementedError("norm='edits' has no continuous minimum-norm step.")

    def scale_noise(self, noise: Tensor, bounds: Bounds) -> Tensor:
        return noise.expand_as(bounds.lower).clone()

    def clip_box(self, bounds: Bounds, radius: Tensor) -> tuple[Tensor, Tensor]:
        return bounds.lower, bounds.upper

    def convert_to_column_changes(self, perturbation: Tensor, bounds: Bounds) -> Tensor:
        capacities = bounds.compute_capacities(perturbation)
        priorities = (capacities > 0) * perturbation.abs()
        edit_costs = bounds.compute_edit_costs(capacities) * (priorities > 0)
        is_edited = allocate_greedily(priorities, edit_costs, bounds.radius * BUDGET_ROUNDING_FACTOR) >= 1
        return capacities * perturbation.sign() * is_edited


class L1TensorNorm(L1Norm, TensorNorm):
    """Steps fill the columns with the largest gradients first; projection is soft thresholding."""

    def project_perturbation(self, perturbation: Tensor, bounds: Bounds) -> Tensor:
        magnitudes = perturbation.abs()
        capacities = bounds.compute_capacities(perturbation)
        min_threshold = torch.zeros_like(bounds.radius)
        max_threshold = magnitudes.amax(1, keepdim=True)
        for _ in range(BISECTION_STEPS):
            threshold = (min_threshold + max_threshold) / 2
            thresholded = (magnitudes - threshold).clamp_min_(0).minimum(capacities)
            is_outside = thresholded.sum(1, keepdim=True) > bounds.radius
            min_threshold = torch.where(is_outside, threshold, min_threshold)
            max_threshold = torch.where(is_outside, max_threshold, threshold)
        is_inside = magnitudes.minimum(capacities).sum(1, keepdim=True) <= bounds.radius
        return (magnitudes - max_threshold * ~is_inside).clamp_min_(0).minimum(
            capacities
        ) * perturbation.sign()

    def compute_ascent_direction(self, gradients: Tensor, bounds: Bounds) -> Tensor:
        capacities = bounds.compute_capacities(gradients)
        return allocate_greedily(gradients.abs(), capacities, bounds.radius) * capacities * gradients.sign()

    def solve_linear_constraint(self, gradients: Tensor, min_gain: Tensor, bounds: Bounds) -> Tensor:
        magnitudes = gradients.abs()
        capacities = bounds.compute_capacities(gradients)
        return (
            allocate_greedily(magnitudes, magnitudes * capacities, min_gain) * capacities * gradients.sign()
        )


class L2TensorNorm(L2Norm, TensorNorm):
    """Steps are proportional to the gradient; projection scales the row and clips it to the box."""

    def project_perturbation(self, perturbation: Tensor, bounds: Bounds) -> Tensor:
        capacities = bounds.compute_capacities(perturbation)
        squared_scale = solve_water_level(
            perturbation.square(), capacities.square(), None, bounds.radius.square(), L2_PROJECTION_STEPS
        )
        return (perturbation * squared_scale.clamp_max(1).sqrt()).clamp_(bounds.lower, bounds.upper)

    def compute_ascent_direction(self, gradients: Tensor, bounds: Bounds) -> Tensor:
        direction = normalise_rows(gradients * (bounds.compute_capacities(gradients) > 0))
        return direction.mul_(bounds.radius / direction.norm(dim=1, keepdim=True).clamp_min(MIN_DIVISOR))

    def solve_linear_constraint(self, gradients: Tensor, min_gain: Tensor, bounds: Bounds) -> Tensor:
        return _scale_to_gain(normalise_rows(gradients.abs()), gradients, min_gain, bounds)


class LinfTensorNorm(LinfNorm, TensorNorm):
    """Steps follow the sign of the gradient. The box is already clipped to the radius, so projection clips."""

    def project_perturbation(self, perturbation: Tensor, bounds: Bounds) -> Tensor:
        return perturbation.clamp(bounds.lower, bounds.upper)

    def compute_ascent_direction(self, gradients: Tensor, bounds: Bounds) -> Tensor:
        return gradients.sign().mul_(bounds.radius)

    def solve_linear_constraint(self, gradients: Tensor, min_gain: Tensor, bounds: Bounds) -> Tensor:
        return _scale_to_gain(gradients.abs().sign(), gradients, min_gain, bounds)

    def scale_noise(self, noise: Tensor, bounds: Bounds) -> Tensor:
        return self.project_perturbation(noise * bounds.radius, bounds)

    def convert_to_column_changes(self, perturbation: Tensor, bounds: Bounds) -> Tensor:
        return truncate_integers(bounds.to_column_units(perturbation), bounds.is_integer)


def _scale_to_gain(rates: Tensor, gradients: Tensor, min_gain: Tensor, bounds: Bounds) -> Tensor:
    """Move each column along its gradient at its rate, clipped to the box, until the gain is `min_gain`.

    Parameters
    ----------
    rates : Tensor
        Non-negative: the relative magnitudes of the unclipped columns.
    gradients : Tensor
    min_gain : Tensor of shape (row_count, 1)
    bounds : Bounds
    """
    capacities = bounds.compute_capacities(gradients)
    level = solve_water_level(rates, capacities, gradients.abs(), min_gain, NEWTON_STEPS)
    return (level * rates).minimum(capacities) * gradients.sign()


TENSOR_NORMS: dict[NormName, TensorNorm] = {
    norm.name: norm for norm in (L0TensorNorm(), L1TensorNorm(), L2TensorNorm(), LinfTensorNorm())
}
