"""Readers for scikit-learn's decision trees, forests and gradient boosting."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier

from bayesguard.models.allowlist import UnsupportedModelError, has_exact_type
from bayesguard.models.representations.links import Link
from bayesguard.models.representations.trees import (
    CategorySplit,
    NodeLinks,
    TreeEnsemble,
    assign_to_classes,
    link_nodes,
    widen_float32_threshold,
)
from bayesguard.models.sklearn_internals import (
    compute_initial_scores,
    get_baseline_scores,
    get_tree_predictors,
)
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

TREE_MODEL_TYPES = (
    DecisionTreeClassifier,
    ExtraTreeClassifier,
    RandomForestClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
)
MEMBER_TREE_TYPES = (DecisionTreeClassifier, ExtraTreeClassifier, DecisionTreeRegressor)
BITS_PER_BITSET_WORD = 32


class _NodeSplits(NodeLinks):
    """The fields of `TreeEnsemble` that decide which leaf a row reaches."""

    feature_indices: IndexArray
    thresholds: FloatArray
    missing_goes_left: BoolArray


def extract_sklearn_trees(core: BaseEstimator) -> TreeEnsemble:
    """Return the trees of a model whose type is in `TREE_MODEL_TYPES`."""
    if type(core) is HistGradientBoostingClassifier:
        return _extract_histogram_boosting(core)
    if type(core) is GradientBoostingClassifier:
        return _extract_gradient_boosting(core)
    estimators = list(getattr(core, "estimators_", [core]))
    splits, votes = _read_nodes(estimators)
    return TreeEnsemble(
        **splits,
        tree_classes=np.full(len(estimators), -1),
        leaf_values=votes,
        bias=np.zeros(votes.shape[1]),
        link=None,
    )


def _read_nodes(estimators: list[BaseEstimator]) -> tuple[_NodeSplits, FloatArray]:
    """Return the concatenated splits of decision trees, and their values of shape (node_count, output_count)."""
    for estimator in estimators:
        if not has_exact_type(estimator, MEMBER_TREE_TYPES):
            raise UnsupportedModelError(f"The tree type {type(estimator).__name__} is not modelled exactly.")
    trees = [estimator.tree_ for estimator in estimators]

    def concatenate_field(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    node_counts = [tree.node_count for tree in trees]
    splits: _NodeSplits = {
        **link_nodes(node_counts, concatenate_field("children_left"), concatenate_field("children_right")),
        "feature_indices": concatenate_field("feature"),
        "thresholds": widen_float32_threshold(concatenate_field("threshold")),
        "missing_goes_left": concatenate_field("missing_go_to_left") > 0,
    }
    return splits, concatenate_field("value")[:, 0]


def _extract_gradient_boosting(core: GradientBoostingClassifier) -> TreeEnsemble:
    if core.init not in (None, "zero"):
        raise UnsupportedModelError(
            "The init estimator of GradientBoostingClassifier is not modelled exactly."
        )
    stages = core.estimators_  # fewer than n_estimators after early stopping
    splits, values = _read_nodes(list(stages.flat))
    node_counts = [estimator.tree_.node_count for estimator in stages.flat]
    output_indices = np.tile(np.arange(stages.shape[1]), len(stages))
    scores = assign_to_classes(
        node_counts, output_indices, values[:, 0] * core.learning_rate, compute_initial_scores(core)
    )
    return TreeEnsemble(**splits, **scores, link=Link(scale=2.0 if core.loss == "exponential" else 1.0))


def _extract_histogram_boosting(core: HistGradientBoostingClassifier) -> TreeEnsemble:
    """Return the trees. Categorical splits test the codes of the model's own encoder, which `FeatureMap` applies."""
    if core.loss != "log_loss":
        raise UnsupportedModelError(
            f"The loss {core.loss!r} of HistGradientBoostingClassifier is not modelled."
        )
    predictors = get_tree_predictors(core)
    node_counts = [len(predictor.nodes) for predictor in predictors]
    nodes = np.concatenate([predictor.nodes for predictor in predictors])
    links = link_nodes(node_counts, np.where(nodes["is_leaf"], -1, nodes["left"].astype(int)), nodes["right"])
    category_splits = {}
    for root_index, predictor in zip(links["root_indices"], predictors, strict=True):
        for node_index in np.flatnonzero(predictor.nodes["is_categorical"] > predictor.nodes["is_leaf"]):
            bitset = predictor.raw_left_cat_bitsets[predictor.nodes["bitset_idx"][node_index]]
            categories = np.flatnonzero((bitset[:, None] >> np.arange(BITS_PER_BITSET_WORD)) & 1)
            category_splits[root_index + node_index] = CategorySplit(categories, goes_left=True)
    feature_indices = nodes["feature_idx"]
    if core.is_categorical_ is not None:  # the encoder has moved the categorical features to the front
        feature_indices = np.argsort(~core.is_categorical_, kind="stable")[feature_indices]
    output_indices = np.arange(len(predictors)) % core.n_trees_per_iteration_
    return TreeEnsemble(
        **links,
        **assign_to_classes(node_counts, output_indices, nodes["value"], get_baseline_scores(core)),
        feature_indices=feature_indices,
        thresholds=nodes["num_threshold"].astype(float),
        missing_goes_left=nodes["missing_go_to_left"] > 0,
        link=Link(),
        category_splits=category_splits,
        negative_limit=-1.0,
    )
