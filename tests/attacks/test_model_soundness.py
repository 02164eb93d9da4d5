"""The status "safe" under link functions, thresholds and wrappers, compared with a grid search on `predict`."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, IsolationForest, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, OneClassSVM
from sklearn.tree import DecisionTreeClassifier
from soundness import LIGHTGBM_SETTINGS, XGBOOST_SETTINGS, Y_THREE_CLASSES, X, Y
from xgboost import XGBClassifier, XGBRFClassifier

import bayesguard as bg
from bayesguard.attacks import engine
from bayesguard.models import extraction
from bayesguard.models.adapters.sklearn import adapter as sklearn_adapter

RADIUS = 0.4
BINARY_MODELS = [
    LGBMClassifier(**LIGHTGBM_SETTINGS, sigmoid=3),
    LGBMClassifier(**LIGHTGBM_SETTINGS, objective="cross_entropy_lambda"),
    LGBMClassifier(**LIGHTGBM_SETTINGS, objective="regression"),
    LGBMClassifier(**LIGHTGBM_SETTINGS, boosting_type="rf", subsample=0.6, subsample_freq=1),
    LGBMClassifier(**LIGHTGBM_SETTINGS, boosting_type="dart"),
    XGBClassifier(**XGBOOST_SETTINGS, objective="binary:logitraw"),
    XGBClassifier(**XGBOOST_SETTINGS, objective="binary:hinge"),
    XGBClassifier(**XGBOOST_SETTINGS, booster="dart", rate_drop=0.3),
    XGBRFClassifier(**XGBOOST_SETTINGS),
    GradientBoostingClassifier(loss="exponential", n_estimators=5, learning_rate=0.5),
    GradientBoostingClassifier(n_estimators=300, learning_rate=0.5, n_iter_no_change=2, random_state=0),
    SGDClassifier(loss="modified_huber", alpha=0.05, random_state=0),
]


def find_evadable_rows(model, rows):
    """Return whether some point of a fine grid over the first column's range changes each row's prediction."""
    labels = model.predict(rows)
    perturbations = np.outer(np.linspace(-RADIUS, RADIUS, 401), [1, 0, 0])
    predictions = model.predict((rows[:, None] + perturbations).reshape(-1, 3)).reshape(len(rows), -1)
    return (predictions != labels[:, None]).any(axis=1)


def attack_first_column(model, rows):
    return bg.attack(
        model, rows, model.predict(rows), threat=bg.Threat(budget=RADIUS, norm="linf", mutable=[0])
    )


def assert_statuses_match_grid_search(model):
    result = attack_first_column(model, X[:60])
    is_evadable = find_evadable_rows(model, X[:60])
    assert is_evadable.any()
    assert (result.status[is_evadable] == "evaded").all()
    assert (result.status == "safe").any()
    assert result.proof_obstacle is None


@pytest.mark.parametrize("threshold", [None, {1: 0.3}, {0: 0.7}])
@pytest.mark.parametrize("estimator", BINARY_MODELS)
def test_proofs_use_link_function_of_model(estimator, threshold):
    assert_statuses_match_grid_search(bg.Deployed(estimator.fit(X, Y), threshold=threshold))


def test_one_vs_rest_lightgbm_is_solved_exactly():
    model = LGBMClassifier(**LIGHTGBM_SETTINGS, objective="multiclassova").fit(X, Y_THREE_CLASSES)
    assert_statuses_match_grid_search(model)


def test_threshold_over_protected_classifier_uses_its_scores():
    estimator = SGDClassifier(loss="modified_huber", alpha=0.05)
    protected = bg.ProtectedClassifier(estimator, threat=bg.Threat(budget=1, mutable=[2])).fit(X, Y)
    assert_statuses_match_grid_search(bg.Deployed(protected, threshold=0.45))


def test_deployed_without_threshold_uses_own_predict():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, Y)
    np.testing.assert_array_equal(bg.Deployed(model).predict(X), model.predict(X))
    assert_statuses_match_grid_search(bg.Deployed(model))


class HighThresholdWrapper:
    """Predicts with a threshold that its probabilities do not show."""

    def __init__(self, model):
        self.model = model
        self.classes_ = model.classes_
        self.predict_proba = model.predict_proba

    def predict(self, rows):
        return (self.predict_proba(rows)[:, 1] > 0.85) * 1


class HighThresholdLightGBM(LGBMClassifier):
    predict = HighThresholdWrapper.predict


def create_patched_model():
    model = LogisticRegression().fit(X, Y)
    model.predict = HighThresholdWrapper(model).predict
    return model


@pytest.mark.parametrize(
    ("create_model", "cause"),
    [
        (lambda: HighThresholdWrapper(LGBMClassifier(**LIGHTGBM_SETTINGS).fit(X, Y)), "HighThresholdWrapper"),
        (lambda: HighThresholdLightGBM(**LIGHTGBM_SETTINGS).fit(X, Y), "HighThresholdLightGBM"),
        (create_patched_model, "LogisticRegression"),
        (lambda: make_pipeline(PCA(), LogisticRegression()).fit(X, Y), "PCA"),
        (lambda: make_pipeline(FunctionTransformer(np.sin), LogisticRegression()).fit(X, Y), "sin"),
        (lambda: LGBMClassifier(**LIGHTGBM_SETTINGS, linear_tree=True).fit(X, Y), "linear_tree"),
        (lambda: LGBMClassifier(**LIGHTGBM_SETTINGS, pred_early_stop=True).fit(X, Y), "pred_early_stop"),
        (lambda: LGBMClassifier(**LIGHTGBM_SETTINGS, objective="poisson").fit(X, Y), "poisson"),
        (lambda: GradientBoostingClassifier(n_estimators=3, init=LogisticRegression()).fit(X, Y), "init"),
        (lambda: bg.Deployed(SVC(kernel="linear", probability=True).fit(X, Y), threshold=0.3), "link"),
        (lambda: IsolationForest(n_estimators=5, random_state=0).fit(X), "IsolationForest"),
        (lambda: make_pipeline(StandardScaler(), OneClassSVM()).fit(X), "OneClassSVM"),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_unsupported_model_is_searched_and_named_in_proof_obstacle(create_model, cause):
    model = create_model()
    result = attack_first_column(model, X[:30])
    is_evadable = find_evadable_rows(model, X[:30])
    assert "safe" not in result.status
    assert np.mean(result.status[is_evadable] == "evaded") > 0.7
    assert cause in result.proof_obstacle


def test_refutation_withdraws_proofs_in_every_batch(monkeypatch):
    """The representation is wrong only in a leaf that the last row can reach, and the agreement check is off."""
    model = DecisionTreeClassifier(max_depth=1).fit([[0.0], [1.0]], [0, 1])
    rows = np.array([[5.0], [6.0], [1.0]])
    extract_trees = sklearn_adapter.extract_sklearn_trees

    def extract_wrong_trees(core):
        trees = extract_trees(core)
        trees.leaf_values[1] = [0.25, 0.75]
        return trees

    monkeypatch.setattr(sklearn_adapter, "extract_sklearn_trees", extract_wrong_trees)
    monkeypatch.setattr(extraction, "check_agreement", lambda *_: None)
    monkeypatch.setattr(engine, "_split_rows", lambda _, row_count: list(np.arange(row_count)[:, None]))
    result = bg.attack(model, rows, [1, 1, 1], threat=bg.Threat(malicious=[1], budget=1, norm="linf"))
    assert result.status.tolist() == ["not_found", "not_found", "evaded"]
    assert model.predict(result.X)[2] == 0
    assert "withdrawn" in result.proof_obstacle


def test_lightgbm_rejects_reordered_columns():
    frame = pd.DataFrame(X, columns=["total amount", "hour", "age"])
    classifier = LGBMClassifier(**LIGHTGBM_SETTINGS).fit(frame, Y)
    for model in (classifier, classifier.booster_):
        with pytest.raises(ValueError, match=r"'age' is at position 0.*position 2"):
            bg.attack(model, frame[frame.columns[::-1]], Y, threat=bg.Threat(budget=1))


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(
            make_column_transformer((StandardScaler(), [0, 1])), RandomForestClassifier(5, random_state=0)
        ),
        bg.ProtectedClassifier(
            LGBMClassifier(**LIGHTGBM_SETTINGS), threat=bg.Threat(budget=0.1, norm="linf")
        ),
    ],
)
def test_columns_selected_by_name_may_be_reordered(estimator):
    frame = pd.DataFrame(X, columns=["amount", "hour", "age"])
    model = estimator.fit(frame, Y)
    threat = bg.Threat(budget=RADIUS, norm="linf", mutable=["amount"])
    expected = bg.attack(model, frame, Y, threat=threat)
    result = bg.attack(model, frame[frame.columns[::-1]], Y, threat=threat)
    assert expected.counts["safe"] > 0
    np.testing.assert_array_equal(result.status, expected.status)
