"""White-box attacks on the rows of a training task, for adversarial training and for validation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesguard.attacks.criterion import compute_evasion_margins
from bayesguard.attacks.problem import Goal, build_problem
from bayesguard.attacks.solvers.registry import run_solvers
from bayesguard.attacks.state import AttackState
from bayesguard.data.rows import take_rows
from bayesguard.defences.training.scoring import ValidationScores, select_score_offset
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.extraction import has_representation
from bayesguard.models.target_model import OffsetClassifier, TargetModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.typing import IndexArray, Rows

TRAINING_TIME_LIMIT = 0.001  # seconds per row
MAX_VALIDATION_TIME_LIMIT = 0.02  # seconds per row
TOTAL_VALIDATION_TIME_LIMIT = 5.0  # seconds for all held-out rows
EVASION_SCORE_BONUS = 50.0  # so large that no threshold reverses the evasion


def find_worst_case_rows(
    task: TrainingTask, model: object, row_indices: IndexArray, time_limit: float = TRAINING_TIME_LIMIT
) -> Rows:
    """Return the feasible edit of each row that scores furthest on the attacker's side.

    Parameters
    ----------
    task : TrainingTask
        Supplies the rows and the threat.
    model : classifier
        The fitted model under attack.
    row_indices : ndarray of shape (row_count,)
        At least one malicious row of `task`.
    time_limit : float, default=0.001
        Seconds per row.

    Returns
    -------
    Rows
        Decoded rows, which `model` accepts.
    """
    states = _attack_in_batches(task, model, row_indices, "worst", time_limit)
    return task.space.decode_rows(np.concatenate([state.X_adv for state in states]))


def compute_validation_scores(task: TrainingTask, model: object, row_indices: IndexArray) -> ValidationScores:
    """Score held-out rows without attack, and after a short search for their worst case."""
    target_model = TargetModel(model)
    malicious_positions = np.flatnonzero(task.is_malicious[row_indices])
    clean_scores = target_model.compute_scores(take_rows(task.X, row_indices))
    attacked_scores = clean_scores.copy()
    if len(malicious_positions):
        time_limit = _compute_validation_time_limit(len(malicious_positions))
        X_adv = find_worst_case_rows(task, model, row_indices[malicious_positions], time_limit)
        attacked_scores[malicious_positions] = target_model.compute_scores(X_adv)
    return ValidationScores(row_indices, clean_scores, attacked_scores)


def attack_at_threshold(task: TrainingTask, model: object, scores: ValidationScores) -> ValidationScores:
    """Add to `scores` the evasions that the worst-case search missed and an exact attack at the threshold finds.

    Texts, and models without an exact representation, are not attacked again.
    """
    malicious_positions = np.flatnonzero(task.is_malicious[scores.row_indices])
    if not len(malicious_positions) or not isinstance(task.space, TabularSpace):
        return scores
    if not has_representation(TargetModel(model)):
        return scores
    class_offsets = select_score_offset(task, scores) * task.flagged_mask
    success_mask = task.success_matrix[task.class_indices[scores.row_indices]]
    margins = compute_evasion_margins(
        scores.attacked[malicious_positions] + class_offsets, success_mask[malicious_positions]
    )
    detected_positions = malicious_positions[margins <= 0]

    time_limit = _compute_validation_time_limit(len(malicious_positions))
    states = _attack_in_batches(
        task,
        OffsetClassifier(model, class_offsets),
        scores.row_indices[detected_positions],
        "any",
        time_limit,
    )
    is_evaded = np.concatenate([np.zeros(0, bool), *(np.isfinite(state.cost) for state in states)])
    evaded_positions = detected_positions[is_evaded]
    attacked_scores = scores.attacked.copy()
    attacked_scores[evaded_positions] += EVASION_SCORE_BONUS * success_mask[evaded_positions]
    return scores._replace(attacked=attacked_scores)


def _attack_in_batches(
    task: TrainingTask, model: object, row_indices: IndexArray, goal: Goal, time_limit: float
) -> Iterator[AttackState]:
    problem = build_problem(TargetModel(model), task.space, task.X, goal, task.seed, time_limit=time_limit)
    for batch in split_into_batches(len(row_indices), task.space.column_count):
        batch_indices = row_indices[batch]
        X = task.space.encode_rows(take_rows(task.X, batch_indices))
        yield run_solvers(problem, X, task.class_indices[batch_indices])


def _compute_validation_time_limit(malicious_count: int) -> float:
    return min(MAX_VALIDATION_TIME_LIMIT, TOTAL_VALIDATION_TIME_LIMIT / malicious_count)
