"""`evaluate` and its report, against closed-form results for a linear model."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import KNeighborsClassifier

import bayesguard as bg

ROW_COUNT = 400
BUDGET = 0.6
THREAT = bg.Threat(malicious=[1], budget=BUDGET, norm="l1")
# These names must be parsed neither as HTML nor as Matplotlib's mathematics.
COLUMN_NAMES = ["<script>alert(1)</script>", "$a_$", "c", "d", "e"]
MODEL_NAME = "<b>$x_$"


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 5)), columns=COLUMN_NAMES)
    y = (X @ [3, 1, 1, 0, 0] + rng.logistic(size=ROW_COUNT) > 0).to_numpy() * 1
    return X, y


@pytest.fixture(scope="module")
def model(dataset):
    return LogisticRegression().fit(*dataset)


@pytest.fixture(scope="module")
def report(dataset, model):
    return bg.evaluate(
        {MODEL_NAME: model},
        *dataset,
        threat=THREAT,
        false_positive_rate=0.05,
        utility=[[0, -1], [-10, 0]],
        prevalence=0.02,
    )


def compute_worst_margins(model, dataset, budget):
    """Return the margins after the optimal L1 attack on class 1, which changes only the most influential column."""
    X, y = dataset
    return model.decision_function(X) - budget * np.abs(model.coef_).max() * y


@pytest.fixture(scope="module")
def expected_counts(dataset, model):
    """True negatives, false positives, false negatives and true positives under attack."""
    _, y = dataset
    return confusion_matrix(y, compute_worst_margins(model, dataset, BUDGET) > 0).ravel()


def test_adaptive_rates_match_confusion_matrix(report, expected_counts):
    true_negatives, false_positives, _, true_positives = expected_counts
    adaptive = report[MODEL_NAME]["adaptive"]
    assert adaptive["proved"]
    assert adaptive["accuracy"]["value"] == (true_negatives + true_positives) / ROW_COUNT
    assert adaptive["false_positive_rate"]["value"] == false_positives / (true_negatives + false_positives)


def test_recall_interval_matches_scipy_wilson_interval(report, expected_counts):
    _, _, false_negatives, true_positives = expected_counts
    expected = binomtest(true_positives, true_positives + false_negatives).proportion_ci(method="wilson")
    recall = report[MODEL_NAME]["adaptive"]["recall"]
    assert recall["low"] == pytest.approx(expected.low)
    assert recall["high"] == pytest.approx(expected.high)


def test_expected_cost_uses_utility_and_prevalence(report, expected_counts):
    true_negatives, false_positives, false_negatives, true_positives = expected_counts
    false_positive_rate = false_positives / (true_negatives + false_positives)
    false_negative_rate = false_negatives / (false_negatives + true_positives)
    expected = 0.98 * false_positive_rate + 0.02 * 10 * false_negative_rate
    assert report[MODEL_NAME]["adaptive"]["expected_cost"] == pytest.approx(expected)


def test_security_curve_matches_recall_at_each_budget(report, dataset, model):
    _, y = dataset
    curve = report[MODEL_NAME]["curve"]
    expected = [
        np.mean(compute_worst_margins(model, dataset, budget)[y == 1] > 0) for budget in curve["budget"]
    ]
    assert curve["found"] == expected
    assert curve["proved"] == expected


def test_recall_at_false_positive_rate_uses_benign_quantile(report, dataset, model):
    _, y = dataset
    margins = compute_worst_margins(model, dataset, BUDGET)
    cutoff = np.sort(margins[y == 0])[::-1][int(0.05 * np.sum(y == 0))]
    assert report[MODEL_NAME]["at_false_positive_rate"]["adaptive"]["value"] == np.mean(
        margins[y == 1] > cutoff
    )


def test_leaned_on_lists_only_the_most_influential_column(report):
    assert report[MODEL_NAME]["leaned_on"] == [{"name": COLUMN_NAMES[0], "share": 1.0}]


def test_to_html_escapes_column_and_model_names(report):
    page = report.to_html()
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;alert(1)" in page


def test_to_json_preserves_column_and_model_names(report):
    assert json.loads(report.to_json())["models"][MODEL_NAME]["leaned_on"][0]["name"] == COLUMN_NAMES[0]


def test_report_names_the_model_type_that_prevents_a_proof(dataset):
    X, y = dataset
    model = KNeighborsClassifier().fit(X, y)
    threat = bg.Threat(malicious=[1], budget=0.01, norm="linf")
    report = bg.evaluate(model, X[:6], pd.Series(y[:6]), threat=threat, reference=X, false_positive_rate=None)
    assert "KNeighborsClassifier" in report["model"]["adaptive"]["proof_obstacle"]
    assert "KNeighborsClassifier" in report.verdicts[0]
    assert "Why rows of model are undecided" in report.to_html()


def test_empty_models_raises_value_error(dataset):
    with pytest.raises(ValueError, match="models is empty"):
        bg.evaluate({}, *dataset, threat=THREAT)


def test_list_of_models_raises_value_error(dataset, model):
    with pytest.raises(ValueError, match="models must be one model, or a dict"):
        bg.evaluate([model, model], *dataset, threat=THREAT)


def test_unknown_model_name_raises_key_error(report):
    with pytest.raises(KeyError, match="no model 'absent'; its models are"):
        report["absent"]


def test_models_with_different_classes_raise_value_error(dataset, model):
    X, y = dataset
    models = {"first": model, "second": LogisticRegression().fit(X, y + 1)}
    with pytest.raises(ValueError, match=r"models\['second'\] has classes \[1, 2\]"):
        bg.evaluate(models, X, y, threat=THREAT)


def test_only_benign_rows_raise_value_error(dataset, model):
    X, y = dataset
    with pytest.raises(ValueError, match=r"y has none of the malicious labels \[1\]"):
        bg.evaluate(model, X[y == 0], y[y == 0], threat=THREAT)
