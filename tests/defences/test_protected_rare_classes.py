"""The defaults of `ProtectedClassifier` for rare malicious rows, and the per-row arguments of `fit`."""

import numpy as np
import pandas as pd
import pytest
from commands import make_shifted_table, split_label
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from training_data import build_task

import bayesguard as bg
from bayesguard.defences.training.strategies import additive
from bayesguard.defences.training.strategies.boosted_trees import BoostedTreesStrategy
from bayesguard.threat.utility import compute_score_offset

THREAT = bg.Threat(malicious=["bad"], budget=1)


@pytest.fixture(scope="module")
def held_out_data():
    return split_label(make_shifted_table(10_300, 300, 2, seed=1))


def measure_false_positive_rate(model, X, y):
    return np.mean(model.predict(X[y == "good"]) == "bad")


def test_rare_malicious_rows_default_to_recall_at_one_percent(held_out_data):
    X, y = split_label(make_shifted_table(2000, 40, 2))
    model = bg.ProtectedClassifier(threat=THREAT).fit(X, y)
    assert model.false_positive_rate_ == 0.01
    assert model.is_protected_ is True
    assert 0.002 < measure_false_positive_rate(model, *held_out_data) < 0.015
    assert bg.attack(model, *held_out_data, threat=THREAT, reference=X).counts["safe"] > 0.75 * 300


@pytest.mark.filterwarnings("ignore:The model is not protected")
@pytest.mark.parametrize(
    ("settings", "expected_rate"),
    [
        ({}, 0.01),
        ({"false_positive_rate": 0.05}, 0.05),
        ({"utility": "accuracy"}, None),
        ({"utility": [[0, -9], [-1, 0]]}, None),
        ({"prevalence": 0.5}, None),
    ],
)
def test_explicit_settings_override_default_rate(settings, expected_rate):
    X, y = split_label(make_shifted_table(300, 20, 3))
    assert bg.ProtectedClassifier(threat=THREAT, **settings).fit(X, y).false_positive_rate_ == expected_rate


@given(st.lists(st.integers(1, 400), min_size=2, max_size=4), st.integers(10, 300), st.booleans())
def test_subsample_rows_keeps_rare_rows_and_prevalence(class_sizes, max_row_count, is_weighted):
    labels = ["bad", "good", "other", "third"][: len(class_sizes)]
    y = np.repeat(labels, [class_sizes[0] // 10 + 1, *class_sizes[1:]])
    X = np.arange(len(y), dtype=float)[:, None]
    sample_weight = np.random.default_rng(0).uniform(0.1, 2, len(y)) if is_weighted else None
    task = build_task(X, y, THREAT, false_positive_rate=0.01, sample_weight=sample_weight)
    sample = task.subsample_rows(max_row_count)
    expected_prevalence = np.bincount(task.class_indices, task.population_weights) / task.row_count
    actual_prevalence = np.bincount(sample.class_indices, sample.population_weights) / sample.row_count
    assert actual_prevalence == pytest.approx(expected_prevalence)
    assert sample.row_count <= max_row_count + task.malicious_count
    if task.is_malicious.mean() < 0.15:
        assert sample.malicious_count == task.malicious_count


def test_additive_training_keeps_rare_rows_that_exceed_cost_cache(monkeypatch):
    X, y = split_label(make_shifted_table(300, 20, 2))
    task = build_task(X, y, THREAT, false_positive_rate=0.01, uses_rate_loss=True)
    expected_scores = additive.train_additive_model(task).bin_scores_
    monkeypatch.setattr(additive, "MAX_CACHED_COSTS", 500)
    assert np.array_equal(additive.train_additive_model(task).bin_scores_, expected_scores)


@pytest.mark.parametrize("malicious", [["a"], ["a", "c"]])
def test_boosted_trees_learn_interaction_and_save_all_rounds(malicious, tmp_path):
    X = np.random.default_rng(0).uniform(-1, 1, (1500, 2))
    y = np.where(X.prod(axis=1) > 0.5, np.where(X[:, 0] > 0, "a", malicious[-1]), "b")
    task = build_task(X, y, bg.Threat(malicious=malicious, budget=1), false_positive_rate=0.01)
    models = BoostedTreesStrategy().train_models(task)
    bg.save([next(models) for _ in range(4)][-1], tmp_path / "model.bg")
    model = bg.load(tmp_path / "model.bg")
    scores = 1 - model.predict_proba(X)[:, 1]
    assert np.mean(scores[y != "b"] > np.quantile(scores[y == "b"], 0.95)) > 0.8
    assert model[-1].booster_.current_iteration() == 80


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 4)), min_size=1, max_size=30), st.floats(0, 1))
def test_weighted_score_offset_equals_that_of_repeated_rows(weighted_margins, rate):
    margins, weights = np.array(weighted_margins).T
    assert compute_score_offset(margins, rate, weights) == compute_score_offset(margins.repeat(weights), rate)


def test_false_positive_rate_accounts_for_sample_weight(held_out_data):
    X, y = split_label(make_shifted_table(1600, 400, 2))
    is_always_sampled = (X.sum(axis=1).to_numpy() > 2) | (y == "bad")
    is_sampled = is_always_sampled | (np.arange(len(y)) % 4 == 0)
    sample_weight = np.where(is_always_sampled, 1, 4)
    model = bg.ProtectedClassifier(threat=THREAT, false_positive_rate=0.1)
    model.fit(X[is_sampled], y[is_sampled], sample_weight[is_sampled])
    assert 0.055 < measure_false_positive_rate(model, *held_out_data) < 0.115


@pytest.mark.parametrize("sample_weight", [[1, -1] * 10, [1, np.nan] * 10, [1] * 19])
def test_invalid_sample_weight_raises_value_error(sample_weight):
    with pytest.raises(ValueError, match="sample_weight"):
        bg.ProtectedClassifier().fit(*split_label(make_shifted_table(20, 10, 2)), sample_weight)


def test_timestamps_set_threshold_on_latest_rows(held_out_data):
    drift = 0.7
    X, y = split_label(make_shifted_table(1600, 400, 3))
    days = np.random.default_rng(1).permutation(1600)
    X = X.add(drift * (days >= 1200), axis=0)
    X_test, y_test = held_out_data
    model = bg.ProtectedClassifier(LogisticRegression(), threat=THREAT, false_positive_rate=0.05)
    assert measure_false_positive_rate(model.fit(X, y), X_test + drift, y_test) > 0.1
    assert measure_false_positive_rate(model.fit(X, y, timestamps=days), X_test + drift, y_test) < 0.06


def test_additive_model_is_robust_on_later_card_fraud(data):
    table = pd.read_parquet(data / "card_fraud/transactions.parquet")
    X = table.drop(columns=["TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_FRAUD"])
    y = table["TX_FRAUD"].to_numpy()
    threat = bg.Threat(malicious=[1], budget=1)
    task = build_task(X[:60_000], y[:60_000], threat, false_positive_rate=0.01, uses_rate_loss=True)
    model = additive.train_additive_model(task)
    later_rows = slice(90_000, 130_000)
    report = bg.evaluate(model, X[later_rows], y[later_rows], threat=threat, reference=task.X)
    assert report["model"]["no_attack"]["false_positive_rate"]["value"] < 0.013
    assert report["model"]["adaptive"]["proved_recall"] > 0.5
