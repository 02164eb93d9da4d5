"""The `Criterion` contract, checked for every implementation, and the margin that they share."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression

from bayesguard.attacks.criterion import (
    ConfidenceCriterion,
    MisclassificationCriterion,
    compute_evasion_margins,
)
from bayesguard.attacks.gate import ConfidenceGate
from bayesguard.models.target_model import TargetModel

SUCCESS_MATRIX = np.array([[False, False, False], [True, False, True], [True, False, False]])
CRITERIA = {
    "misclassification": MisclassificationCriterion(SUCCESS_MATRIX),
    "confidence": ConfidenceCriterion(SUCCESS_MATRIX, ConfidenceGate(0.7, None, None)),
    "uncertainty": ConfidenceCriterion(SUCCESS_MATRIX, ConfidenceGate(0.7, "original", lambda X: X[:, 0])),
}


@pytest.fixture(params=CRITERIA.values(), ids=CRITERIA)
def criterion(request):
    return request.param


@pytest.fixture(scope="module")
def blobs():
    return make_blobs(200, centers=3, random_state=0)


@pytest.fixture(scope="module")
def model(blobs):
    return TargetModel(LogisticRegression().fit(*blobs))


@pytest.fixture
def X_adv(blobs):
    """Each row replaced by another one, of any class."""
    return blobs[0][::-1]


def test_success_implies_successful_prediction(criterion, model, blobs, X_adv):
    X, y = blobs
    is_success = criterion.compute_success_mask(model, lambda: X, X_adv, y)
    assert is_success.dtype == bool
    assert is_success.any()
    assert SUCCESS_MATRIX[y, model.predict_class_indices(X_adv)][is_success].all()


def test_margin_is_positive_for_successful_prediction(criterion, model, blobs, X_adv):
    _, y = blobs
    margins = criterion.compute_margins(model.compute_scores(X_adv), y)
    np.testing.assert_array_equal(margins > 0, SUCCESS_MATRIX[y, model.predict_class_indices(X_adv)])


def test_restrict_to_targets_keeps_only_successes_of_target_class(criterion, model, blobs, X_adv):
    X, y = blobs
    target_indices = np.arange(len(y)) % 3
    targeted_criterion, class_indices = criterion.restrict_to_targets(y, target_indices)
    is_target = model.predict_class_indices(X_adv) == target_indices
    expected = criterion.compute_success_mask(model, lambda: X, X_adv, y) & is_target
    assert expected.any()
    np.testing.assert_array_equal(
        targeted_criterion.compute_success_mask(model, lambda: X, X_adv, class_indices), expected
    )


def test_model_error_is_reported_as_rejected_row(criterion, model):
    rows = np.array([[np.inf, 0]])
    with pytest.raises(ValueError, match="rejects a row that the threat allows"):
        criterion.compute_success_mask(model, lambda: rows, rows, np.array([1]))


def test_confidence_criterion_applies_both_thresholds(model, blobs, X_adv):
    X, y = blobs
    is_misclassified = CRITERIA["misclassification"].compute_success_mask(model, lambda: X, X_adv, y)
    is_confident = model.compute_probabilities(X_adv).max(axis=1) > 0.7
    expected = is_misclassified & is_confident & (X_adv[:, 0] <= X[:, 0])
    np.testing.assert_array_equal(
        CRITERIA["uncertainty"].compute_success_mask(model, lambda: X, X_adv, y), expected
    )


@pytest.mark.parametrize("scores", [[0, 0], [np.inf, np.inf], [-np.inf, -np.inf], [np.nan, np.nan]])
def test_tied_margin_is_positive_only_for_first_class(scores):
    margins = compute_evasion_margins(np.array([scores, scores], float), np.eye(2, dtype=bool))
    assert margins[0] > 0
    assert margins[1] == 0
