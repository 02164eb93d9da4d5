"""Pipelines whose encoders raise an error on a category that they were not fitted on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, OrdinalEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import bayesguard as bg
from bayesguard.defences import protected
from bayesguard.defences.training.encoders import pin_encoder_categories

pytestmark = pytest.mark.filterwarnings("ignore:The model is not protected")

ROW_COUNT = 120
AMOUNT_THREAT = bg.Threat(malicious=[1], budget=1, mutable=["amount"])


@pytest.fixture(scope="module")
def training_data():
    """Half of the values of "shop", which is text, and of "region", which is a number, occur only once."""
    rng = np.random.default_rng(0)
    y = np.arange(ROW_COUNT) % 2
    rare_codes = np.where(rng.random(ROW_COUNT) < 0.5, 0, np.arange(ROW_COUNT))
    columns = {
        "channel": rng.choice(["app", "phone", "web"], ROW_COUNT),
        "shop": np.char.add("shop", rare_codes.astype(str)),
        "region": rare_codes,
        "amount": rng.normal(size=ROW_COUNT) + 2 * y,
        "age": rng.normal(size=ROW_COUNT) + 2 * y,
    }
    return pd.DataFrame(columns), y


def build_pipeline(encoder, column_name, classifier=None):
    transformer = make_column_transformer(
        (encoder, [column_name]), ("passthrough", ["amount", "age"]), sparse_threshold=0
    )
    return make_pipeline(transformer, classifier or DecisionTreeClassifier(max_depth=3))


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(),
        OneHotEncoder(drop="first"),
        OrdinalEncoder(),
        make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()),
        make_union(OneHotEncoder(), OrdinalEncoder()),
    ],
)
def test_fit_accepts_mutable_category_beside_frozen_column(training_data, encoder):
    X, y = training_data
    threat = bg.Threat(malicious=[1], budget=1, mutable=["channel", "amount"])
    model = bg.ProtectedClassifier(build_pipeline(encoder, "channel"), threat=threat).fit(X, y)
    assert "blind to the mutable columns" in model.trials_
    assert model.score(X, y) > 0.75


@pytest.mark.parametrize("column_name", ["shop", "region"])
def test_fit_accepts_categories_that_only_held_out_rows_have(training_data, column_name):
    X, y = training_data
    model = bg.ProtectedClassifier(build_pipeline(OneHotEncoder(), column_name), threat=AMOUNT_THREAT).fit(
        X, y
    )
    assert model.score(X, y) > 0.75


def test_predict_accepts_categories_that_subsampling_dropped(training_data, monkeypatch):
    X, y = training_data
    monkeypatch.setattr(protected, "MAX_ROW_COUNT", ROW_COUNT * 3 // 4)
    model = bg.ProtectedClassifier(build_pipeline(OneHotEncoder(), "shop"), threat=AMOUNT_THREAT).fit(X, y)
    assert model.score(X, y) > 0.75


def test_model_rejects_new_category_and_is_proved_after_loading(training_data, tmp_path):
    X, y = training_data
    threat = bg.Threat(malicious=[1], budget=1, mutable=["channel"])
    estimator = build_pipeline(OneHotEncoder(), "channel", LogisticRegression())
    bg.save(bg.ProtectedClassifier(estimator, threat=threat).fit(X, y), tmp_path / "model.bg")
    model = bg.load(tmp_path / "model.bg")
    assert model.estimator.get_params()["columntransformer__onehotencoder__categories"] == "auto"
    assert bg.attack(model, X, y, threat=threat, reference=X).counts["not_found"] == 0
    with pytest.raises(ValueError, match="unknown categories"):
        model.predict(X.assign(channel="post"))


def test_abacra_calibrates_pipeline_with_rare_categories(training_data):
    X, y = training_data
    estimator = build_pipeline(OneHotEncoder(), "shop", LinearSVC())
    model = bg.ABACRAClassifier(estimator, threat=AMOUNT_THREAT, attacker=bg.Attacker(levels=1)).fit(X, y)
    assert model.score(X, y) > 0.75


def test_pinned_pipeline_predicts_as_original_on_all_rows(training_data):
    X, y = training_data
    estimator = build_pipeline(OneHotEncoder(min_frequency=2), "shop", LogisticRegression())
    pinned = pin_encoder_categories(estimator, X, y, seed=0)
    assert np.array_equal(pinned.fit(X, y).predict_proba(X), clone(estimator).fit(X, y).predict_proba(X))


def test_encoder_of_learned_values_is_not_pinned(training_data):
    X, y = training_data
    discretiser = KBinsDiscretizer(encode="ordinal", strategy="uniform")
    estimator = make_pipeline(discretiser, OneHotEncoder(), LogisticRegression())
    assert pin_encoder_categories(estimator, X[["amount"]], y, seed=0)[1].categories == "auto"
