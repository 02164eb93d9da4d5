"""A model that uses only the columns that the attacker cannot change."""

from __future__ import annotations

from collections.abc import Iterator

from sklearn.base import BaseEstimator

from bayesguard.defences.training.estimators import build_base_estimator, fit_weighted_clone
from bayesguard.defences.training.strategies.base import TrainingStrategy
from bayesguard.defences.training.task import TrainingTask
from bayesguard.threat.tabular.space import TabularSpace

MAX_COLUMN_COUNT = 2_000  # exclusive; the rows are encoded as a dense matrix


class FrozenColumnsStrategy(TrainingStrategy):
    """Fits the base estimator with every mutable or derived column set to its median."""

    name = "blind to the mutable columns"
    is_attack_invariant = True

    def supports_task(self, task: TrainingTask) -> bool:
        space = task.space
        if not isinstance(space, TabularSpace) or space.column_count >= MAX_COLUMN_COUNT:
            return False
        return not (space.is_mutable | space.is_derived).all()

    def train_models(self, task: TrainingTask) -> Iterator[BaseEstimator]:
        space = task.tabular_space
        is_changeable = space.is_mutable | space.is_derived
        X = space.encode_rows(task.X).copy()
        X[:, is_changeable] = space.medians[is_changeable]
        estimator = build_base_estimator(task)
        model = fit_weighted_clone(
            task, estimator, space.decode_rows(X), task.class_indices, task.training_weights
        )
        return iter([model])
