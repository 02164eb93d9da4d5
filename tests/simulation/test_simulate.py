"""The simulated attacker against the distributions that it should follow."""

from dataclasses import fields

import numpy as np
import pytest
from oracles import list_flip_masks, sample_reference_attack
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import bayesguard as bg
from bayesguard.simulation.attacker import AttackerSettings
from bayesguard.simulation.beliefs import compute_concentration
from bayesguard.simulation.choice import sample_utilities

CLEAN_ROW = np.array([1, 1, 0, 0])
FLIP_MASKS = list_flip_masks(4, range(4), 2)
FLIP_COUNTS = FLIP_MASKS.sum(axis=1)
NEIGHBOURS = np.abs(CLEAN_ROW - FLIP_MASKS)
THREAT = bg.Threat(malicious=[1], budget=2)
DEFAULT_MEAN_UTILITY = 0.7


@pytest.fixture(scope="module")
def training_data():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(400, 4))
    y = (X @ [2, 1, -1, -2] + rng.logistic(size=400) > 0).astype(int)
    return X, y


@pytest.fixture(scope="module")
def model(training_data):
    return LogisticRegression(C=0.05).fit(*training_data)


@pytest.fixture(scope="module")
def benign_probabilities(model):
    """The model's probability of the benign class for each of `NEIGHBOURS`."""
    return model.predict_proba(NEIGHBOURS)[:, 0]


@pytest.fixture(scope="module")
def simulate_frequencies(model, training_data):
    """Return a function that attacks copies of `CLEAN_ROW`, and returns the frequency of each of `NEIGHBOURS`."""
    X, _ = training_data

    def simulate_attacks(row_count=6000, **settings):
        attacker = bg.Attacker(**{"rate": 1, "levels": 1} | settings)
        X_clean = np.tile(CLEAN_ROW, (row_count, 1))
        X_adv = bg.simulate(model, X_clean, np.ones(row_count), threat=THREAT, attacker=attacker, reference=X)
        return compute_frequencies(X_adv)

    return simulate_attacks


def compute_frequencies(X_adv):
    return (np.asarray(X_adv)[:, None] == NEIGHBOURS).all(axis=2).mean(axis=0)


def compute_total_variation(actual, expected):
    return np.abs(actual - expected).sum() / 2


def sample_three_class_utilities(**settings):
    """Sample the utilities for rows of the class "bad", whose evasions are "fine" and "good"."""
    classes = np.array(["bad", "fine", "good"])
    success_matrix = np.array([[0, 1, 1], [0, 0, 0], [0, 0, 0]], bool)
    rng = np.random.default_rng(0)
    return sample_utilities(bg.Attacker(**settings), np.zeros(4000, int), success_matrix, classes, rng)


@pytest.mark.parametrize("origin_draws", [0, 5])
def test_random_beliefs_match_reference_implementation(model, simulate_frequencies, origin_draws):
    rng = np.random.default_rng(1)
    reference_attacks = [
        sample_reference_attack(model, CLEAN_ROW, FLIP_MASKS, 1, 0.5, origin_draws, rng) for _ in range(4000)
    ]
    origin_settings = {"origins": "uniform", "origin_draws": origin_draws} if origin_draws else {}
    actual = simulate_frequencies(spread=0.5, **origin_settings)
    assert compute_total_variation(actual, compute_frequencies(reference_attacks)) < 0.03
    assert actual.max() < 0.7


@pytest.mark.parametrize("origins", ["uniform", "inverse"])
def test_origins_average_beliefs_over_nearby_rows(model, simulate_frequencies, origins):
    weights = (
        np.ones(len(FLIP_MASKS)) if origins == "uniform" else (FLIP_COUNTS > 0) / np.maximum(FLIP_COUNTS, 1)
    )
    mean_beliefs = [
        np.average(model.predict_proba(np.abs(row - FLIP_MASKS))[:, 0], weights=weights) for row in NEIGHBOURS
    ]
    expected = softmax(DEFAULT_MEAN_UTILITY * np.array(mean_beliefs) / 0.03)
    actual = simulate_frequencies(
        spread=0, temperature=0.03, origins=origins, origin_radius=2, origin_draws=60
    )
    assert compute_total_variation(actual, expected) < 0.06


def test_temperature_samples_by_expected_utility_minus_effort(simulate_frequencies, benign_probabilities):
    expected = softmax(
        (DEFAULT_MEAN_UTILITY * benign_probabilities - 0.2 * FLIP_COUNTS / THREAT.budget) / 0.1
    )
    actual = simulate_frequencies(spread=0, temperature=0.1, effort=0.2)
    assert compute_total_variation(actual, expected) < 0.025


def test_rate_and_type_weights_set_attack_frequencies(simulate_frequencies, benign_probabilities):
    def clear_first_column(X, y, rng):
        return X * [0, 1, 1, 1]

    types = [(2, bg.Attacker(spread=0)), (1, bg.Attacker(strategy=clear_first_column))]
    actual = simulate_frequencies(rate=(3, 1), types=types)
    assert actual[[0, 1, benign_probabilities.argmax()]] == pytest.approx([0.25, 0.25, 0.5], abs=0.02)


def test_cheapest_strategy_makes_fewest_edits_that_evade(simulate_frequencies, benign_probabilities):
    chosen_index = simulate_frequencies(20, strategy="cheapest", spread=0).argmax()
    assert FLIP_COUNTS[chosen_index] == FLIP_COUNTS[benign_probabilities > 0.5].min()


def test_surrogate_replaces_target_model(simulate_frequencies, training_data):
    X, _ = training_data
    surrogate = DecisionTreeClassifier().fit(X, X[:, 1])
    chosen_index = simulate_frequencies(20, strategy="cheapest", spread=0, surrogate=surrogate).argmax()
    assert FLIP_MASKS[chosen_index].tolist() == [0, 1, 0, 0]


def test_good_words_strategy_only_inserts_benign_features(model, training_data):
    X, y = training_data
    attacker = bg.Attacker(rate=1, strategy="good_words")
    changes = bg.simulate(model, X, y, threat=bg.Threat(malicious=[1], budget=1), attacker=attacker) - X
    assert changes.min() == 0
    assert not changes[:, :2].any()
    assert not changes[y == 0].any()
    lacks_good_word = X[:, 2:].sum(axis=1) < 2
    assert np.array_equal(changes.sum(axis=1), (y == 1) & lacks_good_word)


def test_infeasible_strategy_function_raises_value_error(simulate_frequencies):
    with pytest.raises(ValueError, match="edits that the threat allows"):
        simulate_frequencies(5, strategy=lambda X, y, rng: 1 - X)


def test_concentration_gives_variance_as_fraction_of_concavity_bound():
    mean = np.linspace(0.05, 0.95, 10)
    concavity_bound = np.minimum(mean**2 * (1 - mean) / (1 + mean), mean * (1 - mean) ** 2 / (2 - mean))
    variance = mean * (1 - mean) / (compute_concentration(mean, 0.3) + 1)
    assert variance == pytest.approx(0.3 * concavity_bound)


def test_sampled_utilities_have_configured_means():
    utilities = sample_three_class_utilities(utility={"fine": 0.3, ("bad", "good"): 0.9})
    assert utilities.mean(axis=0) == pytest.approx([0, 0.3, 0.9], abs=0.01)


def test_sampled_utilities_follow_ranking():
    utilities = sample_three_class_utilities(ranking=["fine", "good"], utility=0.5, spread=1)
    assert (utilities[:, 1] >= utilities[:, 2]).all()
    # The order statistics of two uniform variables.
    assert utilities.mean(axis=0) == pytest.approx([0, 2 / 3, 1 / 3], abs=0.015)


def test_preset_keywords_match_attacker_fields():
    assert list(AttackerSettings.__annotations__) == [field.name for field in fields(bg.Attacker)]
