"""Depth-first branch and bound over the bins of a `PiecewiseModel`.

`workspace.py` defines the terms. `bounds.py` bounds the gain of a search node, and `branching.py` splits it.
"""

from __future__ import annotations

import numpy as np

from bayesguard.attacks.kernels.bounds import compute_node_bounds
from bayesguard.attacks.kernels.branching import choose_branch
from bayesguard.attacks.kernels.workspace import Workspace, allocate_workspace
from bayesguard.models.representations.piecewise import TreeArrays, compute_row_scores
from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

# The verdict on a row.
INFEASIBLE = 0
FOUND = 1
UNDECIDED = 2

MIN_IMPROVEMENT = 1e-9  # over the best margin so far, when the margin is maximised


def run_branch_and_bound(
    model: TreeArrays,
    bin_costs: FloatArray,
    original_bins: IndexArray,
    budgets: FloatArray,
    success_mask: BoolArray,
    required_margins: FloatArray,
    max_steps: float,
    maximise_margin: bool,
) -> tuple[IndexArray, IndexArray]:
    """Search each row for an evasion: one bin per group, with a total cost within the row's budget.

    Parameters
    ----------
    model : TreeArrays
    bin_costs : ndarray of shape (row_count, bin_count)
        Costs that add up over the groups; inf for an unreachable bin.
    original_bins : ndarray of shape (row_count, group_count)
        The bins of the unmodified rows.
    budgets : ndarray of shape (row_count,)
    success_mask : ndarray of shape (row_count, class_count)
        The predicted classes that count as an evasion.
    required_margins : ndarray of shape (class_count, class_count)
        A target class must exceed the score of every rival class by more than `required_margins[target, rival]`.
    max_steps : float
        Limit per row and target class. Unlike a timeout, it makes verdicts independent of the machine's load.
    maximise_margin : bool
        Whether to search for the largest margin, instead of stopping at the first evasion.

    Returns
    -------
    verdicts : ndarray of shape (row_count,)
        `INFEASIBLE`, `FOUND`, or `UNDECIDED` if `max_steps` was reached.
    solution_bins : ndarray of shape (row_count, group_count)
        The best bins found; `original_bins` where there are none.
    """
    verdicts = np.full(len(bin_costs), INFEASIBLE)
    solution_bins = original_bins.copy()
    _search_rows(
        model,
        allocate_workspace(model),
        bin_costs,
        budgets,
        success_mask,
        required_margins,
        max_steps,
        maximise_margin,
        verdicts,
        solution_bins,
    )
    return verdicts, solution_bins


@compile_kernel
def _search_rows(
    model: TreeArrays,
    workspace: Workspace,
    bin_costs: FloatArray,
    budgets: FloatArray,
    success_mask: BoolArray,
    required_margins: FloatArray,
    max_steps: float,
    maximise_margin: bool,
    verdicts: IndexArray,
    solution_bins: IndexArray,
) -> None:
    """Search every target class of every row, and write the outcomes to `verdicts` and `solution_bins`."""
    for i in range(len(bin_costs)):
        min_margin = -np.inf if maximise_margin else 0.0
        for group in range(len(workspace.original_bins)):
            workspace.original_bins[group] = solution_bins[i, group]
        for target in range(success_mask.shape[1]):
            if success_mask[i, target] and (maximise_margin or verdicts[i] != FOUND):
                for bin_index in range(len(workspace.bin_costs)):
                    workspace.bin_costs[bin_index] = bin_costs[i, bin_index]
                    workspace.exclusion_depths[bin_index] = 0
                verdict, min_margin = _search_target(
                    model,
                    workspace,
                    budgets[i],
                    target,
                    success_mask[i],
                    required_margins,
                    min_margin,
                    max_steps,
                    maximise_margin,
                    solution_bins[i],
                )
                if verdict != INFEASIBLE:
                    verdicts[i] = verdict


@compile_kernel
def _search_target(
    model: TreeArrays,
    workspace: Workspace,
    budget: float,
    target: int,
    success_mask: BoolArray,
    required_margins: FloatArray,
    min_margin: float,
    remaining_steps: float,
    maximise_margin: bool,
    solution_bins: IndexArray,
) -> tuple[int, float]:
    """Search one row for bins at which the margin of `target` exceeds `min_margin`.

    Write them to `solution_bins`. Return the verdict, and the margin that a better solution must exceed.
    """
    _update_base_point(model, workspace, 0, len(workspace.base_bins))
    path = workspace.path
    exclusion_depths = workspace.exclusion_depths
    depth = 0
    verdict = INFEASIBLE
    while remaining_steps > 0:
        remaining_budget = budget
        for bin_index in workspace.base_bins:
            remaining_budget -= workspace.bin_costs[bin_index]
        rival = _find_min_margin_class(model, workspace, target, success_mask, required_margins)
        margin, max_gain, is_single_column, step_count = compute_node_bounds(
            model, workspace, target, rival, remaining_budget, depth
        )
        margin -= required_margins[target, rival]
        remaining_steps -= step_count
        if margin > min_margin:
            for group in range(len(solution_bins)):
                solution_bins[group] = workspace.base_bins[group]
            if not maximise_margin:
                return FOUND, min_margin
            verdict = FOUND
            min_margin = margin + MIN_IMPROVEMENT

        group, first_bin, last_bin = choose_branch(
            model, workspace, target, rival, remaining_budget, min_margin - margin, max_gain, is_single_column
        )
        is_inside = group >= 0
        if is_inside:
            depth += 1
            path[depth, 0] = group
            path[depth, 1] = first_bin
            path[depth, 2] = last_bin
        while not is_inside:  # backtrack to a branch whose complement has not been searched
            if depth == 0:
                return verdict, min_margin
            group = path[depth, 0]
            first_bin = path[depth, 1]
            last_bin = path[depth, 2]
            for bin_index in range(model.bin_offsets[group], model.bin_offsets[group + 1]):
                exclusion_depths[bin_index] = (
                    0 if exclusion_depths[bin_index] == depth else exclusion_depths[bin_index]
                )
            if path[depth, 3]:
                break
            _update_base_point(model, workspace, group, group + 1)
            depth -= 1

        path[depth, 3] = is_inside
        for bin_index in range(model.bin_offsets[group], model.bin_offsets[group + 1]):
            if exclusion_depths[bin_index] == 0 and (first_bin <= bin_index <= last_bin) != is_inside:
                exclusion_depths[bin_index] = depth
        _update_base_point(model, workspace, group, group + 1)
    return UNDECIDED, min_margin


@compile_kernel
def _find_min_margin_class(
    model: TreeArrays,
    workspace: Workspace,
    target: int,
    success_mask: BoolArray,
    required_margins: FloatArray,
) -> int:
    """Return the rival class against which `target` has the smallest margin at the base point.

    A bound against any one rival is valid; the closest one usually gives the tightest.
    """
    rival_count = 0
    for class_index in range(len(success_mask)):
        rival_count += not success_mask[class_index]
    if rival_count > 1:
        compute_row_scores(model, workspace.base_bins, workspace.scores)
    rival = 0
    rival_score = -np.inf
    for class_index in range(len(success_mask)):
        score = workspace.scores[class_index] + required_margins[target, class_index]
        if not success_mask[class_index] and score > rival_score:
            rival = class_index
            rival_score = score
    return rival


@compile_kernel
def _update_base_point(model: TreeArrays, workspace: Workspace, first_group: int, end_group: int) -> None:
    """Recompute the base bin and the flip costs of the groups in `range(first_group, end_group)`."""
    extra_costs = workspace.extra_costs
    outward_costs = workspace.outward_costs
    for group in range(first_group, end_group):
        start = model.bin_offsets[group]
        first_ordered = model.first_ordered_bins[group]
        end = model.bin_offsets[group + 1]
        original_bin = workspace.original_bins[group]

        # Among bins of equal cost, the one closest to the original becomes the base.
        base_bin = original_bin
        base_cost = np.inf
        for bin_index in range(start, end):
            cost = workspace.bin_costs[bin_index] if workspace.exclusion_depths[bin_index] == 0 else np.inf
            extra_costs[bin_index] = cost
            if cost < base_cost or (
                cost == base_cost and abs(bin_index - original_bin) < abs(base_bin - original_bin)
            ):
                base_bin = bin_index
                base_cost = cost
        workspace.base_bins[group] = base_bin
        workspace.min_extra_costs[group] = np.inf
        extra_costs[base_bin] = np.inf
        for bin_index in range(start, end):
            extra_costs[bin_index] -= base_cost
            workspace.min_extra_costs[group] = min(workspace.min_extra_costs[group], extra_costs[bin_index])

        cost_below = np.inf
        cost_above = np.inf
        for offset in range(end - first_ordered):
            cost_below = min(cost_below, extra_costs[first_ordered + offset])
            cost_above = min(cost_above, extra_costs[end - 1 - offset])
            outward_costs[0, first_ordered + offset] = cost_below
            outward_costs[1, end - 1 - offset] = cost_above

        for split in range(model.split_offsets[group], model.split_offsets[group + 1]):
            cut_bin = model.cut_bins[split]
            side_offset = model.side_offsets[split] - start
            if base_bin < first_ordered:
                side = model.unordered_sides[side_offset + base_bin] == 1
            else:
                side = base_bin > cut_bin
            flip_cost = np.inf
            if first_ordered != end:
                flip_cost = outward_costs[0, cut_bin] if side else outward_costs[1, cut_bin + 1]
            for bin_index in range(start, first_ordered):
                if model.unordered_sides[side_offset + bin_index] != side:
                    flip_cost = min(flip_cost, extra_costs[bin_index])
            workspace.base_sides[split] = side
            workspace.flip_costs[split] = flip_cost
