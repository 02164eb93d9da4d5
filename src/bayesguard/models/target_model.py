"""The model under attack: any classifier, decomposed into its preprocessing, its core and its threshold."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, NuSVC
from sklearn.utils.validation import check_is_fitted

from bayesguard.data.rows import is_frame
from bayesguard.models.adapters.base import AdaptedClassifier
from bayesguard.models.adapters.registry import get_adapter
from bayesguard.models.allowlist import has_exact_type, has_library_type
from bayesguard.models.decision import (
    DecisionRule,
    compute_threshold_offset,
    get_classes,
    select_threshold_method,
)
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.deployed import Deployed, convert_to_classifier
from bayesguard.models.sklearn_internals import get_positive_label
from bayesguard.utils.typing import FloatArray, Rows


class TargetModel(DecomposedModel):
    """The uniform interface through which attacks, defences and reports use a fitted classifier.

    Parameters
    ----------
    model : object
        A `Deployed`, or anything that it accepts.
    X : rows, optional
        Example input. A PyTorch module needs it, and the column order of a frame is validated.

    Attributes
    ----------
    adapter : ModelAdapter
        The adapter for the library of `core`. `DecomposedModel` lists the other attributes.
    """

    def __init__(self, model: object, X: Rows | None = None) -> None:
        super().__init__(convert_to_classifier(model, X))
        _check_fitted_classifier(self.model.model if isinstance(self.model, Deployed) else self.model)
        while self._unwrap_estimator():
            pass
        self.classes = get_classes(self.core)
        self.score_offset = np.broadcast_to(self.score_offset, len(self.classes))
        self.response_method = self.response_method or _select_response_method(self.core)
        self.adapter = get_adapter(self.core)
        if X is not None and is_frame(X):
            self.adapter.validate_columns(self, X)

    @property
    def breaks_ties_by_index(self) -> bool:
        """Whether the first of the classes with equal scores is predicted. Reaching a threshold wins a tie."""
        return self.threshold_offset is None and not self.score_offset.any()

    @property
    def may_override_scores(self) -> bool:
        """Whether the core's `predict` may apply a rule that its scores do not show."""
        is_known = has_library_type(self.core, "sklearn") or has_library_type(self.core, "bayesguard")
        return self.uses_core_predict and not is_known and self.response_method != "predict"

    @property
    def ignores_stored_zeros(self) -> bool:
        """Whether the core is known to treat explicit and implicit zeros of a sparse matrix alike."""
        return self.adapter.ignores_stored_zeros and has_library_type(self.core, self.adapter.name)

    def _unwrap_estimator(self) -> bool:
        """Remove one wrapper from `core`, and return whether there was one.

        Types must match exactly, since a subclass may predict differently.
        """
        wrapper = self.core
        if has_exact_type(wrapper, [Pipeline]):
            self.steps += [step for _, step in wrapper.steps[:-1] if step not in (None, "passthrough")]
            self.core = wrapper.steps[-1][1]
        elif has_exact_type(wrapper, [FrozenEstimator]):
            self.core = wrapper.estimator
        elif has_exact_type(wrapper, [GridSearchCV, RandomizedSearchCV]):
            self.core = wrapper.best_estimator_
        elif has_exact_type(wrapper, [FixedThresholdClassifier, TunedThresholdClassifierCV]):
            try:
                rule = _extract_threshold_rule(wrapper)
            except ValueError:  # a threshold above 1, tuned on outputs that are not probabilities
                return False
            self.core = rule.model
            if not self.response_method:  # an outer threshold reads the inner scores, and bypasses this one
                self._apply_rule(rule)
        elif has_exact_type(wrapper, [Deployed]) and wrapper.delegates_prediction:
            self.core = wrapper.model
        elif has_library_type(wrapper, "bayesguard") and hasattr(type(wrapper), "get_decision_rule"):
            # The probabilities of our estimators include their offset, so it applies under a threshold too.
            rule = wrapper.get_decision_rule()
            self.core = rule.model
            self._apply_rule(rule)
            schema = getattr(getattr(wrapper, "space_", None), "schema", None)
            if schema is not None and schema.has_column_names and not self.steps:
                self.column_order = schema.column_names
        else:
            return False
        return True

    def _apply_rule(self, rule: DecisionRule) -> None:
        self.score_offset = self.score_offset + rule.score_offset
        self.response_method = rule.response_method
        self.uses_core_predict = False
        if rule.response_method and self.threshold_offset is None:
            self.threshold_offset = rule.score_offset


class OffsetClassifier:
    """A classifier whose decision threshold has been moved.

    Parameters
    ----------
    model : object
        Anything that `TargetModel` accepts without example input.
    score_offset : ndarray of shape (class_count,)
        Added to the scores of `model`.
    """

    def __init__(self, model: object, score_offset: FloatArray) -> None:
        self.target_model = TargetModel(model)
        self.score_offset = score_offset
        self.classes_ = self.target_model.classes
        self.transfer_models_ = getattr(model, "transfer_models_", ())

    def get_decision_rule(self) -> DecisionRule:
        return DecisionRule(self.target_model.model, self.score_offset, "")

    def predict(self, X: Rows) -> np.ndarray:
        scores = self.target_model.compute_scores(X) + self.score_offset
        return self.classes_[scores.argmax(axis=1)]


def _check_fitted_classifier(model: BaseEstimator) -> None:
    type_name = type(model).__name__
    if isinstance(model, type):
        raise ValueError(f"{model.__name__} is a class; pass a fitted model.")
    if isinstance(model, BaseEstimator):
        if is_regressor(model):
            raise ValueError(f"{type_name} is a regressor, not a classifier.")
        is_prefit_wrapper = isinstance(model, FixedThresholdClassifier) and not hasattr(model, "estimator_")
        estimator = model.estimator if is_prefit_wrapper else model
        check_is_fitted(estimator, msg="This %(name)s is not fitted: call fit first.")
    elif hasattr(model, "fit") and np.size(getattr(model, "classes_", ())) < 2:
        raise NotFittedError(f"This {type_name} has no classes_: call fit first.")


def _select_response_method(core: BaseEstimator) -> str:
    """Return `decision_function` where it gives one margin for each class, since probabilities saturate."""
    has_pairwise_scores = (
        isinstance(core, SVC | NuSVC) and core.decision_function_shape == "ovo" and len(core.classes_) > 2
    )
    if isinstance(core, AdaptedClassifier) or has_pairwise_scores:
        method_names = ["predict_proba"]
    else:
        method_names = ["decision_function", "predict_proba"]
    return next((name for name in method_names if hasattr(core, name)), "predict")


def _extract_threshold_rule(wrapper: FixedThresholdClassifier | TunedThresholdClassifierCV) -> DecisionRule:
    estimator = getattr(wrapper, "estimator_", wrapper.estimator)
    response_method = wrapper.response_method
    if response_method == "auto":
        response_method = select_threshold_method(estimator)
    threshold = getattr(wrapper, "best_threshold_", getattr(wrapper, "threshold", None))
    if threshold == "auto":
        threshold = 0.5 if response_method == "predict_proba" else 0.0
    positive_label = get_positive_label(wrapper)
    score_offset = compute_threshold_offset(threshold, estimator.classes_, response_method)
    if positive_label == estimator.classes_[0]:
        score_offset = score_offset[::-1]
    return DecisionRule(estimator, score_offset, response_method)
