"""The thresholds of a defence that rejects predictions of low confidence or high uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from bayesguard.models.target_model import TargetModel
from bayesguard.utils.typing import FloatArray, Rows

UncertaintyFunction = Callable[[Rows], ArrayLike]


@dataclass
class ConfidenceGate:
    """The confidence and the uncertainty at which a prediction is accepted.

    Parameters
    ----------
    confidence : float
        The probability of the predicted class must exceed this.
    max_uncertainty : float, "original" or None
        The highest accepted uncertainty. `"original"` stands for that of the unmodified row; None for no limit.
    uncertainty : callable or None
        Maps rows in the user's format to one uncertainty each. Required unless `max_uncertainty` is None.
    """

    confidence: float
    max_uncertainty: float | Literal["original"] | None
    uncertainty: UncertaintyFunction | None

    def compute_uncertainty_limits(self, X: Rows) -> FloatArray | float:
        """Return the highest accepted uncertainty for the evasions of the unmodified rows `X`."""
        assert self.max_uncertainty is not None
        return self.compute_uncertainty(X) if self.max_uncertainty == "original" else self.max_uncertainty

    def compute_uncertainty(self, X: Rows) -> FloatArray:
        """Return the uncertainty of each row of `X`."""
        assert self.uncertainty is not None
        return np.asarray(self.uncertainty(X), dtype=float).ravel()


def get_uncertainty_function(target_model: TargetModel) -> Callable[[Rows], FloatArray] | None:
    """Return the model's own uncertainty as a function of the pipeline's input; None if it has none."""
    core = target_model.core
    predict_uncertainty = getattr(core, "predict_uncertainty", None)
    if hasattr(core, "latent_mean_and_variance"):  # scikit-learn's Gaussian process
        binary_models = getattr(core.base_estimator_, "estimators_", [core])

        def predict_uncertainty(X: Rows) -> FloatArray:
            return np.mean([model.latent_mean_and_variance(X)[1] for model in binary_models], axis=0)

    if predict_uncertainty is None:
        return None
    return lambda X: predict_uncertainty(target_model.transform(X))
