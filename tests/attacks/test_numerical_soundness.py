"""Proofs under nonlinear transforms, unbounded columns, extreme scales and rounding."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from soundness import X, Y, create_linear_model

import bayesguard as bg
from bayesguard.models.adapters.sklearn.linear import extract_polynomial


@pytest.mark.parametrize("function", [np.log1p, np.sqrt, np.arcsinh])
def test_concave_transform_is_not_proved_safe_by_its_chord(function):
    """Splitting the budget gains more than spending it on one column."""
    intercept = (function(8.0) + 2 * function(4.0)) / 2
    transformer = FunctionTransformer(function).fit(np.ones((1, 2)))
    model = make_pipeline(transformer, create_linear_model([-1, -1], intercept))
    assert model.predict([[4, 4], [8, 0]]).tolist() == [0, 1]
    threat = bg.Threat(malicious=[1], budget=8, norm="l1", direction="up")
    assert bg.attack(model, np.zeros((1, 2)), [1], threat=threat).status[0] != "safe"
    assert bg.attack(model, np.zeros((1, 2), int), [1], threat=threat).status[0] == "evaded"


def test_missing_value_can_become_any_value_of_unbounded_range():
    """Only values from 9.5 to the upper bound of 10 evade."""
    imputer = SimpleImputer(strategy="constant").fit(np.ones((1, 2)))
    model = make_pipeline(imputer, create_linear_model([-0.3, 0], 0.3 * 9.5))
    threat = bg.Threat(malicious=[1], budget=1, mutable=[0], bounds=(None, 10))
    assert bg.attack(model, [[np.nan, 0]], [1], threat=threat).status.tolist() == ["evaded"]


def test_gaussian_mode_is_reached_from_missing_value():
    rng = np.random.default_rng(0)
    rows = np.append(rng.normal(0, 1, 200), rng.normal(3, 0.01, 200))[:, None]
    model = make_pipeline(SimpleImputer(), GaussianNB()).fit(rows, [1] * 200 + [0] * 200)
    result = bg.attack(model, [[np.nan]], [1], threat=bg.Threat(malicious=[1], budget=1))
    assert result.X[0, 0] == pytest.approx(3, abs=0.05)


def test_undefined_step_error_names_column():
    frame = pd.DataFrame({"amount": np.abs(X[:, 0])})
    y = frame["amount"] > 1
    model = make_pipeline(FunctionTransformer(np.log1p), LogisticRegression()).fit(frame, y)
    with pytest.raises(ValueError, match=r"log1p.*undefined.*'amount'.*bounds"):
        bg.attack(model, frame, y, threat=bg.Threat(malicious=[True], budget=1))


def test_unbounded_column_with_growing_gain_is_not_proved_safe():
    transformer = FunctionTransformer(np.log1p).fit(np.ones((1, 2)))
    model = make_pipeline(transformer, create_linear_model([-0.01, 0], 1))
    assert model.predict([[1e60, 0]])[0] == 0
    threat = bg.Threat(malicious=[1], budget=1, direction="up")
    assert bg.attack(model, np.zeros((1, 2)), [1], threat=threat).status[0] != "safe"


@pytest.mark.parametrize("score_scale", [1e-6, 1e-3, 1, 1e12])
@pytest.mark.parametrize("column_scale", [1, 1e6, 1e12])
def test_integer_programme_is_scale_invariant(score_scale, column_scale):
    """Column 0 has the best gain per cost, but only columns 1 and 2 together reach a gain of 1.8."""
    changes = {
        0: bg.Change(cost=1.5, bounds=(0, 1)),
        1: bg.Change(bounds=(0, 1)),
        2: bg.Change(bounds=(0, column_scale)),
    }
    threat = bg.Threat(malicious=[1], budget=2, mutable=changes, kind="real")
    weights = np.array([-1.6, -1, -0.9 / column_scale]) * score_scale
    for intercept, expected in [(1.8, "evaded"), (1.95, "safe")]:
        model = create_linear_model(weights, intercept * score_scale)
        assert bg.attack(model, np.zeros((1, 3)), [1], threat=threat).status[0] == expected


def test_linear_svc_tolerance_covers_cancellation():
    rows = X * 1e8 + 1e9
    model = SVC(kernel="linear", max_iter=200).fit(rows, Y)
    errors = np.abs(model.decision_function(rows) - rows @ model.coef_[0] - model.intercept_)
    assert 0 < errors.max() < extract_polynomial(model).absolute_error


def test_cost_near_an_integer_is_not_rounded():
    model = DecisionTreeClassifier().fit([[0.0], [1.0]], [0, 1])
    threat = bg.Threat(malicious=[1], budget=1.5, mutable={0: bg.Change(cost=1.000004)})
    assert bg.attack(model, [[1.0]], [1], threat=threat).status[0] == "evaded"


def test_enumeration_includes_moves_from_fractions_to_nearest_integers():
    threat = bg.Threat(malicious=[1], budget=0.5, norm="l1", kind="integer")
    result = bg.attack(lambda rows: (rows.sum(axis=1) > 0.1) * 1.0, np.full((1, 2), 0.2), [1], threat=threat)
    assert result.X.tolist() == [[0, 0]]
