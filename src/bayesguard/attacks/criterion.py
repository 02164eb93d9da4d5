"""What counts as a successful evasion, and the margin that measures progress toward one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from bayesguard.attacks.gate import ConfidenceGate
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.utility import compute_flagged_margins
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray, Rows

MAX_FINITE_SCORE = 1e300  # replaces infinite scores, so that their difference is defined


class Criterion(Protocol):
    """Decides whether an edited row is a successful evasion."""

    @property
    def success_matrix(self) -> BoolArray:
        """Entry `[y, c]` is whether the attacker succeeds if a row of class `y` is predicted as class `c`."""

    def compute_success_mask(
        self, model: TargetModel, get_originals: Callable[[], Rows], X_adv: Rows, class_indices: IndexArray
    ) -> BoolArray:
        """Return whether each edited row evades `model`, according to the model's own predictions.

        Parameters
        ----------
        model : TargetModel
        get_originals : callable
            Returns the unmodified rows. Decoding them is slow, and most criteria do not need them.
        X_adv : rows
            The edited rows, in the user's format.
        class_indices : ndarray of shape (row_count,)
            Each row's index into `success_matrix`.
        """

    def compute_margins(self, scores: FloatArray, class_indices: IndexArray) -> FloatArray:
        """Return the margin of each row, which searches maximise. A positive one is necessary for success.

        Parameters
        ----------
        scores : ndarray of shape (row_count, class_count)
            The output of `TargetModel.compute_scores`.
        class_indices : ndarray of shape (row_count,)
            Each row's index into `success_matrix`.
        """

    def restrict_to_targets(
        self, class_indices: IndexArray, target_indices: IndexArray
    ) -> tuple[Criterion, IndexArray]:
        """Return a criterion under which only each row's target class is a success, and new class indices.

        Each distinct pair of a true class and a target becomes one row of the new `success_matrix`.

        Parameters
        ----------
        class_indices, target_indices : ndarray of shape (row_count,)
            The true class of each row, and the class that the model must predict for it.
        """


@dataclass(frozen=True)
class MisclassificationCriterion:
    """An evasion succeeds if `success_matrix` marks the predicted class."""

    success_matrix: BoolArray

    def compute_success_mask(
        self, model: TargetModel, get_originals: Callable[[], Rows], X_adv: Rows, class_indices: IndexArray
    ) -> BoolArray:
        with wrap_prediction_errors():
            return self.success_matrix[class_indices, model.predict_class_indices(X_adv)]

    def compute_margins(self, scores: FloatArray, class_indices: IndexArray) -> FloatArray:
        return compute_evasion_margins(scores, self.success_matrix[class_indices])

    def restrict_to_targets(
        self, class_indices: IndexArray, target_indices: IndexArray
    ) -> tuple[Self, IndexArray]:
        pairs, pair_indices = np.unique([class_indices, target_indices], axis=1, return_inverse=True)
        pair_classes, pair_targets = pairs
        is_target = np.arange(len(self.success_matrix)) == pair_targets[:, None]
        success_matrix = self.success_matrix[pair_classes] & is_target
        return replace(self, success_matrix=success_matrix), pair_indices.ravel()


@dataclass(frozen=True)
class ConfidenceCriterion(MisclassificationCriterion):
    """An evasion succeeds if it is misclassified with a confidence and an uncertainty that `gate` accepts."""

    gate: ConfidenceGate

    def compute_success_mask(
        self, model: TargetModel, get_originals: Callable[[], Rows], X_adv: Rows, class_indices: IndexArray
    ) -> BoolArray:
        is_success = super().compute_success_mask(model, get_originals, X_adv, class_indices)
        probabilities = model.compute_probabilities(X_adv) * self.success_matrix[class_indices]
        is_success &= probabilities.max(axis=1) > self.gate.confidence
        if self.gate.max_uncertainty is not None:
            uncertainty = self.gate.compute_uncertainty(X_adv)
            is_success &= uncertainty <= self.gate.compute_uncertainty_limits(get_originals())
        return is_success


def compute_evasion_margins(scores: FloatArray, success_mask: BoolArray) -> FloatArray:
    """Return the highest score of a successful class minus the highest other score, per row.

    The margin is positive exactly if `argmax` selects a successful class, also for ties and non-finite scores.

    Parameters
    ----------
    scores : ndarray of shape (row_count, class_count)
    success_mask : ndarray of shape (row_count, class_count)
        The predicted classes that count as an evasion of each row.
    """
    scores = np.nan_to_num(scores, nan=-MAX_FINITE_SCORE, posinf=MAX_FINITE_SCORE, neginf=-MAX_FINITE_SCORE)
    margins = compute_flagged_margins(scores, success_mask)
    is_argmax_successful = success_mask[np.arange(len(success_mask)), scores.argmax(axis=1)]
    return np.where((margins == 0) & is_argmax_successful, MIN_POSITIVE_VALUE, margins)


@contextmanager
def wrap_prediction_errors(known_reason: str | None = None) -> Iterator[None]:
    """Re-raise a model's error on edited rows as a `ValueError` that says how to exclude those edits.

    Parameters
    ----------
    known_reason : str, default=None
        Replaces the model's own message, if the step and the column that cause the error are known.
    """
    try:
        yield
    except (ValueError, IndexError) as error:
        reason = known_reason or str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"The model rejects a row that the threat allows: {reason}. "
            "Narrow the threat with bounds, values or missing, or pass reference data."
        ) from error
