"""Data and tasks for the tests of the defences."""

import numpy as np

import bayesguard as bg
from bayesguard.data.labels import build_success_matrix
from bayesguard.defences.training.task import TrainingTask
from bayesguard.threat.resolve import resolve_threat

BINARY_THREAT = bg.Threat(malicious=[1], budget=2, mutable=[0, 1, 2, 3])


def generate_binary_data(row_count, seed=0):
    """Return X and y, where two columns predict the class strongly and ten more weakly."""
    rng = np.random.default_rng(seed)
    y = (rng.random(row_count) < 0.4).astype(int)
    probabilities_by_class = np.repeat([[0.05, 0.2], [0.95, 0.75]], [2, 10], axis=1)
    return (rng.random((row_count, 12)) < probabilities_by_class[y]).astype(int), y


def build_task(X, y, threat, **settings):
    """Return a `TrainingTask` with the default attack rate, which maximises accuracy unless `settings` has a rate."""
    classes, class_indices = np.unique(y, return_inverse=True)
    return TrainingTask(
        space=resolve_threat(threat, X, X),
        X=X,
        class_indices=class_indices,
        classes=classes,
        success_matrix=build_success_matrix(threat.malicious, classes),
        utility_matrix=np.eye(len(classes)),
        class_weights=np.ones(len(classes)),
        attack_rate=0.75,
        seed=0,
        **{"false_positive_rate": None} | settings,
    )
