"""The scikit-learn estimator that strategies start from, and weighted fits of it."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.validation import has_fit_parameter

from bayesguard.data.rows import take_rows
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.fitting import clone_with_seed, fit_estimator, get_final_step
from bayesguard.models.representations.tokens import prevent_word_splitting
from bayesguard.models.standard import build_standard_model
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import FloatArray, IndexArray, Rows


def build_base_estimator(task: TrainingTask) -> BaseEstimator:
    """Return the user's estimator, or else the standard one for the task's data. Clone it before fitting it."""
    estimator = task.estimator
    if estimator is None:
        estimator = build_standard_model(task.space, seed=task.seed, X=task.X)
    return estimator if isinstance(task.space, TabularSpace) else disable_word_splitting(estimator, task.seed)


def disable_word_splitting(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Return a clone in which one inserted word yields at most one token; no training compensates for more."""
    estimator = clone_with_seed(estimator, seed)
    for step in estimator.get_params().values():
        if isinstance(step, CountVectorizer) and step.analyzer == "word" and not hasattr(step, "vocabulary_"):
            prevent_word_splitting(step)
    return estimator


def fit_weighted_clone(
    task: TrainingTask, estimator: BaseEstimator, X: Rows, class_indices: IndexArray, weights: FloatArray
) -> BaseEstimator:
    """Fit a seeded clone of `estimator` to weighted rows.

    Parameters
    ----------
    task : TrainingTask
        Supplies the labels and the seed.
    estimator : classifier
        If it takes no `sample_weight`, the rows are repeated about twice their weight instead.
    X : Rows
        Decoded rows, which need not be those of `task`.
    class_indices, weights : ndarray of shape (row_count,)
        Each row's index into `task.classes`, and its weight.
    """
    model = clone_with_seed(estimator, task.seed)
    parameter_prefix, classifier = get_final_step(model)
    labels = task.classes[class_indices]
    if np.ptp(weights) == 0:
        return fit_estimator(model, X, labels)
    if has_fit_parameter(classifier, "sample_weight"):
        return fit_estimator(model, X, labels, **{f"{parameter_prefix}sample_weight": weights})
    # Systematic resampling, with one more row of each class so that none disappears.
    repeat_counts = np.diff(np.floor(np.cumsum(np.append(0.5, 2 * weights)))).astype(int)
    repeat_counts[np.unique(class_indices, return_index=True)[1]] += 1
    row_indices = np.repeat(np.arange(len(class_indices)), repeat_counts)
    return fit_estimator(model, take_rows(X, row_indices), labels[row_indices])
