"""What a fitted model knows about its columns: their categories, and which of them hold text."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from bayesguard.models.adapters.base import CategoriesByColumn
from bayesguard.models.sklearn_internals import get_category_encoder
from bayesguard.models.steps import flatten_steps, list_branches
from bayesguard.models.target_model import TargetModel
from bayesguard.models.text_columns import find_vectorised_columns
from bayesguard.threat.mixed.space import MixedSpace

ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)


def get_known_categories(model: object) -> CategoriesByColumn:
    """Return the categories of each input column, by name, or by index if the model has no column names.

    A numeric column is included only if the model accepts no other value in it. Missing values are omitted,
    except for None, which an encoder distinguishes from NaN.

    Parameters
    ----------
    model : object
        A `TargetModel`, or anything that it accepts without example input.
    """
    target_model = model if isinstance(model, TargetModel) else TargetModel(model)
    if space := _get_mixed_space(target_model):
        schema = space.schema
        return {
            schema.column_names[index]: categories
            for index, categories in schema.categories.items()
            if index not in space.text_indices
        }
    core = target_model.core
    steps = flatten_steps(target_model.steps)
    if not steps and (native_categories := target_model.adapter.get_native_categories(core)):
        return native_categories
    if isinstance(core, HistGradientBoostingClassifier):
        steps += flatten_steps([get_category_encoder(core)])
    if not steps:
        categories: CategoriesByColumn = {}
        for member in _list_ensemble_members(core):
            categories |= get_known_categories(member)
        return categories
    columns = getattr(steps[0], "feature_names_in_", range(getattr(steps[0], "n_features_in_", 0)))
    return dict(_find_encoded_columns(steps, np.array(columns, dtype=object)))


def get_text_columns(model: object) -> list[Hashable]:
    """Return the names or indices of the columns that a vectoriser reads, or that a defence was fitted on as text.

    Parameters
    ----------
    model : object
        A `TargetModel`, or anything that it accepts without example input.
    """
    target_model = model if isinstance(model, TargetModel) else TargetModel(model)
    if space := _get_mixed_space(target_model):
        return [space.schema.column_names[index] for index in space.text_indices]
    if target_model.steps:
        return find_vectorised_columns(target_model.steps)
    return [
        column for member in _list_ensemble_members(target_model.core) for column in get_text_columns(member)
    ]


def cast_native_categories(target_model: TargetModel, X: pd.DataFrame) -> pd.DataFrame:
    """Return `X` with the categorical dtypes that a booster was trained on, which a data file does not keep."""
    return X if target_model.steps else target_model.adapter.cast_categories(target_model.core, X)


def _get_mixed_space(target_model: TargetModel) -> MixedSpace | None:
    """Return the space on which a defence was fitted, if that has text columns."""
    whole_model = target_model.model
    for part in (whole_model, getattr(whole_model, "model", None), target_model.core):
        space = getattr(part, "space_", None)
        if isinstance(space, MixedSpace):
            return space
    return None


def _list_ensemble_members(core: BaseEstimator) -> list[BaseEstimator]:
    """Return the fitted classifiers that receive the same input as `core`."""
    if isinstance(core, CalibratedClassifierCV):
        return [calibrated.estimator for calibrated in core.calibrated_classifiers_]
    return core.estimators_ if isinstance(core, VotingClassifier | StackingClassifier) else []


def _find_encoded_columns(
    steps: list[BaseEstimator], columns: np.ndarray
) -> Iterator[tuple[Hashable, list[Hashable]]]:
    """Yield each column that reaches an encoder through steps that leave it unchanged, with its categories."""
    for step in steps:
        if getattr(step, "n_features_in_", len(columns)) != len(columns):
            return  # an imputer added or dropped columns
        if isinstance(step, ColumnTransformer | FeatureUnion):
            for branch in list_branches(step, len(columns)):
                yield from _find_encoded_columns(branch.steps, columns[branch.column_indices])
        elif isinstance(step, ENCODERS):
            rejects_unknown = getattr(step, "handle_unknown", None) == "error"
            for column, categories in zip(columns, step.categories_, strict=True):
                values = [value for value in categories.tolist() if value is None or not pd.isna(value)]
                if rejects_unknown or any(isinstance(value, str | bool) for value in values):
                    yield column, values
        is_identity = isinstance(step, FunctionTransformer) and step.func is None
        if not (is_identity or isinstance(step, SimpleImputer)):
            return
