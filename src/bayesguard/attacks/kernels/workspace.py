"""The preallocated arrays of the branch-and-bound kernels, which cannot allocate memory themselves.

Terms used by these kernels:

- A *group* is the consecutive bins of one column. Its unordered bins (categories, the missing value) come first.
- A search node excludes some bins. Its *base point* is the cheapest remaining bin of each group.
- A *flip* takes the other side of a split than the base point does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesguard.models.representations.piecewise import TreeArrays
from bayesguard.utils.typing import FloatArray, IndexArray


class Workspace(NamedTuple):
    """The working memory of one search.

    Attributes
    ----------
    bin_costs : ndarray, per bin
        Cost of moving the row into the bin.
    exclusion_depths : ndarray, per bin
        Search depth at which the bin was excluded; 0 if it is not.
    extra_costs : ndarray, per bin
        Cost above that of the group's base bin.
    outward_costs : ndarray of shape (2, bins)
        Minimum extra cost among the ordered bins at or below the bin, and at or above it.
    gains : ndarray, per bin
        Upper bound on the increase of the margin from moving into the bin.
    gain_increments : ndarray, per bin
        Difference between the bin's gain and that of the previous ordered bin.
    original_bins, base_bins : ndarray, per group
        The bin of the unmodified row, and that of the base point.
    min_extra_costs : ndarray, per group
        Minimum extra cost of leaving the base bin.
    base_sides, flip_costs : ndarray, per split
        The side that the base point takes, and the minimum extra cost of a flip.
    credits : ndarray, per split
        Upper bound on the gain from a flip, summed over the trees.
    tree_credits, credited_trees : ndarray, per split
        The part of the credit from the most recent tree, and the index of that tree.
    fixed_leaves : ndarray of shape (trees, 2)
        Search depth at which only one leaf of the tree remained reachable, and that leaf.
    flip_nodes : ndarray
        Stack of the tree nodes whose flip is still to be visited.
    flip_values : ndarray of shape (stack size, 2)
        For each stack entry, the cost including the flip, and the leaf value without it.
    items : ndarray of shape (bins, 2)
        The knapsack items: a bin and its group.
    path : ndarray of shape (depths, 4)
        The branch at each depth: group, first bin, last bin, and whether the search is inside that range.
    scores : ndarray, per class
        Class scores at the base point.
    """

    bin_costs: FloatArray
    exclusion_depths: IndexArray
    extra_costs: FloatArray
    outward_costs: FloatArray
    gains: FloatArray
    gain_increments: FloatArray
    original_bins: IndexArray
    base_bins: IndexArray
    min_extra_costs: FloatArray
    base_sides: IndexArray
    flip_costs: FloatArray
    credits: FloatArray
    tree_credits: FloatArray
    credited_trees: IndexArray
    fixed_leaves: IndexArray
    flip_nodes: IndexArray
    flip_values: FloatArray
    items: IndexArray
    path: IndexArray
    scores: FloatArray


def allocate_workspace(model: TreeArrays) -> Workspace:
    """Return a zero-filled workspace that is large enough for `model`."""
    bin_count = model.bin_offsets[-1]
    padded_bin_count = bin_count + 1
    group_count = len(model.first_ordered_bins)
    split_count = len(model.cut_bins)
    max_tree_size = np.diff(model.root_indices, append=len(model.nodes)).max(initial=1)
    return Workspace(
        bin_costs=np.zeros(bin_count),
        exclusion_depths=np.zeros(padded_bin_count, np.int64),
        extra_costs=np.zeros(padded_bin_count),
        outward_costs=np.zeros((2, padded_bin_count)),
        gains=np.zeros(padded_bin_count),
        gain_increments=np.zeros(padded_bin_count),
        original_bins=np.zeros(group_count, np.int64),
        base_bins=np.zeros(group_count, np.int64),
        min_extra_costs=np.zeros(group_count),
        base_sides=np.zeros(split_count, np.int64),
        flip_costs=np.zeros(split_count),
        credits=np.zeros(split_count),
        tree_credits=np.zeros(split_count),
        credited_trees=np.zeros(split_count, np.int64),
        fixed_leaves=np.zeros((len(model.root_indices), 2), np.int64),
        flip_nodes=np.zeros(max_tree_size, np.int64),
        flip_values=np.zeros((max_tree_size, 2)),
        items=np.zeros((padded_bin_count, 2), np.int64),
        path=np.zeros((padded_bin_count, 4), np.int64),
        scores=np.zeros(len(model.bias)),
    )
