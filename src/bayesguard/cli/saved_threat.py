"""The threat and the training ranges in a saved defence, for an audit without --threat or --reference."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from bayesguard.cli.training_statistics import TrainingStatistics, extract_training_statistics
from bayesguard.models.deployed import Deployed
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.norms import NORMS
from bayesguard.threat.spec import Change, Threat
from bayesguard.threat.tabular.relations import Relation
from bayesguard.threat.tabular.resolve import create_schema, resolve_changes
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.settings import get_non_default_fields
from bayesguard.utils.typing import Rows

SCALER_TYPES = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)
WRAPPED_MODEL_ATTRIBUTES = ("best_estimator_", "estimator_", "estimator")
# The settings of a threat that mean the same before and after any transformer, and before and after a scaler.
TRANSFORM_INVARIANT_SETTINGS = {"budget", "malicious"}
SCALE_INVARIANT_SETTINGS = TRANSFORM_INVARIANT_SETTINGS | {
    "mutable",
    "frozen",
    "cost",
    "direction",
    "missing",
}


@dataclass
class SavedDefence:
    """A fitted defence inside a loaded model.

    Attributes
    ----------
    estimator : estimator
        The defence, which has the attribute `space_`.
    transformers : list of estimator
        The pipeline steps between the audited columns and `estimator`.
    """

    estimator: BaseEstimator
    transformers: list[BaseEstimator]

    @classmethod
    def find_in_model(cls, model: object) -> SavedDefence | None:
        """Unwrap pipelines, `Deployed`, searches and threshold wrappers. Return None if there is no defence."""
        transformers = []
        while model is not None:
            attributes = getattr(model, "__dict__", {})
            if isinstance(model, Pipeline):
                transformers += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
                model = model.steps[-1][1]
            elif isinstance(model, Deployed):
                model = model.model
            elif "space_" in attributes:
                return cls(model, transformers)
            else:
                model = next(
                    (attributes[name] for name in WRAPPED_MODEL_ATTRIBUTES if name in attributes), None
                )
        return None

    @property
    def has_only_scalers(self) -> bool:
        """Whether each input column of the defence is one audited column, at most rescaled."""
        return all(type(step) in SCALER_TYPES for step in self.transformers)

    def get_threat(self) -> Threat:
        """Return the saved threat. Raise `ValueError` if `transformers` change the meaning of its settings."""
        threat = self.estimator.space_.threat
        if not self.transformers:
            return threat
        settings = set(get_non_default_fields(threat))
        settings.update(*map(get_non_default_fields, threat.changes.values()))
        invariant_settings = (
            SCALE_INVARIANT_SETTINGS if self.has_only_scalers else TRANSFORM_INVARIANT_SETTINGS
        )
        if not settings <= invariant_settings:
            raise ValueError(
                f"The saved threat sets {sorted(settings - invariant_settings)} for the output of the "
                "pipeline's transformers, not for the columns of DATA: give a --threat file."
            )
        return threat

    def fill_threat(self, threat: Threat, X: Rows) -> Threat | None:
        """Complete `threat` with the kinds, ranges and categories of the training data.

        Parameters
        ----------
        threat : Threat
            The threat of the audit. The settings that it states are preserved.
        X : table
            The audited rows, which supply only the column names.

        Returns
        -------
        Threat or None
            None if the training columns do not correspond to those of `X`.
        """
        space = self.estimator.space_
        text_indices = space.text_indices if isinstance(space, MixedSpace) else ()
        if not isinstance(space, TabularSpace | MixedSpace) or not self.has_only_scalers:
            return None
        schema = create_schema(threat, X)
        statistics = extract_training_statistics(self.estimator, self.transformers)
        categories = {} if self.transformers else space.schema.categories
        one_hot_indices = {index for group in schema.one_hot_groups.values() for index in group}
        derived_names = filter(None, (Relation(text).derived_name for text in threat.relations))
        derived_indices = set(map(schema.get_column_index, derived_names))
        display_names = schema.display_names
        changes = {}
        for j, change in resolve_changes(threat, schema).items():
            is_categorical = change.values is not None or (change.kind or threat.kind) == "categorical"
            if j in text_indices:
                change = change if is_categorical else replace(change, kind="text")
            elif j in one_hot_indices:
                change = _fill_categorical_change(change, None, bool(statistics.has_missing[j]))
            elif j in categories:
                values = change.values or categories[j]
                change = _fill_categorical_change(change, values, bool(statistics.has_missing[j]))
            elif j not in derived_indices and not is_categorical:
                change = _fill_numeric_change(change, threat, statistics, j)
            changes[display_names[j]] = change
        return replace(threat, mutable=changes)


def _fill_categorical_change(change: Change, values: Sequence[Hashable] | None, has_missing: bool) -> Change:
    missing = change.missing
    if missing is None:
        missing = has_missing and not change.values
    return replace(change, values=values, missing=missing)


def _fill_numeric_change(
    change: Change, threat: Threat, statistics: TrainingStatistics, column_index: int
) -> Change:
    """Return `change` with the settings that `resolve_threat` would derive from the training rows."""
    low, high, is_integer, has_missing, std = (values[column_index].item() for values in statistics)
    is_integer = is_integer and (low < high or NORMS[threat.norm].counts_edits)
    kind = change.kind or threat.kind or ("integer" if is_integer else "real")
    if kind == "binary" or (kind == "integer" and low >= 0 and high <= 1):
        low = 0
        high = 1
    stated_low, stated_high = change.bounds or threat.bounds or (None, None)
    bounds = (low if stated_low is None else stated_low, high if stated_high is None else stated_high)
    scale = change.scale
    if scale is None and threat.scale == "std" and not np.isnan(std):
        scale = std or 1.0
    missing = change.missing
    if missing is None:
        is_unrestricted = (change.direction or threat.direction or "both") == "both" and change.step is None
        missing = has_missing and is_unrestricted
    return replace(change, kind=kind, bounds=bounds, scale=scale, missing=missing)
