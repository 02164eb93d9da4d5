"""The report's audit of a gate that rejects uncertain rows."""

import json

import numpy as np
import pytest
from networks import sample_overlapping_classes
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

import bayesguard as bg

X_TRAIN, Y_TRAIN = sample_overlapping_classes()
X_TEST, Y_TEST = sample_overlapping_classes(40, seed=1)
THREAT = bg.Threat(malicious=[1], budget=0.6, norm="l2", bounds=(0, 1))
REJECTION_RATE = 0.25


@pytest.fixture(scope="module")
def gp():
    return bg.GPClassifier.of(GaussianProcessClassifier(25 * RBF(0.6), optimizer=None).fit(X_TRAIN, Y_TRAIN))


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(10, random_state=0).fit(X_TRAIN, Y_TRAIN)


@pytest.fixture(scope="module")
def report(gp, forest):
    models = {"gp": gp, "forest": forest}
    return bg.evaluate(models, X_TEST, Y_TEST, threat=THREAT, rejection_rate=REJECTION_RATE)


@pytest.fixture(scope="module")
def gates(report):
    return json.loads(report.to_json())["gates"]["models"]


def test_only_models_with_uncertainty_are_audited(gates):
    assert list(gates) == ["gp"]


def test_threshold_rejects_the_requested_fraction_of_clean_rows(gates, gp):
    assert np.mean(gp.predict_uncertainty(X_TEST) > gates["gp"]["threshold"]) == REJECTION_RATE


def test_pass_and_transfer_rates_match_direct_hclu(gates, gp, forest):
    result = bg.hclu(gp, X_TEST, Y_TEST, threat=THREAT)
    X_adv = result.X[result.status == "evaded"]
    expected_pass_count = np.sum(gp.predict_uncertainty(X_adv) <= gates["gp"]["threshold"])
    passed = gates["gp"]["attacks"]["HCLU"]["passed"]
    assert passed["value"] * passed["rows"] == pytest.approx(expected_pass_count)
    assert gates["gp"]["transfer"]["forest"]["value"] == np.mean(forest.predict(X_adv) == 0)


def test_gate_does_not_stop_adaptive_attacks(gates):
    assert gates["gp"]["attacks"]["HCLU"]["separation"] < 0.6
    assert gates["gp"]["passed"]["value"] > 0.9


def test_informative_columns_rank_first_for_confidence(gates):
    assert {feature["name"] for feature in gates["gp"]["features"]["confidence"][:2]} == {"0", "1"}


def test_html_and_repr_describe_the_gate(report):
    assert "Does rejecting uncertain rows help?" in report.to_html()
    assert "both the model and the gate" in repr(report)


def test_pass_rate_on_binary_columns_matches_enumeration():
    reference = (X_TRAIN > 0.5) * 1
    X = (X_TEST[:20] > 0.5) * 1
    y = Y_TEST[:20]
    model = bg.GPClassifier().fit(reference, Y_TRAIN)
    report = bg.evaluate(model, X, y, threat=bg.Threat(budget=1), reference=reference, rejection_rate=0.5)
    gate = report.summary["gates"]["models"]["model"]

    can_pass = np.zeros(len(X), bool)
    for i, neighbours in enumerate(X[:, None] ^ np.eye(5, dtype=int)):
        is_accepted = model.predict_uncertainty(neighbours) <= gate["threshold"]
        can_pass[i] = (is_accepted & (model.predict(neighbours) != y[i])).any()

    assert gate["passed"]["value"] > 0
    assert gate["passed"]["value"] == np.mean(can_pass[model.predict(X) == y])


@pytest.mark.parametrize(
    ("step", "name_prefix"),
    [(PCA(5), "pca"), (QuantileTransformer(n_quantiles=20), "")],
    ids=["affine", "nonlinear"],
)
def test_gate_behind_preprocessing_is_audited(step, name_prefix):
    model = make_pipeline(step, bg.GPClassifier()).fit(X_TRAIN, Y_TRAIN)
    report = bg.evaluate(model, X_TEST[:6], Y_TEST[:6], threat=bg.Threat(budget=0.3, norm="linf"))
    gate = report.summary["gates"]["models"]["model"]
    assert gate["passed"]["value"] > 0.5
    assert gate["features"]["confidence"][0]["name"][:-1] == name_prefix
