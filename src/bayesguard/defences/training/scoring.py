"""The utility of a model's held-out scores, and the threshold that maximises it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import binom

from bayesguard.data.labels import get_malicious_mask
from bayesguard.defences.training.task import TrainingTask
from bayesguard.threat.utility import compute_flagged_margins, compute_score_offset
from bayesguard.utils.typing import FloatArray, IndexArray

RATE_CONFIDENCE = 0.8  # that the true false-positive rate is below the target
WRONG_MALICIOUS_CLASS_UTILITY = 0.9  # for recall, a flagged row counts almost fully under any malicious label
MIN_STANDARD_ERRORS = 1.5  # for a gain in utility to count as significant
THRESHOLD_QUANTILE_COUNT = 401
MAX_BANDWIDTH_MARGIN = 20  # margins are clipped to this size when the bandwidth is estimated


class ValidationScores(NamedTuple):
    """A model's class scores on held-out rows.

    Parameters
    ----------
    row_indices : ndarray of shape (row_count,)
        The held-out rows of the task.
    clean, attacked : ndarray of shape (row_count, class_count)
        Scores without attack and under the worst attack found. They are equal for benign rows.
    """

    row_indices: IndexArray
    clean: FloatArray
    attacked: FloatArray

    @classmethod
    def concatenate_folds(cls, fold_scores: Sequence[ValidationScores]) -> ValidationScores:
        return cls(*(np.concatenate(arrays) for arrays in zip(*fold_scores, strict=True)))


def select_score_offset(task: TrainingTask, scores: ValidationScores) -> float:
    """Return the threshold, as an offset to the scores of `task.flagged_mask`.

    It meets `task.false_positive_rate` if that is set and `scores` has benign rows. Otherwise it maximises
    the utility.
    """
    if not task.flagged_mask.any():
        return 0.0
    is_benign = ~task.is_malicious[scores.row_indices]
    if task.false_positive_rate is None or not is_benign.any():
        return _select_offset_by_utility(task, scores)
    weights = task.population_weights[scores.row_indices[is_benign]]
    benign_count = count_effective_rows(weights)
    max_false_positives = max(binom.ppf(1 - RATE_CONFIDENCE, benign_count, task.false_positive_rate) - 1, 0)
    benign_margins = compute_flagged_margins(scores.clean[is_benign], task.flagged_mask)
    return compute_score_offset(benign_margins, max_false_positives / benign_count, weights)


def compute_mean_utility(task: TrainingTask, scores: ValidationScores) -> float:
    """Return the mean utility per held-out row at the selected threshold."""
    return float(_compute_utilities_at_threshold(task, scores).sum() / len(scores.row_indices))


def is_significantly_better(task: TrainingTask, scores: ValidationScores, baseline: ValidationScores) -> bool:
    """Return whether the utility of `scores` exceeds that of `baseline`, on the same rows, by more than chance."""
    gains = _compute_utilities_at_threshold(task, scores) - _compute_utilities_at_threshold(task, baseline)
    return _is_significant_gain(gains)


def count_effective_rows(weights: FloatArray) -> int:
    """Return Kish's effective sample size."""
    return round(weights.sum() ** 2 / (weights**2).sum())


def _select_offset_by_utility(task: TrainingTask, scores: ValidationScores) -> float:
    """Return the offset of highest smoothed utility, or 0 if its gain is not significant."""
    flagged_mask = task.flagged_mask
    margins = compute_flagged_margins(np.vstack([scores.clean, scores.attacked]), flagged_mask)
    # Each row counts as a sigmoid instead of a step, so that the threshold does not overfit a few rows.
    clipped_margins = np.clip(margins, -MAX_BANDWIDTH_MARGIN, MAX_BANDWIDTH_MARGIN)
    upper_quartile, lower_quartile = np.quantile(clipped_margins, [0.75, 0.25])
    bandwidth = max((upper_quartile - lower_quartile) * len(scores.row_indices) ** -0.4 / 2, 1e-6)
    quantiles = np.unique(np.quantile(margins, np.linspace(0, 1, THRESHOLD_QUANTILE_COUNT)))
    midpoints = (quantiles[1:] + quantiles[:-1]) / 2
    offsets = -np.concatenate([[0, quantiles[0] - 1, quantiles[-1] + 1], midpoints])

    utilities_if_flagged = _compute_utilities(task, scores, np.where(flagged_mask, 0, -np.inf))
    utilities_if_accepted = _compute_utilities(task, scores, np.where(flagged_mask, -np.inf, 0))
    flagging_gains = utilities_if_flagged - utilities_if_accepted
    smoothed_gains = [expit((margins + offset) / bandwidth) @ flagging_gains for offset in offsets]
    best_offset = offsets[np.argmax(smoothed_gains)]
    utilities_with_offset = _compute_utilities(task, scores, best_offset * flagged_mask)
    utilities_without_offset = _compute_utilities(task, scores, np.zeros(len(flagged_mask)))
    return (
        float(best_offset) if _is_significant_gain(utilities_with_offset - utilities_without_offset) else 0.0
    )


def _compute_utilities_at_threshold(task: TrainingTask, scores: ValidationScores) -> FloatArray:
    return _compute_utilities(task, scores, select_score_offset(task, scores) * task.flagged_mask)


def _compute_utilities(task: TrainingTask, scores: ValidationScores, class_offsets: FloatArray) -> FloatArray:
    """Return the weighted utility of the prediction for each clean row, followed by each attacked row."""
    true_classes = np.tile(task.class_indices[scores.row_indices], 2)
    predicted_classes = (np.vstack([scores.clean, scores.attacked]) + class_offsets).argmax(axis=1)
    scenario_weights = np.repeat([1 - task.attack_rate, task.attack_rate], len(scores.row_indices))
    row_weights = np.tile(task.population_weights[scores.row_indices], 2)
    if not task.maximises_recall:
        return task.utility_matrix[true_classes, predicted_classes] * row_weights * scenario_weights
    row_weights = row_weights * get_malicious_mask(task.success_matrix)[true_classes]
    is_detected = ~task.success_matrix[true_classes, predicted_classes]
    utilities = np.where(predicted_classes == true_classes, 1, WRONG_MALICIOUS_CLASS_UTILITY * is_detected)
    return utilities * row_weights / (row_weights.mean() or 1) * scenario_weights


def _is_significant_gain(gains: FloatArray) -> bool:
    """Test a difference of two results of `_compute_utilities`, pairing each clean row with its attacked row."""
    row_gains = gains.reshape(2, -1).sum(axis=0)
    return bool(row_gains.mean() > MIN_STANDARD_ERRORS * row_gains.std() / np.sqrt(len(row_gains)))
