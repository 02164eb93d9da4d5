"""Index checks for decision trees read from files. Compiled code follows an invalid index into a crash."""

from __future__ import annotations

import numpy as np

from bayesguard.utils.typing import BoolArray, IndexArray


def is_valid_tree(
    is_inner: BoolArray, left: IndexArray, right: IndexArray, feature_indices: IndexArray, feature_count: int
) -> bool:
    """Return whether all indices are in range and there is no cycle.

    A cycle is impossible if the root, node 0, has no parent and every other node has at most one.

    Parameters
    ----------
    is_inner : ndarray of shape (node_count,)
        False for the leaves, whose other entries are ignored.
    left, right : ndarray of shape (node_count,)
        The node index of each child.
    feature_indices : ndarray of shape (node_count,)
        The feature that each node tests.
    feature_count : int
        The number of features of the model.
    """
    node_count = len(is_inner)
    children = np.concatenate([left[is_inner], right[is_inner]])
    tested_features = feature_indices[is_inner]
    return bool(
        node_count
        and ((children > 0) & (children < node_count)).all()
        and len(np.unique(children)) == len(children)
        and ((tested_features >= 0) & (tested_features < feature_count)).all()
    )
