"""Attacks and training on a GPU, against the CPU and against eager execution. They skip without a GPU."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from networks import build_mlp, build_with_seed, predict_classes, sample_blobs, train_module
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import bayesguard as bg
from bayesguard.defences.neural.checkpoint import Checkpoint
from bayesguard.models.neural.acceleration import ENVIRONMENT_VARIABLE
from bayesguard.models.neural.cuda_graphs import GraphPool
from bayesguard.models.neural.particles import ParticleEnsemble

DEVICE = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

X, Y = sample_blobs()
X_TEST, Y_TEST = sample_blobs(80, seed=1)
BUDGETS = {"linf": 0.1, "l2": 0.2, "l1": 0.3, "edits": 1}
METHODS_AND_NORMS = [
    *(("auto", norm) for norm in BUDGETS),
    *((method, "l2") for method in ("fgsm", "pgd", "carlini_wagner", "minimum_norm", "square")),
    ("one_pixel", "edits"),
]


def create_threat(norm="linf"):
    return bg.Threat(budget=BUDGETS[norm], norm=norm, bounds=(0, 1))


def copy_to_device(module):
    return copy.deepcopy(module).to(DEVICE)


@pytest.fixture(params=["0", "1"], ids=["plain", "accelerated"])
def acceleration_mode(request, monkeypatch):
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, request.param)


@pytest.fixture(scope="module")
def cpu_module():
    return train_module(build_mlp(), X, Y)


@pytest.mark.parametrize(("method", "norm"), METHODS_AND_NORMS)
@pytest.mark.usefixtures("acceleration_mode")
def test_attack_evades_as_many_rows_as_on_cpu(cpu_module, method, norm):
    parameters = {"threat": create_threat(norm), "method": method}
    if method == "square":
        parameters["steps"] = 300
    rows = torch.tensor(X_TEST).to(DEVICE)
    rng_state = torch.get_device_module(DEVICE).get_rng_state()
    result = bg.attack(copy_to_device(cpu_module), rows, torch.tensor(Y_TEST).to(DEVICE), **parameters)
    expected_count = bg.attack(cpu_module, X_TEST, Y_TEST, **parameters).counts["evaded"]
    is_evaded = result.status == "evaded"
    assert result.X.device == rows.device
    assert torch.equal(torch.get_device_module(DEVICE).get_rng_state(), rng_state)
    assert expected_count > 0
    assert is_evaded.sum() == pytest.approx(expected_count, abs=0 if method == "auto" else 3)
    assert (predict_classes(cpu_module, result.X.cpu()) != Y_TEST)[is_evaded].all()


def build_convolutional_module():
    return nn.Sequential(
        nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(9216, 4)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.usefixtures("acceleration_mode")
def test_batch_dependent_rounding_loses_no_evasion(dtype):
    module = build_with_seed(build_convolutional_module).to(DEVICE, dtype)
    images = build_with_seed(lambda: torch.rand(300, 3, 16, 16)).to(DEVICE)
    labels = module(images.to(dtype)).argmax(1)
    cheapest_result = bg.attack(module, images, labels, threat=create_threat(), goal="cheapest")
    any_result = bg.attack(module, images, labels, threat=create_threat(), goal="any")
    assert cheapest_result.counts["evaded"] == any_result.counts["evaded"]
    assert any_result.counts["evaded"] > 250


@pytest.mark.parametrize("objective", ["ara", "paper", "trades"])
@pytest.mark.usefixtures("acceleration_mode")
def test_trained_model_resumes_saves_and_evaluates(objective, tmp_path):
    model = bg.ARAClassifier(
        build_mlp(6, 3, nn.BatchNorm1d(16)),
        threat=create_threat(),
        objective=objective,
        n_particles=2,
        utility=np.eye(3),
        epochs=30,
        device=DEVICE,
        mixed_precision=True,
        checkpoint=tmp_path / "run",
    )
    probabilities = model.fit(X, Y).predict_proba(X_TEST)
    assert model.score(X_TEST, Y_TEST) > 0.85
    assert model.energy_gap(X_TEST, Y_TEST) >= 0
    assert np.array_equal(model.fit(X, Y).predict_proba(X_TEST), probabilities)  # from the checkpoint
    bg.save(model, tmp_path / "model.bg")
    assert np.allclose(bg.load(tmp_path / "model.bg").predict_proba(X_TEST), probabilities, atol=1e-4)
    if objective == "ara":
        report = bg.evaluate(model, X_TEST[:20], Y_TEST[:20], threat=create_threat(), reference=X)
        assert report.summary["gates"]["models"]["model"]["attacks"]
        assert report.to_html()


@pytest.mark.parametrize("posterior", ["variational", "dropout", "ensemble"])
@pytest.mark.usefixtures("acceleration_mode")
def test_hclu_evades_bayesian_network_in_pipeline(posterior):
    network = bg.BayesianNetwork(
        build_mlp(6, 3, nn.Dropout(0.2)), posterior=posterior, n_draws=3, epochs=60, device=DEVICE
    )
    model = make_pipeline(StandardScaler(), network).fit(pd.DataFrame(X), Y)
    rows = pd.DataFrame(X_TEST[:10])
    result = bg.hclu(model, rows, confidence=0.8, bounds=(0, 1), reference=pd.DataFrame(X))
    is_evaded = result.status == "evaded"
    assert is_evaded.any()
    assert (model.predict(result.X) != model.predict(rows))[is_evaded].all()


@pytest.mark.usefixtures("acceleration_mode")
def test_attack_evades_stochastic_module_on_integer_rows(cpu_module):
    class NoisyScaling(nn.Module):
        def forward(self, rows):
            return rows / 255 + 0.01 * torch.randn_like(rows)

    module = copy_to_device(nn.Sequential(NoisyScaling(), cpu_module))
    rows = (X_TEST * 255).astype(np.uint8)
    result = bg.attack(module, rows, Y_TEST, threat=bg.Threat(budget=30, norm="linf"))
    assert result.counts["evaded"]
    assert np.abs(result.X.astype(int) - rows).max() <= 30


@pytest.fixture
def captures(monkeypatch):
    """Enable acceleration, and return a list with one item for each captured graph."""
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, "1")
    captured_pools = []
    capture = GraphPool._capture

    def record_capture(pool, *arguments):
        captured_pools.append(pool)
        return capture(pool, *arguments)

    monkeypatch.setattr(GraphPool, "_capture", record_capture)
    return captured_pools


def disable_graphs(module):
    module = copy.deepcopy(module)
    module.supports_cuda_graphs = False
    return module


def fit_probabilities(module, **parameters):
    defaults = {"threat": create_threat(), "n_particles": 3, "epochs": 8, "batch_size": 44, "device": DEVICE}
    return bg.ARAClassifier(module, **defaults | parameters).fit(X, Y).predict_proba(X_TEST)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"n_particles": 1, "mixed_precision": True},
        {"n_particles": 10, "epochs": 4},
        {"objective": "paper", "sampler": "sgld", "mixed_precision": True},
        {"objective": "trades", "threat": create_threat("l2")},
        {"objective": "none", "augmentation": nn.Dropout(0.1)},
        {"threat": create_threat("l1")},
        {"threat": create_threat("edits")},
        {
            "attacker": bg.Langevin(
                victims={"stand_in": 1, "particle": 1}, stand_ins=[build_mlp(), build_mlp(seed=1)]
            )
        },
    ],
    ids=str,
)
def test_graph_training_equals_eager_training(parameters, captures):
    """Use 300 rows in 7 batches, so that there are two batch sizes."""
    module = build_mlp(6, 3, nn.BatchNorm1d(16), nn.Dropout(0.1))
    expected = fit_probabilities(disable_graphs(module), **parameters)
    assert not captures
    np.testing.assert_allclose(fit_probabilities(module, **parameters), expected, atol=1e-5)
    assert len(captures) >= 2


def test_graph_training_attacks_only_malicious_rows(captures):
    parameters = {
        "threat": bg.Threat(malicious=[2], budget=0.1, norm="linf", bounds=(0, 1)),
        "attacker": bg.Langevin(losses={"fgsm": 1}),  # it has no noise, whose draws depend on the row count
    }
    expected = fit_probabilities(disable_graphs(build_mlp()), **parameters)
    np.testing.assert_allclose(fit_probabilities(build_mlp(), **parameters), expected, atol=1e-3)
    assert captures


class BranchingLayer(nn.Module):
    def forward(self, rows):
        return rows if rows.sum() > 0 else 2 * rows


@pytest.mark.parametrize("is_declared", [False, True])
def test_data_dependent_control_flow_is_not_captured(is_declared, captures):
    module = build_mlp(6, 3, BranchingLayer())
    if is_declared:
        module[2].supports_cuda_graphs = True
    assert np.array_equal(fit_probabilities(module), fit_probabilities(disable_graphs(module)))
    assert not captures


def test_interrupted_graph_training_resumes_to_uninterrupted_result(tmp_path, monkeypatch, captures):
    module = build_mlp(6, 3, nn.BatchNorm1d(16), nn.Dropout(0.1))
    save_state = Checkpoint.save_state

    def save_and_interrupt(checkpoint, step_count):
        save_state(checkpoint, step_count)
        if step_count == 21:
            raise InterruptedError

    monkeypatch.setattr(Checkpoint, "save_state", save_and_interrupt)
    with pytest.raises(InterruptedError):
        fit_probabilities(module, checkpoint=tmp_path / "run")
    resumed = fit_probabilities(module, checkpoint=tmp_path / "run")
    assert captures
    np.testing.assert_allclose(resumed, fit_probabilities(module), atol=1e-5)


@pytest.mark.usefixtures("acceleration_mode")
def test_distributed_training_on_one_gpu_equals_plain_training(tmp_path, monkeypatch):
    expected = fit_probabilities(build_mlp())
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        np.testing.assert_allclose(fit_probabilities(build_mlp()), expected, atol=1e-4)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("norm", BUDGETS)
def test_graph_attack_equals_eager_attack(cpu_module, norm, captures):
    module = copy_to_device(ParticleEnsemble([cpu_module, train_module(build_mlp(seed=1), X, Y)], False))
    expected = bg.attack(disable_graphs(module), X_TEST, Y_TEST, threat=create_threat(norm))
    assert not captures
    result = bg.attack(module, X_TEST, Y_TEST, threat=create_threat(norm))
    assert captures
    assert np.array_equal(result.status, expected.status)
    np.testing.assert_allclose(result.cost, expected.cost, rtol=1e-4)


def test_invalid_embedding_index_leaves_the_device_usable():
    module = copy_to_device(build_with_seed(lambda: nn.Sequential(nn.Embedding(3, 2), nn.Flatten())))
    with pytest.raises(ValueError, match="num_embeddings=3"):
        bg.Deployed(module).predict(np.array([[3]]))
    assert bg.Deployed(module).predict(np.array([[2]]))[0] == module[0].weight[2].argmax()
