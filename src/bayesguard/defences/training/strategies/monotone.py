"""Boosted trees that are trained on a proved worst case, for two classes under L-inf.

Each number enters twice: the score may only increase with one copy, and only decrease with the other. Together they
can still represent any function. Within a box of edits, no row then scores lower than the first copy's lower bound
with the second copy's upper bound, so training on that one corner trains on the whole box.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from bayesguard.defences.training.strategies.base import TrainingStrategy
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.standard import build_standard_model
from bayesguard.utils.typing import BoolArray, FloatArray

BOOSTING_PARAMETERS = {
    "n_estimators": 200,
    "num_leaves": 16,
    "colsample_bytree": 0.6,
    "min_child_samples": 10,
}


class MonotoneTreesStrategy(TrainingStrategy):
    """Trains monotone boosted trees on the worst corner of each malicious row's box."""

    name = "worst case, monotone trees"

    def supports_task(self, task: TrainingTask) -> bool:
        return is_monotone_task(task)

    def train_models(self, task: TrainingTask) -> Iterator[Pipeline]:
        space = task.tabular_space
        model = build_standard_model(space, "lightgbm", task.seed)
        transformer = model[0]
        X = space.encode_rows(task.X)
        lower_bounds, upper_bounds, _ = space.compute_relaxed_bounds(X)
        is_reachable = lower_bounds <= upper_bounds
        # A mutable category has no order to be monotone in, so it is dropped.
        mutable_categories = np.flatnonzero(space.is_categorical & is_reachable.any(axis=0))
        numeric_count = _duplicate_numeric_columns(
            transformer, np.isin(space.schema.encoded_indices, mutable_categories)
        )
        transformer.fit(task.X)

        def compute_features(encoded_rows: FloatArray) -> FloatArray:
            return np.asarray(transformer.transform(space.decode_rows(encoded_rows)), dtype=float)

        is_movable = task.is_malicious[:, None] & is_reachable & ~space.is_categorical & ~np.isnan(X)
        lower_bounds = np.where(is_movable, np.fmin(lower_bounds, X), X)
        upper_bounds = np.where(is_movable, np.fmax(upper_bounds, X), X)
        # The attacker lowers the score of rows of the second class, and raises that of the first.
        is_second_class = task.class_indices[:, None] == 1
        corners = compute_features(np.where(is_second_class, upper_bounds, lower_bounds))
        opposite_corners = compute_features(np.where(is_second_class, lower_bounds, upper_bounds))
        corners[:, :numeric_count] = opposite_corners[:, :numeric_count]

        category_count = corners.shape[1] - 2 * numeric_count
        directions = np.repeat([1, -1, 0], [numeric_count, numeric_count, category_count]).tolist()
        model[-1].set_params(**BOOSTING_PARAMETERS, monotone_constraints=directions)
        model[-1].fit(corners, task.classes[task.class_indices], sample_weight=task.training_weights)
        return iter([model])


def is_monotone_task(task: TrainingTask) -> bool:
    """Return whether `task` is a dense table with a numeric column, two classes, L-inf and a free choice of model."""
    if task.estimator is not None or not task.space.is_dense_table:
        return False
    space = task.tabular_space
    if space.norm.is_additive or len(task.classes) > 2:
        return False
    return not space.is_categorical[space.schema.encoded_indices].all()


def _duplicate_numeric_columns(transformer: ColumnTransformer, is_dropped: BoolArray) -> int:
    """Make the standard transformer output each retained numeric column twice, and return their number."""
    (_, _, numeric_columns), (_, encoder, categorical_columns) = transformer.transformers
    numeric_columns = [index for index in numeric_columns if not is_dropped[index]]
    categorical_columns = [index for index in categorical_columns if not is_dropped[index]]
    transformer.transformers = [
        ("rising", "passthrough", numeric_columns),
        ("falling", "passthrough", numeric_columns),
        ("categories", encoder, categorical_columns),
    ]
    return len(numeric_columns)
