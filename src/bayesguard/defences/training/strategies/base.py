"""The interface of a training strategy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sklearn.base import BaseEstimator

from bayesguard.defences.training.folds import Fold
from bayesguard.defences.training.scoring import ValidationScores
from bayesguard.defences.training.task import SMALL_TASK_ROW_COUNT, TrainingTask

MAX_ATTACKS_PER_LEVEL = 2_500  # rows that an iterative strategy attacks with an exact solver


class Schedule(NamedTuple):
    """Which of a strategy's successive models are evaluated. The default suits a strategy with one model.

    Parameters
    ----------
    levels : tuple of int, default=()
        Ascending indices of the models that are always evaluated. If it is not empty, the strategy is
        iterative, and its model of level 0 must be the undefended one.
    late_levels : tuple of int, default=()
        Further ascending indices, evaluated only if the last of `levels` is close to the best candidate.
    """

    levels: tuple[int, ...] = ()
    late_levels: tuple[int, ...] = ()

    @property
    def is_iterative(self) -> bool:
        return bool(self.levels)


class CrossValidation(NamedTuple):
    """A model that was trained on all rows, and the held-out scores of the same training on each fold."""

    model: BaseEstimator
    fold_scores: list[ValidationScores]


class TrainingStrategy(ABC):
    """One way to train a robust model. An instance has no mutable state: all fits and threads share it.

    Attributes
    ----------
    name : str
        Unique in the registry. Users see it in `ProtectedClassifier.method_` and `trials_`.
    is_attack_invariant : bool
        Whether its models learn nothing from what the attacker can change. Such a model is selected unless
        another is significantly better under attack.
    resists_free_edits : bool
        Whether its models hold against text edits of cost 0. If the threat has any, only such strategies run.
        Otherwise such a model is selected unless another is significantly better.
    """

    name: str
    is_attack_invariant: bool = False
    resists_free_edits: bool = False

    @abstractmethod
    def supports_task(self, task: TrainingTask) -> bool:
        """Return whether this strategy can train on `task`, and is worth its time there.

        Parameters
        ----------
        task : TrainingTask
            The task on all rows. If `task.estimator` is set, a strategy must keep that family or decline.
            Under text edits of cost 0, it may instead make the estimator a part of its model.
        """

    @abstractmethod
    def train_models(self, task: TrainingTask) -> Iterator[BaseEstimator]:
        """Return an iterator over fitted classifiers: one for each level, or a single one.

        The models must depend only on `task`, and later levels must not modify earlier ones.

        Parameters
        ----------
        task : TrainingTask
            A supported task, a subset of its rows, or the same with `attack_rate=0`. It must not be modified.
        """

    def get_schedule(self, task: TrainingTask) -> Schedule:
        """Return the levels to evaluate. Only an iterative strategy overrides this.

        Parameters
        ----------
        task : TrainingTask
            A supported task, on all rows.
        """
        return Schedule()

    def cross_validate(self, task: TrainingTask, folds: Sequence[Fold]) -> CrossValidation | None:
        """Return None, unless the strategy trains all folds together and bounds their worst cases itself.

        Parameters
        ----------
        task : TrainingTask
            A supported task, on all rows.
        folds : sequence of Fold
            The result of `split_into_folds`.
        """
        return None


def supports_iterative_training(task: TrainingTask) -> bool:
    """Return False for a small dense table with a free choice of model, where the additive model suffices."""
    return (
        task.estimator is not None or not task.space.is_dense_table or task.row_count >= SMALL_TASK_ROW_COUNT
    )


def format_worst_case_name(model_name: str, prior_strength: float, uses_rate_loss: bool) -> str:
    """Return the name of a strategy that trains by gradient descent on the worst case."""
    name = f"worst case, {model_name}, prior {prior_strength:g}"
    return f"{name}, fixed rate" if uses_rate_loss else name
