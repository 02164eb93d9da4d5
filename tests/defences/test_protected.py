"""`ProtectedClassifier`: the model family, the threshold, robustness, and the protection status."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import make_shifted_table, split_label
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from training_data import BINARY_THREAT, generate_binary_data
from xgboost import XGBClassifier

import bayesguard as bg

pytestmark = pytest.mark.filterwarnings("ignore:The model is not protected")


@pytest.fixture(scope="module")
def training_data():
    return generate_binary_data(800)


@pytest.fixture(scope="module")
def held_out_data():
    return generate_binary_data(3000, seed=1)


@pytest.fixture(scope="module")
def evaluate_adaptive(training_data, held_out_data):
    """Return a function that returns a model's metrics on the test data under an adaptive attack."""
    X, _ = training_data

    def evaluate_model(model):
        report = bg.evaluate(
            model, *held_out_data, threat=BINARY_THREAT, reference=X, false_positive_rate=None
        )
        return report["model"]["adaptive"]

    return evaluate_model


def generate_interaction_table(row_count, seed):
    """Return X and y under a rule that no additive model can learn, with two revealing but mutable columns."""
    rng = np.random.default_rng(seed)
    bits = rng.integers(2, size=(row_count, 4))
    is_second_class = bits[:, :2].all(axis=1) | bits[:, 2:].all(axis=1)
    X = pd.DataFrame(bits + rng.uniform(0, 0.4, (row_count, 4)), columns=list("stuv"))
    X["hint"] = is_second_class * 0.05 + rng.uniform(0, 0.01, row_count)
    X["tag"] = np.where(is_second_class, "p", "q")
    return X, np.where(is_second_class, "b", "a")


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        LGBMClassifier(verbose=-1, n_estimators=30),
        BernoulliNB(),
        KNeighborsClassifier(15),
    ],
)
def test_fit_preserves_estimator_type_and_improves_robustness(
    estimator, training_data, held_out_data, evaluate_adaptive
):
    X_test, _ = held_out_data
    model = bg.ProtectedClassifier(estimator, threat=BINARY_THREAT).fit(*training_data)
    assert type(model.estimator_) is type(estimator)
    assert not hasattr(estimator, "classes_")
    assert np.array_equal(
        model.predict(X_test), model.estimator_.predict_proba(X_test)[:, 1] > model.threshold_
    )

    protected = evaluate_adaptive(model)
    undefended = evaluate_adaptive(clone(estimator).fit(*training_data))
    assert protected["proved"]
    assert protected["accuracy"]["value"] > 0.91
    assert protected["accuracy"]["value"] > undefended["accuracy"]["value"] + 0.04


@pytest.mark.parametrize(("target_rate", "min_rate", "max_rate"), [(0.02, 0.004, 0.025), (0.2, 0.1, 0.21)])
def test_false_positive_rate_generalises_to_new_rows(evaluate_adaptive, target_rate, min_rate, max_rate):
    model = bg.ProtectedClassifier(threat=BINARY_THREAT, false_positive_rate=target_rate)
    model.fit(*generate_binary_data(2000, seed=2))
    assert min_rate < evaluate_adaptive(model)["false_positive_rate"]["value"] <= max_rate


def test_utility_and_prevalence_shift_threshold(training_data, held_out_data):
    X_test, y_test = held_out_data

    def measure_false_positive_rate(**settings):
        model = bg.ProtectedClassifier(LogisticRegression(), threat=BINARY_THREAT, **settings)
        return model.fit(*training_data).predict(X_test[y_test == 0]).mean()

    default_rate = measure_false_positive_rate()
    assert measure_false_positive_rate(prevalence=0.01) < default_rate
    assert measure_false_positive_rate(utility=[[0, -1], [-30, 0]]) > default_rate


def test_fit_and_evaluate_preserve_global_rng_state(training_data, evaluate_adaptive):
    initial_state = np.random.get_state()[1].copy()  # noqa: NPY002
    evaluate_adaptive(
        bg.ProtectedClassifier(DecisionTreeClassifier(), threat=BINARY_THREAT).fit(*training_data)
    )
    assert np.array_equal(np.random.get_state()[1], initial_state)  # noqa: NPY002


def test_single_class_raises_value_error(training_data):
    X, _ = training_data
    with pytest.raises(ValueError, match="only one class"):
        bg.ProtectedClassifier(threat=BINARY_THREAT).fit(X, np.ones(len(X)))


def test_spambase_accuracy_under_attack_is_proved(data):
    X, y = bg.load_dataset("spambase", data)
    X, X_test, y, y_test = train_test_split(X.to_numpy(), y, random_state=0)
    threat = bg.Threat(malicious=[1], budget=2)
    models = {
        "undefended": LGBMClassifier(verbose=-1).fit(X, y),
        "protected": bg.ProtectedClassifier(threat=threat).fit(X, y),
    }
    table = bg.evaluate(models, X_test, y_test, threat=threat, reference=X, false_positive_rate=None).table
    assert table["proved"]["protected", "adaptive"]
    assert table["accuracy"]["protected", "no_attack"] > 0.91
    assert table["accuracy"]["protected", "adaptive"] > 0.86
    assert table["accuracy"]["undefended", "adaptive"] < 0.65


def test_held_out_utility_predicts_accuracy_under_full_linf_attack(data):
    X, y = bg.load_dataset("spambase", data)
    X, X_test, y, y_test = train_test_split(
        (X / X.max()).to_numpy(), y, train_size=1600, test_size=600, random_state=0
    )
    threat = bg.Threat(malicious=[1], budget=0.02, norm="linf", kind="real")
    model = bg.ProtectedClassifier(threat=threat, attack_rate=1).fit(X, y)
    X_adv = bg.attack(model, X_test, y_test, threat=threat, reference=X, goal="any").X
    assert model.score(X_adv, y_test) == pytest.approx(model.trials_[model.method_], abs=0.05)


@pytest.mark.parametrize("malicious", [["a"], ["b"], None])
def test_monotone_trees_learn_interactions_robustly_under_linf(malicious):
    mutable = dict.fromkeys([*"stuv", "hint"], bg.Change()) | {"tag": bg.Change(cost=0.1)}
    threat = bg.Threat(malicious=malicious, budget=0.1, norm="linf", mutable=mutable)
    X, y = generate_interaction_table(1000, seed=0)
    X_test, y_test = generate_interaction_table(200, seed=1)
    model = bg.ProtectedClassifier(threat=threat).fit(X, y)
    counts = bg.attack(model, X_test, y_test, threat=threat, reference=X).counts
    assert model.trials_["worst case, monotone trees"] > 0.97
    assert model.score(X_test, y_test) > 0.97
    assert counts["safe"] + counts["untouched"] >= 190


def test_additive_model_is_proved_on_float32_rows():
    X = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    y = (X.sum(axis=1) > 0).astype(int)
    threat = bg.Threat(malicious=[1], budget=1)
    model = bg.ProtectedClassifier(threat=threat).fit(X, y)
    counts = bg.attack(model, X, y, threat=threat, reference=X).counts
    assert "additive" in model.method_
    assert counts["safe"] > 0
    assert counts["not_found"] == 0


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "booster",
    [
        XGBClassifier(n_estimators=200, max_depth=2, early_stopping_rounds=2, n_jobs=1),
        LGBMClassifier(n_estimators=200, learning_rate=0.5, early_stopping_round=2, n_jobs=1, verbose=-1),
    ],
)
def test_early_stopping_gets_validation_set(booster, is_nested):
    X, y = split_label(make_shifted_table(240, 120, 1.5, column_count=3))
    estimator = make_pipeline(StandardScaler(), make_pipeline(booster)) if is_nested else booster
    model = bg.ProtectedClassifier(estimator, threat=bg.Threat(malicious=[1], budget=1, mutable=["x0"]))
    model.fit(X, (y == "bad").astype(int))
    fitted_booster = model.estimator_[-1][-1] if is_nested else model.estimator_
    attribute_name = "best_iteration" if isinstance(booster, XGBClassifier) else "best_iteration_"
    assert model.score(X, y == "bad") > 0.8
    assert getattr(fitted_booster, attribute_name) < 100


@pytest.mark.parametrize(
    ("settings", "budget", "expected_statuses"),
    [
        ({"estimator": LogisticRegression(), "attack_rate": 0}, 0, ["undefended"]),
        ({"utility": [[0, -1000], [-1, 0]]}, 6, ["flags_everything"]),
        ({"utility": [[0, -1], [-1000, 0]]}, 6, ["flags_nothing", "evaded"]),
        ({}, 6, ["evaded"]),
    ],
)
def test_unprotected_model_warns_and_reports_status(settings, budget, expected_statuses):
    X, y = split_label(make_shifted_table(200, 100, 1))
    threat = bg.Threat(malicious=["bad"], budget=budget)
    with pytest.warns(UserWarning, match="not protected"):
        model = bg.ProtectedClassifier(threat=threat, **settings).fit(X, y)
    assert model.is_protected_ is False
    assert model.protection_status_ in expected_statuses
    report = bg.evaluate(model, X, y, threat=threat, reference=X)
    assert repr(report).startswith("The model 'model' is not protected")


def test_text_model_counts_one_token_per_inserted_word():
    texts = ["win free cash prize", "free cash claim prize now", "hi see you", "hi mum lunch"] * 20
    y = ["bad", "bad", "good", "good"] * 20
    threat = bg.Threat(malicious=["bad"], budget=1)
    estimator = make_pipeline(CountVectorizer(), LogisticRegression())
    model = bg.ProtectedClassifier(estimator, threat=threat).fit(texts, y)
    assert model.predict([texts[0] + " " + "H\u0130" * 50]).tolist() == ["bad"]
    assert bg.attack(model, texts[:2], y[:2], threat=threat).counts["safe"] == 2
    assert estimator[0].token_pattern == CountVectorizer().token_pattern


def test_model_from_older_file_has_no_protection_status():
    model = bg.load(Path(__file__).parents[1] / "fixtures" / "format1-protected.bg")
    assert model.is_protected_ is None
    assert model.false_positive_rate_ is None
