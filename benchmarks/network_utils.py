"""Training with checkpoints, accuracy, and access to the peer libraries, for the scripts that use networks."""

import logging
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest.mock import MagicMock

import joblib
import numpy as np
import torch
from images import load_images
from torch import nn

import bayesguard as bg

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHECKPOINT_DIRECTORY = Path(__file__).parent / "checkpoints"


class PeerLibraries(NamedTuple):
    torchattacks: ModuleType
    foolbox: ModuleType
    autoattack: ModuleType


def build_linf_threat(budget):
    """Return the L-inf threat in which every class attacks pixels in [0, 1]."""
    return bg.Threat(budget=budget, norm="linf", bounds=(0, 1))


def train_classifier(dataset_name, build_module, threat, build_classifier=bg.ARAClassifier, **settings):
    """Return a fitted `ARAClassifier`. Its checkpoint is kept, so a second run only loads it."""
    X, _, y, _ = load_images(dataset_name)
    classifier = build_classifier(build_module(), threat=threat, **settings)
    setting_texts = sorted(map(repr, settings.items()))
    digest = joblib.hash(
        (dataset_name, build_module.__name__, repr(threat), build_classifier.__name__, setting_texts)
    )
    return classifier.set_params(checkpoint=CHECKPOINT_DIRECTORY / digest, device=DEVICE).fit(X, y)


def load_test_tensors(dataset_name, image_count=None):
    """Return the first `image_count` test images, or all, and their labels, on `DEVICE`."""
    _, X, _, y = load_images(dataset_name)
    return torch.tensor(X[:image_count], device=DEVICE), torch.tensor(y[:image_count], device=DEVICE)


def compute_accuracy(module, X, y):
    """Return the accuracy of a PyTorch module; `y` is a tensor on `DEVICE`."""
    return (module(torch.as_tensor(X, device=DEVICE)).argmax(1) == y).float().mean().item()


def compute_robust_accuracy(model, X, y, threat, **options):
    """Return the fraction of rows that are classified correctly and that `attack(**options)` does not evade."""
    return np.mean(bg.attack(model, X, y, threat=threat, goal="any", **options).status == "not_found")


@cache
def import_peers():
    """Import the peer libraries. torchattacks imports torchvision, which is mocked: no attack here uses it."""
    sys.modules |= {name: MagicMock() for name in ("torchvision", "torchvision.transforms")}
    logging.disable(logging.WARNING)
    return PeerLibraries(*map(import_module, ("torchattacks", "foolbox", "pyautoattack")))


def run_autoattack(module, X, y, threat):
    """Return the images after standard AutoAttack, run in one batch."""
    from pyautoattack import AutoAttack

    attack = AutoAttack(module, norm=threat.norm.capitalize(), eps=threat.budget, seed=0, device=DEVICE)
    return attack.run_standard_evaluation(X, y, batch_size=len(X))[0]


def compute_autoattack_accuracy(module, X, y, threat):
    return compute_accuracy(module, run_autoattack(module, X, y, threat), y)


def wrap_for_art(module, image_shape=(1, 28, 28), **settings):
    """Return a ten-class module as an ART classifier."""
    from art.estimators.classification import PyTorchClassifier

    return PyTorchClassifier(module, nn.CrossEntropyLoss(), image_shape, 10, clip_values=(0, 1), **settings)
