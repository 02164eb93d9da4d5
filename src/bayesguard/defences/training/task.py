"""`TrainingTask`: the data, threat and objective that every training strategy receives."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.data.labels import get_malicious_mask
from bayesguard.data.rows import take_rows
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.utility import RARE_PREVALENCE
from bayesguard.utils.indices import sample_by_class
from bayesguard.utils.typing import Array, BoolArray, FloatArray, IndexArray, Rows

SMALL_TASK_ROW_COUNT = 400  # fewer rows cannot separate close candidates, so fewer are tried
LARGE_TASK_ROW_COUNT = 10_000  # from here the held-out rows add little to a fit, and each level is slow
MALICIOUS_WEIGHT_PER_RATE = 3  # total malicious weight over total benign weight, per unit of the rate
MAX_MALICIOUS_WEIGHT = 10  # of one malicious row relative to one benign row
ROW_WEIGHT_RANGE = (0.2, 5)  # extreme weights leave too few effective rows; the threshold does the rest


@dataclass(kw_only=True)
class TrainingTask:
    """A training problem under attack.

    Parameters
    ----------
    space : ThreatSpace
        The feasible edits.
    X : Rows
        Clean rows, in the user's container.
    class_indices : ndarray of shape (row_count,)
        The index into `classes` of each row's label.
    classes : ndarray of shape (class_count,)
        The sorted labels.
    success_matrix : ndarray of shape (class_count, class_count)
        Whether predicting the column's class for the row's class is a successful evasion.
    utility_matrix : ndarray of shape (class_count, class_count)
        The defender's utility, indexed in the same way.
    class_weights : ndarray of shape (class_count,)
        Row weights that give each class its prevalence in production.
    attack_rate : float
        Weight of attacked rows relative to clean rows.
    false_positive_rate : float or None
        The target that sets the threshold. Without one, the threshold maximises utility.
    seed : int
        The source of all randomness.
    estimator : classifier or None, default=None
        The model family that the result must keep. None allows any.
    sample_weight : ndarray of shape (row_count,) or None, default=None
        Row weights with mean 1.
    time_ranks : ndarray of shape (row_count,) or None, default=None
        If given, the rows of highest rank are held out.
    uses_rate_loss : bool, default=False
        Whether gradient descent maximises recall at `false_positive_rate` instead of the likelihood.
    """

    space: ThreatSpace
    X: Rows
    class_indices: IndexArray
    classes: Array
    success_matrix: BoolArray
    utility_matrix: FloatArray
    class_weights: FloatArray
    attack_rate: float
    false_positive_rate: float | None
    seed: int
    estimator: BaseEstimator | None = None
    sample_weight: FloatArray | None = None
    time_ranks: IndexArray | None = None
    uses_rate_loss: bool = False

    @property
    def row_count(self) -> int:
        return len(self.class_indices)

    @property
    def tabular_space(self) -> TabularSpace:
        """`space`, for code that supports only tables."""
        if not isinstance(self.space, TabularSpace):
            raise TypeError(f"space must be a TabularSpace, not a {type(self.space).__name__}.")
        return self.space

    @property
    def has_free_text_edits(self) -> bool:
        """Whether the threat has a text edit of cost 0."""
        return 0 in self.space.threat.text_edit_costs.values()

    @property
    def is_malicious(self) -> BoolArray:
        """Whether each row belongs to a malicious class."""
        return get_malicious_mask(self.success_matrix)[self.class_indices]

    @property
    def malicious_count(self) -> int:
        return int(self.is_malicious.sum())

    @property
    def flagged_mask(self) -> BoolArray:
        """The classes whose scores the threshold offsets.

        These are the malicious classes. If all classes are malicious: the second of two, and none of more.
        """
        malicious_mask = get_malicious_mask(self.success_matrix)
        if not malicious_mask.all():
            return malicious_mask
        return np.array([False, True]) if len(malicious_mask) == 2 else ~malicious_mask

    @property
    def population_weights(self) -> FloatArray:
        """Each row's weight in the population that the model will see."""
        return self.class_weights[self.class_indices] * (
            1 if self.sample_weight is None else self.sample_weight
        )

    @property
    def has_rare_malicious_rows(self) -> bool:
        return bool(np.average(self.is_malicious, weights=self.population_weights) < RARE_PREVALENCE)

    @property
    def maximises_recall(self) -> bool:
        """Whether models are compared by recall at `false_positive_rate` instead of by utility."""
        if self.false_positive_rate is None:
            return False
        return np.array_equal(self.utility_matrix, np.eye(len(self.classes)))

    @property
    def maximises_rare_recall(self) -> bool:
        """Whether the objective is recall at a fixed rate, and the malicious rows are rare."""
        return self.maximises_recall and self.has_rare_malicious_rows

    @property
    def training_weights(self) -> FloatArray:
        """Each row's weight in a training loss: the cost of misclassifying it, with mean 1."""
        if self.maximises_rare_recall:
            return self._compute_rate_weights()
        correct_utility = np.diag(self.utility_matrix)
        mean_wrong_utility = (self.utility_matrix.sum(axis=1) - correct_utility) / (len(self.classes) - 1)
        regret = correct_utility - mean_wrong_utility
        weights = (self.class_weights * (regret + 1e-9))[self.class_indices]
        weights = np.clip(weights / weights.mean(), *ROW_WEIGHT_RANGE)
        if self.sample_weight is not None:
            weights = weights * self.sample_weight
        return weights / weights.mean()

    def select_rows(self, row_indices: IndexArray) -> TrainingTask:
        """Return the same task on a subset of the rows, without reweighting."""
        return replace(
            self,
            X=take_rows(self.X, row_indices),
            class_indices=self.class_indices[row_indices],
            sample_weight=None if self.sample_weight is None else self.sample_weight[row_indices],
            time_ranks=None if self.time_ranks is None else self.time_ranks[row_indices],
        )

    def subsample_rows(self, max_row_count: int) -> TrainingTask:
        """Return the task on about `max_row_count` rows, reweighted to the same prevalence.

        Every malicious row is kept, unless they are both common and more than `max_row_count`.
        """
        if self.row_count <= max_row_count:
            return self
        is_common = self.is_malicious.mean() >= RARE_PREVALENCE and self.malicious_count > max_row_count
        keep_all_mask = get_malicious_mask(self.success_matrix) & (not is_common)
        sample = self.select_rows(
            sample_by_class(self.class_indices, max_row_count, keep_all_mask, self.seed)
        )
        prevalence = self._compute_prevalence()
        sample_prevalence = sample._compute_prevalence()
        class_weights = (
            self.class_weights * prevalence / np.where(sample_prevalence > 0, sample_prevalence, 1)
        )
        return replace(sample, class_weights=class_weights)

    def _compute_prevalence(self) -> FloatArray:
        return np.bincount(self.class_indices, self.population_weights, len(self.classes)) / self.row_count

    def _compute_rate_weights(self) -> FloatArray:
        """Upweight the malicious rows, so that the loss is most sensitive near the final threshold."""
        weights = self.population_weights
        is_malicious = self.is_malicious
        odds = weights[is_malicious].sum() / weights[~is_malicious].sum()
        target_odds = min(MALICIOUS_WEIGHT_PER_RATE * (self.false_positive_rate or 0), 1)
        max_factor = MAX_MALICIOUS_WEIGHT * weights[~is_malicious].mean() / weights[is_malicious].mean()
        factor = min(max(1, target_odds / odds), max_factor)
        weights = weights * np.where(is_malicious, factor, 1)
        return weights / weights.mean()
