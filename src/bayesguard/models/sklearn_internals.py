"""Accessors for the private scikit-learn attributes that have no public equivalent. Each has its own test."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from sklearn.compose import ColumnTransformer
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor

    from bayesguard.utils.typing import FloatArray


def get_category_encoder(histogram_boosting: BaseEstimator) -> ColumnTransformer | None:
    """Return the internal encoder, which moves the categorical features to the front, or None if there are none."""
    return histogram_boosting._preprocessor


def get_tree_predictors(histogram_boosting: BaseEstimator) -> list[TreePredictor]:
    """Return all trees, ordered by iteration and then by output."""
    return [predictor for iteration in histogram_boosting._predictors for predictor in iteration]


def get_baseline_scores(histogram_boosting: BaseEstimator) -> FloatArray:
    """Return the raw score of each output before any tree is added."""
    return histogram_boosting._baseline_prediction.ravel()


def compute_initial_scores(model: GradientBoostingClassifier) -> FloatArray:
    """Return the raw score of each output before any tree is added. `model.init` must be None or "zero"."""
    return model._raw_predict_init(np.zeros((1, model.n_features_in_)))[0]


def get_positive_label(threshold_classifier: BaseEstimator) -> Hashable | None:
    """Return the label that a fixed or tuned threshold applies to. None stands for the second class."""
    if hasattr(threshold_classifier, "_curve_scorer"):
        return threshold_classifier._curve_scorer._get_pos_label()
    return threshold_classifier.pos_label


def get_input_indices(transformer: ColumnTransformer) -> dict[str, list[int]]:
    """Return the input column indices of each branch. The public `transformers_` holds selectors of any type."""
    return transformer._transformer_to_input_indices
