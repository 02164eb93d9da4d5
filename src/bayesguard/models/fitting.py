"""Cloning and fitting of the user's estimator, and validation of its training labels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from bayesguard.data.labels import encode_labels, validate_labels
from bayesguard.data.rows import convert_to_array
from bayesguard.data.schema import explain_missing_values
from bayesguard.models.adapters.registry import get_adapter
from bayesguard.models.early_stopping import fit_with_validation_set
from bayesguard.utils.typing import FloatArray, IndexArray, Labels, Rows


class FinalStep(NamedTuple):
    """The classifier at the end of nested pipelines, and the prefix of its parameters, such as "model__"."""

    parameter_prefix: str
    estimator: BaseEstimator


def clone_with_seed(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Return an unfitted copy in which every `random_state` that was None is `seed`."""
    if not hasattr(estimator, "get_params") or isinstance(estimator, type):
        raise ValueError(f"estimator must be a scikit-learn style classifier, not {estimator!r}.")
    model = clone(estimator)
    unset_names = [
        name for name, value in model.get_params().items() if name.endswith("random_state") and value is None
    ]
    return model.set_params(**dict.fromkeys(unset_names, seed))


def fit_estimator(
    model: BaseEstimator, X: Rows, y: np.ndarray, **fit_parameters: FloatArray
) -> BaseEstimator:
    """Fit `model` in place and return it. A validation set is held out if its early stopping needs one.

    Parameters
    ----------
    model : estimator
        A classifier, or a pipeline that ends in one.
    X, y : rows and labels
        The training data.
    **fit_parameters : ndarray of shape (row_count,)
        The `sample_weight` of the final step, under the prefix from `get_final_step`.
    """
    prefix, classifier = get_final_step(model)
    with explain_missing_values(X):
        if get_adapter(classifier).needs_validation_set(classifier):
            return fit_with_validation_set(model, X, y, fit_parameters.get(f"{prefix}sample_weight"))
        return model.fit(X, y, **fit_parameters)


def get_final_step(estimator: BaseEstimator) -> FinalStep:
    """Return the last step of nested pipelines, or `estimator` itself with an empty prefix."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        step_name, estimator = estimator.steps[-1]
        prefix += f"{step_name}__"
    return FinalStep(prefix, estimator)


def is_fitted(model: object) -> bool:
    """Return whether `model` can predict. A native booster or a function always can."""
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    except TypeError:  # not an estimator instance
        return not isinstance(model, type)
    return True


def encode_training_labels(estimator: object, X: Rows, y: Labels | None) -> tuple[np.ndarray, IndexArray]:
    """Return the sorted classes, and the class index of each row.

    Parameters
    ----------
    estimator : object
        Named in the error for a missing `y`, in the words that scikit-learn's estimator checks require.
    X, y : rows and labels
        The training data.
    """
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    labels = validate_labels(column_or_1d(convert_to_array(y), warn=True), X)
    check_classification_targets(labels)
    classes = np.unique(labels)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()}; a classifier needs at least two.")
    return classes, encode_labels(labels, classes)
