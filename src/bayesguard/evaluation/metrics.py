"""Rates with confidence intervals, the metrics of a set of predictions, and the security curve."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesguard.attacks.result import AttackResult
from bayesguard.data.labels import get_malicious_mask
from bayesguard.evaluation.summary import Rate, ScenarioMetrics, SecurityCurve
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

Z_SCORE_95 = 1.959964
ROUNDING_TOLERANCE = 1e-9
MAX_DISCRETE_STEP_COUNT = 40  # up to here, the security curve has a point at every possible cost
CONTINUOUS_POINT_COUNT = 21


def compute_wilson_interval(value: float, row_count: int) -> tuple[float, float]:
    """Return the 95% Wilson confidence interval of a fraction. It always contains `value`.

    Parameters
    ----------
    value : float
        The observed fraction, in [0, 1].
    row_count : int
        Its denominator, at least 1.
    """
    centre = value + Z_SCORE_95**2 / (2 * row_count)
    half_width = Z_SCORE_95 * np.sqrt(value * (1 - value) / row_count + Z_SCORE_95**2 / (4 * row_count**2))
    bounds = np.array([centre - half_width, centre + half_width]) / (1 + Z_SCORE_95**2 / row_count)
    low, high = np.clip(bounds, 0, 1)
    return min(float(low), value), max(float(high), value)


def compute_rate(mask: BoolArray) -> Rate:
    """Return the fraction of true values in a non-empty `mask`, with its confidence interval."""
    value = float(np.mean(mask))
    low, high = compute_wilson_interval(value, len(mask))
    return {"value": value, "low": low, "high": high, "rows": len(mask)}


def compute_optional_rate(mask: BoolArray) -> Rate | None:
    """Return `compute_rate(mask)`, or None if `mask` is empty."""
    return compute_rate(mask) if len(mask) else None


@dataclass
class MetricCalculator:
    """Computes the metrics of predictions for one set of labelled test rows.

    Parameters
    ----------
    class_indices : ndarray of shape (row_count,)
        True class of each row.
    success_matrix : ndarray of shape (class_count, class_count)
        Whether a true class (row) and a predicted class (column) are a successful evasion.
    utility_matrix : ndarray of shape (class_count, class_count)
        The defender's utility, indexed in the same way.
    class_weights : ndarray of shape (class_count,)
        Weight of each class's rows in the expected cost.
    """

    class_indices: IndexArray
    success_matrix: BoolArray
    utility_matrix: FloatArray
    class_weights: FloatArray

    @property
    def malicious_class_mask(self) -> BoolArray:
        """Whether each class is malicious."""
        return get_malicious_mask(self.success_matrix)

    @property
    def malicious_row_mask(self) -> BoolArray:
        """Whether each row is of a malicious class."""
        return self.malicious_class_mask[self.class_indices]

    def compute_success_mask(self, predicted_indices: IndexArray) -> BoolArray:
        """Return whether each row's predicted class is a successful evasion."""
        return self.success_matrix[self.class_indices, predicted_indices]

    def compute_metrics(self, predicted_indices: IndexArray) -> ScenarioMetrics:
        """Return the metrics of one predicted class per row. At least one row must be malicious."""
        is_malicious = self.malicious_row_mask
        is_flagged = self.malicious_class_mask[predicted_indices]
        best_utility = self.utility_matrix[self.class_indices, self.class_indices]
        lost_utility = best_utility - self.utility_matrix[self.class_indices, predicted_indices]
        return {
            "accuracy": compute_rate(predicted_indices == self.class_indices),
            "recall": compute_rate(~self.compute_success_mask(predicted_indices)[is_malicious]),
            "false_positive_rate": compute_optional_rate(is_flagged[~is_malicious]),
            "expected_cost": float(np.average(lost_utility, weights=self.class_weights[self.class_indices])),
        }


def compute_security_curve(
    result: AttackResult, budget: float, cost_quantum: float, *, has_free_edits: bool = False
) -> SecurityCurve:
    """Return the recall at budgets from 0 to `budget`, under the evasions found and as far as it is proved.

    Parameters
    ----------
    result : AttackResult
        An attack with `goal="cheapest"`.
    budget : float
        The budget of that attack.
    cost_quantum : float
        A number that divides every positive cost, or 0 if costs are continuous.
    has_free_edits : bool, default=False
        Whether an edit can cost 0, so that a row needs a proof at budget 0 too.
    """
    step_count = int(budget / cost_quantum + ROUNDING_TOLERANCE) if cost_quantum else 0
    if 0 < step_count <= MAX_DISCRETE_STEP_COUNT:
        budgets = np.arange(step_count + 1) * cost_quantum
    else:
        budgets = np.linspace(0, budget, CONTINUOUS_POINT_COUNT)
    cost_limits = budgets[:, None] * (1 + ROUNDING_TOLERANCE)

    is_malicious = result.status != "untouched"
    status = result.status[is_malicious]
    exceeds_limit = (status != "evaded") | (result.cost[is_malicious] > cost_limits)
    is_caught = (status != "already_wrong") & exceeds_limit
    is_unedited = (cost_limits == 0) & (not has_free_edits)
    is_proved = is_caught & ((result.lower_bound[is_malicious] > cost_limits) | is_unedited)
    return {
        "budget": budgets.tolist(),
        "found": is_caught.mean(axis=1).tolist(),
        "proved": is_proved.mean(axis=1).tolist(),
    }
