"""The column statistics that a saved defence recorded in training, in the units of the audited table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.spec import Change
from bayesguard.threat.tabular.space import UNBOUNDED_VALUE, TabularSpace
from bayesguard.utils.typing import BoolArray, FloatArray


class TrainingStatistics(NamedTuple):
    """Statistics of the training data. Each is an array of shape (column_count,); `std` is NaN if unknown."""

    low: FloatArray
    high: FloatArray
    is_integer: BoolArray
    has_missing: BoolArray
    std: FloatArray


def extract_training_statistics(
    defence: BaseEstimator, scalers: Sequence[BaseEstimator]
) -> TrainingStatistics:
    """Return the statistics of the training data before `scalers` were applied.

    Parameters
    ----------
    defence : estimator
        A fitted defence whose `space_` is a `TabularSpace` or a `MixedSpace`.
    scalers : sequence of estimator
        The fitted per-column scalers that precede `defence` in a pipeline, in order.
    """
    space = defence.space_.table if isinstance(defence.space_, MixedSpace) else defence.space_
    if saved := getattr(defence, "training_statistics_", None):
        statistics = TrainingStatistics(
            saved["low"], saved["high"], saved["whole"], saved["gaps"], saved["std"]
        )
    else:
        statistics = _recover_statistics(space)
    # A one-hot group is encoded as one column, so its members have no statistics of their own.
    member_indices = [index for group in space.schema.one_hot_groups.values() for index in group]
    is_member = np.isin(np.arange(space.column_count), member_indices)
    statistics = statistics._replace(
        low=np.where(is_member, 0, statistics.low), high=np.where(is_member, 1, statistics.high)
    )
    for scaler in reversed(scalers):
        statistics = _invert_scaling(statistics, scaler)
    return statistics


def _invert_scaling(statistics: TrainingStatistics, scaler: BaseEstimator) -> TrainingStatistics:
    """Return the statistics of the input of `scaler`, given those of its output."""
    column_count = len(statistics.low)
    points = np.array(
        [statistics.low, statistics.high, np.nan_to_num(statistics.std), np.zeros(column_count)]
    )
    low, high, shifted_std, origin = np.asarray(scaler.inverse_transform(points))
    std = np.where(np.isnan(statistics.std), np.nan, shifted_std - origin)
    if getattr(scaler, "clip", False):  # the clipped range does not bound the input
        low = np.full(column_count, -UNBOUNDED_VALUE)
        high = np.full(column_count, UNBOUNDED_VALUE)
    return TrainingStatistics(low, high, np.zeros(column_count, bool), statistics.has_missing, std)


def _recover_statistics(space: TabularSpace) -> TrainingStatistics:
    """Derive the statistics from `space`, for a model saved by 0.3.0 or earlier, which does not store them.

    A statistic that the saved threat overrode is unknown, and is left unrestricted.
    """
    threat = space.threat
    low = space.min_value.copy()
    high = space.max_value.copy()
    is_integer = space.is_integer.copy()
    std = np.full(space.column_count, np.nan)
    changes = {space.schema.get_column_index(name): change for name, change in threat.changes.items()}
    for j in np.flatnonzero(space.is_mutable & ~space.is_categorical).tolist():
        change = changes.get(j, Change())
        stated_low, stated_high = change.bounds or threat.bounds or (None, None)
        if stated_low is not None:
            low[j] = -UNBOUNDED_VALUE
        if stated_high is not None:
            high[j] = UNBOUNDED_VALUE
        if change.kind or threat.kind:
            is_integer[j] = False
        if threat.scale == "std" and change.scale is None and space.unit_cost[j]:
            cost_per_std = change.unit_cost if space.norm.counts_edits else change.cost
            std[j] = cost_per_std / space.unit_cost[j]
    return TrainingStatistics(low, high, is_integer, space.is_nullable, std)
