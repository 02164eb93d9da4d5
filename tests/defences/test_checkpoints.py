"""Network training that is interrupted and resumed, or distributed over processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from fixtures.generate import CHECKPOINTS, train_with_checkpoint
from networks import build_mlp, sample_blobs
from torch import nn

import bayesguard as bg

TEST_DIRECTORY = Path(__file__).parents[1]
X, Y = sample_blobs()
X_TEST, _ = sample_blobs(200, seed=1)

SCRIPT_PREAMBLE = """
import os
import signal

import numpy as np
import torch
from networks import build_mlp, sample_blobs

import bayesguard as bg

class KillingLayer(torch.nn.Module):
    call_count = 0

    def forward(self, inputs):
        KillingLayer.call_count += self.training
        if KillingLayer.call_count == int(os.environ.get("KILL_AT_CALL", -1)):
            os.kill(os.getpid(), signal.SIGKILL)
        return inputs

def fit_probabilities(*layers, **parameters):
    threat = bg.Threat(budget=0.08, norm="linf")
    module = build_mlp(6, 3, *layers)
    model = bg.ARAClassifier(module, threat=threat, n_particles=2, batch_size=50, epochs=4, **parameters)
    return model.fit(*sample_blobs()).predict_proba(sample_blobs(20, seed=1)[0])
"""


def start_script(script, working_directory, **variables):
    python_path = os.pathsep.join(filter(None, [str(TEST_DIRECTORY), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": python_path} | variables
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT_PREAMBLE + script], cwd=working_directory, env=environment
    )


@pytest.mark.parametrize("name", CHECKPOINTS)
@pytest.mark.parametrize(
    ("directory_name", "format_version"),
    [("release-0.2.0", "1"), ("commit-4c2acbe", "2"), ("release-0.3.0", "2"), ("commit-6794ba9", "2")],
)
def test_stored_checkpoint_resumes_to_recorded_result(directory_name, format_version, name, tmp_path):
    directory = TEST_DIRECTORY / "fixtures" / directory_name
    expected = json.loads((directory / "expected.json").read_text())[name]
    path = Path(shutil.copy(directory / f"{name}.safetensors", tmp_path))
    outputs = train_with_checkpoint(name, path)
    assert outputs["step_count"] == expected["step_count"]
    np.testing.assert_allclose(outputs["predict_proba"], expected["predict_proba"], rtol=0, atol=1e-5)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["format"] == format_version


def test_killed_run_resumes_to_uninterrupted_result(tmp_path):
    script = """
layers = [torch.nn.BatchNorm1d(16), torch.nn.Dropout(0.1), KillingLayer()]
probabilities = fit_probabilities(*layers, checkpoint="run.safetensors")
assert KillingLayer.call_count == 24, "two of four epochs remain"
assert np.array_equal(probabilities, fit_probabilities(*layers))
"""
    assert start_script(script, tmp_path, KILL_AT_CALL="30").wait() == -signal.SIGKILL
    assert start_script(script, tmp_path).wait() == 0


def test_two_processes_train_identical_models(tmp_path):
    script = """
single_process_probabilities = fit_probabilities(objective="none")
rank = int(os.environ["RANK"])
torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
assert np.allclose(fit_probabilities(objective="none"), single_process_probabilities, atol=1e-4)
np.save(f"{rank}.npy", fit_probabilities(torch.nn.BatchNorm1d(16), checkpoint="run.safetensors"))
torch.distributed.destroy_process_group()
"""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    processes = [
        start_script(script, tmp_path, RANK=str(rank), GLOO_SOCKET_IFNAME=loopback) for rank in range(2)
    ]
    assert [process.wait(120) for process in processes] == [0, 0]
    probabilities = np.load(tmp_path / "0.npy")
    _, y_test = sample_blobs(20, seed=1)
    assert np.array_equal(np.load(tmp_path / "1.npy"), probabilities)
    assert np.mean(probabilities.argmax(1) == y_test) > 0.8


def test_divergence_raises_and_keeps_resumable_checkpoint(tmp_path):
    class NaNLayer(nn.Module):
        call_count = 0

        def forward(self, inputs):
            NaNLayer.call_count += self.training
            return inputs * torch.nan if self.training and NaNLayer.call_count == 30 else inputs

    threat = bg.Threat(budget=0.08, norm="linf", bounds=(0, 1))
    model = bg.ARAClassifier(
        build_mlp(6, 3, NaNLayer()),
        threat=threat,
        n_particles=2,
        batch_size=50,
        epochs=4,
        checkpoint=tmp_path / "run",
    )
    with pytest.raises(FloatingPointError, match=r"diverged in epoch 3.*is kept"):
        model.fit(X, Y)
    resumed_probabilities = model.fit(X, Y).predict_proba(X_TEST)
    expected = model.set_params(checkpoint=None).fit(X, Y).predict_proba(X_TEST)
    assert np.array_equal(resumed_probabilities, expected)


class PartlyFrozenModule(nn.Module):
    """Has a weight without `reset_parameters`, and random frozen weights."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.linspace(-1, 1, 18).view(6, 3))
        self.lstm = nn.LSTM(3, 3).requires_grad_(False)

    def forward(self, inputs):
        return inputs @ self.weights + self.lstm(inputs[None, :, :3])[0][0]


@pytest.fixture
def ensemble(tmp_path):
    model = bg.BayesianNetwork(
        PartlyFrozenModule(), posterior="ensemble", epochs=1, checkpoint=tmp_path / "run"
    )
    return model.fit(X, Y)


def test_chains_differ_without_reset_parameters(ensemble):
    assert ensemble.predict_uncertainty(X).min() > 1e-4


def test_model_with_checkpoint_path_and_lstm_round_trips(ensemble, tmp_path):
    bg.save(ensemble, tmp_path / "model.bg")
    assert np.array_equal(bg.load(tmp_path / "model.bg").predict_proba(X), ensemble.predict_proba(X))


def test_checkpoint_rejects_other_data(ensemble):
    with pytest.raises(ValueError, match="other data or settings"):
        ensemble.fit(X[::-1], Y[::-1])


def test_checkpoint_rejects_other_frozen_weights(ensemble):
    with pytest.raises(ValueError, match="other data or settings"):
        ensemble.set_params(module=PartlyFrozenModule()).fit(X, Y)
