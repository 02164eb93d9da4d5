"""Upper bounds on how much the margin can rise above its value at the base point of a search node.

Two bounds hold:

1. The tree bound: the sum over the trees of the best leaf within the remaining budget.
2. The knapsack bound over columns, in which a bin is credited with the most that its flips can add.
   If only one column can still change, the credits are exact.

This module computes the tree bound and the credits; `branching.py` solves the knapsack.
"""

from __future__ import annotations

import numpy as np

from bayesguard.attacks.kernels.workspace import Workspace
from bayesguard.models.representations.piecewise import NODE_ANCESTOR, NODE_CHILD, NODE_SPLIT, TreeArrays
from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.typing import FloatArray, IndexArray

NOT_FIXED = 2**30  # a depth in `Workspace.fixed_leaves` that no search reaches


@compile_kernel
def compute_node_bounds(
    model: TreeArrays, workspace: Workspace, target: int, rival: int, remaining_budget: float, depth: int
) -> tuple[float, float, bool, int]:
    """Traverse every affordable path of every tree, and store the credits in `workspace`.

    Parameters
    ----------
    model : TreeArrays
    workspace : Workspace
    target, rival : int
        The margin is the score of class `target` minus that of class `rival`.
    remaining_budget : float
        The budget minus the cost of the base point.
    depth : int
        Depth of the search node.

    Returns
    -------
    margin : float
        The margin at the base point.
    max_gain : float
        The tree bound; inf for a model without trees.
    is_single_column : bool
        Whether the remaining budget covers a change of at most one column.
    step_count : int
        The work done, which is charged against the step limit.
    """
    nodes = model.nodes
    leaf_values = model.leaf_values
    base_sides = workspace.base_sides
    flip_costs = workspace.flip_costs
    margin = model.bias[target] - model.bias[rival]
    lowest_cost = np.inf
    second_lowest_cost = np.inf
    step_count = 20 + len(workspace.base_bins)
    for group in range(len(workspace.base_bins)):
        base_bin = workspace.base_bins[group]
        margin += model.bin_scores[target, base_bin] - model.bin_scores[rival, base_bin]
        move_cost = workspace.min_extra_costs[group]
        second_lowest_cost = min(second_lowest_cost, max(lowest_cost, move_cost))
        lowest_cost = min(lowest_cost, move_cost)
        if move_cost <= remaining_budget:
            step_count += model.bin_offsets[group + 1] - model.bin_offsets[group]
            for bin_index in range(model.bin_offsets[group], model.bin_offsets[group + 1]):
                workspace.gains[bin_index] = 0
                workspace.gain_increments[bin_index] = 0
            for split in range(model.split_offsets[group], model.split_offsets[group + 1]):
                workspace.credits[split] = 0
                workspace.credited_trees[split] = -1
    is_single_column = lowest_cost + second_lowest_cost > remaining_budget
    max_gain = 0.0

    for tree in range(len(model.root_indices)):
        if workspace.fixed_leaves[tree, 0] < depth:
            leaf = workspace.fixed_leaves[tree, 1]
            margin += leaf_values[target, leaf] - leaf_values[rival, leaf]
            continue
        workspace.fixed_leaves[tree, 0] = NOT_FIXED
        tree_class = model.tree_classes[tree]
        if tree_class >= 0 and tree_class != target and tree_class != rival:
            continue
        node = model.root_indices[tree]
        flip_node = -1
        path_cost = 0.0
        stack_size = 0
        base_value = 0.0
        best_value = 0.0
        unflipped_value = 0.0
        while True:
            # Descend along the base point's sides, and push each affordable flip.
            previous_stack_size = stack_size
            while nodes[node, NODE_SPLIT] >= 0:
                split = nodes[node, NODE_SPLIT]
                if flip_costs[split] <= remaining_budget:
                    paid_cost = _compute_accumulated_cost(nodes, base_sides, flip_costs, node)
                    cost = path_cost + max(flip_costs[split] - paid_cost, 0.0)
                    if cost <= remaining_budget:
                        workspace.flip_nodes[stack_size] = node
                        workspace.flip_values[stack_size, 0] = cost
                        stack_size += 1
                node = nodes[node, NODE_CHILD + base_sides[split]]
                step_count += 1
            value = leaf_values[target, node] - leaf_values[rival, node]
            for stack_index in range(previous_stack_size, stack_size):
                workspace.flip_values[stack_index, 1] = value

            # Credit the leaf to the flip that led to it.
            if flip_node < 0:
                base_value = value
                best_value = value
                workspace.fixed_leaves[tree, 0] = NOT_FIXED if stack_size else depth
                workspace.fixed_leaves[tree, 1] = node
            elif is_single_column:
                _add_gain_to_flipped_bins(model, workspace, flip_node, value - unflipped_value)
            elif value > unflipped_value:
                split = nodes[flip_node, NODE_SPLIT]
                tree_credit = (
                    workspace.tree_credits[split] if workspace.credited_trees[split] == tree else 0.0
                )
                if value - unflipped_value > tree_credit:
                    workspace.credits[split] += value - unflipped_value - tree_credit
                    workspace.tree_credits[split] = value - unflipped_value
                    workspace.credited_trees[split] = tree
            best_value = max(best_value, value)

            if stack_size == 0:
                break
            stack_size -= 1
            flip_node = workspace.flip_nodes[stack_size]
            path_cost = workspace.flip_values[stack_size, 0]
            unflipped_value = workspace.flip_values[stack_size, 1]
            node = nodes[flip_node, NODE_CHILD + 1 - base_sides[nodes[flip_node, NODE_SPLIT]]]
            step_count += 2
        margin += base_value
        max_gain = max_gain + best_value - base_value
    return margin, max_gain if len(model.root_indices) else np.inf, is_single_column, step_count


@compile_kernel
def _compute_accumulated_cost(
    nodes: IndexArray, base_sides: IndexArray, flip_costs: FloatArray, node: int
) -> float:
    """Return the cost that earlier flips on the path to `node` have already paid for its column.

    A link is `2 * node + side` of the closest ancestor that tests the same column, or -1.
    """
    paid_cost = 0.0
    link = nodes[node, NODE_ANCESTOR]
    while link >= 0:
        split = nodes[link >> 1, NODE_SPLIT]
        if link & 1 != base_sides[split]:
            paid_cost = max(paid_cost, flip_costs[split])
        link = nodes[link >> 1, NODE_ANCESTOR]
    return paid_cost


@compile_kernel
def _add_gain_to_flipped_bins(model: TreeArrays, workspace: Workspace, flip_node: int, gain: float) -> None:
    """Add `gain` to the bins that reach `flip_node` and take its flipped side."""
    nodes = model.nodes
    split = nodes[flip_node, NODE_SPLIT]
    group = model.split_groups[split]
    flip_link = 2 * flip_node + 1 - workspace.base_sides[split]
    start = model.bin_offsets[group]
    first = model.first_ordered_bins[group]
    end = model.bin_offsets[group + 1]

    # An unordered bin gains if it passes every test on the chain of links, which then ends at -1.
    for bin_index in range(start, first):
        link = flip_link if workspace.extra_costs[bin_index] < np.inf else -2
        while link >= 0:
            side_offset = model.side_offsets[nodes[link >> 1, NODE_SPLIT]]
            if model.unordered_sides[side_offset + bin_index - start] != link & 1:
                break
            link = nodes[link >> 1, NODE_ANCESTOR]
        workspace.gains[bin_index] += gain if link == -1 else 0.0

    # The ordered bins that pass every test form the range [first, end).
    link = flip_link
    while link >= 0:
        first_above_cut = model.cut_bins[nodes[link >> 1, NODE_SPLIT]] + 1
        if link & 1:
            first = max(first, first_above_cut)
        else:
            end = min(end, first_above_cut)
        link = nodes[link >> 1, NODE_ANCESTOR]
    if first < end:
        workspace.gain_increments[first] += gain
        workspace.gain_increments[end] -= gain if end < model.bin_offsets[group + 1] else 0.0
