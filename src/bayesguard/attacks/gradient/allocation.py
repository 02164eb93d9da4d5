"""Row-wise tensor routines that distribute a total over columns with limited capacities."""

from __future__ import annotations

import torch
from torch import Tensor

MIN_DIVISOR = 1e-30  # its reciprocal is finite in float32


def normalise_rows(values: Tensor) -> Tensor:
    """Divide each row by its largest absolute value, so that squares neither underflow nor overflow."""
    return values / values.abs().amax(1, keepdim=True).clamp_min(MIN_DIVISOR)


def allocate_greedily(priorities: Tensor, capacities: Tensor, total: Tensor) -> Tensor:
    """Fill the columns in order of decreasing priority, and return the fraction of each capacity that is used.

    Parameters
    ----------
    priorities, capacities : Tensor of shape (row_count, column_count)
    total : Tensor of shape (row_count, 1)
        The amount to distribute in each row.
    """
    order = priorities.argsort(dim=1, descending=True)
    sorted_capacities = capacities.gather(1, order)
    allocated_before = torch.nn.functional.pad(sorted_capacities.cumsum(1)[:, :-1], (1, 0))
    fractions = ((total - allocated_before) / sorted_capacities.clamp_min(MIN_DIVISOR)).clamp_(0, 1)
    return torch.empty_like(fractions).scatter_(1, order, fractions)


def solve_water_level(
    rates: Tensor, capacities: Tensor, weights: Tensor | None, total: Tensor, max_steps: int
) -> Tensor:
    """Solve the water-filling equation `sum(weights * min(level * rates, capacities)) = total` for `level`.

    The sum is concave in `level`, so Newton's method converges from below and never exceeds `total`.

    Parameters
    ----------
    rates, capacities : Tensor of shape (row_count, column_count)
        Non-negative.
    weights : Tensor of shape (row_count, column_count) or None
        Non-negative. None stands for ones.
    total : Tensor of shape (row_count, 1)
    max_steps : int
        The maximum number of Newton steps.
    """
    weighted_rates = rates if weights is None else rates * weights
    level = torch.zeros_like(total)
    filled_sum = torch.zeros_like(total)
    remaining = capacities
    for _ in range(max_steps):
        derivative = torch.linalg.vecdot(remaining.sign(), weighted_rates)[:, None]
        newton_step = (total - filled_sum).clamp_min(0) / derivative.clamp_min(MIN_DIVISOR)
        level = (level + newton_step).clamp_max(1 / MIN_DIVISOR)
        filled = (level * rates).minimum(capacities)
        filled_sum = (filled.sum(1) if weights is None else torch.linalg.vecdot(filled, weights))[:, None]
        # On a GPU, the convergence test would synchronise with the host.
        if level.is_cpu and ((filled_sum >= total * (1 - 1e-6)) | (derivative == 0)).all():
            break
        remaining = capacities - filled
    return level
