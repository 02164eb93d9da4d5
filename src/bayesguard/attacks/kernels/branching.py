"""The knapsack bound of a search node, and the choice of the bins to branch on."""

from __future__ import annotations

import numpy as np

from bayesguard.attacks.kernels.workspace import Workspace
from bayesguard.models.representations.piecewise import TreeArrays
from bayesguard.utils.compiled import compile_kernel

MAX_CUTTING_PLANES = 12


@compile_kernel
def choose_branch(
    model: TreeArrays,
    workspace: Workspace,
    target: int,
    rival: int,
    remaining_budget: float,
    required_gain: float,
    max_gain: float,
    is_single_column: bool,
) -> tuple[int, int, int]:
    """Return a group, and the first and last bin of the range that is to be searched first.

    The group is -1 if the node can be pruned.

    Parameters
    ----------
    model : TreeArrays
    workspace : Workspace
        Holds the credits that `compute_node_bounds` has stored.
    target, rival, remaining_budget
        As passed to `compute_node_bounds`.
    required_gain : float
        The node is pruned if no affordable point gains more than this over the base point.
    max_gain, is_single_column
        As returned by `compute_node_bounds`.
    """
    if max_gain <= required_gain:
        return -1, 0, 0
    gains = workspace.gains
    extra_costs = workspace.extra_costs
    items = workspace.items
    item_count = _collect_items(model, workspace, target, rival, remaining_budget)
    multiplier = 0.0
    if not is_single_column:
        multiplier = _compute_knapsack_multiplier(workspace, item_count, remaining_budget, required_gain)

    best_item = -1
    best_priority = -np.inf
    for item in range(item_count if multiplier >= 0 else 0):
        bin_index = items[item, 0]
        # Bins without extra cost get a positive priority: fixing a column that is already paid for
        # leads to the exact single-column case soonest.
        if is_single_column or extra_costs[bin_index] == 0:
            priority = gains[bin_index]
        else:
            priority = -1 / gains[bin_index] - multiplier * extra_costs[bin_index] / gains[bin_index] ** 2
        if priority > best_priority:
            best_item = item
            best_priority = priority
    if best_item < 0 or (is_single_column and best_priority <= required_gain):
        return -1, 0, 0

    pivot = items[best_item, 0]
    group = items[best_item, 1]
    base_bin = workspace.base_bins[group]
    first_ordered = model.first_ordered_bins[group]
    if pivot < first_ordered:
        return group, pivot, pivot
    # Cut the ordered bins at the one closest to the base that has enough of the pivot's gain.
    min_gain = gains[pivot] if is_single_column else gains[pivot] / 2
    direction = 1 if pivot > base_bin else -1
    pivot = max(base_bin + direction, first_ordered)
    while extra_costs[pivot] > remaining_budget or gains[pivot] < min_gain:
        pivot += direction
    if direction > 0:
        return group, pivot, model.bin_offsets[group + 1] - 1
    return group, first_ordered, pivot


@compile_kernel
def _collect_items(
    model: TreeArrays, workspace: Workspace, target: int, rival: int, remaining_budget: float
) -> int:
    """Convert the credits to a gain per bin, fill `workspace.items`, and return the number of items.

    An item is an affordable bin with a positive gain that no adjacent item dominates.
    """
    gains = workspace.gains
    increments = workspace.gain_increments
    extra_costs = workspace.extra_costs
    items = workspace.items
    item_count = 0
    for group in range(len(workspace.base_bins)):
        if workspace.min_extra_costs[group] > remaining_budget:
            continue
        start = model.bin_offsets[group]
        first_ordered = model.first_ordered_bins[group]
        end = model.bin_offsets[group + 1]
        base_bin = workspace.base_bins[group]
        for split in range(model.split_offsets[group], model.split_offsets[group + 1]):
            credit = workspace.credits[split]
            if credit > 0:
                base_side = workspace.base_sides[split]
                for bin_index in range(start, first_ordered):
                    side = model.unordered_sides[model.side_offsets[split] + bin_index - start]
                    gains[bin_index] += credit * (side != base_side)
                if first_ordered < end:
                    increments[first_ordered] += credit * base_side
                    increments[model.cut_bins[split] + 1] += -credit if base_side else credit

        cumulative_gain = model.bin_scores[rival, base_bin] - model.bin_scores[target, base_bin]
        first_item = item_count
        for bin_index in range(start, end):
            cumulative_gain += increments[bin_index]
            gains[bin_index] += (
                cumulative_gain + model.bin_scores[target, bin_index] - model.bin_scores[rival, bin_index]
            )
            cost = extra_costs[bin_index]
            gain = gains[bin_index]
            if cost > remaining_budget or gain <= 0:
                continue
            previous_bin = items[item_count - 1, 0] if item_count > first_item else -1
            if previous_bin >= 0 and extra_costs[previous_bin] <= cost and gains[previous_bin] >= gain:
                continue
            # Overwrite the previous item if this one dominates it.
            item_count -= (
                previous_bin >= 0 and cost <= extra_costs[previous_bin] and gain >= gains[previous_bin]
            )
            items[item_count, 0] = bin_index
            items[item_count, 1] = group
            item_count += 1
    return item_count


@compile_kernel
def _compute_knapsack_multiplier(
    workspace: Workspace, item_count: int, remaining_budget: float, required_gain: float
) -> float:
    """Return the knapsack's Lagrange multiplier, by cutting planes; -1 if its bound is at most `required_gain`."""
    multiplier = 0.0
    infeasible_gain = 0.0
    infeasible_cost = 0.0
    feasible_gain = 0.0
    feasible_cost = 0.0
    for _ in range(MAX_CUTTING_PLANES):
        # Take the item of each group that maximises gain - multiplier * cost.
        total_gain = 0.0
        total_cost = 0.0
        group_gain = 0.0
        group_cost = 0.0
        for item in range(item_count):
            bin_index = workspace.items[item, 0]
            gain = workspace.gains[bin_index]
            cost = workspace.extra_costs[bin_index]
            if gain - multiplier * cost > group_gain - multiplier * group_cost:
                group_gain = gain
                group_cost = cost
            if item + 1 == item_count or workspace.items[item + 1, 1] != workspace.items[item, 1]:
                total_gain += group_gain
                total_cost += group_cost
                group_gain = 0.0
                group_cost = 0.0

        if total_gain + multiplier * (remaining_budget - total_cost) <= required_gain:
            return -1.0
        if total_cost > remaining_budget:
            infeasible_gain = total_gain
            infeasible_cost = total_cost
        elif multiplier == 0 or total_gain > required_gain or total_gain == feasible_gain:
            break
        else:
            feasible_gain = total_gain
            feasible_cost = total_cost
        multiplier = max((infeasible_gain - feasible_gain) / (infeasible_cost - feasible_cost), 0.0)
    return multiplier
