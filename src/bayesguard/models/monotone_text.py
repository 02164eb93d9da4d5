"""A classifier of texts whose evidence of malice no added text or respelling can remove."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from bayesguard.models.representations.token_features import RowParts, SpaceWithTexts, TokenFeatures
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.base import EncodedRows
from bayesguard.threat.utility import compute_flagged_margins
from bayesguard.utils.typing import Array, BoolArray, FloatArray, Labels, Rows

MAX_BATCH_CHARACTERS = 2_000_000


@dataclass
class NormalisedLinearModel:
    """Linear class scores of binary features that are weighted, and then scaled to unit Euclidean norm.

    Parameters
    ----------
    term_weights : ndarray of shape (feature_count,)
        The value of each feature before scaling.
    coefficients : ndarray of shape (feature_count, class_count)
        The class scores of each feature, multiplied by its term weight.
    intercept : ndarray of shape (class_count,)
    """

    term_weights: FloatArray
    coefficients: FloatArray
    intercept: FloatArray

    def compute_scores(self, features: sparse.csr_matrix) -> FloatArray:
        norms = np.sqrt(features @ self.term_weights**2)
        return features @ self.coefficients / np.where(norms > 0, norms, 1)[:, None] + self.intercept


class ScoreComponents(NamedTuple):
    """The two margins of each row, of which the larger decides, and the ordinary model's class scores."""

    monotone_margins: FloatArray
    ordinary_margins: FloatArray
    ordinary_scores: FloatArray


class MonotoneTextModel(ClassifierMixin, BaseEstimator):
    """Flags a row if its monotone margin or its ordinary margin is positive. Only `ProtectedClassifier` trains it.

    The monotone margin sums non-negative weights of the features that are present. The ordinary margin also
    uses evidence for the benign classes, so it is more accurate without attack, and padding defeats it.

    Attributes
    ----------
    space_ : TextSpace or MixedSpace
        Encodes the user's rows.
    features_ : TokenFeatures
        The features of encoded rows.
    weights_ : ndarray of shape (feature_count,)
        What each feature adds to the monotone margin.
    intercept_ : float
        The constant term of the monotone margin.
    ordinary_model_ : NormalisedLinearModel or classifier
        A model of the same features, or the user's pipeline. It also chooses among the flagged classes, and
        among the others.
    ordinary_scale_, ordinary_offset_ : float
        The affine map from the margin of `ordinary_model_` to the ordinary margin.
    classes_ : ndarray of shape (class_count,)
        The labels.
    flagged_mask_ : ndarray of shape (class_count,)
        The malicious classes.
    """

    space_: SpaceWithTexts
    features_: TokenFeatures
    weights_: FloatArray
    intercept_: float
    ordinary_model_: NormalisedLinearModel | BaseEstimator
    ordinary_scale_: float
    ordinary_offset_: float
    classes_: Array
    flagged_mask_: BoolArray

    def fit(self, X: Rows, y: Labels) -> NoReturn:
        """Raise `ValueError`. scikit-learn requires the method."""
        raise ValueError("A MonotoneTextModel is trained by ProtectedClassifier.")

    def decision_function(self, X: Rows) -> FloatArray:
        """Return the class scores, or for two classes the score of the second minus that of the first."""
        scores = self._score_rows(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Rows) -> FloatArray:
        """Return the softmax of the class scores."""
        return softmax(self._score_rows(X), axis=1)

    def predict(self, X: Rows) -> Array:
        """Return the label of highest score for each row."""
        return self.classes_[self._score_rows(X).argmax(axis=1)]

    def compute_components(self, X: EncodedRows, features: sparse.csr_matrix) -> ScoreComponents:
        """Return the parts of the scores of rows that `space_` has encoded, given their features."""
        if isinstance(self.ordinary_model_, NormalisedLinearModel):
            scores = self.ordinary_model_.compute_scores(features)
        else:
            scores = TargetModel(self.ordinary_model_).compute_scores(self.space_.decode_rows(X))
        margins = compute_flagged_margins(scores, self.flagged_mask_)
        return ScoreComponents(
            features @ self.weights_ + self.intercept_,
            self.ordinary_scale_ * margins + self.ordinary_offset_,
            scores,
        )

    def _score_rows(self, X: Rows) -> FloatArray:
        encoded = self.space_.encode_rows(X)
        if not len(encoded):
            return np.zeros((0, len(self.classes_)))
        text_columns = RowParts.from_encoded(self.space_, encoded).text_columns
        lengths = np.sum([list(map(len, texts)) for texts in text_columns], axis=0)
        batch_starts = np.flatnonzero(np.diff(np.cumsum(lengths) // MAX_BATCH_CHARACTERS)) + 1
        return np.concatenate([self._score_batch(batch) for batch in np.split(encoded, batch_starts)])

    def _score_batch(self, X: EncodedRows) -> FloatArray:
        features = self.features_.compute_features(RowParts.from_encoded(self.space_, X))
        components = self.compute_components(X, features)
        margins = np.maximum(components.monotone_margins, components.ordinary_margins)
        return assign_margins(components.ordinary_scores, margins, self.flagged_mask_)


def assign_margins(scores: FloatArray, margins: FloatArray, flagged_mask: BoolArray) -> FloatArray:
    """Shift the class scores, so that the best flagged class scores `margins` and the best other class 0."""
    highest_flagged = scores[:, flagged_mask].max(axis=1, keepdims=True)
    highest_other = scores[:, ~flagged_mask].max(axis=1, keepdims=True)
    return np.where(flagged_mask, scores - highest_flagged + margins[:, None], scores - highest_other)
