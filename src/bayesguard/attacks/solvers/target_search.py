"""Branch and bound over the targets of a `TokenCover`, to remove as much feature weight as possible."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesguard.attacks.solvers.token_cover import TokenCover
from bayesguard.threat.base import compute_common_divisor
from bayesguard.utils.typing import FloatArray

COST_TOLERANCE = 1e-9  # relative; absorbs rounding in a sum of costs


class TargetSelection(NamedTuple):
    """The result of a search.

    Parameters
    ----------
    targets : tuple of int or None
        The best set of targets found, without those of cost 0; None if no set meets the goal.
    cost : float
        Their total cost; inf for None.
    is_optimal : bool
        Whether the search was complete, so that no better set exists.
    """

    targets: tuple[int, ...] | None
    cost: float
    is_optimal: bool


class _Node(NamedTuple):
    destroyed: tuple[int, ...]
    spared: tuple[int, ...]


def select_targets(
    cover: TokenCover,
    weights: FloatArray,
    budget: float,
    max_node_count: int,
    max_remaining_weight: float | None = None,
) -> TargetSelection:
    """Return the cheapest targets that leave at most `max_remaining_weight`, or for None those that leave least.

    Parameters
    ----------
    cover : TokenCover
    weights : ndarray of shape (feature_count,)
        The weight of each feature, at least 0.
    budget : float
        The limit on the total cost of the targets.
    max_node_count : int
        The search stops after this many nodes, but not during its first, greedy descent.
    max_remaining_weight : float or None, default=None
        The total weight of the surviving features at which the row is no longer flagged.
    """
    weight_limit = np.inf if max_remaining_weight is None else max_remaining_weight
    cover = cover.select_occurrences(np.flatnonzero(weights[cover.features] > 0))
    paid_costs = cover.costs[(cover.costs > 0) & (cover.costs <= budget)]
    quantum = compute_common_divisor(paid_costs) if len(paid_costs) else 0.0
    best = TargetSelection(None, np.inf, is_optimal=True)
    stack = [_Node((), ())]
    node_count = 0
    while stack:
        node = stack.pop()
        if node_count >= max_node_count and node.spared:
            return best._replace(is_optimal=False)
        node_count += 1
        costs = cover.costs.copy()
        spent = float(costs[list(node.destroyed)].sum())
        costs[list(node.destroyed)] = 0
        costs[list(node.spared)] = np.inf
        if spent > budget:
            continue
        remaining_budget = _round_down(budget - spent, quantum)
        loads = cover.compute_loads(costs, remaining_budget)
        weight = float(weights[loads.present_features].sum())
        if weight <= weight_limit:
            best = TargetSelection(node.destroyed, spent, is_optimal=True)
            if max_remaining_weight is not None:
                budget = spent * (1 - 10 * COST_TOLERANCE) if spent else -1.0
                continue
            weight_limit = np.nextafter(weight, -np.inf)
        gains = np.bincount(loads.targets, loads.shares * weights[loads.features], len(costs))
        targets = np.flatnonzero(gains)
        targets = targets[np.argsort(-gains[targets] / costs[targets], kind="stable")]
        # The fractional knapsack bounds the weight that the remaining budget can remove.
        fractions = np.clip((remaining_budget - np.cumsum(costs[targets])) / costs[targets] + 1, 0, 1)
        if len(targets) and weight - gains[targets] @ fractions <= weight_limit:
            target = int(targets[0])
            stack.append(_Node(node.destroyed, (*node.spared, target)))
            stack.append(_Node((*node.destroyed, target), node.spared))
    return best


def _round_down(budget: float, quantum: float) -> float:
    """Return the largest multiple of `quantum` within `budget`, plus a tolerance; for 0, `budget` plus that."""
    budget *= 1 + COST_TOLERANCE
    return budget // quantum * quantum * (1 + COST_TOLERANCE) if quantum else budget
