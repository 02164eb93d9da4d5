"""The generative model p(x) p(y | x) p(x' | x, y) that the samplers of origins invert."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from bayesguard.defences.abacra.reference_table import ReferenceTable
from bayesguard.defences.abacra.summaries import Summary
from bayesguard.simulation.beliefs import ProbabilityFunction
from bayesguard.simulation.priors import Prior
from bayesguard.simulation.simulator import AttackSimulator, LevelPredictor
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import Array, FloatArray, IndexArray


@dataclass(frozen=True, kw_only=True)
class GenerativeModel:
    """The parts of a fitted `ABACRAClassifier` that simulate an observed summary.

    Parameters
    ----------
    prior : Prior
        p(x, y) for clean rows.
    compute_class_probabilities : callable or None
        If given, it replaces the prior's p(y | x).
    class_weights : ndarray of shape (class_count,)
        Row weights that give each class its prevalence.
    simulator : AttackSimulator
        Samples p(x' | x, y).
    component_weights : ndarray of shape (component_count,)
        The probability of each component of the attacker.
    level_predictor : callable
        The defence that levels above 1 target.
    summary : Summary
        s(x').
    reference_table : ReferenceTable
        The draws from this model that `fit` made.
    origin_rows : ndarray of shape (origin_count, column_count)
        The encoded clean rows that `reference_table` refers to.
    classes : ndarray of shape (class_count,)
        The sorted labels.
    """

    prior: Prior
    compute_class_probabilities: ProbabilityFunction | None
    class_weights: FloatArray
    simulator: AttackSimulator
    component_weights: FloatArray
    level_predictor: LevelPredictor
    summary: Summary
    reference_table: ReferenceTable
    origin_rows: FloatArray
    classes: Array

    def compute_log_density(self, X: FloatArray) -> FloatArray:
        """Return log p(x) for each encoded row, before the classes are weighted."""
        return logsumexp(self._compute_log_joint(X), axis=1)

    def simulate_distances(
        self, X: FloatArray, summary_index: int, rng: np.random.Generator
    ) -> tuple[IndexArray, FloatArray]:
        """Draw y and then x' for each encoded row, and return y and the distance from s(x') to `summary_index`.

        The classes are weighted by rejection: a rejected draw has infinite distance.
        """
        log_joint = self._compute_log_joint(X)
        class_indices = (log_joint + rng.gumbel(size=log_joint.shape)).argmax(axis=1)
        X_adv = self.simulator.sample_mixture(
            X, class_indices, self.component_weights, rng, self.level_predictor
        )
        is_retained = rng.random(len(X)) * self.class_weights.max() <= self.class_weights[class_indices]
        distances = self.summary.compute_distances(self.summary.compute_indices(X_adv), summary_index)
        return class_indices, np.where(is_retained, distances, np.inf)

    def _compute_log_joint(self, X: FloatArray) -> FloatArray:
        log_joint = self.prior.compute_log_joint(X)
        if self.compute_class_probabilities is None:
            return log_joint
        class_probabilities = np.maximum(self.compute_class_probabilities(X), MIN_POSITIVE_VALUE)
        return logsumexp(log_joint, axis=1, keepdims=True) + np.log(class_probabilities)
