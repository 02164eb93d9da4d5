"""Selects the best candidate on held-out rows, refits it and sets its threshold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.data.rows import take_rows
from bayesguard.defences.training.adversary import attack_at_threshold, compute_validation_scores
from bayesguard.defences.training.candidates import Candidate, evaluate_strategies, rank_candidates
from bayesguard.defences.training.folds import CROSS_VALIDATION_MALICIOUS_COUNT, Fold, split_into_folds
from bayesguard.defences.training.protection import (
    MAX_FALSE_POSITIVE_RATE,
    MIN_RECALL_MARGIN,
    ProtectionStatus,
    measure_detection_rates,
)
from bayesguard.defences.training.scoring import (
    ValidationScores,
    compute_mean_utility,
    is_significantly_better,
    select_score_offset,
)
from bayesguard.defences.training.strategies.base import Schedule, TrainingStrategy
from bayesguard.defences.training.task import LARGE_TASK_ROW_COUNT, SMALL_TASK_ROW_COUNT, TrainingTask
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.utility import (
    DEFAULT_FALSE_POSITIVE_RATE,
    compute_flagged_margins,
    compute_score_offset,
)
from bayesguard.utils.progress import run_jobs


class SelectionResult(NamedTuple):
    """The outcome of `select_best_model`.

    Parameters
    ----------
    model : classifier
        The selected model, without its threshold.
    score_offset : float
        The threshold, as an offset to the scores of the task's flagged classes.
    candidates : list of Candidate
        All that were evaluated, the selected one first.
    status : ProtectionStatus
        The verdict on the held-out rows.
    false_positive_rate : float or None
        The target that set `score_offset`, if any.
    is_defended : bool
        Whether `model` was trained with a defence.
    """

    model: BaseEstimator
    score_offset: float
    candidates: list[Candidate]
    status: ProtectionStatus
    false_positive_rate: float | None
    is_defended: bool


def select_best_model(
    task: TrainingTask,
    schedules: Mapping[TrainingStrategy, Schedule],
    n_jobs: int | None,
    *,
    allow_fallback: bool,
) -> SelectionResult:
    """Evaluate the strategies under attack, and return the best model with its threshold.

    Parameters
    ----------
    task : TrainingTask
        The data, threat and objective.
    schedules : mapping of TrainingStrategy to Schedule
        The strategies to compare, from `select_strategies`.
    n_jobs : int or None
        Number of threads.
    allow_fallback : bool
        Whether the objective may change if its best model is nearly constant.
    """
    folds = split_into_folds(task)
    cross_validates = task.maximises_rare_recall and task.malicious_count < CROSS_VALIDATION_MALICIOUS_COUNT
    candidates = evaluate_strategies(task, schedules, folds, len(folds) if cross_validates else 1, n_jobs)
    candidates = _break_ties(task, candidates)
    final_task = task
    if allow_fallback and not task.is_malicious.all():
        final_task, candidates = _avoid_constant_model(task, candidates)
        if final_task.attack_rate < task.attack_rate:
            first_levels = {
                strategy: Schedule(schedule.levels[:1]) for strategy, schedule in schedules.items()
            }
            return select_best_model(final_task, first_levels, n_jobs, allow_fallback=False)

    best = candidates[0]
    target_rate = final_task.false_positive_rate
    # A refit of an iterative strategy would not keep the measured false-positive rate, and is slow on a large task.
    if best.schedule.is_iterative and (target_rate is not None or task.row_count >= LARGE_TASK_ROW_COUNT):
        model = best.fold_models[0]
        fold_scores = best.fold_scores
        score_offset = select_score_offset(final_task, fold_scores[0])
    else:
        model, fold_scores = _refit_candidate(task, best, folds, n_jobs)
        score_offset = _compute_refit_offset(final_task, model, fold_scores)
    rates = measure_detection_rates(final_task, ValidationScores.concatenate_folds(fold_scores))
    is_defended = not best.is_undefended and task.attack_rate > 0
    status = rates.get_status(is_defended, target_rate)
    return SelectionResult(model, score_offset, candidates, status, target_rate, is_defended)


def _break_ties(task: TrainingTask, candidates: list[Candidate]) -> list[Candidate]:
    """Among statistically tied candidates, put first a defended one, or better one that holds by construction."""
    best = candidates[0]
    defended_candidates = [candidate for candidate in candidates if not candidate.is_undefended]
    defended = rank_candidates(task, defended_candidates or [best])[0]
    if task.attack_rate > 0 and not is_significantly_better(task, best.pooled_scores, defended.pooled_scores):
        best = defended
    resistant = next((candidate for candidate in candidates if candidate.strategy.resists_free_edits), best)
    if not is_significantly_better(task, best.pooled_scores, resistant.pooled_scores):
        best = resistant
    invariant = next((candidate for candidate in candidates if candidate.strategy.is_attack_invariant), best)
    if not is_significantly_better(
        replace(task, attack_rate=1.0), best.pooled_scores, invariant.pooled_scores
    ):
        best = invariant
    return [best, *(candidate for candidate in candidates if candidate is not best)]


def _avoid_constant_model(
    task: TrainingTask, candidates: list[Candidate]
) -> tuple[TrainingTask, list[Candidate]]:
    """Return the task with the objective to use, and the candidates ranked by it.

    Under a strong threat the most accurate model flags almost every row, or almost none. The objective then
    becomes recall at the default rate or, if that model is not robust either, accuracy without attack, for
    which the caller must train again.
    """
    rates = measure_detection_rates(task, candidates[0].pooled_scores)
    is_constant = (
        rates.clean_recall < MIN_RECALL_MARGIN or rates.false_positive_rate > MAX_FALSE_POSITIVE_RATE
    )
    if not is_constant and rates.attacked_recall > rates.false_positive_rate:
        return task, candidates

    rate_task = replace(task, false_positive_rate=DEFAULT_FALSE_POSITIVE_RATE)
    rescored_candidates = [
        replace(
            candidate,
            mean_utility=compute_mean_utility(rate_task, candidate.pooled_scores),
            is_confirmed=False,
        )
        for candidate in candidates
    ]
    ranked_candidates = rank_candidates(rate_task, rescored_candidates)
    if measure_detection_rates(rate_task, ranked_candidates[0].pooled_scores).is_robust():
        return rate_task, ranked_candidates
    return replace(task, attack_rate=0.0), candidates


def _refit_candidate(
    task: TrainingTask, candidate: Candidate, folds: Sequence[Fold], n_jobs: int | None
) -> tuple[BaseEstimator, list[ValidationScores]]:
    """Return the candidate's model trained on all rows, and the held-out scores that set its threshold.

    A strategy that is not iterative is also scored on the folds that selection did not use.
    """
    if candidate.cross_validation is not None:
        return candidate.cross_validation
    jobs: list[Callable[[], Any]] = [partial(_train_model, task, candidate.strategy, candidate.level)]
    if not candidate.schedule.is_iterative and task.row_count >= SMALL_TASK_ROW_COUNT:
        unused_folds = folds[len(candidate.fold_scores) :]
        jobs += [partial(_score_fold, task, candidate.strategy, fold) for fold in unused_folds]
    model, *extra_scores = run_jobs(jobs, "Setting the threshold", n_jobs, prefer="threads")
    return model, candidate.fold_scores + extra_scores


def _compute_refit_offset(
    task: TrainingTask, model: BaseEstimator, fold_scores: list[ValidationScores]
) -> float:
    """Return the score offset of a model that was refitted on all rows, from the held-out scores of its folds."""
    offsets = [select_score_offset(task, ValidationScores.concatenate_folds(fold_scores))]
    if task.false_positive_rate is not None:
        # On discrete data, the refit can move a large group of tied rows across the folds' threshold.
        benign_indices = np.flatnonzero(~task.is_malicious)
        benign_scores = TargetModel(model).compute_scores(take_rows(task.X, benign_indices))
        benign_margins = compute_flagged_margins(benign_scores, task.flagged_mask)
        benign_weights = task.population_weights[benign_indices]
        offsets.append(compute_score_offset(benign_margins, task.false_positive_rate, benign_weights))
        if task.time_ranks is not None:  # under drift, only the latest fold resembles new rows
            offsets.append(select_score_offset(task, fold_scores[0]))
    return min(offsets)


def _train_model(task: TrainingTask, strategy: TrainingStrategy, level: int) -> BaseEstimator:
    return next(islice(strategy.train_models(task), level, None))


def _score_fold(task: TrainingTask, strategy: TrainingStrategy, fold: Fold) -> ValidationScores:
    model = _train_model(task.select_rows(fold.training_indices), strategy, level=0)
    return attack_at_threshold(task, model, compute_validation_scores(task, model, fold.held_out_indices))
