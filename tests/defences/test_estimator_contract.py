"""The scikit-learn contract that every defence for tables keeps."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks
from training_data import BINARY_THREAT, generate_binary_data

import bayesguard as bg

pytestmark = pytest.mark.filterwarnings("ignore:The model is not protected")


@pytest.fixture(
    scope="module",
    params=[
        bg.ProtectedClassifier(threat=BINARY_THREAT),
        bg.ABACRAClassifier(threat=BINARY_THREAT),
        bg.ABACRAClassifier.paper(BernoulliNB(), threat=BINARY_THREAT, summaries=5),
        bg.ACRAClassifier(threat=BINARY_THREAT, n_draws=5),
    ],
    ids=["protected", "abacra", "abacra_paper", "acra"],
)
def tuned_pipeline(request):
    """The best pipeline of a grid search over a defence's seed."""
    X, y = generate_binary_data(800)
    pipeline = make_pipeline(Binarizer(), request.param)
    step_name, _ = pipeline.steps[-1]
    return (
        GridSearchCV(pipeline, {f"{step_name}__random_state": [0, 1]}, cv=2)
        .fit(X[:200], y[:200])
        .best_estimator_
    )


@pytest.fixture(scope="module")
def X_test():
    X, _ = generate_binary_data(3000, seed=1)
    return X[:30]


@parametrize_with_checks(
    [
        bg.ProtectedClassifier(),
        bg.ProtectedClassifier(DecisionTreeClassifier(max_depth=3)),
        bg.ABACRAClassifier(attacker=bg.Attacker(levels=2)),
    ]
)
def test_defence_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_predict_proba_does_not_depend_on_batch(tuned_pipeline, X_test):
    row_by_row = [tuned_pipeline.predict_proba(row[None])[0] for row in X_test]
    assert np.allclose(tuned_pipeline.predict_proba(X_test), row_by_row, rtol=0, atol=1e-12)


def test_save_and_load_preserve_probabilities(tuned_pipeline, X_test, tmp_path):
    bg.save(tuned_pipeline, tmp_path / "model.bg")
    assert np.array_equal(
        bg.load(tmp_path / "model.bg").predict_proba(X_test), tuned_pipeline.predict_proba(X_test)
    )
