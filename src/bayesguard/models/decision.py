"""Class scores, and thresholds expressed as offsets to those scores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, is_outlier_detector

from bayesguard.data.labels import encode_labels
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.settings import check_number
from bayesguard.utils.typing import FloatArray, Rows

Threshold: TypeAlias = float | Mapping[Any, float]  # the keys are class labels
MAX_LOG_ODDS = 700  # its exponential is still a finite float64


class DecisionRule(NamedTuple):
    """A wrapper's decision: predict the class for which the inner model's score plus the offset is highest.

    Attributes
    ----------
    model : estimator
        The inner model.
    score_offset : ndarray of shape (class_count,)
        Added to the result of `compute_class_scores`.
    response_method : {"predict_proba", "decision_function", ""}
        The method of `model` that gives the scores. An empty string means the model's default scores.
    """

    model: BaseEstimator
    score_offset: FloatArray
    response_method: str


def get_classes(model: BaseEstimator) -> np.ndarray:
    """Return the labels that `predict` returns. An outlier detector has no `classes_`, and flags with -1."""
    if isinstance(model, BaseEstimator) and not hasattr(model, "classes_"):
        final_step = model.steps[-1][1] if hasattr(model, "steps") else model
        if is_outlier_detector(final_step):
            return np.array([-1, 1])
    if not hasattr(model, "classes_"):
        raise ValueError(f"{type(model).__name__} has no classes_, so it is not a fitted classifier.")
    return np.asarray(model.classes_)


def select_threshold_method(model: BaseEstimator) -> str:
    """Return the name of the method whose output a threshold applies to by default."""
    return "predict_proba" if hasattr(model, "predict_proba") else "decision_function"


def compute_class_scores(model: BaseEstimator, X: Rows, response_method: str) -> FloatArray:
    """Return scores of shape (row_count, class_count), on the scale of log-probabilities.

    Parameters
    ----------
    model : estimator
        A fitted classifier.
    X : rows
        Its input.
    response_method : {"predict_proba", "decision_function"}
        A one-dimensional `decision_function` is the score of the second class, and the first scores 0.
    """
    output = np.asarray(getattr(model, response_method)(X), dtype=float)
    if response_method == "predict_proba":
        return np.log(np.maximum(output, MIN_POSITIVE_VALUE))
    return np.column_stack([np.zeros(len(output)), output]) if output.ndim == 1 else output


def compute_threshold_offset(
    threshold: Threshold | None, classes: np.ndarray, response_method: str
) -> FloatArray:
    """Return the offset to `compute_class_scores` after which the highest score is the thresholded prediction.

    Parameters
    ----------
    threshold : float, mapping or None
        As for `Deployed`. None gives zeros.
    classes : ndarray of shape (class_count,)
        The model's labels.
    response_method : {"predict_proba", "decision_function"}
        The method in whose units `threshold` is given.
    """
    score_offset = np.zeros(len(classes))
    if threshold is None:
        return score_offset
    for class_index, value in resolve_thresholds(threshold, classes).items():
        if response_method == "predict_proba":
            check_number("threshold", value, maximum=1)
            value = np.clip(logit(value), -MAX_LOG_ODDS, MAX_LOG_ODDS)
        elif class_index == 0 and len(classes) == 2:
            first_label, second_label = classes.tolist()
            raise ValueError(
                f"threshold names the class {first_label!r}, but the model scores the class {second_label!r}: "
                "give the threshold for that class."
            )
        score_offset[class_index] = -value
    return score_offset


def resolve_thresholds(threshold: Threshold, classes: np.ndarray) -> dict[int, float]:
    """Return the thresholds by class index. A single number applies to the second of two classes."""
    if not isinstance(threshold, Mapping):
        if len(classes) > 2:
            raise ValueError(
                f"With more than two classes, give the threshold as {{label: value}}, not {threshold!r}."
            )
        return {1: threshold}
    if len(classes) == 2 and len(threshold) != 1:
        raise ValueError(f"With two classes, give the threshold of one of them, not {threshold!r}.")
    class_indices = encode_labels(list(threshold), classes).tolist()
    return dict(zip(class_indices, threshold.values(), strict=True))
