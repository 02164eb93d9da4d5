"""Models as they are deployed: with a threshold, as a native booster, or as a plain function."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.models.adapters.base import AdaptedClassifier
from bayesguard.models.adapters.registry import get_adapter
from bayesguard.models.adapters.torch import is_torch_module
from bayesguard.models.decision import (
    DecisionRule,
    Threshold,
    compute_class_scores,
    compute_threshold_offset,
    get_classes,
    resolve_thresholds,
    select_threshold_method,
)
from bayesguard.utils.typing import Rows


class Deployed:
    """A fitted model together with the rule that turns its scores into labels.

    Parameters
    ----------
    model : object
        A fitted classifier, a PyTorch module, a LightGBM or XGBoost booster, or a function from rows to scores.
    threshold : float or mapping, default None
        The second class is predicted when its probability reaches this value. Write `{label: 0.3}` to name the
        class. For a model or function without probabilities, it is in the units of the score. With more than two
        classes, the probability of each named class is divided by the odds of its threshold. If None, a
        classifier's own `predict` decides.
    classes : sequence, default None
        The label of each output of a module, booster or function. If None, the labels are 0, 1, ...

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The labels that `predict` returns.
    """

    def __init__(
        self, model: object, *, threshold: Threshold | None = None, classes: Sequence[Hashable] | None = None
    ) -> None:
        self.model: BaseEstimator = model
        self.threshold = threshold
        self.classes = classes

    @property
    def classes_(self) -> np.ndarray:
        """The labels that `predict` returns."""
        return get_classes(self.get_decision_rule().model)

    @property
    def delegates_prediction(self) -> bool:
        """Whether the decision is that of the inner model's own `predict`."""
        return self.threshold is None and _is_estimator(self.model) and hasattr(self.model, "predict")

    def get_decision_rule(self) -> DecisionRule:
        """Return the threshold as an offset to the inner model's scores.

        Returns
        -------
        DecisionRule
            The inner classifier, the offset to each class's score, and the method that gives the scores.

        Raises
        ------
        ValueError
            If `model` cannot score rows, or `threshold` does not suit its classes.
        """
        model = self.model
        if not _is_estimator(model):
            adapter = get_adapter(model)
            outputs_probabilities = self.threshold is None or adapter.is_native_model(model)
            model = AdaptedClassifier(
                model, adapter, self.classes, outputs_probabilities=outputs_probabilities
            )
        response_method = select_threshold_method(model)
        score_offset = compute_threshold_offset(self.threshold, get_classes(model), response_method)
        return DecisionRule(model, score_offset, response_method)

    def predict(self, X: Rows) -> np.ndarray:
        """Predict the label of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, tensor or list of str
            Rows in the form that `model` takes.

        Returns
        -------
        ndarray of shape (row_count,)
            Labels from `classes_`.

        Raises
        ------
        ValueError
            If the model's output does not have one score for each row and class.
        """
        deployed = convert_to_classifier(self, X)
        if deployed.delegates_prediction:
            return deployed.model.predict(X)
        model, score_offset, response_method = deployed.get_decision_rule()
        classes = get_classes(model)
        if len(classes) > 2 or self.threshold is None:
            scores = compute_class_scores(model, X, response_method) + score_offset
            return classes[scores.argmax(axis=1)]
        ((class_index, threshold),) = resolve_thresholds(self.threshold, classes).items()
        output = np.asarray(getattr(model, response_method)(X))
        reaches_threshold = (output if output.ndim == 1 else output[:, class_index]) >= threshold
        return classes[np.where(reaches_threshold, class_index, 1 - class_index)]


def convert_to_classifier(model: object, X: Rows | None) -> BaseEstimator:
    """Return `model` as an object with `predict` and `classes_`.

    Parameters
    ----------
    model : object
        Anything that `Deployed` accepts, or a `Deployed`, for which the result is a `Deployed` too.
    X : rows or None
        Example input. A PyTorch module is run on it to determine its outputs.
    """
    if isinstance(model, Deployed):
        inner_model = get_adapter(model.model).prepare_model(model.model, X, model.classes)
        return model if inner_model is model.model else Deployed(inner_model, threshold=model.threshold)
    model = get_adapter(model).prepare_model(model, X, None)
    return model if hasattr(model, "predict") and _is_estimator(model) else Deployed(model)


def _is_estimator(model: object) -> bool:
    return not is_torch_module(model) and (hasattr(model, "fit") or hasattr(model, "classes_"))
