"""One test for each accessor of a private third-party attribute, so that a library update names what it broke."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.special import logit
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from bayesguard.models import sklearn_internals
from bayesguard.models.adapters.lightgbm.training import set_booster


@pytest.fixture(name="X")
def create_rows():
    return np.column_stack([np.linspace(0, 1, 120), np.arange(120) % 3 * 10])


@pytest.fixture(name="y")
def create_labels():
    """A quarter of the rows are in the second class."""
    return np.repeat([0, 1], [90, 30])


def test_get_category_encoder_moves_categories_to_front(X, y):
    model = HistGradientBoostingClassifier(max_iter=1, categorical_features=[1]).fit(X, y)
    encoder = sklearn_internals.get_category_encoder(model)
    np.testing.assert_array_equal(encoder.transform(X), np.column_stack([X[:, 1] / 10, X[:, 0]]))
    assert encoder.named_transformers_["encoder"].categories_[0].tolist() == [0, 10, 20]


def test_get_category_encoder_returns_none_for_numeric_features(X, y):
    assert (
        sklearn_internals.get_category_encoder(HistGradientBoostingClassifier(max_iter=1).fit(X, y)) is None
    )


def test_get_tree_predictors_returns_one_tree_per_iteration_and_class(X):
    model = HistGradientBoostingClassifier(max_iter=2).fit(X, X[:, 1])
    predictors = sklearn_internals.get_tree_predictors(model)
    assert [predictor.nodes["feature_idx"][0] for predictor in predictors] == [1] * 6


def test_get_baseline_scores_returns_prior_log_odds(X, y):
    model = HistGradientBoostingClassifier(max_iter=1).fit(X, y)
    np.testing.assert_allclose(sklearn_internals.get_baseline_scores(model), [logit(0.25)])


def test_compute_initial_scores_returns_prior_log_odds(X, y):
    model = GradientBoostingClassifier(n_estimators=1).fit(X, y)
    np.testing.assert_allclose(sklearn_internals.compute_initial_scores(model), [logit(0.25)])


@pytest.mark.parametrize("label", [0, 1])
def test_get_positive_label_reads_fixed_and_tuned_thresholds(X, y, label):
    fixed = FixedThresholdClassifier(LogisticRegression(), pos_label=label).fit(X, y)
    scoring = make_scorer(f1_score, pos_label=label)
    tuned = TunedThresholdClassifierCV(LogisticRegression(), scoring=scoring, cv=2, thresholds=3).fit(X, y)
    assert sklearn_internals.get_positive_label(fixed) == label
    assert sklearn_internals.get_positive_label(tuned) == label


def test_get_input_indices_resolves_every_selector():
    frame = pd.DataFrame(np.eye(4), columns=["amount", "age", "city", "shop"])
    branches = [
        ("names", "passthrough", ["city", "amount"]),
        ("pattern", "passthrough", make_column_selector("ge")),
    ]
    indices = sklearn_internals.get_input_indices(ColumnTransformer(branches).fit(frame))
    assert indices == {"names": [2, 0], "pattern": [1], "remainder": [3]}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_set_booster_changes_predictions(X, y):
    classifier = LGBMClassifier(n_estimators=1, n_jobs=1, verbose=-1).fit(X, y)
    booster = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(X, y).booster_
    set_booster(classifier, booster)
    assert classifier.booster_ is booster
    np.testing.assert_array_equal(classifier.predict_proba(X)[:, 1], booster.predict(X))
