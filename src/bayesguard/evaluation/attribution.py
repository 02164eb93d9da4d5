"""Attribution of a differentiable model's confidence and uncertainty to its inputs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from bayesguard.evaluation.summary import FeatureShare, GradientAttribution
from bayesguard.models.extraction import extract_network
from bayesguard.models.target_model import TargetModel
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import FloatArray, Rows

MAX_RANKED_FEATURES = 8


def attribute_gradients(
    target_model: TargetModel, X: Rows, column_names: Sequence[Hashable]
) -> GradientAttribution | None:
    """Rank the inputs of the model's last step by their share in the gradients of confidence and uncertainty.

    Return None if a preprocessing step does not name its outputs.

    Parameters
    ----------
    target_model : TargetModel
        A model from which a network with an uncertainty measure can be extracted.
    X : table
        The user's rows, over which the shares are averaged.
    column_names : sequence
        Names of the columns of `X`.
    """
    network = extract_network(target_model.core)
    assert network is not None
    confidence_gradients, uncertainty_gradients = network.compute_input_gradients(target_model.transform(X))
    feature_names = _get_feature_names(target_model, column_names)
    if feature_names is None:
        return None
    confidence_directions = _normalise_rows(confidence_gradients)
    uncertainty_directions = _normalise_rows(uncertainty_gradients)
    cosines = (confidence_directions * uncertainty_directions).sum(axis=1)
    return {
        "alignment": float(np.abs(cosines).mean()),
        "confidence": _rank_features(confidence_directions, feature_names),
        "uncertainty": _rank_features(uncertainty_directions, feature_names),
    }


def _get_feature_names(
    target_model: TargetModel, column_names: Sequence[Hashable]
) -> Sequence[Hashable] | None:
    """Return the names of the columns after preprocessing, or None if a step does not provide them."""
    names = column_names
    try:
        for step in target_model.steps:
            input_names = getattr(step, "feature_names_in_", list(map(str, names)))
            names = step.get_feature_names_out(input_names).tolist()
    except (AttributeError, ValueError):
        return None
    return names


def _normalise_rows(gradients: FloatArray) -> FloatArray:
    """Flatten each row's gradient, and scale it to unit L2 norm."""
    flat_gradients = gradients.reshape(len(gradients), -1)
    return flat_gradients / np.maximum(
        np.linalg.norm(flat_gradients, axis=1, keepdims=True), MIN_POSITIVE_VALUE
    )


def _rank_features(directions: FloatArray, feature_names: Sequence[Hashable]) -> list[FeatureShare]:
    """Return the features with the largest mean square in these unit vectors."""
    shares = np.square(directions).mean(axis=0)
    top_indices = np.argsort(-shares)[:MAX_RANKED_FEATURES]
    return [{"name": str(feature_names[j]), "share": float(shares[j])} for j in top_indices]
