"""`ARAClassifier` and `BayesianNetwork`: objectives, samplers, input scaling and augmentation."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from networks import build_mlp, sample_blobs, train_module
from scipy.special import log_softmax, logsumexp
from sklearn.model_selection import cross_val_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bayesguard as bg
from bayesguard.defences.neural.samplers import AdaptiveSampler, SGLDSampler, VariationalSampler
from bayesguard.defences.neural.scaling import StandardisedLinear, fuse_input_scaling, standardise_first_layer
from bayesguard.models.neural.network import Network
from bayesguard.simulation.langevin import create_pgd_attacker

X, Y = sample_blobs()
X_TEST, Y_TEST = sample_blobs(200, seed=1)
THREAT = bg.Threat(budget=0.08, norm="linf", bounds=(0, 1))


def build_classifier(module, **parameters):
    defaults = {"threat": THREAT, "n_particles": 2, "batch_size": 50, "epochs": 30}
    return bg.ARAClassifier(module, **defaults | parameters)


def sample_non_robust_features(row_count, seed):
    """Return rows with one robust column that is 90% accurate, and eight exact ones within the attack's budget."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=row_count)
    robust_column = 0.2 + 0.6 * np.where(rng.random(row_count) < 0.9, y, 1 - y)
    non_robust_columns = 0.46 + 0.08 * y[:, None] + rng.normal(0, 0.002, (row_count, 8))
    return np.column_stack([robust_column, non_robust_columns]).astype(np.float32), y


def measure_robust_accuracy_gap(objective, epochs):
    """Return the robust accuracy of a trained classifier minus that of the robust column alone."""
    model = build_classifier(build_mlp(9, 2), objective=objective, epochs=epochs)
    model.fit(*sample_non_robust_features(500, seed=0))
    X_test, y_test = sample_non_robust_features(150, seed=1)
    result = bg.attack(model, X_test, y_test, threat=THREAT, goal="any")
    return np.mean(result.status == "not_found") - np.mean((X_test[:, 0] > 0.5) == y_test)


@pytest.mark.parametrize("objective", ["ara", "paper", "adversarial", "logit_pairing", "trades"])
def test_robust_objective_reaches_optimal_robust_accuracy(objective):
    assert measure_robust_accuracy_gap(objective, epochs=30) >= -0.01


def test_clean_objective_misses_optimal_robust_accuracy():
    assert measure_robust_accuracy_gap("none", epochs=150) < -0.1


def test_compute_loss_matches_published_formula():
    rng = np.random.default_rng(0)
    clean_logits = rng.normal(size=(2, 5, 3))
    attacked_logits = rng.normal(size=(2, 5, 3))
    y = rng.integers(3, size=5)
    log_probabilities = log_softmax(clean_logits, 2) + log_softmax(attacked_logits, 2)
    cross_entropy = -log_probabilities[:, np.arange(5), y].sum()
    pairing = np.abs(clean_logits - attacked_logits).mean(2).sum()
    energy = np.abs(logsumexp(clean_logits, 2) - logsumexp(attacked_logits, 2)).sum()
    objective = bg.Objective(clean=1, attacked=1, pairing=1, energy=1)
    loss = objective.compute_loss(*map(torch.tensor, (clean_logits, attacked_logits, np.eye(3)[y])))
    assert np.isclose(loss, cross_entropy + pairing + energy)


def fit_against_pgd(objective):
    attacker = create_pgd_attacker(20)
    model = bg.ARAClassifier(
        build_mlp(), threat=THREAT, objective=objective, attacker=attacker, n_particles=1, epochs=60
    )
    return model.fit(X, Y)


@pytest.fixture(scope="module")
def adversarial_model():
    return fit_against_pgd("adversarial")


def test_energy_gap_matches_definition(adversarial_model):
    member = adversarial_model.network_.module.members[0]
    clean_log_density, attacked_log_density = (
        logsumexp(member(torch.tensor(rows)).detach().numpy(), 1).mean()
        for rows in (X_TEST, adversarial_model.assumed_attack(X_TEST, Y_TEST))
    )
    expected = abs(clean_log_density - attacked_log_density)
    assert np.isclose(adversarial_model.energy_gap(X_TEST, Y_TEST), expected, atol=1e-5)


def test_paper_objective_reduces_energy_gap(adversarial_model):
    baseline_gap = adversarial_model.energy_gap(X_TEST, Y_TEST)
    assert fit_against_pgd("paper").energy_gap(X_TEST, Y_TEST) < 0.6 * baseline_gap


@pytest.mark.parametrize(
    ("sampler_class", "learning_rate"),
    [(SGLDSampler, 0.02), (AdaptiveSampler, 0.002), (VariationalSampler, 0.002)],
)
def test_sampler_recovers_gaussian_posterior(sampler_class, learning_rate):
    """Run 500 chains of Bayesian linear regression at once."""
    row_count = 50
    prior_scale = 0.3
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(row_count, 3)) @ [[1, 0.6, 0], [0, 1, 0], [0, 0, 2]]
    targets = inputs @ [1, -1, 0.5] + rng.normal(size=row_count)
    precision = inputs.T @ inputs + np.eye(3) / prior_scale**2
    expected_mean = np.linalg.solve(precision, inputs.T @ targets)
    expected_covariance = np.linalg.inv(precision)
    if sampler_class is VariationalSampler:  # the closest Gaussian with independent weights
        expected_covariance = np.diag(1 / np.diag(precision))

    inputs = torch.tensor(inputs).float()
    targets = torch.tensor(targets).float()
    weights = nn.Parameter(torch.zeros(500, 3))
    draws = []
    with torch.random.fork_rng():
        torch.manual_seed(0)
        sampler = sampler_class([weights], row_count, prior_scale, temperature=1.0)
        for step_index in range(5000):
            weights.grad = (weights.detach() @ inputs.T - targets) @ inputs / row_count
            sampler.update_weights(learning_rate)
            if step_index > 3500 and step_index % 50 == 0:
                draws.append(weights.detach().numpy().copy())

    draws = np.concatenate(draws)
    stds = np.sqrt(np.diag(expected_covariance))
    assert np.abs((draws.mean(axis=0) - expected_mean) / stds).max() < 0.1
    assert np.abs((np.cov(draws.T) - expected_covariance) / np.outer(stds, stds)).max() < 0.12


FRAME = pd.DataFrame(X).add_prefix("x")
REVERSED_FRAME = FRAME[FRAME.columns[::-1]]
STRING_LABELS = np.array(["a", "b", "c"])[Y]


def build_frame_classifier(**parameters):
    """Return a classifier with BatchNorm, mixed precision, one malicious class and every kind of victim."""
    attacker = bg.Langevin(
        losses={"fgsm": 1, "margin": 1},
        victims={"posterior": 1, "particle": 1, "stand_in": 1},
        stand_ins=[train_module(nn.Linear(6, 3), X, Y)],
    )
    threat = bg.Threat(malicious=["c"], budget=0.2, norm="l2", frozen=["x0"])
    module = build_mlp(6, 3, nn.BatchNorm1d(16))
    return build_classifier(module, threat=threat, attacker=attacker, mixed_precision=True, **parameters)


@pytest.fixture(scope="module")
def frame_model():
    return build_frame_classifier().fit(FRAME, STRING_LABELS)


def test_fit_preserves_module_and_rng_state():
    model = build_frame_classifier(epochs=3)
    module_state = copy.deepcopy(model.module.state_dict())
    rng_state = torch.get_rng_state()
    model.fit(FRAME, STRING_LABELS)
    torch.testing.assert_close(model.module.state_dict(), module_state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_predict_matches_columns_by_name(frame_model):
    assert frame_model.score(REVERSED_FRAME, STRING_LABELS) > 0.9


def test_prediction_with_batch_norm_is_independent_of_batch(frame_model):
    assert np.allclose(frame_model.predict_proba(FRAME)[:1], frame_model.predict_proba(FRAME[:1]), atol=1e-6)


def test_assumed_attack_satisfies_threat(frame_model):
    perturbations = (frame_model.assumed_attack(FRAME, STRING_LABELS) - FRAME).to_numpy()
    assert not perturbations[STRING_LABELS != "c"].any()
    assert not perturbations[:, 0].any()
    assert 0.1 < np.linalg.norm(perturbations, axis=1).max() <= 0.2 + 1e-6


def test_attack_is_independent_of_column_order(frame_model):
    expected = bg.attack(frame_model, FRAME, STRING_LABELS, threat=frame_model.threat)
    result = bg.attack(frame_model, REVERSED_FRAME, STRING_LABELS, threat=frame_model.threat)
    assert expected.counts["evaded"]
    np.testing.assert_array_equal(result.status, expected.status)


def test_predict_maximises_expected_utility():
    utility = [[1, 0, 0], [0, 1, 0], [-200, -200, 1]]
    model = build_classifier(build_mlp(), utility=utility, epochs=5)
    model.fit(DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), 64))
    members = model.network_.module.members
    member_probabilities = np.array([member(torch.tensor(X_TEST)).softmax(1).detach() for member in members])
    probabilities = member_probabilities.mean(0)
    assert np.allclose(model.predict_proba(X_TEST), probabilities, atol=1e-6)
    assert np.allclose(model.predict_uncertainty(X_TEST), member_probabilities.var(0).mean(1), atol=1e-6)
    assert np.array_equal(model.predict(X_TEST), (probabilities @ utility).argmax(1))
    assert not np.array_equal(model.predict(X_TEST), probabilities.argmax(1))


def test_cross_val_score_accepts_ara_classifier():
    assert (
        cross_val_score(bg.ARAClassifier(build_mlp(), threat=THREAT, n_particles=1), X, Y, cv=2).min() > 0.9
    )


def test_excessive_learning_rate_raises_floating_point_error():
    model = bg.ARAClassifier.paper(
        build_mlp(), threat=THREAT, learning_rate=1e4, n_particles=2, batch_size=50, epochs=30
    )
    with pytest.raises(FloatingPointError, match="lower learning_rate"):
        model.fit(X, Y)


def scale_and_pad_columns(rows):
    """Scale the columns by up to 1e5, and append a large constant one."""
    return np.pad(rows * 10.0 ** np.array([0, 0, 4, 4, 5, 5]), ((0, 0), (0, 1)), constant_values=2e9)


@pytest.mark.parametrize("posterior", [None, "variational", "dropout"])
def test_fit_on_unscaled_columns_is_accurate_and_resumable(posterior, tmp_path):
    X_train = scale_and_pad_columns(X)
    X_test = scale_and_pad_columns(X_TEST)
    module = build_mlp(7, 3, nn.Dropout(0.1))
    parameters = {"epochs": 40, "checkpoint": tmp_path / "run"}
    if posterior is None:
        model = bg.ARAClassifier(
            module, threat=bg.Threat(budget=0.02, norm="linf", scale="range"), **parameters
        )
    else:
        model = bg.BayesianNetwork(module, posterior=posterior, **parameters)
    probabilities = model.fit(X_train, Y).predict_proba(X_test)
    assert model.score(X_test, Y_TEST) > 0.95
    assert np.array_equal(model.fit(X_train, Y).predict_proba(X_test), probabilities)  # from the checkpoint
    assert type(model.network_.module.members[0][1]) is nn.Linear


def standardise_module(module):
    return standardise_first_layer(Network.from_module(module, X * 100), X * 100).module


def test_standardise_first_layer_converts_a_copy():
    module = build_mlp()
    assert type(standardise_module(module)[1]) is StandardisedLinear
    assert type(module[1]) is nn.Linear


def test_standardise_first_layer_skips_weights_that_are_used_twice():
    class TiedWeights(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = build_mlp()

        def forward(self, inputs):
            return self.inner(inputs) + self.inner[1].weight[:3, 0]

    assert type(standardise_module(TiedWeights()).inner[1]) is nn.Linear


class AliasedLayer(nn.Module):
    """Calls its layer through a plain list, and stores its last output."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 3)
        self.aliases = [self.layer]

    def forward(self, inputs):
        self.outputs = [self.aliases[0](inputs)]
        return self.outputs[0]


@pytest.mark.parametrize("module", [nn.Linear(6, 3), AliasedLayer()], ids=["root_layer", "aliased_layer"])
def test_fuse_input_scaling_preserves_logits(module):
    inputs = torch.tensor(X * 100)
    scaled_module = standardise_module(module)
    expected = scaled_module(inputs)
    folded_module = fuse_input_scaling(scaled_module)
    assert not torch.allclose(module(inputs), expected, atol=1)
    assert not any(isinstance(layer, StandardisedLinear) for layer in folded_module.modules())
    torch.testing.assert_close(folded_module(inputs), expected, rtol=0, atol=1e-4)


class Negation(nn.Module):
    def forward(self, inputs):
        return 1 - inputs


def test_augmentation_transforms_training_batches_only(tmp_path):
    parameters = {"threat": THREAT, "n_particles": 1, "epochs": 5}
    expected = bg.ARAClassifier(build_mlp(), **parameters).fit(1 - X, Y).predict_proba(X)
    model = bg.ARAClassifier(build_mlp(), augmentation=Negation(), checkpoint=tmp_path / "run", **parameters)
    bg.save(model.fit(X, Y), tmp_path / "model.bg")
    assert np.array_equal(bg.load(tmp_path / "model.bg").predict_proba(X), expected)
    with pytest.raises(ValueError, match="other data or settings"):
        model.set_params(augmentation=None).fit(X, Y)


@pytest.mark.parametrize(
    ("augmentation", "message"), [(abs, "must be a torch.nn.Module"), (nn.Flatten(0), "shape")]
)
def test_invalid_augmentation_raises_value_error(augmentation, message):
    with pytest.raises(ValueError, match=message):
        bg.ARAClassifier(build_mlp(), threat=THREAT, augmentation=augmentation).fit(X, Y)
