"""The accuracy ceiling, against enumeration of all classifiers of three binary columns."""

from itertools import product

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import bayesguard as bg

ALL_ROWS = np.array(list(product((0, 1), repeat=3)))
BUDGET = 1
FLIP_COSTS = [1, 1, 9]  # the last column is frozen


@pytest.mark.parametrize("malicious", [[1], None])
@pytest.mark.parametrize("seed", range(5))
def test_ceiling_equals_best_robust_accuracy_of_all_classifiers(seed, malicious):
    row_indices = np.random.default_rng(seed).integers(len(ALL_ROWS), size=12)
    X = ALL_ROWS[row_indices]
    y = np.arange(12) % 2
    is_reachable = np.abs(X[:, None] - ALL_ROWS) @ FLIP_COSTS <= BUDGET
    if malicious is not None:
        is_reachable[y == 0] = np.eye(len(ALL_ROWS), dtype=bool)[row_indices[y == 0]]
    expected = max(
        np.mean(((np.array(predictions) == y[:, None]) | ~is_reachable).all(axis=1))
        for predictions in product((0, 1), repeat=len(ALL_ROWS))
    )

    model = RandomForestClassifier(3, random_state=0).fit(X, y)
    threat = bg.Threat(malicious=malicious, budget=BUDGET, mutable=[0, 1])
    report = bg.evaluate(model, X, y, threat=threat, reference=ALL_ROWS)
    assert report.summary["accuracy_ceiling"] == pytest.approx(expected)
