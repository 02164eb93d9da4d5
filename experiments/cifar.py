"""Reproduce Figures 3 and 5 of Gallego et al. on all of CIFAR-10, with ResNet-18 at L-inf 8/255. See docs/gpu.md.

Usage: python experiments/cifar.py [--epochs N] [--autoattack-images N] ... It needs pyautoattack.
Run it again to resume: training continues from its checkpoints, and finished measurements are kept.
"""

import argparse
import json
import sys
import time
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from torch import nn
from training import OUTPUT_DIRECTORY, apply_fgsm, measure_curves, plot_curves, plot_images

import bayesguard as bg
from bayesguard.utils.files import write_atomically

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from architectures import RandomCrop, build_resnet18
from gpu import measure_step_seconds
from images import load_images
from network_utils import (
    DEVICE,
    build_linf_threat,
    compute_autoattack_accuracy,
    compute_robust_accuracy,
    load_test_tensors,
)

THREAT = build_linf_threat(8 / 255)
LINF_BUDGETS = [intensity / 255 for intensity in (4, 8, 12, 16)]
L1_BUDGETS = [6, 12, 24]
BATCH_SIZE = 250
CALIBRATION_STEP_COUNT = 60
SHARED_SETTINGS = {
    "n_particles": 1,
    "sampler": "sgld",
    "learning_rate": 0.8,
    "prior_scale": 0.2,
    "temperature": 1e-5,
}
DEFENCE_SETTINGS = {
    "ARA": {},
    "AT": {"objective": "adversarial"},
    "ALP": {"objective": "logit_pairing"},
    "None": {"objective": "none"},
}
COMPARED_DEFENCES = ("ARA", "AT")  # these get equal training time, and the expensive attacks


@torch.compile(dynamic=False)
def call_compiled(network, batch):
    return network(batch)


class CompiledForTraining(nn.Module):
    """A wrapper that fuses kernels under mixed precision, which only training uses. Attacks vary the batch size."""

    supports_cuda_graphs = True

    def __init__(self, network):
        super().__init__()
        self.network = network

    def train(self, mode=True):
        # Otherwise a compiled backward pass would compute weight gradients for the attacker too.
        self.requires_grad_(mode)
        return super().train(mode)

    def forward(self, batch):
        if torch.is_autocast_enabled(DEVICE):
            return call_compiled(self.network, batch)
        return self.network(batch)


class ResultStore:
    """Measurements by defence name and key, kept in a JSON file so that each is made only once."""

    def __init__(self, directory):
        self.path = directory / "results.json"
        self.values = json.loads(self.path.read_text()) if self.path.exists() else {}

    def get_or_measure(self, defence_name, key, measure):
        """Return the stored value, after storing `measure()` if there is none."""
        if key not in self.values.setdefault(defence_name, {}):
            self.store_value(defence_name, key, measure())
        return self.values[defence_name][key]

    def store_value(self, defence_name, key, value):
        self.values.setdefault(defence_name, {})[key] = value
        write_atomically(self.path.parent, {self.path.name: json.dumps(self.values, indent=1).encode()})
        print(defence_name, key, value, flush=True)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--epochs", type=int, default=50, help="epochs of ARA; PGD training (AT) gets the same time"
    )
    parser.add_argument(
        "--other-epochs", type=int, default=10, help="epochs of ALP and of the undefended network"
    )
    parser.add_argument("--width", type=int, default=64, help="channels of the first stage; 64 is standard")
    parser.add_argument("--curve-images", type=int, default=1000, help="test images for Figure 5")
    parser.add_argument("--autoattack-images", type=int, default=1000, help="test images for AutoAttack")
    return parser.parse_args()


def build_model(defence_name, width, epochs):
    return bg.ARAClassifier(
        CompiledForTraining(build_resnet18(width).to(memory_format=torch.channels_last)),
        threat=THREAT,
        epochs=epochs,
        batch_size=BATCH_SIZE,
        augmentation=RandomCrop(4, flip=True),
        mixed_precision=True,
        device=DEVICE,
        **SHARED_SETTINGS | DEFENCE_SETTINGS[defence_name],
    )


def calibrate_step_seconds(defence_name, width):
    """Return the duration of one training step, from a short run."""
    X, _, y, _ = load_images("cifar_full")
    for step_count in (2, CALIBRATION_STEP_COUNT):  # the first run selects the kernels
        row_count = step_count * BATCH_SIZE
        seconds = measure_step_seconds(build_model(defence_name, width, 1), X[:row_count], y[:row_count])
    return seconds


def compute_epoch_count(defence_name, options, results):
    """Return the number of epochs. For AT it is the number that takes as long as ARA's epochs."""
    if defence_name not in COMPARED_DEFENCES:
        return options.other_epochs
    step_seconds, ara_step_seconds = (
        results.get_or_measure(name, "step seconds", partial(calibrate_step_seconds, name, options.width))
        for name in (defence_name, "ARA")
    )
    return max(1, round(options.epochs * ara_step_seconds / step_seconds))


def train_defence(defence_name, options, results):
    """Fit or resume one defence. The training time is stored only for an uninterrupted run."""
    X, _, y, _ = load_images("cifar_full")
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        epochs = results.get_or_measure(
            defence_name, "epochs", partial(compute_epoch_count, defence_name, options, results)
        )
        checkpoint_path = results.path.with_name(f"{defence_name}.safetensors")
        model = build_model(defence_name, options.width, epochs).set_params(checkpoint=checkpoint_path)
        is_resumed = checkpoint_path.exists()
        start_time = time.perf_counter()
        model.fit(X, y)
    if not is_resumed:
        results.store_value(defence_name, "training seconds", time.perf_counter() - start_time)
    return model


def evaluate_defence(defence_name, model, options, results):
    """Store the clean accuracy and the curves, and for `COMPARED_DEFENCES` the accuracy under both attacks."""
    _, X, _, y = load_images("cifar_full")
    measure_once = partial(results.get_or_measure, defence_name)
    measure_once("clean", partial(model.score, X, y))
    curve_count = options.curve_images
    measure_once(
        f"curves, first {curve_count}",
        partial(measure_curves, model, X[:curve_count], y[:curve_count], LINF_BUDGETS, L1_BUDGETS),
    )
    if defence_name not in COMPARED_DEFENCES:
        return
    subset_count = options.autoattack_images
    measure_once(
        f"our attack, first {subset_count}",
        partial(compute_robust_accuracy, model, X[:subset_count], y[:subset_count], THREAT),
    )
    X_subset, y_subset = load_test_tensors("cifar_full", subset_count)
    measure_once(
        f"AutoAttack, first {subset_count}",
        partial(compute_autoattack_accuracy, model.network_.module, X_subset, y_subset, THREAT),
    )
    measure_once("our attack", partial(compute_robust_accuracy, model, X, y, THREAT))


def plot_figure3(model):
    """Plot the first test image, if any, that FGSM evades at L-inf 0.04 but not at 0.01."""
    _, X, _, y = (array[:1000] for array in load_images("cifar_full"))
    weak_result = bg.attack(model, X, y, threat=build_linf_threat(0.01), method="fgsm")
    strong_result = bg.attack(model, X, y, threat=build_linf_threat(0.04), method="fgsm")
    candidate_indices = np.flatnonzero(
        (weak_result.status == "not_found") & (strong_result.status == "evaded")
    )
    if not len(candidate_indices):
        return
    index = candidate_indices[0]
    images = {
        "Original": X[index],
        "0.01": apply_fgsm(model, X[index], y[index], 0.01),
        "0.04": strong_result.X[index],
    }
    plot_images(model, images, "figure3")


def main():
    options = parse_options()
    digest = joblib.hash(
        (options.epochs, options.other_epochs, options.width, repr(SHARED_SETTINGS), repr(DEFENCE_SETTINGS))
    )
    results = ResultStore(OUTPUT_DIRECTORY / f"cifar-{digest[:8]}")
    models = {name: train_defence(name, options, results) for name in DEFENCE_SETTINGS}
    for name, model in models.items():
        evaluate_defence(name, model, options, results)
    curves = {
        name: results.values[name][f"curves, first {options.curve_images}"] for name in DEFENCE_SETTINGS
    }
    plot_curves("figure5", curves, LINF_BUDGETS, L1_BUDGETS)
    plot_figure3(models["None"])
    print(pd.DataFrame(results.values).T.filter(regex="^(?!curves)").to_string())


if __name__ == "__main__":
    main()
