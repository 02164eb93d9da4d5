"""The contract of `TrainingStrategy`, for each strategy in the registry.

A new strategy must support at least one of the tasks in `example_tasks`; add one if it does not.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from training_data import BINARY_THREAT, build_task, generate_binary_data

import bayesguard as bg
from bayesguard.defences.training.strategies import registry
from bayesguard.defences.training.strategies.base import TrainingStrategy
from bayesguard.defences.training.strategies.registry import STRATEGIES, select_strategies
from bayesguard.models.target_model import TargetModel

# Level 1 is the first model that an iterative strategy trains on attacks.
TESTED_LEVEL_COUNT = 2


@pytest.fixture(scope="module")
def example_tasks():
    X_binary, y_binary = generate_binary_data(80)
    rng = np.random.default_rng(0)
    y_rare = (np.arange(500) % 8 == 0).astype(int)
    X_rare = rng.normal(size=(500, 3)) + 3 * y_rare[:, None]
    texts = ["win free cash prize", "free cash claim prize now", "hi see you", "hi mum lunch"] * 10
    edit_threat = bg.Threat(malicious=[1], budget=1)
    booster = LGBMClassifier(n_estimators=20, min_child_samples=5, n_jobs=1, verbose=-1)
    text_labels = [1, 1, 0, 0] * 10
    text_threat = bg.Threat(malicious=[1], budget=1, text_edits="all")
    frame = pd.DataFrame({"amount": X_rare[:80, 0], "channel": np.where(X_rare[:80, 1] > 1.5, "web", "shop")})
    mixed_frame = frame[:40].assign(body=texts)
    mixed_threat = replace(text_threat, mutable={"body": bg.Change(kind="text"), "channel": bg.Change()})
    return {
        "booster": build_task(X_binary, y_binary, BINARY_THREAT, estimator=booster),
        "logistic": build_task(X_binary, y_binary, BINARY_THREAT, estimator=LogisticRegression()),
        "small": build_task(X_binary, y_binary, BINARY_THREAT),
        "linf": build_task(X_rare, y_rare, bg.Threat(malicious=[1], budget=0.1, norm="linf")),
        "rare": build_task(X_rare, y_rare, edit_threat, false_positive_rate=0.01),
        "rare_logistic": build_task(
            X_rare[:80], y_rare[:80], edit_threat, false_positive_rate=0.01, estimator=LogisticRegression()
        ),
        "text": build_task(texts, text_labels, edit_threat),
        "text_edits": build_task(texts, text_labels, text_threat),
        "frame": build_task(frame, y_rare[:80], edit_threat),
        "mixed": build_task(mixed_frame, text_labels, mixed_threat),
    }


@pytest.fixture(scope="module", params=STRATEGIES, ids=lambda strategy: strategy.name)
def strategy(request):
    return request.param


@pytest.fixture(scope="module")
def task(strategy, example_tasks):
    """The first example task that the strategy supports."""
    supported_tasks = [task for task in example_tasks.values() if strategy.supports_task(task)]
    assert supported_tasks, f"{strategy.name!r} supports none of the example tasks."
    return supported_tasks[0]


@pytest.fixture(scope="module")
def models(strategy, task):
    return list(islice(strategy.train_models(task), TESTED_LEVEL_COUNT))


def compute_scores(model, X):
    return TargetModel(model).compute_scores(X)


def test_schedule_matches_number_of_models(strategy, task, models):
    schedule = strategy.get_schedule(task)
    all_levels = [*schedule.levels, *schedule.late_levels]
    assert all_levels == sorted(set(all_levels))
    assert schedule.is_iterative == bool(all_levels)
    assert len(models) == (TESTED_LEVEL_COUNT if schedule.is_iterative else 1)


def test_models_rank_malicious_rows_above_benign_rows(task, models):
    for model in models:
        assert np.array_equal(model.classes_, task.classes)
        margins = np.diff(compute_scores(model, task.X))[:, 0]
        assert np.mean(margins[task.is_malicious, None] > margins[~task.is_malicious]) > 0.9


def test_training_is_deterministic_and_preserves_its_inputs(strategy, task, models):
    task_copy = deepcopy(task)
    strategy_state = dict(vars(strategy))
    model_iterator = strategy.train_models(task_copy)
    assert isinstance(model_iterator, Iterator)
    # Each new model is scored before the next level runs, so this also detects changes to earlier levels.
    for expected_model, model in zip(models, model_iterator, strict=False):
        assert np.array_equal(compute_scores(model, task.X), compute_scores(expected_model, task.X))
    assert vars(strategy) == strategy_state
    assert np.array_equal(task_copy.X, task.X)
    assert task_copy.uses_rate_loss == task.uses_rate_loss
    assert not hasattr(task_copy.estimator, "classes_")


def test_training_accepts_row_subset_without_attack(strategy, task):
    subtask = replace(task.select_rows(np.arange(32)), attack_rate=0.0)
    model = next(strategy.train_models(subtask))
    assert np.isfinite(compute_scores(model, task.X)).all()


def test_strategy_trains_on_each_selected_task(strategy, example_tasks):
    for task in example_tasks.values():
        if strategy in select_strategies(task):
            model = next(strategy.train_models(task))
            assert compute_scores(model, task.X).shape == (task.row_count, len(task.classes))


def test_model_keeps_estimator_type(strategy, example_tasks):
    for task in example_tasks.values():
        if task.estimator is not None and strategy.supports_task(task):
            assert type(next(strategy.train_models(task))) is type(task.estimator)


def test_model_survives_save_and_load(task, models, tmp_path):
    bg.save(models[-1], tmp_path / "model.bg")
    assert np.array_equal(
        compute_scores(bg.load(tmp_path / "model.bg"), task.X), compute_scores(models[-1], task.X)
    )


def test_attack_invariant_model_is_not_evaded(strategy, task, models):
    if strategy.is_attack_invariant:
        labels = task.classes[task.class_indices]
        assert (
            bg.attack(models[-1], task.X, labels, threat=task.space.threat, reference=task.X).counts["evaded"]
            == 0
        )


def test_strategy_names_are_unique():
    assert len({strategy.name for strategy in STRATEGIES}) == len(STRATEGIES)


@pytest.mark.parametrize(
    ("task_name", "expected_names"),
    [
        (
            "booster",
            ["attacker levels", "attacker levels, few columns a tree", "blind to the mutable columns"],
        ),
        ("logistic", ["attacker levels", "worst case, linear, prior 1", "blind to the mutable columns"]),
        (
            "small",
            [
                "worst case, additive, prior 1",
                "worst case, additive, prior 0.05",
                "blind to the mutable columns",
            ],
        ),
        (
            "linf",
            [
                "attacker levels",
                "worst case, monotone trees",
                "worst case, additive, prior 1",
                "worst case, additive, prior 0.05",
            ],
        ),
        (
            "rare",
            [
                "attacker levels",
                "worst case, boosted trees",
                "worst case, additive, prior 1, fixed rate",
                "worst case, additive, prior 10, fixed rate",
            ],
        ),
        (
            "rare_logistic",
            ["attacker levels", "worst case, linear, prior 1", "worst case, linear, prior 1, fixed rate"],
        ),
        (
            "text",
            [
                "attacker levels",
                "worst case, word presence",
                "worst case, linear, prior 1",
                "worst case, linear, prior 0.3",
                "monotone tokens",
            ],
        ),
        ("text_edits", ["monotone tokens"]),
        ("mixed", ["monotone tokens"]),
    ],
)
def test_select_strategies_returns_supported_strategies_in_order(example_tasks, task_name, expected_names):
    assert [strategy.name for strategy in select_strategies(example_tasks[task_name])] == expected_names


def test_registered_strategy_is_used_by_protected_classifier(monkeypatch):
    class UnweightedStrategy(TrainingStrategy):
        name = "unweighted"

        def supports_task(self, task):
            return True

        def train_models(self, task):
            yield LogisticRegression().fit(task.X, task.classes[task.class_indices])

    monkeypatch.setattr(registry, "STRATEGIES", (UnweightedStrategy(),))
    model = bg.ProtectedClassifier(threat=bg.Threat(malicious=[1], budget=1)).fit(*generate_binary_data(200))
    assert model.method_ == "unweighted"
