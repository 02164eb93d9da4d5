"""The scikit-learn base class of the defences for tables and texts."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesguard.data.dataset import validate_rows
from bayesguard.data.labels import build_success_matrix
from bayesguard.data.rows import is_text
from bayesguard.models.fitting import encode_training_labels
from bayesguard.models.text_columns import find_vectorised_columns
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.resolve import resolve_training_threat
from bayesguard.threat.spec import Threat
from bayesguard.utils.typing import Array, BoolArray, IndexArray, Labels, RandomStateLike, Rows


class BaseDefence(ClassifierMixin, BaseEstimator):
    """Input validation and threat resolution for a defence with `estimator`, `threat` and `random_state`.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The sorted labels.
    space_ : ThreatSpace
        The threat, resolved against the training rows.
    success_matrix_ : ndarray of shape (class_count, class_count)
        Whether predicting the column's class for the row's class is a successful evasion.
    training_statistics_ : dict of ndarray
        Column statistics, with which an audit under another threat uses the training ranges. Absent for texts.
    """

    estimator: BaseEstimator | None
    threat: Threat | None
    random_state: RandomStateLike
    classes_: Array
    space_: ThreatSpace
    success_matrix_: BoolArray
    training_statistics_: dict[str, Array]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        has_tags = hasattr(self.estimator, "__sklearn_tags__")
        estimator_tags = get_tags(self.estimator).input_tags if has_tags else None
        tags.input_tags.sparse = estimator_tags is None or estimator_tags.sparse
        tags.input_tags.allow_nan = estimator_tags is None or estimator_tags.allow_nan
        tags.classifier_tags.poor_score = (
            True  # under a strong threat, clean accuracy is traded for robustness
        )
        return tags

    def _validate_training_data(self, X: Rows, y: Labels) -> tuple[Rows, IndexArray]:
        """Set `classes_` and the input attributes, and return the validated rows and their class indices."""
        X = self._validate_rows(X, reset=True)
        self.classes_, class_indices = encode_training_labels(self, X, y)
        return X, class_indices

    def _resolve_threat(self, X: Rows) -> None:
        """Set `space_`, `training_statistics_` and `success_matrix_` from the training rows."""
        threat = Threat(budget=1) if self.threat is None else self.threat
        self.space_, training_statistics = resolve_training_threat(
            threat, X, find_vectorised_columns([self.estimator])
        )
        if training_statistics is not None:
            self.training_statistics_ = training_statistics
        self.success_matrix_ = build_success_matrix(threat.malicious, self.classes_)

    def _prepare_rows(self, X: Rows) -> Rows:
        """Validate rows for prediction, and put their columns in the order of training."""
        check_is_fitted(self)
        if hasattr(self, "n_features_in_"):
            X = self._validate_rows(X, reset=False)
        return self.space_.align_rows(X)

    def _validate_rows(self, X: Rows, *, reset: bool) -> Rows:
        """Apply scikit-learn's validation, without converting texts or categories to numbers."""
        if is_text(X):
            return X
        if _is_string_array(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = validate_rows(self, X, reset=reset, ensure_all_finite="allow-nan")
        return sparse.csr_matrix(X) if sparse.issparse(X) else X


def _is_string_array(X: Rows) -> bool:
    """Return whether `X` is a NumPy array that contains a string."""
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "OU":
        return False
    return any(isinstance(value, str) for value in X.flat)
