"""Checks on the indices and shapes that compiled code uses without bounds checks.

They read private attributes of scikit-learn, because those are what its compiled code receives.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.neighbors._base import NeighborsBase
from sklearn.svm import SVC, NuSVC
from sklearn.svm._base import BaseLibSVM
from sklearn.tree._tree import Tree

from bayesguard.models.adapters.registry import get_adapter
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.sklearn_internals import get_category_encoder, get_tree_predictors
from bayesguard.models.tree_validation import is_valid_tree
from bayesguard.persistence.traversal import get_attributes, iterate_components
from bayesguard.utils.typing import IndexArray

HistogramBoosting: TypeAlias = HistGradientBoostingClassifier | HistGradientBoostingRegressor


def validate_model(model: object) -> None:
    """Raise ValueError if a component of `model` would make compiled code access memory out of bounds."""
    for component, feature_count in iterate_components(model):
        if not _is_valid_component(component, feature_count):
            raise ValueError(f"its {type(component).__name__} is damaged")
        get_adapter(component).validate_structure(component)


def get_support_counts(model: BaseLibSVM) -> IndexArray:
    """Return the support vector counts that libsvm receives: one per class, or two for a model without classes.

    The public `n_support_` omits the second entry of a model without classes.
    """
    return model._n_support


def _is_valid_component(component: object, feature_count: int) -> bool:
    attributes = get_attributes(component)
    if "__array_interface__" in attributes:  # NumPy would dereference the address in it
        return False
    if isinstance(component, FeatureBins):
        return _is_valid_bins(component)
    if isinstance(component, Tree):
        return _is_valid_decision_tree(component, feature_count)
    if isinstance(component, TreePredictor):
        return _is_valid_tree_predictor(component, feature_count)
    if isinstance(component, sparse.sparray | sparse.spmatrix) and component.format in ("csr", "csc"):
        component.check_format(full_check=True)
        return bool((np.diff(component.indptr) >= 0).all())
    if isinstance(component, BaseLibSVM) and "support_" in attributes:
        return _is_valid_svm(component, feature_count)
    if isinstance(component, NeighborsBase) and "_fit_X" in attributes:
        return _is_valid_neighbors(component, feature_count)
    if isinstance(component, HistogramBoosting) and "_predictors" in attributes:
        return _is_valid_histogram_boosting(component, feature_count)
    return True


def _is_valid_bins(bins: FeatureBins) -> bool:
    offsets = bins.bin_offsets
    return bool(
        offsets[0] == 0
        and (np.diff(offsets) >= 2).all()
        and offsets[-1] == len(bins.upper_edges)
        and len(offsets) == len(bins.column_indices) + 1
    )


def _is_valid_decision_tree(tree: Tree, feature_count: int) -> bool:
    if not 0 < tree.node_count == tree.capacity:
        return False
    is_inner = tree.children_left != -1
    return is_valid_tree(is_inner, tree.children_left, tree.children_right, tree.feature, feature_count)


def _is_valid_tree_predictor(predictor: TreePredictor, feature_count: int) -> bool:
    nodes = predictor.nodes
    bitset_indices = nodes["bitset_idx"][nodes["is_categorical"] > 0]
    if not (bitset_indices < len(predictor.raw_left_cat_bitsets)).all():
        return False
    is_inner = nodes["is_leaf"] == 0
    return is_valid_tree(is_inner, nodes["left"], nodes["right"], nodes["feature_idx"], feature_count)


def _is_valid_svm(model: BaseLibSVM, feature_count: int) -> bool:
    support_counts = get_support_counts(model)
    class_count = len(support_counts)
    vector_count, vector_length = model.support_vectors_.shape
    if model.kernel == "precomputed":
        vector_length = model.shape_fit_[0]
        vector_count = ((model.support_ >= 0) & (model.support_ < vector_length)).sum()
    if isinstance(model, SVC | NuSVC):
        has_valid_counts = (support_counts >= 0).all() and support_counts.sum() == vector_count
    else:
        has_valid_counts = class_count == 2
    pair_count = class_count * (class_count - 1) // 2
    return bool(
        has_valid_counts
        and "_impl" not in vars(model)
        and vector_count == len(model.support_)
        and vector_length == feature_count
        and len(model._intercept_) == pair_count
        and {len(model._probA), len(model._probB)} <= {0, pair_count}
        and model._dual_coef_.shape == (class_count - 1, vector_count)
        # libsvm reads the stored values of sparse coefficients as a dense array.
        and model._dual_coef_.size == (class_count - 1) * vector_count
    )


def _is_valid_neighbors(model: NeighborsBase, feature_count: int) -> bool:
    if model._fit_X.shape != (model.n_samples_fit_, feature_count):
        return False
    classes = getattr(model, "classes_", None)
    if not isinstance(classes, np.ndarray):
        return True
    class_indices = model._y
    if class_indices.shape != (model.n_samples_fit_,):
        return False
    return bool(((class_indices >= 0) & (class_indices < len(classes))).all())


def _is_valid_histogram_boosting(model: HistogramBoosting, feature_count: int) -> bool:
    """Check that categorical splits use categorical features, and that the encoder returns every feature."""
    is_categorical = np.asarray(model._bin_mapper.is_categorical_, np.bool_)
    if len(is_categorical) != feature_count:
        return False
    categorical_indices = set(np.flatnonzero(is_categorical).tolist())
    for predictor in get_tree_predictors(model):
        split_indices = predictor.nodes["feature_idx"][predictor.nodes["is_categorical"] > 0]
        if not categorical_indices.issuperset(split_indices.tolist()):
            return False
    encoder = get_category_encoder(model)
    if encoder is None:
        return True
    feature_names = getattr(model, "feature_names_in_", None)
    missing_row = pd.DataFrame(np.full((1, feature_count), np.nan), columns=feature_names, dtype=object)
    return bool(encoder.transform(missing_row).shape == (1, feature_count))
