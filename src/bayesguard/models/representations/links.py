"""Link functions: how a model's probabilities, and so its decision, follow from its raw scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, logit, softmax

from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.utils.typing import FloatArray

InverseLink: TypeAlias = Callable[[FloatArray], FloatArray]

ROUNDING_STEPS = 4  # units of machine epsilon that computing a probability may lose
MAX_TOLERANCE = 0.5  # in raw scores; beyond it, rounding decides too many rows for a proof to be useful
MIN_INVERTIBLE_PROBABILITY = 1e-3  # nearer to 0 or 1, a rounded probability no longer identifies its margin


class Decision(NamedTuple):
    """The predicted class has the highest raw score plus offset, unless another is within `tolerance`."""

    offsets: FloatArray
    tolerance: float


@dataclass(frozen=True)
class Link:
    """The map from raw scores, which are those of `decision_function` if there is one, to probabilities.

    Parameters
    ----------
    inverse : callable or None
        For two classes: maps a probability to its raw margin. None if the link is not modelled.
    is_softmax : bool
        For more classes: whether the probabilities are the softmax of the scores.
    scale : float
        Multiplies the raw scores before the link.
    dtype : type
        The float type of the probabilities.
    predicts_from_probabilities : bool
        Whether `predict` compares rounded probabilities. Otherwise it takes the highest raw score.
    tie_tolerance : float
        Without softmax: the largest difference in raw scores between two equal probabilities.
    """

    inverse: InverseLink | None = logit
    is_softmax: bool = True
    scale: float = 1.0
    dtype: type[np.floating] = np.float64
    predicts_from_probabilities: bool = False
    tie_tolerance: float = np.inf

    def compute_raw_score_decision(self, model: DecomposedModel) -> Decision:
        """Return the decision of the whole model, with all its thresholds, in terms of raw scores.

        Raises
        ------
        UnsupportedModelError
            If the decision depends on a link that is not modelled, or mostly on rounding.
        """
        if model.uses_core_predict:
            uses_probabilities = self.predicts_from_probabilities
        else:
            uses_probabilities = model.response_method == "predict_proba"
        if not uses_probabilities:
            return Decision(model.score_offset, 0.0)
        decision = self._locate_binary(model) if len(model.classes) == 2 else self._locate_multiclass(model)
        if decision is None:
            raise UnsupportedModelError(
                f"The link from the scores of {type(model.core).__name__} to its probabilities is not modelled."
            )
        if not decision.tolerance <= MAX_TOLERANCE:
            raise UnsupportedModelError("The decision lies where the model's probabilities round to 0 or 1.")
        return Decision(decision.offsets / self.scale, decision.tolerance / self.scale)

    def matches_scores(
        self, raw_scores: FloatArray, log_probabilities: FloatArray, tolerance: FloatArray
    ) -> bool:
        """Return whether the link maps `raw_scores` to `log_probabilities`, as far as it is modelled.

        Parameters
        ----------
        raw_scores, log_probabilities : ndarray of shape (row_count, class_count)
            From the representation and from the real model.
        tolerance : ndarray of shape (row_count,)
            The allowed error in raw scores.
        """
        scaled_scores = raw_scores * self.scale
        probabilities = softmax(log_probabilities, axis=1)
        tolerance = tolerance * self.scale + 1e4 * float(np.finfo(self.dtype).eps) + 1e-4
        if scaled_scores.shape[1] > 2:
            errors = np.abs(softmax(scaled_scores, axis=1) - probabilities).max(axis=1)
            return not self.is_softmax or bool((errors <= tolerance).all())
        if self.inverse is None:
            return True
        limits = np.array([MIN_INVERTIBLE_PROBABILITY, 1 - MIN_INVERTIBLE_PROBABILITY])
        margins = np.clip(scaled_scores[:, 1] - scaled_scores[:, 0], *self.inverse(limits))
        expected_margins = self.inverse(np.clip(probabilities[:, 1], *limits))
        return bool((np.abs(margins - expected_margins) <= tolerance).all())

    @np.errstate(all="ignore")
    def _locate_binary(self, model: DecomposedModel) -> Decision | None:
        """Return the middle and the half-width of the interval of margins in which rounding decides."""
        if self.inverse is None:
            return None
        signs = np.array([-1, 1])
        log_odds = (
            model.score_offset[0] - model.score_offset[1] + signs * self._compute_threshold_error(model)
        )
        probabilities = expit(log_odds) * (1 + signs * self._relative_error) + signs * self._underflow_limit
        if not 0 < probabilities[0] <= probabilities[1] < 1:
            return Decision(model.score_offset, np.inf)
        min_margin, max_margin = self.inverse(probabilities)
        return Decision(np.array([0, -(min_margin + max_margin) / 2]), (max_margin - min_margin) / 2)

    def _locate_multiclass(self, model: DecomposedModel) -> Decision | None:
        score_offset = model.score_offset
        if not self.is_softmax:
            has_bound = self.tie_tolerance < np.inf and not score_offset.any()
            return Decision(score_offset, self.tie_tolerance) if has_bound else None
        offset_range = float(np.ptp(score_offset))
        underflows = offset_range > -np.log(self._underflow_limit * len(model.classes))
        return Decision(score_offset, np.inf if underflows else self._relative_error * (2 + offset_range))

    def _compute_threshold_error(self, model: DecomposedModel) -> float:
        """Return the error in log-odds. Near 1, a threshold meets probabilities with only absolute precision."""
        threshold_offset = np.zeros(1) if model.threshold_offset is None else model.threshold_offset
        return float(
            self._relative_error * (1 + np.exp(-threshold_offset.min()) + np.ptp(model.score_offset))
        )

    @property
    def _relative_error(self) -> float:
        return ROUNDING_STEPS * float(np.finfo(self.dtype).eps)

    @property
    def _underflow_limit(self) -> float:
        return max(10 * float(np.finfo(self.dtype).tiny), 1e-299)
