"""Trains a `MonotoneTextModel`, and divides the false positives between its two margins."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from bayesguard.data.rows import take_rows
from bayesguard.defences.training.estimators import fit_weighted_clone
from bayesguard.defences.training.folds import Fold, split_into_folds
from bayesguard.defences.training.scoring import ValidationScores, compute_mean_utility, select_score_offset
from bayesguard.defences.training.strategies.base import CrossValidation, TrainingStrategy
from bayesguard.defences.training.strategies.token_vocabulary import build_token_features
from bayesguard.defences.training.strategies.token_weights import WorstCaseBound, train_token_weights
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.monotone_text import (
    MonotoneTextModel,
    NormalisedLinearModel,
    ScoreComponents,
    assign_margins,
)
from bayesguard.models.representations.token_features import RowParts, SpaceWithTexts
from bayesguard.utils.typing import FloatArray, IndexArray

EXTRA_BUDGET = 3  # in edits of cost 1; training beyond the budget spreads the weight over more words
SVM_COST = 1.0
SVM_TOLERANCE = 0.1
# The candidates for the fraction of benign rows that the ordinary margin flags.
ORDINARY_RATES = (0, *np.geomspace(2**-11, 2**-1, 11))


class MonotoneTextStrategy(TrainingStrategy):
    """Trains a `MonotoneTextModel` for texts and mixed frames that have a benign class.

    The user's estimator becomes its ordinary model, but only under text edits of cost 0, against which no
    training protects that estimator alone.
    """

    name = "monotone tokens"
    resists_free_edits = True

    def supports_task(self, task: TrainingTask) -> bool:
        if not isinstance(task.space, SpaceWithTexts) or task.is_malicious.all():
            return False
        return task.estimator is None or task.has_free_text_edits

    def train_models(self, task: TrainingTask) -> Iterator[BaseEstimator]:
        yield self.cross_validate(task, split_into_folds(task)).model

    def cross_validate(self, task: TrainingTask, folds: Sequence[Fold]) -> CrossValidation:
        trainer = _Trainer(task)
        fold_margins = [trainer.score_fold(fold) for fold in folds]
        calibration = _select_calibration(task, fold_margins)
        model = trainer.train_model(np.arange(task.row_count))
        model.intercept_ += calibration.monotone_offset
        model.ordinary_scale_ = calibration.ordinary_scale
        model.ordinary_offset_ = calibration.ordinary_offset
        return CrossValidation(model, [calibration.compute_scores(task, margins) for margins in fold_margins])


class _HeldOutMargins(NamedTuple):
    """The components of held-out rows, and a lower bound on their monotone margins under attack."""

    row_indices: IndexArray
    components: ScoreComponents
    attacked_margins: FloatArray


class _Calibration(NamedTuple):
    monotone_offset: float
    ordinary_scale: float
    ordinary_offset: float

    def compute_scores(self, task: TrainingTask, margins: _HeldOutMargins) -> ValidationScores:
        """Return the class scores, assuming that an attack defeats the ordinary margin."""
        components = margins.components
        clean_margins = np.maximum(
            components.monotone_margins + self.monotone_offset,
            self.ordinary_scale * components.ordinary_margins + self.ordinary_offset,
        )
        is_malicious = task.is_malicious[margins.row_indices]
        attacked_margins = np.where(
            is_malicious, margins.attacked_margins + self.monotone_offset, clean_margins
        )
        return ValidationScores(
            margins.row_indices,
            assign_margins(components.ordinary_scores, clean_margins, task.flagged_mask),
            assign_margins(components.ordinary_scores, attacked_margins, task.flagged_mask),
        )


class _Trainer:
    """Tokenises the rows of a task once, for all its folds.

    The vocabulary comes from all rows, but a model weights only the tokens that are frequent in its own
    training rows.
    """

    def __init__(self, task: TrainingTask) -> None:
        assert isinstance(task.space, SpaceWithTexts)
        self.task = task
        self.space = task.space
        self.X = self.space.encode_rows(task.X)
        rows = RowParts.from_encoded(self.space, self.X)
        self.token_features = build_token_features(task, rows)
        self.features = self.token_features.compute_features(rows)
        self.benign_features = self.features[~task.is_malicious]
        self.budgets = np.array([0, self.space.cost_limit, self.space.cost_limit + EXTRA_BUDGET])
        malicious_rows = RowParts.from_encoded(self.space, self.X[task.is_malicious])
        self.bound = WorstCaseBound.from_rows(
            self.token_features, self.space, malicious_rows, self.budgets[-1]
        )

    def train_model(self, row_indices: IndexArray) -> MonotoneTextModel:
        """Return the model of some rows, before calibration."""
        task = self.task
        row_weights = np.zeros(task.row_count)
        row_weights[row_indices] = task.population_weights[row_indices]
        group_weights = [row_weights[row_mask] for row_mask in (task.is_malicious, ~task.is_malicious)]
        malicious_weights, benign_weights = (
            weights / weights[weights > 0].mean() for weights in group_weights
        )
        model = MonotoneTextModel()
        model.weights_, model.intercept_ = train_token_weights(
            self.bound,
            self.benign_features,
            malicious_weights,
            benign_weights,
            budgets=self.budgets,
            budget_probabilities=np.array([1 - task.attack_rate, task.attack_rate / 2, task.attack_rate / 2]),
            token_feature_count=self.token_features.feature_offsets[-1],
            seed=task.seed,
        )
        model.space_ = self.space
        model.features_ = self.token_features
        model.ordinary_model_ = self._train_ordinary_model(row_indices)
        model.ordinary_scale_ = 1.0
        model.ordinary_offset_ = 0.0
        model.classes_ = task.classes
        model.flagged_mask_ = task.flagged_mask
        return model

    def score_fold(self, fold: Fold) -> _HeldOutMargins:
        model = self.train_model(fold.training_indices)
        row_indices = fold.held_out_indices
        budgets = np.full(self.task.malicious_count, self.space.cost_limit)
        worst_features = self.bound.features - self.bound.find_lost_features(model.weights_, budgets)
        attacked_margins = np.zeros(self.task.row_count)
        attacked_margins[self.task.is_malicious] = worst_features @ model.weights_ + model.intercept_
        components = model.compute_components(self.X[row_indices], self.features[row_indices])
        return _HeldOutMargins(row_indices, components, attacked_margins[row_indices])

    def _train_ordinary_model(self, row_indices: IndexArray) -> NormalisedLinearModel | BaseEstimator:
        task = self.task
        class_indices = task.class_indices[row_indices]
        row_weights = task.training_weights[row_indices]
        if task.estimator is not None:
            X = take_rows(task.X, row_indices)
            return fit_weighted_clone(task, task.estimator, X, class_indices, row_weights)
        return _train_linear_model(self.features[row_indices], class_indices, row_weights, task.seed)


def _train_linear_model(
    features: sparse.csr_matrix, class_indices: IndexArray, row_weights: FloatArray, seed: int
) -> NormalisedLinearModel:
    """Fit a linear support vector machine to the features, weighted by inverse document frequency."""
    text_counts = np.bincount(features.indices, minlength=features.shape[1])
    term_weights = np.where(text_counts > 1, 1 + np.log(len(class_indices) / np.maximum(text_counts, 1)), 0)
    values = sparse.csr_matrix(
        (term_weights[features.indices], features.indices, features.indptr), features.shape
    )
    classifier = LinearSVC(C=SVM_COST, tol=SVM_TOLERANCE, dual=True, random_state=seed)
    classifier.fit(normalize(values, copy=False), class_indices, row_weights)
    coefficients = classifier.coef_.T * term_weights[:, None]
    intercept = classifier.intercept_
    if len(classifier.classes_) == 2:  # the first class scores 0
        coefficients = np.pad(coefficients, ((0, 0), (1, 0)))
        intercept = np.append(0, intercept)
    return NormalisedLinearModel(term_weights, coefficients, intercept)


def _select_calibration(task: TrainingTask, fold_margins: Sequence[_HeldOutMargins]) -> _Calibration:
    """Return the calibration of highest held-out utility. It puts the task's threshold at margin 0."""

    def compute_pooled_scores(calibration: _Calibration) -> ValidationScores:
        fold_scores = [calibration.compute_scores(task, margins) for margins in fold_margins]
        return ValidationScores.concatenate_folds(fold_scores)

    row_indices = np.concatenate([margins.row_indices for margins in fold_margins])
    monotone_margins = np.concatenate([margins.components.monotone_margins for margins in fold_margins])
    ordinary_margins = np.concatenate([margins.components.ordinary_margins for margins in fold_margins])
    is_benign = ~task.is_malicious[row_indices]
    if not is_benign.any():
        return _Calibration(0.0, 1.0, 0.0)
    scale = float((monotone_margins.std() or 1) / (ordinary_margins.std() or 1))
    monotone_offset = select_score_offset(task, compute_pooled_scores(_Calibration(0.0, 0.0, -np.inf)))
    thresholds = np.unique(np.quantile(ordinary_margins[is_benign], np.subtract(1, ORDINARY_RATES)))
    calibrations = [
        _Calibration(monotone_offset, scale, -scale * threshold) for threshold in thresholds[::-1]
    ]
    best = max(
        calibrations, key=lambda calibration: compute_mean_utility(task, compute_pooled_scores(calibration))
    )
    offset = select_score_offset(task, compute_pooled_scores(best))
    return _Calibration(best.monotone_offset + offset, scale, float(best.ordinary_offset + offset))
