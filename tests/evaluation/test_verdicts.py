import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import bayesguard as bg


@pytest.mark.parametrize(("miss_count", "expected"), [(0, "100%"), (1, "99.7%"), (4, "99%")])
def test_verdict_claims_full_recall_only_without_misses(miss_count, expected):
    model = DecisionTreeClassifier().fit([[0], [10]], [0, 1])
    y = np.repeat([1, 0], [400, 10])
    X = np.where(np.arange(len(y)) < miss_count, 0, 10 * y)[:, None]
    report = bg.evaluate(model, X, y, threat=bg.Threat(malicious=[1], budget=1, norm="l1"))
    assert f"catches {expected} of malicious rows" in str(report)
    assert f"that is {expected} (proved)" in str(report)
