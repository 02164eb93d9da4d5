"""Makes a pipeline's category encoders independent of the rows that a clone is fitted on."""

from __future__ import annotations

from collections.abc import Iterator

from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

from bayesguard.models.fitting import clone_with_seed, fit_estimator, get_final_step
from bayesguard.utils.typing import Array, Rows


def pin_encoder_categories(
    estimator: BaseEstimator | None, X: Rows, y: Array, seed: int
) -> BaseEstimator | None:
    """Return a clone whose strict encoders list the categories of all of `X`, or `estimator` if it has none.

    An encoder is strict if it learns its categories and raises an error on any other. Fitted on a fold, on a
    subsample or on rows with a constant column, it would reject rows that the user trained on.

    Parameters
    ----------
    estimator : classifier or None
        It is not modified. An encoder is left as it is if it is inside a meta-estimator such as a grid search,
        or follows a step whose output values depend on the training rows.
    X, y : rows and labels
        All training data.
    seed : int
        For any random preprocessing step.
    """
    if not isinstance(estimator, Pipeline) or not any(
        map(_is_strict_encoder, estimator.get_params().values())
    ):
        return estimator
    parameter_prefix, _ = get_final_step(estimator)
    preprocessing = clone_with_seed(estimator, seed)
    preprocessing.set_params(**{parameter_prefix.removesuffix("__"): DummyClassifier()})
    fit_estimator(preprocessing, X, y)
    categories = {
        f"{prefix}categories": encoder.categories_ for prefix, encoder in _find_encoders(preprocessing, "")
    }
    return clone(estimator).set_params(**categories)


def _find_encoders(step: object, parameter_prefix: str) -> Iterator[tuple[str, BaseEstimator]]:
    """Yield the parameter prefix and the fitted instance of each strict encoder that receives the input's values."""
    children = []
    if isinstance(step, Pipeline):
        for name, child in step.steps:
            children.append((name, child))
            if not _preserves_values(child):
                break
    elif isinstance(step, ColumnTransformer):
        children = list(step.named_transformers_.items())
    elif isinstance(step, FeatureUnion):
        children = step.transformer_list
    elif _is_strict_encoder(step) and hasattr(
        step, "categories_"
    ):  # one that selects no column is not fitted
        yield parameter_prefix, step
    for name, child in children:
        yield from _find_encoders(child, f"{parameter_prefix}{name}__")


def _is_strict_encoder(step: object) -> bool:
    if not isinstance(step, OneHotEncoder | OrdinalEncoder):
        return False
    return step.handle_unknown == "error" and isinstance(step.categories, str)


def _preserves_values(step: object) -> bool:
    """Return whether `step`, fitted on a subset of the rows, outputs only values that it outputs for all rows."""
    if isinstance(step, SimpleImputer):
        return step.strategy in ("constant", "most_frequent") and not step.add_indicator
    return step is None or isinstance(step, str | FunctionTransformer)
