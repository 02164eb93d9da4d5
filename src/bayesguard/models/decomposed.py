"""A classifier as preprocessing steps, a core estimator and score offsets. Adapters read models in this form."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator

from bayesguard.data.labels import encode_labels
from bayesguard.data.rows import is_frame
from bayesguard.data.schema import explain_missing_values
from bayesguard.models.decision import compute_class_scores
from bayesguard.utils.typing import FloatArray, IndexArray, Rows


class DecomposedModel:
    """The parts of a fitted classifier. `TargetModel` finds them by removing wrappers.

    `predict_class_indices` is the model's own prediction, and is authoritative. `compute_scores` guides searches.

    Attributes
    ----------
    model : estimator
        The whole classifier.
    steps : list of estimators
        The transformers that run before `core`.
    core : estimator
        The innermost classifier. It has scikit-learn's methods, but need not inherit from `BaseEstimator`.
    classes : ndarray of shape (class_count,)
        The labels, in the order of the scores.
    response_method : {"decision_function", "predict_proba", "predict"}
        The method of `core` that gives the scores.
    score_offset : ndarray of shape (class_count,)
        The sum of the offsets that wrappers add to the scores.
    threshold_offset : ndarray of shape (class_count,) or None
        The part of `score_offset` that comes from a threshold.
    uses_core_predict : bool
        False if a wrapper decides from the scores of `core`.
    column_order : list or None
        The training column names of a wrapper that selects its columns by name.
    """

    classes: np.ndarray

    def __init__(self, model: BaseEstimator) -> None:
        self.model = model
        self.steps: list[BaseEstimator] = []
        self.core = model
        self.response_method = ""
        self.score_offset: FloatArray = np.zeros(1)
        self.threshold_offset: FloatArray | None = None
        self.uses_core_predict = True
        self.column_order: list[str] | None = None

    def transform(self, X: Rows) -> Rows:
        """Return the input of `core` for the user's rows `X`."""
        if self.column_order is not None and is_frame(X) and list(X.columns) != self.column_order:
            X = X[self.column_order]
        for step in self.steps:
            X = step.transform(X)
        return X

    def predict_class_indices(self, X: Rows) -> IndexArray:
        """Return the index in `classes` of the label that the model's own `predict` returns for each row."""
        with explain_missing_values(X):
            return encode_labels(np.ravel(self.model.predict(X)), self.classes, "The model's prediction")

    def compute_scores(self, X: Rows) -> FloatArray:
        """Return a score for each row and class. The highest is the predicted class, up to ties and rounding."""
        if self.response_method == "predict":
            return np.eye(len(self.classes))[self.predict_class_indices(X)]
        with np.errstate(all="ignore"), explain_missing_values(X):
            scores = compute_class_scores(self.core, self.transform(X), self.response_method)
            return scores + self.score_offset

    def compute_probabilities(self, X: Rows) -> FloatArray:
        """Return a probability for each row and class, with `score_offset` applied."""
        if hasattr(self.core, "predict_proba") and not self.score_offset.any():
            return np.asarray(self.core.predict_proba(self.transform(X)), dtype=float)
        return softmax(self.compute_scores(X), axis=1)
