"""Entry points that return a model's exact representation, checked against the model, or its differentiable form."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator

from bayesguard.models.adapters.base import AdaptedClassifier, Representation
from bayesguard.models.adapters.registry import get_adapter
from bayesguard.models.adapters.sklearn.linear import extract_polynomial, is_polynomial_model
from bayesguard.models.adapters.sklearn.text import extract_linear_text_model
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.representations.agreement import check_agreement, create_probe_rows, create_probe_texts
from bayesguard.models.representations.bag_of_words import BagOfWordsModel
from bayesguard.models.representations.mixed import MixedLinearModel, extract_text_models
from bayesguard.models.representations.piecewise import PiecewiseModel
from bayesguard.models.representations.smooth import SmoothModel
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.mixed.space import MixedRows, MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import FloatArray

if TYPE_CHECKING:
    from bayesguard.models.neural.network import Network


def has_representation(target_model: TargetModel) -> bool:
    """Return whether the type of the core is on the allow-list. Attacks on such models are cheap."""
    return target_model.adapter.has_representation(target_model.core)


def extract_representation(target_model: TargetModel, space: TabularSpace, X: FloatArray) -> Representation:
    """Return the exact representation of a model of tables, with all its thresholds applied.

    Parameters
    ----------
    target_model : TargetModel
        The model to represent.
    space : TabularSpace
        The feasible edits.
    X : ndarray of shape (row_count, column_count)
        Encoded rows. The representation is valid for them and for all their feasible edits.

    Raises
    ------
    UnsupportedModelError
        If a step or an option is not on the allow-list, or the representation disagrees with the model.
    """
    if not has_representation(target_model):
        raise UnsupportedModelError(f"The classifier {_get_core_name(target_model)} is not modelled exactly.")
    try:
        representation = target_model.adapter.extract_representation(target_model, space, X)
        _validate_representation(representation, target_model, space, X)
    except (ValueError, IndexError) as error:  # for example, from an encoder that meets an unknown category
        reason = str(error).partition("\n")[0]
        raise UnsupportedModelError(f"The model rejects a value that the threat allows: {reason}") from error
    if representation.link is not None:
        representation.apply_decision(representation.link.compute_raw_score_decision(target_model))
    elif isinstance(representation, PiecewiseModel):
        representation.weight_votes(target_model.score_offset)
    return representation


def extract_bag_of_words(target_model: TargetModel, space: TextSpace) -> BagOfWordsModel:
    """Return the exact representation of a model of texts, with all its thresholds applied.

    Parameters
    ----------
    target_model : TargetModel
        A model that takes one string for each row.
    space : TextSpace
        The words that may be inserted and deleted.

    Raises
    ------
    UnsupportedModelError
        Unless the model is linear in the counts of single words.
    """
    representation = extract_linear_text_model(target_model)

    texts = create_probe_texts(representation.get_token_map(space).tokens)
    counts, is_separable = representation.count_features(texts, space)
    counts = counts[is_separable]
    check_agreement(
        target_model,
        texts[is_separable].tolist(),
        representation.compute_scores(counts),
        representation.link,
        representation.compute_tolerance(counts, 0),
    )
    representation.apply_decision(representation.link.compute_raw_score_decision(target_model))
    return representation


def extract_mixed_model(target_model: TargetModel, space: MixedSpace, X: MixedRows) -> MixedLinearModel:
    """Return the exact representation of a model of mixed frames, for the encoded rows `X`.

    Raises
    ------
    UnsupportedModelError
        Unless the model is linear, and in each editable text column linear in the counts of single words.
    """
    polynomial = extract_polynomial(target_model.core) if is_polynomial_model(target_model.core) else None
    if polynomial is None or polynomial.quadratic_coefficients.any():
        raise UnsupportedModelError(
            f"With editable texts, the classifier {_get_core_name(target_model)} is not modelled exactly."
        )
    text_models = extract_text_models(target_model, polynomial.linear_coefficients, space)
    table_model = extract_representation(target_model, *space.freeze_texts(space.clear_texts(X)))
    assert isinstance(table_model, SmoothModel)
    return MixedLinearModel.from_terms(
        table_model, text_models, polynomial.linear_coefficients, target_model, space, X
    )


def extract_network(core: BaseEstimator) -> Network | None:
    """Return the core of a `TargetModel` as a differentiable `Network`, or None if it has no such form."""
    return get_adapter(core).extract_network(core)


def _validate_representation(
    representation: Representation, target_model: TargetModel, space: TabularSpace, X: FloatArray
) -> None:
    if not representation.is_finite:
        raise UnsupportedModelError("The model's scores are not finite on all rows that the threat allows.")
    bins = representation.bins if isinstance(representation, PiecewiseModel) else None
    probe_rows = create_probe_rows(space, X, bins)
    check_agreement(
        target_model,
        space.decode_rows(probe_rows),
        representation.compute_scores(probe_rows),
        representation.link,
        representation.compute_tolerance(probe_rows),
    )


def _get_core_name(target_model: TargetModel) -> str:
    core = target_model.core
    model = core.model if type(core) is AdaptedClassifier else core
    return getattr(model, "__name__", type(model).__name__)
