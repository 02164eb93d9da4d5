"""The registry of training strategies."""

from __future__ import annotations

from bayesguard.defences.training.strategies.additive import AdditiveStrategy
from bayesguard.defences.training.strategies.base import Schedule, TrainingStrategy
from bayesguard.defences.training.strategies.boosted_trees import BoostedTreesStrategy
from bayesguard.defences.training.strategies.frozen_columns import FrozenColumnsStrategy
from bayesguard.defences.training.strategies.levels import AttackerLevelsStrategy, ColumnSubsamplingStrategy
from bayesguard.defences.training.strategies.linear import LinearStrategy, WordPresenceStrategy
from bayesguard.defences.training.strategies.monotone import MonotoneTreesStrategy
from bayesguard.defences.training.strategies.monotone_text import MonotoneTextStrategy
from bayesguard.defences.training.task import TrainingTask

# Of candidates with equal utility, the earlier ranks first.
STRATEGIES: tuple[TrainingStrategy, ...] = (
    AttackerLevelsStrategy(),
    ColumnSubsamplingStrategy(),
    BoostedTreesStrategy(),
    MonotoneTreesStrategy(),
    AdditiveStrategy(prior_strength=1),
    AdditiveStrategy(prior_strength=0.05),
    AdditiveStrategy(prior_strength=1, uses_rate_loss=True),
    AdditiveStrategy(prior_strength=10, uses_rate_loss=True),
    WordPresenceStrategy(),
    LinearStrategy(prior_strength=1.0),
    LinearStrategy(prior_strength=0.3, requires_text=True),
    LinearStrategy(prior_strength=1.0, uses_rate_loss=True),
    FrozenColumnsStrategy(),
    MonotoneTextStrategy(),
)


def select_strategies(task: TrainingTask) -> dict[TrainingStrategy, Schedule]:
    """Return the strategies that support `task`, in the order of the registry, each with its schedule."""
    schedules = {
        strategy: strategy.get_schedule(task) for strategy in STRATEGIES if strategy.supports_task(task)
    }
    if not task.has_free_text_edits:
        return schedules
    # No finite set of attacks stands for edits without a limit, so the only alternative is the undefended model.
    resistant = {
        strategy: schedule for strategy, schedule in schedules.items() if strategy.resists_free_edits
    }
    return resistant or {
        strategy: Schedule((0,)) for strategy, schedule in schedules.items() if schedule.is_iterative
    }
