"""Minibatch gradients of the losses for `minimise_worst_case_loss`.

Both weight a malicious row as (1 - attack_rate) * loss(x) + attack_rate * max over x' of loss(x').
A gradient has one row per feature, followed by one for the bias.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import softmax

from bayesguard.defences.training.task import TrainingTask
from bayesguard.threat.utility import compute_flagged_margins, compute_score_offset
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

FeatureMatrix: TypeAlias = FloatArray | sparse.csr_matrix
# (weights, bias, row_indices) -> the features of those rows' worst cases.
WorstCaseOracle: TypeAlias = Callable[[FloatArray, FloatArray, IndexArray], FeatureMatrix]

BATCH_SIZE = 512
MALICIOUS_BATCH_SIZE = 256
MAX_BENIGN_BATCH_SIZE = 3_000
MAX_BATCH_CELLS = 200_000
MIN_FALSE_POSITIVES = 10  # in a batch; with fewer, the threshold's gradient is mostly noise
BOUNDING_EXPONENT = 0.5  # q of the generalised cross-entropy (1 - p^q) / q


class CrossEntropyLoss:
    """Weighted cross-entropy. A maximum of convex functions is convex, so it has one optimum."""

    def __init__(
        self,
        task: TrainingTask,
        features: FeatureMatrix,
        find_worst_features: WorstCaseOracle,
        step_count: int,
    ) -> None:
        self.task = task
        self.features = features
        self.find_worst_features = find_worst_features
        self.row_count = task.row_count
        self.is_malicious = task.is_malicious
        # Rare classes are oversampled and downweighted, so that every batch contains some.
        probabilities = (np.bincount(task.class_indices) + 1.0)[task.class_indices] ** -0.5
        probabilities /= probabilities.sum()
        if self.row_count > BATCH_SIZE:
            rng = np.random.default_rng(task.seed)
            self.batches = rng.choice(self.row_count, (step_count, BATCH_SIZE), p=probabilities)
            self.row_weights = task.training_weights / (self.row_count * probabilities * BATCH_SIZE)
        else:
            self.batches = np.tile(np.arange(self.row_count), (step_count, 1))
            self.row_weights = task.training_weights / self.row_count

    def compute_gradient(self, weights: FloatArray, bias: FloatArray, step: int) -> FloatArray:
        """Return the gradient on the batch of `step`, which counts from 1."""

        def compute_term(
            features: FeatureMatrix, row_indices: IndexArray, factors: float | FloatArray
        ) -> FloatArray:
            targets = np.eye(len(bias))[self.task.class_indices[row_indices]]
            errors = softmax(features @ weights + bias, axis=1) - targets
            return _backpropagate_errors(
                features, errors * (self.row_weights[row_indices] * factors)[:, None]
            )

        batch = self.batches[step - 1]
        attack_rate = self.task.attack_rate
        gradient = compute_term(self.features[batch], batch, 1 - attack_rate * self.is_malicious[batch])
        malicious_batch = batch[self.is_malicious[batch]]
        if len(malicious_batch):
            worst_features = self.find_worst_features(weights, bias, malicious_batch)
            gradient += compute_term(worst_features, malicious_batch, attack_rate)
        return gradient

    def calibrate_bias(self, weights: FloatArray, bias: FloatArray) -> FloatArray:
        """Return `bias` unchanged, since this loss determines it."""
        return bias


class RateLoss:
    """A smooth miss rate at the threshold that flags `false_positive_rate` of the benign rows.

    The threshold is a quantile of the benign scores, so the gradient passes through it to the benign rows
    near it. The loss of a row is bounded: rows that no model can detect under attack would otherwise
    dominate. Training starts from the convex, unbounded loss.
    """

    def __init__(
        self,
        task: TrainingTask,
        features: FeatureMatrix,
        find_worst_features: WorstCaseOracle,
        step_count: int,
    ) -> None:
        self.task = task
        self.features = features
        self.find_worst_features = find_worst_features
        self.step_count = step_count
        self.rng = np.random.default_rng(task.seed)
        self.malicious_indices = np.flatnonzero(task.is_malicious)
        self.benign_indices = np.flatnonzero(~task.is_malicious)
        self.row_count = len(self.malicious_indices)
        self.row_weights = task.population_weights
        max_batch_size = MAX_BATCH_CELLS * task.row_count // max(features.size, 1)
        self.benign_batch_size = int(np.clip(max_batch_size, BATCH_SIZE, MAX_BENIGN_BATCH_SIZE))

    def compute_gradient(self, weights: FloatArray, bias: FloatArray, step: int) -> FloatArray:
        """Return the gradient on a new random batch. The loss is fully bounded from half of `step_count`."""
        task = self.task
        flagged_mask = task.flagged_mask
        benign_batch = self._draw_batch(self.benign_indices, self.benign_batch_size)
        malicious_batch = self._draw_batch(self.malicious_indices, MALICIOUS_BATCH_SIZE)
        benign_features = self.features[benign_batch]
        bias = self._shift_bias(benign_features @ weights, bias, benign_batch)
        exponent = BOUNDING_EXPONENT * min(1, 2 * step / self.step_count)

        def compute_term(
            features: FeatureMatrix, row_indices: IndexArray, correct_mask: BoolArray
        ) -> FloatArray:
            probabilities = softmax(features @ weights + bias, axis=1)
            factors = probabilities[:, correct_mask].sum(axis=1) ** exponent * self.row_weights[row_indices]
            errors = probabilities - np.eye(len(bias))[task.class_indices[row_indices]]
            return _backpropagate_errors(features, errors * factors[:, None])

        worst_features = self.find_worst_features(weights, bias, malicious_batch)
        gradient = np.zeros((len(weights) + 1, len(bias)))
        gradient += (1 - task.attack_rate) * compute_term(
            self.features[malicious_batch], malicious_batch, flagged_mask
        )
        gradient += task.attack_rate * compute_term(worst_features, malicious_batch, flagged_mask)
        benign_gradient = compute_term(benign_features, benign_batch, ~flagged_mask)
        # Shifting all scores together leaves the loss unchanged, which determines the weight of the benign rows.
        multiplier = -gradient[-1, flagged_mask].sum() / max(benign_gradient[-1, flagged_mask].sum(), 1e-12)
        return (gradient + multiplier * benign_gradient) / self.row_weights[malicious_batch].sum()

    def calibrate_bias(self, weights: FloatArray, bias: FloatArray) -> FloatArray:
        """Put the threshold at score 0, so that the scores of models from different folds can be pooled."""
        return self._shift_bias(self.features[self.benign_indices] @ weights, bias, self.benign_indices)

    def _draw_batch(self, row_indices: IndexArray, batch_size: int) -> IndexArray:
        if len(row_indices) <= batch_size:
            return row_indices
        return row_indices[self.rng.integers(len(row_indices), size=batch_size)]

    def _shift_bias(self, benign_scores: FloatArray, bias: FloatArray, row_indices: IndexArray) -> FloatArray:
        """Return the bias at which the target fraction of these benign rows is flagged."""
        flagged_mask = self.task.flagged_mask
        rate = max(self.task.false_positive_rate or 0, min(MIN_FALSE_POSITIVES / len(row_indices), 0.1))
        margins = compute_flagged_margins(benign_scores + bias, flagged_mask)
        return bias + flagged_mask * compute_score_offset(margins, rate, self.row_weights[row_indices])


def _backpropagate_errors(features: FeatureMatrix, errors: FloatArray) -> FloatArray:
    """Convert the gradient with respect to the scores into that of the weights and the bias."""
    return np.vstack([features.T @ errors, errors.sum(axis=0)])
