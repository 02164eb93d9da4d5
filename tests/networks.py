"""Small data sets and modules for the tests of networks and Gaussian processes."""

import numpy as np
import torch
from torch import nn


def sample_blobs(row_count=300, column_count=6, class_count=3, seed=0):
    """Return float32 rows in [0, 1] and their labels. The class centres do not depend on `seed`."""
    centres = np.random.default_rng(0).uniform(0.25, 0.75, (class_count, column_count))
    rng = np.random.default_rng(seed + 1)
    y = rng.integers(class_count, size=row_count)
    X = centres[y] + rng.normal(0, 0.06, (row_count, column_count))
    return np.clip(X, 0, 1).astype(np.float32), y


def sample_overlapping_classes(row_count=200, seed=0):
    """Return rows in [0, 1] of two overlapping classes. The last two of the five columns are noise."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=row_count)
    return np.clip(rng.normal(0.4 + 0.2 * y[:, None] * [1, 1, 0.5, 0, 0], 0.1), 0, 1), y


def build_with_seed(factory, seed=0):
    """Call `factory` with PyTorch's generator seeded, and restore the generator afterwards."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return factory()


def build_mlp(column_count=6, class_count=3, *hidden_layers, seed=0):
    """Return an untrained perceptron with 16 hidden units, and `hidden_layers` before its ReLU."""
    return build_with_seed(
        lambda: nn.Sequential(
            nn.Flatten(), nn.Linear(column_count, 16), *hidden_layers, nn.ReLU(), nn.Linear(16, class_count)
        ),
        seed,
    )


def train_module(module, X, y, steps=150):
    """Train `module` in place with full-batch Adam, and return it."""
    rows = torch.tensor(X)
    labels = torch.tensor(y)
    optimiser = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(rows), labels).backward()
        optimiser.step()
    module.zero_grad()
    return module


def predict_classes(module, X):
    return module(torch.as_tensor(X)).argmax(1).numpy()


class WrappedModule(nn.Module):
    """Computes `after(inner(before(rows)))`."""

    def __init__(self, inner, before=lambda rows: rows, after=lambda output: output):
        super().__init__()
        self.inner = inner
        self.before = before
        self.after = after

    def forward(self, rows):
        return self.after(self.inner(self.before(rows)))
