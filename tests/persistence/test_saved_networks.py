"""Saving and loading PyTorch modules and the estimators that hold them."""

import os
import sys

import numpy as np
import pytest
import torch
from networks import build_mlp, sample_blobs
from torch import nn

import bayesguard as bg
from bayesguard.defences.neural.scaling import StandardisedLinear
from bayesguard.models.neural.particles import ParticleEnsemble


class ConvolutionalModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(1, 4, 3)
        self.normalisation = nn.BatchNorm1d(4)
        self.output = nn.Linear(16, 3)
        self.dropout = nn.Dropout(0.1)
        self.activation = nn.functional.gelu

    def forward(self, inputs):
        features = self.activation(self.normalisation(self.convolution(inputs[:, None])))
        return self.output(self.dropout(features).flatten(1))


@pytest.mark.parametrize(
    "model",
    [
        bg.ARAClassifier(
            ConvolutionalModule(),
            threat=bg.Threat(budget=0.08, norm="linf", bounds=(0, 1)),
            attacker=bg.Langevin(steps=2),
            n_particles=2,
            utility=2 * np.eye(3),
            epochs=2,
            batch_size=50,
        ),
        bg.BayesianNetwork(ConvolutionalModule(), posterior="dropout", epochs=2),
        bg.BayesianNetwork(build_mlp(), epochs=2),
        bg.GPClassifier(),
        bg.GPClassifier(n_inducing=10),
    ],
    ids=["ara", "dropout", "variational", "exact_gp", "sparse_gp"],
)
def test_round_trip_preserves_predictions_and_uncertainty(model, tmp_path):
    X, y = sample_blobs()
    X_test, _ = sample_blobs(200, seed=1)
    bg.save(model.fit(X[:60], y[:60]), tmp_path / "model.bg")
    loaded = bg.load(tmp_path / "model.bg")
    for method in ("predict", "predict_proba", "predict_uncertainty"):
        np.testing.assert_array_equal(getattr(loaded, method)(X_test), getattr(model, method)(X_test))


def test_load_state_dict_accepts_utility_key_of_earlier_releases():
    ensemble = ParticleEnsemble([nn.Linear(2, 2)], outputs_probabilities=False)
    ensemble.set_utility(torch.eye(2))
    state_dict = ensemble.state_dict()
    state_dict["worth"] = 3 * state_dict.pop("utility")
    ensemble.load_state_dict(state_dict)
    assert ensemble.utility.tolist() == [[3, 0], [0, 3]]


def test_save_rejects_module_with_untrusted_function(tmp_path):
    module = build_mlp()
    module.helper = os.system
    with pytest.raises(ValueError, match="could run code"):
        bg.save(module, tmp_path / "model.bg")


def test_save_rejects_module_with_forward_hook(tmp_path):
    module = build_mlp()
    module.register_forward_hook(lambda *arguments: None)
    with pytest.raises(ValueError, match="hooks"):
        bg.save(module, tmp_path / "model.bg")


def test_save_rejects_unregistered_bayesguard_layer(tmp_path):
    with pytest.raises(ValueError, match="Cannot save"):
        bg.save(StandardisedLinear(1, 1), tmp_path / "model.bg")


def test_load_does_not_import_module_of_layer_class(tmp_path):
    module = type("ExternalLayer", (nn.Module,), {"__module__": "this"})()
    bg.save(module, tmp_path / "model.bg")
    with pytest.raises(ValueError, match=r"needs the class this\.ExternalLayer"):
        bg.load(tmp_path / "model.bg")
    assert "this" not in sys.modules
