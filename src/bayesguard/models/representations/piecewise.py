"""Models that are constant on the bins of each column: tree ensembles and tables of scores."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesguard.data.schema import compute_changed_mask
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.representations.features import FeatureMap
from bayesguard.models.representations.links import Decision, Link
from bayesguard.models.representations.splits import translate_splits
from bayesguard.models.representations.trees import FLOAT64_PRECISION, TreeEnsemble
from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

# The columns of `TreeArrays.nodes`.
NODE_SPLIT = 0  # the index of the node's split, or -1 at a leaf
NODE_CHILD = 1  # the child on side 0; that on side 1 is in the next column
NODE_ANCESTOR = 3  # 2 * node + side of the nearest ancestor that tests the same group, or -1
NODE_FIELD_COUNT = 4

VOTE_DENOMINATOR = 1024  # sums of multiples of its inverse are exact
VOTE_MARGIN = 1e-4  # less than any nonzero difference of such sums


class TreeArrays(NamedTuple):
    """A `PiecewiseModel` as compiled kernels read it. A split is one test on the bins of one group.

    Attributes
    ----------
    bin_offsets, first_ordered_bins : ndarray
        As in `FeatureBins`.
    split_offsets : ndarray of shape (group_count + 1,)
        The first split of each group, and then the number of splits.
    split_groups : ndarray of shape (split_count,)
        The group that each split tests.
    cut_bins : ndarray of shape (split_count,)
        The last ordered bin on side 0.
    side_offsets : ndarray of shape (split_count,)
        The first entry of each split in `unordered_sides`.
    unordered_sides : ndarray
        For each split, the side of each unordered bin of its group.
    nodes : ndarray of shape (node_count, 4)
        See `NODE_SPLIT`, `NODE_CHILD` and `NODE_ANCESTOR`.
    root_indices, tree_classes : ndarray of shape (tree_count,)
        As in `TreeEnsemble`.
    leaf_values : ndarray of shape (class_count, node_count)
        What each leaf adds to the scores.
    bin_scores : ndarray of shape (class_count, bin_count)
        What each bin adds to the scores.
    bias : ndarray of shape (class_count,)
        The constant term of the scores.
    """

    bin_offsets: IndexArray
    first_ordered_bins: IndexArray
    split_offsets: IndexArray
    split_groups: IndexArray
    cut_bins: IndexArray
    side_offsets: IndexArray
    unordered_sides: NDArray[np.uint8]
    nodes: NDArray[np.int32]
    root_indices: IndexArray
    tree_classes: IndexArray
    leaf_values: FloatArray
    bin_scores: FloatArray
    bias: FloatArray


@dataclass
class PiecewiseModel:
    """A class's score is its bias, plus the score of one bin of each group, plus one leaf of each tree.

    Parameters
    ----------
    bins : FeatureBins
        The bins of the encoded columns that the model reads.
    arrays : TreeArrays
        The scores and the trees.
    link : Link or None
        None if the leaves are votes, which add up to probabilities.
    precision : float
        The relative error of one of the library's additions.
    decision_tolerance : float
        The difference of two scores below which rounding in the link decides.
    """

    bins: FeatureBins
    arrays: TreeArrays
    link: Link | None
    precision: float = FLOAT64_PRECISION
    decision_tolerance: float = 0.0

    @classmethod
    def from_bin_scores(cls, bins: FeatureBins, bin_scores: FloatArray, bias: FloatArray) -> PiecewiseModel:
        """Create a model without trees from `bin_scores` of shape (bin_count, class_count)."""
        no_indices = np.zeros(0, np.int64)
        arrays = TreeArrays(
            bin_offsets=bins.bin_offsets,
            first_ordered_bins=bins.first_ordered_bins,
            split_offsets=np.zeros_like(bins.bin_offsets),
            split_groups=no_indices,
            cut_bins=no_indices,
            side_offsets=no_indices,
            unordered_sides=np.zeros(0, np.uint8),
            nodes=np.zeros((0, NODE_FIELD_COUNT), np.int32),
            root_indices=no_indices,
            tree_classes=no_indices,
            leaf_values=np.zeros((len(bias), 0)),
            bin_scores=bin_scores.T.copy(),
            bias=bias,
        )
        return cls(
            bins, arrays, Link(), 100 * FLOAT64_PRECISION
        )  # each entry is a difference of two whole sums

    @classmethod
    def from_trees(cls, trees: TreeEnsemble, feature_map: FeatureMap) -> PiecewiseModel:
        """Restate `trees` on the encoded columns. Nodes with the same test share one split."""
        inner_nodes = np.flatnonzero(trees.left >= 0)
        sorted_nodes, is_new_test = _sort_by_test(trees, inner_nodes, feature_map.source_columns)
        splits = translate_splits(trees, sorted_nodes[is_new_test], feature_map)

        nodes = np.full((len(trees.left), NODE_FIELD_COUNT), -1, np.int32)
        nodes[sorted_nodes, NODE_SPLIT] = np.cumsum(is_new_test) - 1
        is_flipped = splits.is_flipped[nodes[inner_nodes, NODE_SPLIT]]
        left = trees.left[inner_nodes]
        right = trees.right[inner_nodes]
        nodes[inner_nodes, NODE_CHILD] = np.where(is_flipped, right, left)
        nodes[inner_nodes, NODE_CHILD + 1] = np.where(is_flipped, left, right)
        _link_same_group_ancestors(nodes, inner_nodes, splits.split_groups)

        bins = splits.bins
        arrays = TreeArrays(
            bin_offsets=bins.bin_offsets,
            first_ordered_bins=bins.first_ordered_bins,
            split_offsets=splits.split_offsets,
            split_groups=splits.split_groups,
            cut_bins=splits.cut_bins,
            side_offsets=splits.side_offsets,
            unordered_sides=splits.unordered_sides,
            nodes=nodes,
            root_indices=trees.root_indices.astype(np.int64),
            tree_classes=trees.tree_classes.astype(np.int64),
            leaf_values=trees.leaf_values.T.copy(),
            bin_scores=np.zeros((len(trees.bias), len(bins.lower_edges))),
            bias=trees.bias.astype(float),
        )
        return cls(bins, arrays, trees.link, trees.precision)

    @property
    def is_finite(self) -> bool:
        """Whether every score that the model can give is finite."""
        return bool(np.isfinite(self._rounding_error))

    def apply_decision(self, decision: Decision) -> None:
        """Add the model's thresholds to the bias, so that the highest score is the predicted class."""
        self.arrays.bias[:] += decision.offsets
        self.decision_tolerance = decision.tolerance + FLOAT64_PRECISION * np.abs(decision.offsets).max()

    def weight_votes(self, score_offset: FloatArray) -> None:
        """Apply `score_offset`, which is added to the logarithms of the votes, to the leaves."""
        self.arrays.leaf_values[:] *= np.exp(score_offset - score_offset.max())[:, None]

    def compute_tolerance(self, X: FloatArray) -> FloatArray:
        """Return for each row how far rounding in the real model can move the difference of two scores."""
        return np.full(len(X), self._rounding_error + self.decision_tolerance)

    def compute_scores(self, X: FloatArray) -> FloatArray:
        """Return the class scores of encoded rows."""
        scores = np.empty((len(X), len(self.arrays.bias)))
        _compute_batch_scores(self.arrays, self.bins.find_bin_indices(X), scores)
        return scores

    def compute_required_margins(self, breaks_ties_by_index: bool) -> FloatArray:
        """Return a matrix: class i cannot be predicted unless its score exceeds that of j by more than [i, j].

        Parameters
        ----------
        breaks_ties_by_index : bool
            Whether the first of the classes with equal scores is predicted. It matters only for exact votes.
        """
        class_count = len(self.arrays.bias)
        if breaks_ties_by_index and self.link is None:
            votes = self.arrays.leaf_values[:, self.arrays.nodes[:, NODE_SPLIT] < 0]
            if not (votes * VOTE_DENOMINATOR % 1).any():
                wins_tie = np.arange(class_count)[:, None] < np.arange(class_count)
                return np.where(wins_tie, -VOTE_MARGIN, VOTE_MARGIN)
        return np.full((class_count, class_count), -self._rounding_error - self.decision_tolerance)

    @cached_property
    def _rounding_error(self) -> float:
        """A bound for two scores: each addition errs by at most `precision` times its largest partial sum."""
        arrays = self.arrays
        leaf_magnitudes = np.where(arrays.nodes[:, NODE_SPLIT] < 0, np.abs(arrays.leaf_values), 0)
        largest_terms = np.hstack(
            [
                np.abs(arrays.bias)[:, None] + 1,
                np.maximum.reduceat(leaf_magnitudes, arrays.root_indices, axis=1),
                np.maximum.reduceat(np.abs(arrays.bin_scores), arrays.bin_offsets[:-1], axis=1),
            ]
        )
        partial_sums = largest_terms.cumsum(axis=1)
        # The extra terms cover the conversion of the bias, and the weights of trees.
        errors = (partial_sums * (largest_terms > 0)).sum(axis=1) + 8 * partial_sums[:, -1]
        return float(self.precision * np.sort(errors)[-2:].sum())


def _sort_by_test(
    trees: TreeEnsemble, inner_nodes: IndexArray, source_columns: IndexArray
) -> tuple[IndexArray, BoolArray]:
    """Return the nodes sorted by column and test, and for each whether its test differs from the previous one."""
    feature_indices = trees.feature_indices[inner_nodes]
    # Categorical splits are never merged.
    categorical_ids = np.where(np.isin(inner_nodes, list(trees.category_splits)), inner_nodes, -1)
    keys = (
        categorical_ids,
        trees.missing_goes_left[inner_nodes],
        trees.thresholds[inner_nodes],
        feature_indices,
    )
    order = np.lexsort((*keys, source_columns[feature_indices]))
    sorted_keys = [key[order] * 1.0 for key in keys]
    is_new_test = np.ones(len(order), bool)
    is_new_test[1:] = np.any([compute_changed_mask(key[1:], key[:-1]) for key in sorted_keys], axis=0)
    return inner_nodes[order], is_new_test


def _link_same_group_ancestors(
    nodes: NDArray[np.int32], inner_nodes: IndexArray, split_groups: IndexArray
) -> None:
    """Fill the column `NODE_ANCESTOR` by walking up from all inner nodes at once."""
    parent_links = np.full(len(nodes), -1)  # 2 * parent + side
    parent_links[nodes[inner_nodes, NODE_CHILD]] = 2 * inner_nodes
    parent_links[nodes[inner_nodes, NODE_CHILD + 1]] = 2 * inner_nodes + 1
    pending_nodes = inner_nodes
    links = parent_links[inner_nodes]
    while len(pending_nodes):
        has_ancestor = links >= 0
        pending_nodes = pending_nodes[has_ancestor]
        links = links[has_ancestor]
        is_same_group = (
            split_groups[nodes[links // 2, NODE_SPLIT]] == split_groups[nodes[pending_nodes, NODE_SPLIT]]
        )
        nodes[pending_nodes[is_same_group], NODE_ANCESTOR] = links[is_same_group]
        pending_nodes = pending_nodes[~is_same_group]
        links = parent_links[links[~is_same_group] // 2]


@compile_kernel
def compute_row_scores(arrays: TreeArrays, bin_indices: IndexArray, scores: FloatArray) -> None:
    """Score one row.

    Parameters
    ----------
    arrays : TreeArrays
        The model.
    bin_indices : ndarray of shape (group_count,)
        The row's bin in each group.
    scores : ndarray of shape (class_count,)
        Receives the result.
    """
    for class_index in range(len(scores)):
        scores[class_index] = arrays.bias[class_index]
        for bin_index in bin_indices:
            scores[class_index] += arrays.bin_scores[class_index, bin_index]
    for tree_index in range(len(arrays.root_indices)):
        node_index = arrays.root_indices[tree_index]
        tree_class = arrays.tree_classes[tree_index]
        while arrays.nodes[node_index, NODE_SPLIT] >= 0:
            split_index = arrays.nodes[node_index, NODE_SPLIT]
            group_index = arrays.split_groups[split_index]
            bin_index = bin_indices[group_index]
            if bin_index < arrays.first_ordered_bins[group_index]:
                side_index = arrays.side_offsets[split_index] + bin_index - arrays.bin_offsets[group_index]
                node_index = arrays.nodes[node_index, NODE_CHILD + arrays.unordered_sides[side_index]]
            else:
                node_index = arrays.nodes[node_index, NODE_CHILD + (bin_index > arrays.cut_bins[split_index])]
        for class_index in range(max(tree_class, 0), tree_class + 1 if tree_class >= 0 else len(scores)):
            scores[class_index] += arrays.leaf_values[class_index, node_index]


@compile_kernel
def _compute_batch_scores(arrays: TreeArrays, bin_indices: IndexArray, scores: FloatArray) -> None:
    for row_index in range(len(bin_indices)):
        compute_row_scores(arrays, bin_indices[row_index], scores[row_index])
