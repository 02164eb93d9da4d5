"""The defender's utility of each prediction, class prevalence, and decision thresholds."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from bayesguard.data.labels import encode_labels
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.settings import check_number
from bayesguard.utils.typing import Array, BoolArray, FloatArray, IndexArray

RARE_PREVALENCE = 0.15  # below this malicious fraction, accuracy mostly measures the benign class
DEFAULT_FALSE_POSITIVE_RATE = 0.01
ROUNDING_TOLERANCE = 1e-9  # of the weight of the benign rows that may be flagged
CUTOFF_CLEARANCE = 1e-6  # keeps the benign row at the cutoff below the threshold after rounding


def build_utility_matrix(utility: ArrayLike | None, classes: Array) -> FloatArray:
    """Validate the user's `utility`, and return it as a matrix.

    Parameters
    ----------
    utility : array-like of shape (class_count, class_count), "accuracy" or None
        Indexed by true class, then by predicted class. "accuracy" and None give the identity matrix.
    classes : ndarray of shape (class_count,)
        The model's classes.
    """
    class_count = len(classes)
    expected = f"{class_count} x {class_count} numbers"
    if isinstance(utility, str) and utility != "accuracy":
        raise ValueError(f"utility must be 'accuracy' or {expected}, not {utility!r}.")
    if utility is None or isinstance(utility, str):
        return np.eye(class_count)
    matrix = np.asarray(utility, dtype=float)
    if matrix.shape != (class_count, class_count) or not np.isfinite(matrix).all():
        raise ValueError(f"utility must be {expected}: a row for each true class of {classes.tolist()}.")
    rewards_error = np.diag(matrix) < matrix.max(axis=1)
    if rewards_error.any():
        label = classes.tolist()[rewards_error.argmax()]
        raise ValueError(
            f"utility rewards a wrong prediction on class {label!r} above the correct one; "
            "write costs as negative numbers."
        )
    return matrix


def compute_class_weights(
    prevalence: float | Mapping[Hashable, float] | None,
    class_indices: IndexArray,
    classes: Array,
    malicious_mask: BoolArray,
    sample_weight: FloatArray | None = None,
) -> FloatArray:
    """Return the row weight of each class that gives the classes their prevalence. The mean over rows is 1.

    Parameters
    ----------
    prevalence : float, mapping of label to float, or None
        Fraction of malicious rows in deployment, or the fraction of each label. None keeps those of the data.
    class_indices : ndarray of shape (row_count,)
        Class of each row.
    classes : ndarray of shape (class_count,)
        The model's classes.
    malicious_mask : ndarray of shape (class_count,)
        Whether each class is malicious.
    sample_weight : ndarray of shape (row_count,), default=None
        Weight of each row.
    """
    class_totals = np.bincount(class_indices, sample_weight, len(classes))
    observed = class_totals / class_totals.sum()
    if prevalence is None:
        return np.ones(len(classes))
    if isinstance(prevalence, Mapping):
        target = np.zeros(len(classes))
        target[encode_labels(list(prevalence), classes)] = list(prevalence.values())
        if (target <= 0).any() or not np.isclose(target.sum(), 1, atol=1e-3):
            raise ValueError(
                f"prevalence needs a positive share for each of {classes.tolist()}, summing to 1, "
                f"not {prevalence!r}."
            )
    else:
        check_number("prevalence", prevalence, positive=True, maximum=1 - 1e-12)
        if malicious_mask.all():
            raise ValueError(
                f"Every class attacks, so prevalence must map each label to its share, not be {prevalence!r}."
            )
        # The proportions within the malicious classes, and within the benign ones, stay as observed.
        group_observed = np.where(
            malicious_mask, observed[malicious_mask].sum(), observed[~malicious_mask].sum()
        )
        group_target = np.where(malicious_mask, prevalence, 1 - prevalence)
        target = group_target * observed / np.maximum(group_observed, MIN_POSITIVE_VALUE)
    return target / np.where(observed > 0, observed, np.inf)


def compute_flagged_margins(scores: FloatArray, flagged_mask: BoolArray) -> FloatArray:
    """Return the highest score of a flagged class minus the highest score of another class, per row.

    Parameters
    ----------
    scores : ndarray of shape (row_count, class_count)
        Score of each class.
    flagged_mask : ndarray of shape (class_count,) or (row_count, class_count)
        The flagged classes, for all rows or for each row.
    """
    if flagged_mask.ndim == 1:  # selecting columns is several times faster than masking cells
        return scores[:, flagged_mask].max(axis=1) - scores[:, ~flagged_mask].max(axis=1)
    highest_flagged = np.where(flagged_mask, scores, -np.inf).max(axis=1)
    return highest_flagged - np.where(flagged_mask, -np.inf, scores).max(axis=1)


def compute_score_offset(
    benign_margins: FloatArray, false_positive_rate: float, weights: FloatArray | None = None
) -> float:
    """Return the largest score offset that satisfies `false_positive_rate`.

    Parameters
    ----------
    benign_margins : ndarray of shape (row_count,)
        The result of `compute_flagged_margins` for benign rows.
    false_positive_rate : float
        Maximum weighted fraction of the margins that may be positive after the offset is added.
    weights : ndarray of shape (row_count,), default=None
        Weight of each row; None weighs all rows equally.
    """
    order = np.argsort(-benign_margins)
    cumulative_weights = np.arange(1, len(order) + 1) if weights is None else np.cumsum(weights[order])
    max_flagged_weight = false_positive_rate * cumulative_weights[-1] + ROUNDING_TOLERANCE
    flagged_count = int(np.searchsorted(cumulative_weights, max_flagged_weight, side="right"))
    cutoff = float(benign_margins[order[min(flagged_count, len(order) - 1)]])
    return -cutoff - CUTOFF_CLEARANCE * (1 + abs(cutoff))
