"""Tree ensembles as one set of flat arrays, in the features of the core model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

import numpy as np

from bayesguard.models.representations.links import Link
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

FLOAT64_PRECISION = 1e-15


class CategorySplit(NamedTuple):
    """The category codes of a categorical split, and whether they go left. All other codes go the other way."""

    categories: IndexArray
    goes_left: bool


class NodeLinks(TypedDict):
    """The fields of `TreeEnsemble` that connect the nodes."""

    root_indices: IndexArray
    left: IndexArray
    right: IndexArray


class ClassScores(TypedDict):
    """The fields of `TreeEnsemble` that give the scores."""

    tree_classes: IndexArray
    leaf_values: FloatArray
    bias: FloatArray


@dataclass
class TreeEnsemble:
    """The concatenated nodes of all trees. A row goes left if its feature, as a float64, is at most the threshold.

    Parameters
    ----------
    root_indices : ndarray of shape (tree_count,)
        The first node of each tree.
    tree_classes : ndarray of shape (tree_count,)
        The one class that each tree scores, or -1 for all classes.
    left, right : ndarray of shape (node_count,)
        The children. `left` is -1 at a leaf.
    feature_indices, thresholds, missing_goes_left : ndarray of shape (node_count,)
        The test of each inner node.
    leaf_values : ndarray of shape (node_count, class_count)
        What each leaf adds to the scores.
    bias : ndarray of shape (class_count,)
        The constant term of the scores.
    link : Link or None
        None if the leaves are votes, which add up to the probabilities times the number of trees.
    precision : float
        The relative error of one of the library's additions.
    category_splits : dict
        The categorical splits by node index. Their thresholds are ignored.
    missing_range : tuple of float, optional
        Values above the first bound, and up to the second, count as missing.
    negative_limit : float
        In a categorical split, a value at or below it is in no category. Other values are truncated to a code.
    """

    root_indices: IndexArray
    tree_classes: IndexArray
    left: IndexArray
    right: IndexArray
    feature_indices: IndexArray
    thresholds: FloatArray
    missing_goes_left: BoolArray
    leaf_values: FloatArray
    bias: FloatArray
    link: Link | None
    precision: float = FLOAT64_PRECISION
    category_splits: dict[int, CategorySplit] = field(default_factory=dict)
    missing_range: tuple[float, float] | None = None
    negative_limit: float = 0.0

    def compute_left_mask(self, node_index: int, values: FloatArray) -> BoolArray:
        """Return whether each of these values of the node's feature goes to the left child."""
        if node_index in self.category_splits:
            split = self.category_splits[node_index]
            is_member = np.isin(np.trunc(values), split.categories) & (values > self.negative_limit)
            goes_left = is_member == split.goes_left
        else:
            goes_left = values <= self.thresholds[node_index]
        return np.where(self.compute_missing_mask(values), self.missing_goes_left[node_index], goes_left)

    def compute_missing_mask(self, values: FloatArray) -> BoolArray:
        """Return which feature values the library reads as missing."""
        lower_bound, upper_bound = self.missing_range or (0.0, 0.0)
        return np.isnan(values) | ((lower_bound < values) & (values <= upper_bound))


def link_nodes(node_counts: list[int], left: IndexArray, right: IndexArray) -> NodeLinks:
    """Convert child indices within each tree to indices into the concatenated nodes.

    Parameters
    ----------
    node_counts : list of int
        The size of each tree.
    left, right : ndarray of shape (node_count,)
        The children, counted from the root of their own tree. `left` is negative at a leaf.
    """
    root_indices = np.cumsum(node_counts) - node_counts
    offsets = np.repeat(root_indices, node_counts)
    return {
        "root_indices": root_indices,
        "left": np.where(left < 0, -1, left + offsets),
        "right": right + offsets,
    }


def assign_to_classes(
    node_counts: list[int], output_indices: IndexArray, values: FloatArray, bias: FloatArray
) -> ClassScores:
    """Convert the values of trees that each add to one output into class scores.

    Parameters
    ----------
    node_counts : list of int
        The size of each tree.
    output_indices : ndarray of shape (tree_count,)
        The output of each tree. A single output is the score of the second class.
    values : ndarray of shape (node_count,)
        The value of each node.
    bias : ndarray of shape (output_count,)
        The constant term of each output.
    """
    is_binary = len(bias) == 1
    tree_classes = output_indices + is_binary
    leaf_values = np.zeros((len(values), len(bias) + is_binary))
    leaf_values[np.arange(len(values)), np.repeat(tree_classes, node_counts)] = values
    class_bias = np.append(np.zeros(int(is_binary)), bias)
    return {"tree_classes": tree_classes, "leaf_values": leaf_values, "bias": class_bias}


@np.errstate(over="ignore", invalid="ignore")
def widen_float32_threshold(thresholds: FloatArray) -> FloatArray:
    """Return the largest float64 that is still at most each threshold once it is rounded to float32."""
    nearest = thresholds.astype(np.float32)
    below = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    midpoint = (below.astype(float) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(midpoint.astype(np.float32) == below, midpoint, np.nextafter(midpoint, -np.inf))
