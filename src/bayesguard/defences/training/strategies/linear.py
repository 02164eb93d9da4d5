"""Logistic regression whose weights are trained on the worst case."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from bayesguard.defences.training.adversary import find_worst_case_rows
from bayesguard.defences.training.descent import minimise_worst_case_loss
from bayesguard.defences.training.estimators import (
    build_base_estimator,
    disable_word_splitting,
    fit_weighted_clone,
)
from bayesguard.defences.training.losses import FeatureMatrix
from bayesguard.defences.training.strategies.base import TrainingStrategy, format_worst_case_name
from bayesguard.defences.training.strategies.word_weights import train_word_weights
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.fitting import get_final_step
from bayesguard.models.representations.bag_of_words import extract_word_counter, is_word_counter
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import FloatArray, IndexArray, Rows

MAX_STEP_COUNT = 200
STEP_SIZE = 0.1  # for a feature of unit scale


class LinearStrategy(TrainingStrategy):
    """Retrains the weights of a base estimator that ends in `LogisticRegression`.

    Parameters
    ----------
    prior_strength : float
        Multiplies the estimator's L2 penalty. For texts, it multiplies the prior on the word weights.
    uses_rate_loss : bool, default=False
        Whether to maximise recall at the task's false-positive rate. This variant supports only tables with
        rare malicious rows: word weights are learned better by the class-balanced cross-entropy.
    requires_text : bool, default=False
        Whether to decline tables.
    """

    def __init__(
        self, prior_strength: float, *, uses_rate_loss: bool = False, requires_text: bool = False
    ) -> None:
        self.name = format_worst_case_name("linear", prior_strength, uses_rate_loss)
        self.prior_strength = prior_strength
        self.uses_rate_loss = uses_rate_loss
        self.requires_text = requires_text

    def supports_task(self, task: TrainingTask) -> bool:
        if isinstance(task.space, MixedSpace):  # each step would need a search for its worst cases
            return False
        estimator = build_base_estimator(task)
        _, classifier = get_final_step(estimator)
        if type(classifier) is not LogisticRegression or not classifier.fit_intercept:
            return False
        if not isinstance(task.space, TextSpace):
            return not self.requires_text and (not self.uses_rate_loss or task.maximises_rare_recall)
        preprocessing_steps = [step for _, step in getattr(estimator, "steps", [])[:-1]]
        return (
            not self.uses_rate_loss and task.space.max_edit_count > 0 and is_word_counter(preprocessing_steps)
        )

    def train_models(self, task: TrainingTask) -> Iterator[BaseEstimator]:
        task = replace(task, uses_rate_loss=self.uses_rate_loss)
        return iter([_train_logistic_regression(task, build_base_estimator(task), self.prior_strength)])


class WordPresenceStrategy(TrainingStrategy):
    """Trains a logistic regression on the presence of words, for texts with a free choice of model."""

    name = "worst case, word presence"

    def supports_task(self, task: TrainingTask) -> bool:
        return task.estimator is None and isinstance(task.space, TextSpace)

    def train_models(self, task: TrainingTask) -> Iterator[BaseEstimator]:
        pipeline = make_pipeline(CountVectorizer(binary=True), LogisticRegression(max_iter=1000))
        return iter([_train_logistic_regression(task, disable_word_splitting(pipeline, task.seed), 1.0)])


def _train_logistic_regression(
    task: TrainingTask, estimator: BaseEstimator, prior_strength: float
) -> BaseEstimator:
    """Fit a clone of `estimator` to the clean rows, then replace the weights of its final step."""
    # A frozen step is shared between clones, and the copy keeps it unmodified.
    model = deepcopy(fit_weighted_clone(task, estimator, task.X, task.class_indices, task.training_weights))
    target_model = TargetModel(model)
    if (
        isinstance(task.space, TextSpace)
        and (bag_of_words := extract_word_counter(target_model.steps)) is not None
    ):
        weights, bias = train_word_weights(task, task.space, bag_of_words, prior_strength)
    else:
        weights, bias = _train_feature_weights(task, target_model, prior_strength)
    _set_coefficients(target_model.core, weights, bias)
    return model


def _train_feature_weights(
    task: TrainingTask, target_model: TargetModel, prior_strength: float
) -> tuple[FloatArray, FloatArray]:
    """Return weights and biases for the output of the preprocessing. The model's own are overwritten meanwhile."""
    classifier = target_model.core
    precision = prior_strength * (2 if len(task.classes) == 2 else 1) / classifier.C

    def compute_features(X: Rows) -> FeatureMatrix:
        table = target_model.transform(X)
        return (
            sparse.csr_matrix(table, dtype=float)
            if sparse.issparse(table)
            else np.asarray(table, dtype=float)
        )

    # Adam needs features that are roughly centred and of similar scale.
    features = compute_features(task.X)
    centre = np.zeros(features.shape[1]) if sparse.issparse(features) else features.mean(axis=0)

    def centre_features(values: FeatureMatrix) -> FeatureMatrix:
        return values - centre if centre.any() else values

    def find_worst_features(weights: FloatArray, bias: FloatArray, row_indices: IndexArray) -> FeatureMatrix:
        _set_coefficients(classifier, weights, bias - centre @ weights)
        return centre_features(compute_features(find_worst_case_rows(task, target_model.model, row_indices)))

    features = centre_features(features)
    scales = np.sqrt(np.asarray(sparse.csr_matrix(features).power(2).mean(axis=0)))[0]
    weights, bias = minimise_worst_case_loss(
        task,
        features,
        find_worst_features,
        lambda weights: precision * weights,
        max_step_count=MAX_STEP_COUNT,
        step_size=STEP_SIZE / np.maximum(scales, 0.1 * np.median(scales) + 1e-12),
    )
    return weights, bias - centre @ weights


def _set_coefficients(classifier: LogisticRegression, weights: FloatArray, bias: FloatArray) -> None:
    """Store one column of weights per class in scikit-learn's layout, where two classes share one row."""
    is_binary = len(bias) == 2
    classifier.coef_ = np.diff(weights).T if is_binary else weights.T.copy()
    classifier.intercept_ = np.diff(bias) if is_binary else bias.copy()
