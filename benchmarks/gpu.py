"""The speed of training and of the default attack on a GPU, and MNIST at L-inf 0.3. docs/gpu.md has the results.

Usage: python benchmarks/gpu.py [time_steps compare_attacks defend_mnist]. It needs pyautoattack.
"""

import os
import time
from unittest import mock

import pandas as pd
import torch
from architectures import RandomCrop, build_deep_cnn, build_mnist_cnn
from common import run_benchmarks, time_call
from images import load_images
from network_utils import (
    DEVICE,
    build_linf_threat,
    compute_accuracy,
    load_test_tensors,
    run_autoattack,
    train_classifier,
)
from page import format_markdown_table

import bayesguard as bg
from bayesguard.defences.neural.loop import TrainingLoop
from bayesguard.models.neural.acceleration import ENVIRONMENT_VARIABLE

os.environ.setdefault(ENVIRONMENT_VARIABLE, "1")
THREAT = build_linf_threat(0.3)


def measure_step_seconds(model, X, y):
    """Fit `model`, and return the mean duration of a step, including warm-up and graph capture."""
    durations = []
    run_loop = TrainingLoop.run

    def run_timed_loop(*args, **kwargs):
        start_time = time.perf_counter()
        run_loop(*args, **kwargs)  # it ends by reading the weights, which synchronises the device
        durations.append(time.perf_counter() - start_time)

    with mock.patch.object(TrainingLoop, "run", run_timed_loop):
        model.fit(X, y)
    return durations[0] / (model.epochs * round(len(X) / model.batch_size))


def evaluate_attacks(module, X, y, threat):
    """Return the accuracy after the default attack and after AutoAttack, with the duration of each."""
    result, seconds = time_call(bg.attack, module, X, y, threat=threat)
    X_adv_peer, peer_seconds = time_call(run_autoattack, module, X, y, threat)
    return {
        "Images": len(X),
        "Clean, %": 100 * compute_accuracy(module, X, y),
        "Our attack, %": 100 * compute_accuracy(module, result.X, y),
        "AutoAttack, %": 100 * compute_accuracy(module, X_adv_peer, y),
        "Our seconds": seconds,
        "AutoAttack seconds": peer_seconds,
    }


def time_steps():
    """Print the duration of an ARA step with and without CUDA graphs, for one and four particles."""
    X, _, y, _ = load_images("mnist")
    warm_up_model = bg.ARAClassifier(build_mnist_cnn(), threat=THREAT, epochs=1, device=DEVICE)
    warm_up_model.fit(X[:1280], y[:1280])  # loads the kernels
    cases = (("Graphs, ms", True, 5, len(X)), ("No graphs, ms", False, 1, 12_800))
    records = []
    for particle_count in (1, 4):
        record = {"Particles": particle_count}
        for title, uses_graphs, epochs, row_count in cases:
            module = build_mnist_cnn()
            module.supports_cuda_graphs = uses_graphs
            model = bg.ARAClassifier(
                module, threat=THREAT, n_particles=particle_count, epochs=epochs, device=DEVICE
            )
            record[title] = 1000 * measure_step_seconds(model, X[:row_count], y[:row_count])
        records.append(record)
    print(format_markdown_table(pd.DataFrame(records)), flush=True)


def compare_attacks():
    """Print the strength and the duration of the default attack and of AutoAttack, on all test images."""
    module = train_classifier("mnist", build_mnist_cnn, THREAT, n_particles=1).network_.module.members[0]
    X, y = load_test_tensors("mnist")
    bg.attack(module, X[:100], y[:100], threat=THREAT)  # compiles the feasibility check on the host
    print(pd.Series(evaluate_attacks(module, X, y, THREAT)).round(2).to_string(), flush=True)


def defend_mnist():
    """Train the deep CNN with ARA, and print its accuracy under both attacks."""
    settings = {
        "attacker": bg.Langevin(steps=10, step_size=0.9, decay=0.85),
        "augmentation": RandomCrop(1),
        "n_particles": 1,
        "epochs": 50,
        "batch_size": 250,
        "learning_rate": 0.003,
        "mixed_precision": True,
    }
    model, seconds = time_call(train_classifier, "mnist", build_deep_cnn, THREAT, **settings)
    metrics = evaluate_attacks(model.network_.module, *load_test_tensors("mnist"), THREAT)
    print(pd.Series({"Training seconds": seconds, **metrics}).round(2).to_string(), flush=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU", "with PyTorch", torch.__version__)
    run_benchmarks(
        {"time_steps": time_steps, "compare_attacks": compare_attacks, "defend_mnist": defend_mnist}
    )
