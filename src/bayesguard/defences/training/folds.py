"""The split of a training task into training rows and held-out rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesguard.defences.training.task import TrainingTask
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import rank_within_class
from bayesguard.utils.typing import IndexArray

FOLD_COUNT = 4
TARGET_HELD_OUT_ROW_COUNT = 3_000
MIN_HELD_OUT_MALICIOUS_COUNT = 750  # a large table holds out more than the target to include this many
CROSS_VALIDATION_MALICIOUS_COUNT = 300  # with fewer malicious rows, one fold is too noisy
SINGLE_FOLD_ROW_COUNT = 8 * TARGET_HELD_OUT_ROW_COUNT
NEVER_HELD_OUT = -1


class Fold(NamedTuple):
    training_indices: IndexArray
    held_out_indices: IndexArray


def split_into_folds(task: TrainingTask) -> list[Fold]:
    """Return up to `FOLD_COUNT` stratified folds; for a large task, only the first.

    With timestamps, the folds are consecutive periods, the latest first. If no row can be held out, the only
    fold both trains and validates on all rows.
    """
    fold_indices = _assign_fold_indices(task)
    fold_indices[_find_required_training_rows(task)] = NEVER_HELD_OUT
    needs_all_folds = (
        task.row_count < SINGLE_FOLD_ROW_COUNT or task.malicious_count < CROSS_VALIDATION_MALICIOUS_COUNT
    )
    folds = [
        Fold(np.flatnonzero(fold_indices != index), np.flatnonzero(fold_indices == index))
        for index in range(FOLD_COUNT if needs_all_folds else 1)
    ]
    all_rows = np.arange(task.row_count)
    return [fold for fold in folds if len(fold.held_out_indices)] or [Fold(all_rows, all_rows)]


def _assign_fold_indices(task: TrainingTask) -> IndexArray:
    """Return each row's fold. A large task has more than `FOLD_COUNT`, so that each is smaller."""
    class_indices = task.class_indices
    max_fold_count = min(
        task.row_count // TARGET_HELD_OUT_ROW_COUNT, task.malicious_count // MIN_HELD_OUT_MALICIOUS_COUNT
    )
    fold_count = max(FOLD_COUNT, max_fold_count)
    if task.time_ranks is not None:
        recency_ranks = rank_within_class(class_indices, -task.time_ranks)
        return recency_ranks * fold_count // np.bincount(class_indices)[class_indices]
    order = np.lexsort((np.random.default_rng(task.seed).random(task.row_count), class_indices))
    fold_indices = np.empty(task.row_count, int)
    fold_indices[order] = np.arange(task.row_count) % fold_count
    return fold_indices


def _find_required_training_rows(task: TrainingTask) -> IndexArray:
    """Return one row of each class and of each category, except in columns with too many categories."""
    required_indices = [np.unique(task.class_indices, return_index=True)[1]]
    if isinstance(task.space, TabularSpace | MixedSpace):
        schema = task.space.schema
        for column_index, categories in schema.categories.items():
            if not categories:  # a text column
                continue
            _, first_indices = np.unique(
                schema.get_column(task.X, column_index).astype(str), return_index=True
            )
            if len(first_indices) < task.row_count / 4:
                required_indices.append(first_indices)
    return np.concatenate(required_indices)
