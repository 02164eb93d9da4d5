"""The test that decides whether a model may be called protected."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import hypergeom

from bayesguard.defences.training.scoring import ValidationScores, count_effective_rows, select_score_offset
from bayesguard.defences.training.task import TrainingTask
from bayesguard.utils.typing import BoolArray

ProtectionStatus = Literal["protected", "undefended", "flags_nothing", "flags_everything", "evaded"]
STATUS_REASONS = {
    "undefended": "it was trained without a defence",
    "flags_nothing": "it flags no malicious row",
    "flags_everything": "it flags most benign rows",
    "evaded": "under attack it flags malicious rows hardly more often than benign rows",
}
MIN_RECALL_MARGIN = (
    0.1  # of recall under attack over the false-positive rate, which random flagging would equal
)
MAX_FALSE_POSITIVE_RATE = 0.5
SIGNIFICANCE_LEVEL = 0.025


class NotProtectedWarning(UserWarning):
    """`ProtectedClassifier.fit` selected a model that is undefended or is not robust under the threat."""


@dataclass
class DetectionRates:
    """A model's rates on held-out rows, with the effective numbers of rows behind them."""

    clean_recall: float
    attacked_recall: float
    false_positive_rate: float
    malicious_count: int
    benign_count: int

    def is_robust(self, *, require_significance: bool = True) -> bool:
        """Return whether attacked malicious rows are flagged clearly more often than benign rows."""
        if self.attacked_recall - self.false_positive_rate < MIN_RECALL_MARGIN:
            return False
        detected_count = round(self.attacked_recall * self.malicious_count)
        flagged_count = detected_count + round(self.false_positive_rate * self.benign_count)
        row_count = self.malicious_count + self.benign_count
        # Fisher's exact test.
        p_value = hypergeom.sf(detected_count - 1, row_count, flagged_count, self.malicious_count)
        return not require_significance or bool(p_value < SIGNIFICANCE_LEVEL)

    def get_status(
        self, is_defended: bool, target_rate: float | None, *, require_significance: bool = True
    ) -> ProtectionStatus:
        """Return the protection status that these rates support.

        Parameters
        ----------
        is_defended : bool
            Whether the model was trained with a defence.
        target_rate : float or None
            The requested false-positive rate. From 0.5 up, flagging most benign rows is not a failure.
        require_significance : bool, default=True
            Whether recall under attack must also pass Fisher's exact test.
        """
        if self.clean_recall == 0:
            return "flags_nothing"
        if self.false_positive_rate > MAX_FALSE_POSITIVE_RATE > (target_rate or 0):
            return "flags_everything"
        if not self.is_robust(require_significance=require_significance):
            return "evaded"
        return "protected" if is_defended else "undefended"


def measure_detection_rates(task: TrainingTask, scores: ValidationScores) -> DetectionRates:
    """Return the rates on the held-out rows of `scores`, at the threshold that `task` selects.

    If every class is malicious, recall is the mean over classes, and the false-positive rate is replaced by
    the recall of a constant prediction.
    """
    class_offsets = select_score_offset(task, scores) * task.flagged_mask
    clean_predictions = (scores.clean + class_offsets).argmax(axis=1)
    attacked_predictions = (scores.attacked + class_offsets).argmax(axis=1)
    class_indices = task.class_indices[scores.row_indices]
    is_malicious = task.is_malicious[scores.row_indices]
    weights = task.population_weights[scores.row_indices]

    def compute_rate(outcomes: BoolArray, row_mask: BoolArray) -> float:
        return float(np.average(outcomes[row_mask], weights=weights[row_mask])) if row_mask.any() else 0.0

    def count_rows(row_mask: BoolArray) -> int:
        return count_effective_rows(weights[row_mask]) if row_mask.any() else 0

    if task.is_malicious.all():
        weights = weights / np.bincount(class_indices, weights)[class_indices]
        false_positive_rate = 1 / len(task.classes)
        benign_count = len(class_indices)
    else:
        false_positive_rate = compute_rate(task.flagged_mask[clean_predictions], ~is_malicious)
        benign_count = count_rows(~is_malicious)
    return DetectionRates(
        clean_recall=compute_rate(~task.success_matrix[class_indices, clean_predictions], is_malicious),
        attacked_recall=compute_rate(~task.success_matrix[class_indices, attacked_predictions], is_malicious),
        false_positive_rate=false_positive_rate,
        malicious_count=count_rows(is_malicious),
        benign_count=benign_count,
    )
