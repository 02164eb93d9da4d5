"""Any classifier, fitted to p(y | x') under a mixture of level-k attackers.

The attacker of level k produces the worst case for the model that was fitted to all the levels below k.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from sklearn.base import BaseEstimator, clone

from bayesguard.data.rows import concatenate_rows, count_rows, take_rows
from bayesguard.defences.training.adversary import find_worst_case_rows
from bayesguard.defences.training.estimators import build_base_estimator, fit_weighted_clone
from bayesguard.defences.training.strategies.base import (
    MAX_ATTACKS_PER_LEVEL,
    Schedule,
    TrainingStrategy,
    supports_iterative_training,
)
from bayesguard.defences.training.strategies.boosted_trees import is_boosting_task
from bayesguard.defences.training.strategies.monotone import is_monotone_task
from bayesguard.defences.training.task import LARGE_TASK_ROW_COUNT, SMALL_TASK_ROW_COUNT, TrainingTask
from bayesguard.models.adapters.registry import build_column_subsampling_parameters
from bayesguard.models.adapters.sklearn.text import has_character_ngrams
from bayesguard.models.extraction import has_representation
from bayesguard.models.fitting import get_final_step
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import IndexArray, Rows

MAX_SEARCHES_PER_LEVEL = 300  # rows to attack if the model has no exact representation
MIN_SEARCHES_PER_LEVEL = 30
MAX_SEARCHED_CHARACTERS = 200_000  # in one level, for a vectoriser of character n-grams
LARGE_CORPUS_SIZE = 2_000_000  # characters
MAX_ATTACKED_CELLS = 20_000_000
MAX_REENCODED_COLUMN_COUNT = 2_000  # exclusive
FALSE_POSITIVES_IN_TRAINING = 300  # enough benign rows beyond the threshold to locate it
MIN_SUBSAMPLED_COLUMN_COUNT = 10
COLUMN_FRACTION_PER_TREE = 0.2


class AttackerLevelsStrategy(TrainingStrategy):
    """Refits the base estimator on the clean rows and the worst cases of all earlier levels."""

    name = "attacker levels"

    def supports_task(self, task: TrainingTask) -> bool:
        return supports_iterative_training(task)

    def get_schedule(self, task: TrainingTask) -> Schedule:
        if is_boosting_task(task):  # the boosted trees replace the later levels
            return Schedule((0,))
        if is_monotone_task(
            task
        ):  # levels are better only where monotone trees underfit, which level 1 shows
            return Schedule((0, 1), (4,))
        if has_character_ngrams([task.estimator]):  # each level's fit and search are several times slower
            return Schedule(
                (0, 1, 4) if _count_characters(task, task.X).sum() < LARGE_CORPUS_SIZE else (0, 2)
            )
        if task.row_count < SMALL_TASK_ROW_COUNT or not task.space.norm.counts_edits:
            return Schedule((0, 1, 4))  # later levels would add little
        return Schedule((0, 1, 4), (8, 12, 16) if task.row_count < LARGE_TASK_ROW_COUNT else (8,))

    def train_models(self, task: TrainingTask) -> Iterator[BaseEstimator]:
        return _train_levels(task, build_base_estimator(task))


class ColumnSubsamplingStrategy(AttackerLevelsStrategy):
    """The attacker levels on boosted trees that each see few columns, so that no single column decides."""

    name = "attacker levels, few columns a tree"

    def supports_task(self, task: TrainingTask) -> bool:
        if not isinstance(task.space, TabularSpace) or is_monotone_task(task) or is_boosting_task(task):
            return False
        if not _build_subsampling_parameters(build_base_estimator(task)):
            return False
        return task.space.column_count >= MIN_SUBSAMPLED_COLUMN_COUNT and supports_iterative_training(task)

    def train_models(self, task: TrainingTask) -> Iterator[BaseEstimator]:
        estimator = build_base_estimator(task)
        return _train_levels(task, clone(estimator).set_params(**_build_subsampling_parameters(estimator)))


def _build_subsampling_parameters(estimator: BaseEstimator) -> dict[str, object]:
    """Return the arguments for `set_params`; none if the final step cannot subsample columns, or already does."""
    parameter_prefix, classifier = get_final_step(estimator)
    parameters = build_column_subsampling_parameters(classifier, COLUMN_FRACTION_PER_TREE)
    return {parameter_prefix + name: value for name, value in parameters.items()}


def _train_levels(task: TrainingTask, estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield the model after each level without end, beginning with the undefended one."""
    task = _subsample_benign_rows(task)
    space = task.space
    rng = np.random.default_rng(task.seed)
    malicious_indices = np.flatnonzero(task.is_malicious)
    row_weights = task.training_weights
    clean_weights = row_weights * (1 - task.attack_rate * task.is_malicious)
    X_clean = task.X
    if space.column_count < MAX_REENCODED_COLUMN_COUNT:  # gives them the same types as the attacked rows
        X_clean = space.decode_rows(space.encode_rows(task.X))
    model = fit_weighted_clone(task, estimator, task.X, task.class_indices, row_weights)

    origin_blocks = []
    attacked_blocks = []
    while True:
        yield model
        max_row_count = (
            MAX_ATTACKS_PER_LEVEL if has_representation(TargetModel(model)) else MAX_SEARCHES_PER_LEVEL
        )
        max_row_count = min(max_row_count, MAX_ATTACKED_CELLS // space.column_count)
        row_indices = rng.permutation(malicious_indices)[:max_row_count]
        if has_character_ngrams([estimator]):
            lengths = _count_characters(task, take_rows(task.X, row_indices))
            row_indices = row_indices[
                : max(np.sum(lengths.cumsum() <= MAX_SEARCHED_CHARACTERS), MIN_SEARCHES_PER_LEVEL)
            ]
        row_indices = np.sort(row_indices)
        origin_blocks.append(row_indices)
        attacked_blocks.append(find_worst_case_rows(task, model, row_indices))
        if not space.norm.counts_edits:
            origin_blocks.append(row_indices)
            attacked_blocks.append(_sample_random_corners(task, row_indices, rng))

        origin_indices = np.concatenate(origin_blocks)
        attacked_weights = (
            row_weights[origin_indices] * task.attack_rate * len(malicious_indices) / len(origin_indices)
        )
        X = concatenate_rows([X_clean, *attacked_blocks])
        class_indices = np.append(task.class_indices, task.class_indices[origin_indices])
        model = fit_weighted_clone(
            task, estimator, X, class_indices, np.append(clean_weights, attacked_weights)
        )


def _count_characters(task: TrainingTask, X: Rows) -> IndexArray:
    """Return the total length of the texts of each row."""
    rows = task.space.encode_rows(X).reshape(count_rows(X), -1)
    return np.array([sum(len(cell) for cell in row if isinstance(cell, str)) for row in rows])


def _subsample_benign_rows(task: TrainingTask) -> TrainingTask:
    """Speed up repeated fits on rare classes, where most benign rows are far from the threshold."""
    if not (task.false_positive_rate and task.has_rare_malicious_rows):
        return task
    benign_count = int(FALSE_POSITIVES_IN_TRAINING / min(task.false_positive_rate, 0.01))
    return task.subsample_rows(task.malicious_count + benign_count)


def _sample_random_corners(task: TrainingTask, row_indices: IndexArray, rng: np.random.Generator) -> Rows:
    """Move every number to a random end of its reachable range. This covers the space between the worst cases."""
    space = task.tabular_space
    X = space.encode_rows(take_rows(task.X, row_indices))
    lower_bounds, upper_bounds = space.compute_reachable_bounds(X)
    is_movable = (lower_bounds <= upper_bounds) & ~space.is_categorical & ~np.isnan(X)
    corners = np.where(rng.random(X.shape) < 0.5, lower_bounds, upper_bounds)
    X_adv = space.project_rows(X, np.where(is_movable, corners, X))
    return space.decode_rows(np.where(space.compute_feasible_mask(X, X_adv)[:, None], X_adv, X))
