"""AB-ACRA, its samplers and its baselines against posteriors that are small enough to enumerate."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from oracles import run_reference_abacra
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.svm import LinearSVC

import bayesguard as bg
from bayesguard.defences.abacra.classifier import ABACRASettings

ALL_ROWS = np.array(list(itertools.product((0, 1), repeat=3)))
DISTANCES = np.abs(ALL_ROWS[:, None] - ALL_ROWS).sum(axis=2)
THREAT = bg.Threat(malicious=[1], budget=1)
ATTACKER = bg.Attacker(rate=0.6, levels=1, spread=0, temperature=0.2)


@pytest.fixture(scope="module")
def training_data():
    rng = np.random.default_rng(0)
    X = (rng.random((3000, 3)) < [0.5, 0.4, 0.3]).astype(int)
    y = (X @ [2.5, 1, -2] - 1 + rng.logistic(size=3000) > 0).astype(int)
    return X, y


@pytest.fixture(scope="module")
def model(training_data):
    return LogisticRegression().fit(*training_data)


@pytest.fixture(scope="module")
def naive_bayes(training_data):
    return BernoulliNB().fit(*training_data)


@pytest.fixture(scope="module")
def fit_abacra(model, training_data):
    """Return a function that fits AB-ACRA, by default with the whole row as its summary and tolerance 0."""

    def fit_with_settings(**settings):
        settings = {"attacker": ATTACKER, "summaries": [0, 1, 2], "tolerance": 0} | settings
        return bg.ABACRAClassifier(model, threat=THREAT, **settings).fit(*training_data)

    return fit_with_settings


def compute_joint_frequencies(X, y):
    """Return the relative frequency of each of `ALL_ROWS` with each label."""
    return np.bincount(X @ [8, 4, 2] + y, minlength=16).reshape(8, 2) / len(y)


def compute_attack_joint(clean_joint, model):
    """Return p(x, y, x') when `ATTACKER` targets `model`, indexed in that order."""
    expected_utilities = ATTACKER.utility * model.predict_proba(ALL_ROWS)[:, 0]
    attack_probabilities = softmax(
        np.where(DISTANCES <= 1, expected_utilities / ATTACKER.temperature, -np.inf), axis=1
    )
    malicious_transitions = (1 - ATTACKER.rate) * np.eye(8) + ATTACKER.rate * attack_probabilities
    return clean_joint[:, :, None] * np.stack([np.eye(8), malicious_transitions], axis=1)


def compute_total_variation(actual, expected):
    return np.abs(actual - expected).sum() / 2


def propose_biased_bit(X, rng):
    """An asymmetric proposal kernel, so that the Hastings ratio matters."""
    column_index = rng.integers(3)
    old_values = X[:, column_index].copy()
    X[:, column_index] = rng.random(len(X)) < 0.7
    return X, np.log(np.where(old_values, 0.7, 0.3) / np.where(X[:, column_index], 0.7, 0.3))


@pytest.mark.parametrize("tolerance", [0, 1, 2, None])
def test_class_and_tamper_probabilities_match_enumeration(fit_abacra, model, training_data, tolerance):
    kernel = 0.3**DISTANCES if tolerance is None else tolerance >= DISTANCES
    joint = compute_attack_joint(compute_joint_frequencies(*training_data), model)
    evidence = joint.sum(axis=(0, 1)) @ kernel
    expected_malicious = joint[:, 1].sum(axis=0) @ kernel / evidence
    expected_tampered = (joint[:, 1] * (DISTANCES > 0)).sum(axis=0) @ kernel / evidence
    defence = fit_abacra(tolerance=tolerance)
    assert defence.predict_proba(ALL_ROWS)[:, 1] == pytest.approx(expected_malicious, abs=0.015)
    assert defence.tamper_probability(ALL_ROWS) == pytest.approx(expected_tampered, abs=0.015)


def test_paper_preset_matches_reference_implementation(model, training_data):
    X, y = training_data
    settings = {
        "threat": replace(THREAT, budget=2),
        "attacker": bg.Attacker.paper(origin_draws=5),
        "summaries": 3,
    }
    exact = bg.ABACRAClassifier.paper(model, n_samples=None, **settings).fit(X, y)
    sampled = bg.ABACRAClassifier.paper(model, n_samples=4000, **settings).fit(X, y)
    assert sampled.predict_proba(ALL_ROWS) == pytest.approx(exact.predict_proba(ALL_ROWS), abs=0.02)

    rng = np.random.default_rng(1)
    for row in ALL_ROWS[::2]:
        draws = run_reference_abacra(
            model,
            X,
            row,
            columns=[0, 1, 2],
            malicious=1,
            tolerance=1,
            sample_count=400,
            origin_draws=5,
            rng=rng,
        )
        standard_error = draws.std() / np.sqrt(400)
        assert exact.predict_proba([row])[0, 1] == pytest.approx(draws.mean(), abs=3.5 * standard_error)


def test_paper_preset_keywords_match_constructor():
    assert {"estimator", "threat", *ABACRASettings.__annotations__} == set(bg.ABACRAClassifier().get_params())


@pytest.mark.parametrize(
    "settings", [{}, {"prior": "mixture"}, {"labels": "predicted", "tolerance": 1}, {"prevalence": 0.1}]
)
@pytest.mark.parametrize(
    ("method", "kernel"),
    [
        ("table", None),
        ("rejection", None),
        ("mcmc", None),
        ("tolerance_chain", None),
        ("mcmc", propose_biased_bit),
    ],
)
def test_sample_origins_matches_enumerated_posterior(
    fit_abacra, model, training_data, method, kernel, settings
):
    defence = fit_abacra(**settings)
    clean_joint = np.exp(defence.prior_.compute_log_joint(ALL_ROWS.astype(float)))
    assert compute_total_variation(clean_joint, compute_joint_frequencies(*training_data)) < 0.02
    if "labels" in settings:
        clean_joint = clean_joint.sum(axis=1, keepdims=True) * model.predict_proba(ALL_ROWS)
    if "prevalence" in settings:
        clean_joint = clean_joint / clean_joint.sum(axis=0) * [0.9, 0.1]
    accepted_joint = compute_attack_joint(clean_joint, model)[:, :, DISTANCES[1] <= defence.tolerance].sum(
        axis=2
    )

    sample_count = 20_000 if method == "rejection" else 100_000
    origins = defence.sample_origins(ALL_ROWS[1:2], sample_count, method=method, kernel=kernel)
    frequencies = compute_joint_frequencies(origins.X, origins.y)
    assert compute_total_variation(frequencies, accepted_joint / accepted_joint.sum()) < 0.02
    assert 1 < origins.effective_size <= len(origins.y)
    assert 0 < origins.acceptance_rate < 1
    if method == "table" or (method == "rejection" and "prevalence" not in settings):
        assert origins.acceptance_rate == pytest.approx(accepted_joint.sum(), abs=0.01)


def test_row_without_draws_in_tolerance_uses_nearest_draws(training_data):
    X, y = training_data
    bit_counts = X.sum(axis=1)
    threat = bg.Threat(malicious=[1], budget=1, direction="down")
    defence = bg.ABACRAClassifier(
        threat=threat, attacker=bg.Attacker(rate=0), summaries=[0, 1, 2], tolerance=0
    )
    defence.fit(X[bit_counts <= 1], y[bit_counts <= 1])
    assert defence.predict_proba([[1, 1, 1]])[0, 1] == pytest.approx(y[bit_counts == 1].mean())
    assert defence.sample_origins([[1, 1, 1]], 5).tolerance == 2


def test_level_two_attacker_targets_level_one_defence(fit_abacra):
    level_one = fit_abacra(attacker=bg.Attacker(rate=0.5, levels=1, spread=0))
    level_two = fit_abacra(attacker=bg.Attacker(rate=0.5, levels=(0, 1), spread=0))
    best_responses = ALL_ROWS[
        np.where(DISTANCES <= 1, level_one.predict_proba(ALL_ROWS)[:, 0], -1).argmax(axis=1)
    ]
    assert np.array_equal(level_two.assumed_attack(ALL_ROWS, np.ones(8)), best_responses)
    assert (level_one.assumed_attack(ALL_ROWS, np.ones(8)) != best_responses).any()


def test_utility_sets_decision_threshold(fit_abacra):
    defence = fit_abacra(utility=[[0, -1], [-4, 0]])
    predictions = defence.predict(ALL_ROWS)
    assert np.array_equal(predictions, defence.predict_proba(ALL_ROWS)[:, 1] > 0.2)
    assert (predictions != fit_abacra().predict(ALL_ROWS)).any()


def test_update_learns_attack_rate_and_improves_accuracy(fit_abacra, model, training_data):
    X, y = training_data
    defence = fit_abacra(attacker=bg.Attacker(rate=(1, 9), levels=1, spread=0))
    X_adv = bg.simulate(model, X, y, threat=THREAT, attacker=bg.Attacker(rate=0.9, levels=1, spread=0))
    initial_accuracy = defence.score(X_adv, y)
    observed_rows = X_adv[y == 1]
    defence.update(observed_rows[:100], np.ones(100)).update(observed_rows[100:200], np.ones(100))
    assert defence.estimator_ is model
    assert defence.attack_rate_ == pytest.approx(0.86, abs=0.08)
    assert defence.score(X_adv, y) > initial_accuracy + 0.03


def test_acra_matches_enumeration(naive_bayes, training_data):
    clean_joint = np.exp(naive_bayes.predict_joint_log_proba(ALL_ROWS))
    observed_joint = compute_attack_joint(clean_joint, naive_bayes).sum(axis=0)
    defence = bg.ACRAClassifier(naive_bayes, threat=THREAT, attacker=ATTACKER, n_draws=2000).fit(
        *training_data
    )
    expected = observed_joint[1] / observed_joint.sum(axis=0)
    assert defence.predict_proba(ALL_ROWS)[:, 1] == pytest.approx(expected, abs=0.025)


def test_dalvi_matches_enumeration(naive_bayes, training_data):
    clean_joint = np.exp(naive_bayes.predict_joint_log_proba(ALL_ROWS))
    benign_probabilities = naive_bayes.predict_proba(ALL_ROWS)[:, 0]
    reachable_probabilities = np.where(DISTANCES <= 1, benign_probabilities, 0)
    is_attacked = (benign_probabilities < 0.5) & (reachable_probabilities.max(axis=1) > 0.5)
    observed_indices = np.where(is_attacked, reachable_probabilities.argmax(axis=1), np.arange(8))
    malicious_joint = np.bincount(observed_indices, clean_joint[:, 1], 8)
    defence = bg.ACRAClassifier.dalvi(naive_bayes, threat=THREAT).fit(*training_data)
    expected = malicious_joint / (malicious_joint + clean_joint[:, 0])
    assert defence.predict_proba(ALL_ROWS)[:, 1] == pytest.approx(expected)


@pytest.mark.parametrize("malicious", [[1, 2], None])
def test_abacra_improves_multiclass_svm_on_continuous_columns(malicious):
    X, y = make_classification(
        900, 16, n_informative=12, n_classes=3, n_clusters_per_class=1, class_sep=2, random_state=0
    )
    threat = bg.Threat(malicious=malicious, budget=1)
    svm = LinearSVC().fit(X[:800], y[:800])
    models = {"svm": svm, "abacra": bg.ABACRAClassifier(svm, threat=threat).fit(X[:800], y[:800])}
    report = bg.evaluate(models, X[800:], y[800:], threat=threat, reference=X[:800], false_positive_rate=None)
    accuracy = report.table["accuracy"]
    recall = report.table["recall"]
    assert accuracy["abacra", "adaptive"] > accuracy["svm", "adaptive"] + 0.05
    assert recall["abacra", "assumed"] >= recall["abacra", "adaptive"]
    assert not report["abacra"]["adaptive"]["proved"]


def test_sensitivity_refits_defence_for_each_prior_value(fit_abacra, training_data):
    X, y = training_data
    X_test = X[:500]
    y_test = y[:500]
    defence = fit_abacra()
    result = bg.sensitivity(defence, X, y, X_test, y_test, {"rate": [0.0, 0.6], "spread": [0.5]})
    table = result.table.set_index("value")
    assert table["no_attack"][0.6] == defence.score(X_test, y_test)
    zero_rate_defence = fit_abacra(attacker=replace(ATTACKER, rate=0))
    assert table["assumed"][0.0] == zero_rate_defence.score(defence.assumed_attack(X_test, y_test), y_test)
    assert [axes.get_xlabel() for axes in result.plot().axes] == ["rate", "spread"]


@pytest.mark.parametrize(
    ("malicious", "tolerance", "seed"), [(1, None, 0), (0, None, 1), (1, 0, 2), (0, 0, 3)]
)
def test_relaxation_proofs_agree_with_enumeration(malicious, tolerance, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=300)
    X = (rng.random((300, 14)) < np.where(y, 0.8, 0.2)[:, None]).astype(int)
    threat = bg.Threat(malicious=[malicious], budget=2)
    defence = bg.ABACRAClassifier(threat=threat, tolerance=tolerance, utility=[[0, -1], [-3, 0]]).fit(X, y)
    enumerated = bg.attack(defence, X, y, threat=threat, reference=X)
    monkeypatch.setattr(
        "bayesguard.attacks.solvers.enumeration.EnumerationSolver.solve_rows", lambda *_: None
    )
    relaxed = bg.attack(defence, X, y, threat=threat, reference=X)
    assert set(enumerated.method) == {"", "enumeration"}
    assert relaxed.counts["safe"] > 0
    assert (relaxed.lower_bound <= enumerated.lower_bound).all()
    if tolerance is None:
        assert np.array_equal(relaxed.status, enumerated.status)
