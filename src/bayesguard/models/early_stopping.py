"""Fitting of estimators whose early stopping needs a validation set."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from bayesguard.data.rows import take_rows
from bayesguard.models.adapters.registry import get_adapter
from bayesguard.utils.indices import rank_within_class
from bayesguard.utils.typing import FloatArray, Rows

VALIDATION_STRIDE = 6  # one row in this many of each class is a validation row


def fit_with_validation_set(
    model: BaseEstimator, X: Rows, y: np.ndarray, sample_weight: FloatArray | None
) -> BaseEstimator:
    """Fit `model` with a stratified part of `X` held out for early stopping, and return it.

    Parameters
    ----------
    model : estimator
        A pipeline does not transform validation rows, so its transformers are fitted here, on all rows.
    X, y : rows and labels
        The training data.
    sample_weight : ndarray of shape (row_count,) or None
        The weights for the final step.
    """
    if isinstance(model, Pipeline):
        if len(model) > 1:
            transformers = model[:-1]
            X = transformers.fit_transform(X, y)
            model.steps = [*transformers.steps, model.steps[-1]]  # a pipeline with `memory` fits clones
        fit_with_validation_set(model[-1], X, y, sample_weight)
        return model

    X = X.tocsr() if hasattr(X, "tocsr") else X
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    class_indices = np.unique(y, return_inverse=True)[1]
    ranks = rank_within_class(class_indices, np.random.default_rng(0).random(len(y)))
    is_validation = ranks % VALIDATION_STRIDE == 1  # rank 0 stays, so that every class is trained on
    training_indices = np.flatnonzero(~is_validation)
    validation_indices = np.flatnonzero(is_validation) if is_validation.any() else training_indices
    validation_parameters = get_adapter(model).build_validation_parameters(
        take_rows(X, validation_indices), y[validation_indices], weights[validation_indices]
    )
    return model.fit(
        take_rows(X, training_indices),
        y[training_indices],
        sample_weight=weights[training_indices],
        **validation_parameters,
    )
