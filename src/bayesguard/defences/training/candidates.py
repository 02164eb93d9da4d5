"""Trains the models of each strategy on the folds, and ranks them by held-out utility under attack."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from sklearn.base import BaseEstimator

from bayesguard.defences.training.adversary import attack_at_threshold, compute_validation_scores
from bayesguard.defences.training.folds import Fold
from bayesguard.defences.training.scoring import ValidationScores, compute_mean_utility
from bayesguard.defences.training.strategies.base import CrossValidation, Schedule, TrainingStrategy
from bayesguard.defences.training.task import TrainingTask
from bayesguard.utils.progress import run_jobs

# How far behind the best candidate an iterative strategy may be, and still run its late levels.
UTILITY_TOLERANCE = 0.015  # as a fraction of the range of utilities
RECALL_TOLERANCE = 0.07  # recall still rises by more in late levels


@dataclass
class Candidate:
    """The models that one strategy trained at one level, with their held-out scores.

    Parameters
    ----------
    strategy : TrainingStrategy
        What trained the models.
    schedule : Schedule
        The levels at which `strategy` is evaluated.
    level : int
        The index of these models in the sequence that `strategy` yields.
    fold_models, fold_scores : sequence
        One model and its `ValidationScores` for each evaluated fold.
    mean_utility : float
        Over all evaluated folds. It is an upper bound until `is_confirmed`.
    is_confirmed : bool, default=False
        Whether `fold_scores` include the attack at the threshold.
    cross_validation : CrossValidation or None, default=None
        The result of a strategy that validates itself. `fold_models` is then empty.
    """

    strategy: TrainingStrategy
    schedule: Schedule
    level: int
    fold_models: tuple[BaseEstimator, ...]
    fold_scores: list[ValidationScores]
    mean_utility: float
    is_confirmed: bool = False
    cross_validation: CrossValidation | None = None

    @property
    def name(self) -> str:
        """The value of `method_`, and the key in `trials_`."""
        return (
            f"{self.strategy.name}, level {self.level}" if self.schedule.is_iterative else self.strategy.name
        )

    @property
    def pooled_scores(self) -> ValidationScores:
        return ValidationScores.concatenate_folds(self.fold_scores)

    @property
    def is_undefended(self) -> bool:
        return self.schedule.is_iterative and self.level == 0

    def evaluate_utility_at_threshold(self, task: TrainingTask) -> None:
        """Run the attack at the threshold, once, and update `fold_scores` and `mean_utility`."""
        if self.is_confirmed:
            return
        if self.cross_validation is None:
            self.fold_scores = [
                attack_at_threshold(task, model, scores)
                for model, scores in zip(self.fold_models, self.fold_scores, strict=True)
            ]
        self.mean_utility = compute_mean_utility(task, self.pooled_scores)
        self.is_confirmed = True


def evaluate_strategies(
    task: TrainingTask,
    schedules: Mapping[TrainingStrategy, Schedule],
    all_folds: Sequence[Fold],
    fold_count: int,
    n_jobs: int | None,
) -> list[Candidate]:
    """Return the candidates of all strategies, the best first.

    Every strategy runs its regular levels. The best of those with late levels continues, if its utility is
    close to the highest.

    Parameters
    ----------
    task : TrainingTask
        The task on all rows.
    schedules : mapping of TrainingStrategy to Schedule
        The strategies to run. Their order breaks ties.
    all_folds : sequence of Fold
        The result of `split_into_folds`.
    fold_count : int
        Candidates are compared on this many of the first folds.
    n_jobs : int or None
        Number of threads. Processes would lose the state of a strategy that continues.
    """
    folds = all_folds[:fold_count]
    fold_tasks = [task.select_rows(fold.training_indices) for fold in folds]
    model_iterators = {
        strategy: enumerate(zip(*map(strategy.train_models, fold_tasks), strict=True))
        for strategy in schedules
    }

    def evaluate_levels(strategy: TrainingStrategy, levels: tuple[int, ...]) -> list[Candidate]:
        candidates = []
        for level, models in model_iterators[strategy]:
            if level in levels:
                fold_scores = [
                    compute_validation_scores(task, model, fold.held_out_indices)
                    for model, fold in zip(models, folds, strict=True)
                ]
                mean_utility = compute_mean_utility(task, ValidationScores.concatenate_folds(fold_scores))
                candidates.append(
                    Candidate(strategy, schedules[strategy], level, models, fold_scores, mean_utility)
                )
            if level == levels[-1]:
                break
        return candidates

    def evaluate_strategy(strategy: TrainingStrategy) -> list[Candidate]:
        schedule = schedules[strategy]
        validation = strategy.cross_validate(task, all_folds)
        if validation is None:
            return evaluate_levels(strategy, schedule.levels or (0,))
        fold_scores = validation.fold_scores[:fold_count]
        mean_utility = compute_mean_utility(task, ValidationScores.concatenate_folds(fold_scores))
        return [Candidate(strategy, schedule, 0, (), fold_scores, mean_utility, cross_validation=validation)]

    jobs = [partial(evaluate_strategy, strategy) for strategy in schedules]
    results = run_jobs(jobs, "Comparing defences", n_jobs, prefer="threads", require="sharedmem")
    candidates = rank_candidates(task, chain(*results))
    continued = _select_candidate_to_continue(task, candidates, len(folds))
    if continued is not None:
        candidates += evaluate_levels(continued.strategy, continued.schedule.late_levels)
    return rank_candidates(task, candidates)


def rank_candidates(task: TrainingTask, candidates: Iterable[Candidate]) -> list[Candidate]:
    """Sort by descending utility, and confirm the best candidate.

    The attack at the threshold is slow and can only lower a utility, so it runs only on the current best.
    """
    candidates = list(candidates)
    while not (best := max(candidates, key=lambda candidate: candidate.mean_utility)).is_confirmed:
        best.evaluate_utility_at_threshold(task)
    return sorted(candidates, key=lambda candidate: -candidate.mean_utility)


def _select_candidate_to_continue(
    task: TrainingTask, ranked_candidates: list[Candidate], fold_count: int
) -> Candidate | None:
    """Return the best candidate whose late levels come next, if its confirmed utility is close to the highest."""
    tolerance = UTILITY_TOLERANCE * float(np.ptp(task.utility_matrix))
    if task.maximises_recall and fold_count == 1:
        tolerance = RECALL_TOLERANCE
    min_utility = ranked_candidates[0].mean_utility - tolerance
    for candidate in ranked_candidates:
        if candidate.schedule.late_levels and candidate.level == candidate.schedule.levels[-1]:
            if candidate.mean_utility >= min_utility:
                candidate.evaluate_utility_at_threshold(task)
            return candidate if candidate.mean_utility >= min_utility else None
    return None
