"""A classifier that adds one score for the bin of each column."""

from __future__ import annotations

from typing import NoReturn

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from bayesguard.data.schema import Schema
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.utils.typing import FloatArray, Labels, Rows


class AdditiveModel(ClassifierMixin, BaseEstimator):
    """A binned additive classifier. Only `ProtectedClassifier` trains it.

    Attributes
    ----------
    schema_ : Schema
        Encodes the user's rows as a matrix.
    bins_ : FeatureBins
        The bins of each column of that matrix.
    bin_scores_ : ndarray of shape (bin_count, class_count)
        What a value in each bin adds to each class's score.
    intercept_ : ndarray of shape (class_count,)
        The constant term of each class's score.
    classes_ : ndarray of shape (class_count,)
        The labels.
    """

    schema_: Schema
    bins_: FeatureBins
    bin_scores_: FloatArray
    intercept_: FloatArray
    classes_: np.ndarray

    def fit(self, X: Rows, y: Labels) -> NoReturn:
        """Raise `ValueError`. scikit-learn requires the method."""
        raise ValueError("An AdditiveModel is trained by ProtectedClassifier.")

    def compute_scores(self, matrix: FloatArray) -> FloatArray:
        """Return the class scores of rows that `schema_` has encoded."""
        bin_indices = self.bins_.find_bin_indices(matrix)
        return self.bins_.sum_bin_scores(self.bin_scores_, bin_indices) + self.intercept_

    def decision_function(self, X: Rows) -> FloatArray:
        """Return the class scores, or for two classes the log-odds of the second."""
        scores = self._score_rows(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Rows) -> FloatArray:
        """Return the softmax of the class scores."""
        return softmax(self._score_rows(X), axis=1)

    def predict(self, X: Rows) -> np.ndarray:
        """Return the most probable label of each row."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _score_rows(self, X: Rows) -> FloatArray:
        return np.concatenate([self.compute_scores(matrix) for matrix in self.schema_.encode_in_batches(X)])
