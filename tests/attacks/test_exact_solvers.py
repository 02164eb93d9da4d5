"""Attacks compared with brute force, which implements the threat independently of the library."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import bayesguard as bg
from bayesguard.attacks.solvers.enumeration import EnumerationSolver
from bayesguard.attacks.solvers.tabular_search import TabularSearchSolver

TREE_MODELS = {
    "tree": lambda: DecisionTreeClassifier(max_depth=5, random_state=0),
    "forest": lambda: RandomForestClassifier(6, max_depth=4, random_state=0),
    "voting forest": lambda: RandomForestClassifier(4, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=6, learning_rate=0.5),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=6, min_samples_leaf=4, learning_rate=0.5),
    "lightgbm": lambda: LGBMClassifier(n_estimators=8, min_child_samples=4, learning_rate=0.5, verbose=-1),
    "xgboost": lambda: XGBClassifier(n_estimators=8, max_depth=4),
}
MODELS = TREE_MODELS | {
    "logistic": LogisticRegression,
    "svm": LinearSVC,
    "scaled logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "scaled forest": lambda: make_pipeline(StandardScaler(), TREE_MODELS["forest"]()),
    "bernoulli": BernoulliNB,
    "categorical": lambda: CategoricalNB(min_categories=4),
    "gaussian": GaussianNB,
    "multinomial": MultinomialNB,
    "neighbours": KNeighborsClassifier,
}
SEEDS = st.integers(0, 10**6)


class AttackCase(NamedTuple):
    """An attack and its result. `domains` lists every value of each column."""

    model: object
    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    threat: bg.Threat
    domains: list
    result: bg.AttackResult


@pytest.fixture
def disable_fallback_solvers(monkeypatch):
    monkeypatch.setattr(EnumerationSolver, "solve_rows", lambda *_: None)
    monkeypatch.setattr(TabularSearchSolver, "solve_rows", lambda *_: None)


def sample_labels(X, rng, class_count):
    """Return the labels of a noisy linear model, with at least three rows of each class."""
    scores = (X - X.mean(axis=0)) @ rng.normal(size=(X.shape[1], class_count))
    scores = scores + rng.normal(size=(len(X), class_count))
    return np.append(np.tile(np.arange(class_count), 3), scores.argmax(axis=1)[3 * class_count :])


def sample_threat(rng, columns, class_count):
    norm = rng.choice(["edits", "edits", "l1", "l2", "linf"])
    mutable = {
        column: bg.Change(
            cost=float(rng.choice([1, 1, 0.5, 1.5])),
            unit_cost=float(rng.choice([0, 0, 0, 0.25])) if norm == "edits" else 0,
            direction=rng.choice(["both", "both", "up", "down"]),
            step=rng.choice([None, None, 1]),
        )
        for column in columns
        if rng.random() < 0.85
    }
    malicious = [None, [0], [1], [1, 2]][rng.integers(4 if class_count > 2 else 3)]
    budget = float(rng.choice([1, 2, 2.5]))
    return bg.Threat(malicious=malicious, budget=budget, norm=str(norm), mutable=mutable)


def compute_change_cost(threat, column, old_value, new_value):
    """Return the cost of one change; inf if the threat forbids it."""
    if old_value == new_value or (pd.isna(old_value) and pd.isna(new_value)):
        return 0
    change = threat.changes.get(column)
    if change is None:
        return math.inf
    if pd.isna(new_value):
        is_unrestricted = change.direction == "both" and change.step is None
        return change.cost if is_unrestricted else math.inf
    if isinstance(old_value, str) or pd.isna(old_value):
        return change.cost
    distance = abs(new_value - old_value)
    opposite_direction = "down" if new_value > old_value else "up"
    if change.direction == opposite_direction or distance > (change.step or math.inf):
        return math.inf
    return change.cost + change.unit_cost * distance if threat.norm == "edits" else change.cost * distance


def is_always_decided(model_name, threat):
    """Return whether the exact solvers leave no row of these small problems to enumeration or search."""
    return model_name in ("lightgbm", "xgboost", "bernoulli") or (
        model_name == "logistic" and threat.norm != "l2"
    )


def assert_matches_brute_force(case, *, expect_decided=True):
    """Check each row's status, cost and bound. With `expect_decided`, each must also be optimal."""
    model, X, y, threat, domains, result = case
    is_frame = isinstance(X, pd.DataFrame)
    columns = list(X.columns) if is_frame else range(X.shape[1])
    grid = list(itertools.product(*domains))
    grid_predictions = model.predict(pd.DataFrame(grid, columns=columns) if is_frame else np.array(grid))
    norm_order = {"l2": 2, "linf": np.inf}.get(threat.norm, 1)
    X_adv = np.asarray(result.X)
    predictions = model.predict(result.X)

    for i, (row, label) in enumerate(zip(np.asarray(X), y, strict=True)):
        status = result.status[i]
        if threat.malicious is not None and label not in threat.malicious:
            assert status == "untouched"
            continue
        detected_labels = threat.malicious or [label]
        assert (predictions[i] not in detected_labels) == (status in ("evaded", "already_wrong"))

        column_costs = [
            compute_change_cost(threat, *cell) for cell in zip(columns, row, X_adv[i], strict=True)
        ]
        cost = np.linalg.norm(column_costs, norm_order)
        assert cost == pytest.approx(result.cost[i])
        assert cost <= threat.budget + 1e-9

        domain_costs = [
            [compute_change_cost(threat, column, old_value, new_value) for new_value in domain]
            for column, old_value, domain in zip(columns, row, domains, strict=True)
        ]
        grid_costs = np.linalg.norm(list(itertools.product(*domain_costs)), norm_order, axis=1)
        min_cost = grid_costs[~np.isin(grid_predictions, detected_labels)].min(initial=np.inf)
        if min_cost > threat.budget + 1e-9:
            assert status in (["safe"] if expect_decided else ["safe", "not_found"])
        elif min_cost == 0:
            assert status == "already_wrong"
        else:
            assert result.lower_bound[i] <= min_cost + 1e-6
            if expect_decided:
                assert status == "evaded"
                assert cost == pytest.approx(min_cost, rel=1e-3)


def run_integer_case(model_name, seed):
    """Attack a model of five small integer columns under a random threat."""
    rng = np.random.default_rng(seed)
    max_values = rng.integers(1, 4, size=5)
    class_count = rng.choice([2, 2, 3])
    X = rng.integers(0, max_values + 1, size=(120, 5)).astype(float)
    y = sample_labels(X, rng, class_count)
    model = MODELS[model_name]().fit(X, y)
    threat = sample_threat(rng, range(5), class_count)
    result = bg.attack(model, X[:20], y[:20], threat=threat, reference=X)
    domains = [np.arange(max_value + 1.0) for max_value in max_values]
    return AttackCase(model, X[:20], y[:20], threat, domains, result)


@pytest.mark.parametrize("model_name", MODELS)
@settings(max_examples=15)
@given(SEEDS)
def test_attack_finds_cheapest_evasion_or_proves_safety(model_name, seed):
    assert_matches_brute_force(run_integer_case(model_name, seed))


@pytest.mark.usefixtures("disable_fallback_solvers")
@pytest.mark.parametrize("model_name", [name for name in MODELS if name != "neighbours"])
@settings(max_examples=15)
@given(seed=SEEDS)
def test_exact_solvers_are_sound_without_fallbacks(model_name, seed):
    case = run_integer_case(model_name, seed)
    assert_matches_brute_force(case, expect_decided=is_always_decided(model_name, case.threat))
    assert set(case.result.method) <= {"", "branch and bound", "closed form", "integer programme"}


@pytest.mark.parametrize("model_name", TREE_MODELS)
@settings(max_examples=6)
@given(seed=SEEDS, dtype=st.sampled_from([np.float32, np.float64]))
def test_rows_on_split_thresholds_are_decided_correctly(model_name, seed, dtype):
    rng = np.random.default_rng(seed)
    X = (rng.integers(0, 4, size=(150, 3)) / 10).astype(dtype)
    model = TREE_MODELS[model_name]().fit(X, sample_labels(X * 10, rng, 2))
    thresholds = (np.arange(7) / 20).astype(dtype)  # those of every library, up to rounding
    rows = np.nextafter(rng.choice(thresholds, (25, 3)), rng.choice([-1, 1], (25, 3)).astype(dtype))
    rows = np.clip(rows, 0, thresholds[-1])
    rows[::2] = rng.choice(thresholds, (13, 3))
    threat = bg.Threat(malicious=[1], budget=1, mutable=[0, 1, 2])
    result = bg.attack(model, rows, np.ones(25, int), threat=threat, reference=X)
    assert result.X.dtype == dtype
    assert "not_found" not in result.status
    for row, status in zip(rows, result.status, strict=True):
        neighbours = [
            np.where(np.arange(3) == j, value, row) for j in range(3) for value in [row[j], *thresholds]
        ]
        assert (status == "safe") == model.predict(np.array(neighbours)).all()


def build_mixed_pipeline(model_name):
    encoder = OrdinalEncoder() if model_name == "ordinal" else OneHotEncoder(sparse_output=False)
    numeric_steps = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    transformer = make_column_transformer(
        (encoder, ["colour"]), (numeric_steps, ["a", "b"]), remainder="passthrough"
    )
    return make_pipeline(transformer, MODELS["forest" if model_name == "ordinal" else model_name]())


@pytest.mark.parametrize(
    "model_name", ["logistic", "gaussian", "ordinal", "lightgbm", "xgboost", "bernoulli", "neighbours"]
)
@settings(max_examples=8)
@given(SEEDS)
def test_pipeline_with_categories_and_missing_values_matches_brute_force(model_name, seed):
    rng = np.random.default_rng(seed)
    colours = ["red", "blue", "green"]
    codes = rng.integers(0, 3, size=(150, 4))
    class_count = rng.choice([2, 3])
    y = sample_labels(codes, rng, class_count)
    X = pd.DataFrame(codes, columns=["colour", "a", "b", "c"])
    X["colour"] = np.array(colours)[codes[:, 0]]
    X["a"] = X["a"].mask(rng.random(150) < 0.2)
    threat = sample_threat(rng, ["a", "b", "c"], class_count)
    threat = bg.Threat(**threat.to_dict() | {"mutable": threat.changes | {"colour": bg.Change()}})
    model = build_mixed_pipeline(model_name).fit(X, y)
    result = bg.attack(model, X[:20], y[:20], threat=threat, reference=X)

    domains = [colours, [0, 1, 2, np.nan], range(3), range(3)]
    assert_matches_brute_force(AttackCase(model, X[:20], y[:20], threat, domains, result))
    assert (result.X.dtypes == X.dtypes).all()
    if is_always_decided(model_name, threat):
        assert not {"enumeration", "search"} & set(result.method)


@pytest.mark.parametrize(("norm", "dual_order"), [("l1", np.inf), ("l2", 2), ("linf", 1)])
def test_linear_model_cost_equals_distance_to_hyperplane(norm, dual_order):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 12))
    y = sample_labels(X, rng, 2)
    model = LogisticRegression().fit(X, y)
    distances = np.abs(model.decision_function(X)) / np.linalg.norm(model.coef_[0], dual_order)
    threat = bg.Threat(budget=float(np.median(distances)), norm=norm)

    result = bg.attack(model, X, y, threat=threat)
    is_correct = model.predict(X) == y
    expected_status = np.where(distances < threat.budget, "evaded", "safe")
    assert (result.status[is_correct] == expected_status[is_correct]).all()
    is_evaded = result.status == "evaded"
    assert result.cost[is_evaded] == pytest.approx(distances[is_evaded], rel=1e-3)

    searched = bg.attack(lambda rows: model.predict_proba(rows), X[:60], y[:60], threat=threat)
    is_found = searched.status == "evaded"
    assert "safe" not in searched.status
    assert is_found.sum() >= 0.9 * is_evaded[:60].sum()
    assert np.median(searched.cost[is_found] / distances[:60][is_found]) < 1.1


def test_tie_at_deployed_threshold_is_an_evasion():
    X = np.array([[0], [0], [1], [1]])
    model = bg.Deployed(DecisionTreeClassifier().fit(X, [0, 0, 0, 1]), threshold=0.5)
    assert bg.attack(model, X[:1], [0], threat=bg.Threat(budget=1, malicious=[0])).status[0] == "evaded"


def test_value_unknown_to_ordinal_encoder_is_found():
    ports = np.repeat([22.0, 80, 443, 8080], 20)[:, None]
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    model = make_pipeline(encoder, DecisionTreeClassifier()).fit(ports, ports[:, 0] > 22)
    threat = bg.Threat(budget=1, malicious=[True], bounds=(80, 8080))
    assert bg.attack(model, [[443.0]], [True], threat=threat, reference=ports).status[0] == "evaded"


@pytest.mark.parametrize("malicious_label", [False, True])
def test_category_unknown_to_histogram_boosting_is_found(malicious_label):
    """Only missing values are benign, and the model treats the unseen code 7 as missing."""
    codes = np.append(np.delete(np.arange(101.0), 7).repeat(20), np.full(300, np.nan))[:, None]
    model = HistGradientBoostingClassifier(max_iter=30, categorical_features=[0])
    model.fit(codes, np.isnan(codes[:, 0]) != malicious_label)
    threat = bg.Threat(budget=1, malicious=[malicious_label], mutable={0: bg.Change(missing=False)})
    assert bg.attack(model, [[5.0]], [malicious_label], threat=threat, reference=codes).X[0, 0] == 7


def test_softmax_booster_has_same_statuses_as_its_classifier():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 4))
    y = sample_labels(X, rng, 3)
    model = XGBClassifier(n_estimators=5, objective="multi:softmax").fit(X, y)
    threat = bg.Threat(budget=0.2, norm="linf")
    status = bg.attack(model.get_booster(), X, y, threat=threat).status
    np.testing.assert_array_equal(status, bg.attack(model, X, y, threat=threat).status)
    assert {"safe", "evaded"} <= set(status)
