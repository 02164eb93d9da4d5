"""Attacks find the evasions that depend on how categories and missing values are encoded."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from soundness import LIGHTGBM_SETTINGS, XGBOOST_SETTINGS, X
from xgboost import XGBClassifier

import bayesguard as bg

CITIES = ["東京", "Zürich", *(f"city{index:03}" for index in range(120)), "Örebro"]


@pytest.mark.parametrize("benign_city", ["東京", "city077", "Örebro"])
@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(**XGBOOST_SETTINGS, enable_categorical=True),
        LGBMClassifier(**LIGHTGBM_SETTINGS, min_data_per_group=1),
        HistGradientBoostingClassifier(max_iter=5, learning_rate=1),
    ],
)
def test_native_category_is_found(estimator, benign_city):
    frame = pd.DataFrame({"city": pd.Categorical(CITIES * 10 + [benign_city] * 100, categories=CITIES)})
    model = estimator.fit(frame, (frame["city"] != benign_city) * 1)
    result = bg.attack(model, frame[1:2], [1], threat=bg.Threat(malicious=[1], budget=1), reference=frame)
    assert result.X["city"].tolist() == [benign_city]
    assert result.method.tolist() == ["branch and bound"]


@pytest.mark.parametrize("benign_code", [-7, -1, 150])
def test_histogram_boosting_category_is_found(benign_code):
    codes = np.append(np.tile(np.arange(-7, 200), 12), np.full(200, benign_code))[:, None]
    model = HistGradientBoostingClassifier(max_iter=5, learning_rate=1, categorical_features=[0])
    model.fit(codes, codes[:, 0] != benign_code)
    result = bg.attack(model, [[3]], [True], threat=bg.Threat(malicious=[True], budget=1), reference=codes)
    assert result.X.tolist() == [[benign_code]]


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["shop", "web", "phone"])])
def test_xgboost_polars_category_is_found(dtype):
    frame = pl.DataFrame({"channel": pl.Series(["web", "phone", "shop"] * 30, dtype=dtype)})
    model = XGBClassifier(**XGBOOST_SETTINGS, enable_categorical=True).fit(frame, [1, 0, 1] * 30)
    result = bg.attack(model, frame[:1], [1], threat=bg.Threat(malicious=[1], budget=1))
    assert result.X["channel"].to_list() == ["phone"]
    assert result.X.dtypes == frame.dtypes
    assert result.method.tolist() == ["branch and bound"]


def test_additive_model_category_is_found_without_reference():
    frame = pd.DataFrame({"channel": ["web", "phone", "shop"] * 30})
    model = bg.ProtectedClassifier(threat=bg.Threat(malicious=[1], budget=0)).fit(frame, [1, 0, 1] * 30)
    result = bg.attack(model, frame[:1], [1], threat=bg.Threat(malicious=[1], budget=1))
    assert result.X["channel"].tolist() == ["phone"]


def test_rare_code_is_found_after_object_imputer():
    frame = pd.DataFrame({"channel": ["web", "shop"] * 200, "code": np.repeat([2, 37, 90], [250, 10, 140])})
    model = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(handle_unknown="ignore"),
        LogisticRegression(C=1000),
    )
    model.fit(frame, frame["code"] != 37)
    threat = bg.Threat(malicious=[True], budget=1, mutable=["code"])
    assert bg.attack(model, frame[:1], [True], threat=threat, reference=frame).X["code"].tolist() == [37]


@pytest.mark.parametrize("classifier", [LogisticRegression(C=100), DecisionTreeClassifier(random_state=0)])
@pytest.mark.parametrize(("max_distance", "expected"), [(1.5, 443), (2, 445), (5000, 445)])
def test_nearest_unknown_code_is_found_in_wide_range(classifier, max_distance, expected):
    ports = np.repeat([22, 442, 443, 444, 60_000], [10, 10, 10, 10, 1])[:, None]
    training_ports = np.vstack([ports, 50_000 + np.arange(9)[:, None]])
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=5)
    model = make_pipeline(encoder, classifier).fit(training_ports, [1] * 40 + [0] * 10)
    change = bg.Change(scale=10_000, direction="up")
    threat = bg.Threat(malicious=[1], budget=max_distance / 10_000, norm="l1", mutable={0: change})
    result = bg.attack(model, ports[20:21], [1], threat=threat)
    assert result.X.tolist() == [[expected]]
    assert result.proof_obstacle is None


def test_strict_encoder_makes_numeric_codes_categorical():
    frame = pd.DataFrame({"code": [1, 5, 9] * 10})
    model = make_pipeline(OneHotEncoder(), LogisticRegression(C=100)).fit(frame, frame["code"] != 5)
    result = bg.attack(model, frame[:1], [True], threat=bg.Threat(malicious=[True], budget=1))
    assert result.X["code"].tolist() == [5]
    with pytest.raises(ValueError, match="rejects a row that the threat allows"):
        bg.attack(model, frame[:1], [True], threat=bg.Threat(malicious=[True], budget=1, bounds=(1, 9)))


def test_string_column_that_is_missing_in_every_row_stays_categorical():
    frame = pd.DataFrame({"shop": pd.Series(["a", "b", np.nan] * 10, dtype=object)})
    model = make_pipeline(OneHotEncoder(), LogisticRegression(C=100)).fit(frame, frame["shop"] != "b")
    result = bg.attack(model, frame[2:3], [True], threat=bg.Threat(malicious=[True], budget=1))
    assert result.X["shop"].tolist() == ["b"]


def test_none_stays_distinct_from_nan():
    frame = pd.DataFrame({"note": pd.Series([None, "a"] * 20, dtype=object), "flag": [0, 0, 1, 1] * 10})
    y = (frame["note"].notna() | (frame["flag"] == 1)) * 1
    transformer = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["note"]), remainder="passthrough"
    )
    model = make_pipeline(transformer, DecisionTreeClassifier(random_state=0)).fit(frame, y)
    flag_threat = bg.Threat(malicious=[1], budget=1, mutable=["flag"])
    result = bg.attack(model, frame[2:4], [1, 1], threat=flag_threat, reference=frame)
    assert result.status.tolist() == ["evaded", "safe"]

    note_threat = bg.Threat(malicious=[1], budget=1, mutable={"note": bg.Change(missing=True)})
    assert bg.attack(model, frame[1:2], [1], threat=note_threat).X["note"].tolist() == [None]

    rows_with_nan = frame[2:4].assign(note=pd.Series([np.nan, "a"], [2, 3], dtype=object))
    result = bg.attack(model, rows_with_nan, [1, 1], threat=flag_threat, reference=frame)
    assert result.status[0] != "safe"


@pytest.mark.parametrize(("step", "missing_marker"), [(0.4, None), (1, None), (0.4, -1), (2, -1)])
def test_value_that_xgboost_treats_as_missing_is_found(step, missing_marker):
    """Only the missing value is benign. It is `missing_marker` or, in a sparse matrix of scaled values, the mean."""
    frame = pd.DataFrame({"amount": [0.5, 1.5] * 50 + [np.nan] * 50, "shop": list("abcdefghij") * 15})
    is_sparse = missing_marker is None
    transformer = make_column_transformer(
        (StandardScaler() if is_sparse else "passthrough", ["amount"]),
        (OneHotEncoder(), ["shop"]),
        sparse_threshold=float(is_sparse),
    )
    classifier = XGBClassifier(**XGBOOST_SETTINGS, missing=np.nan if is_sparse else missing_marker)
    model = make_pipeline(transformer, classifier).fit(frame, frame["amount"].notna() * 1)
    change = bg.Change(step=step, bounds=(-5, 5), missing=False)
    result = bg.attack(
        model, frame[:1], [1], threat=bg.Threat(malicious=[1], budget=1, mutable={"amount": change})
    )
    assert result.status.tolist() == ["evaded" if step >= 1 else "safe"]


def test_row_with_stored_zero_is_not_proved_safe_for_xgboost():
    rows = sparse.csr_matrix(np.abs(X))
    model = XGBClassifier(**XGBOOST_SETTINGS).fit(rows, X[:, 0] ** 2 > 1)
    rows = rows[np.flatnonzero(X[:, 0] > 2)]
    y = np.ones(rows.shape[0])
    threat = bg.Threat(malicious=[1], budget=0.01, norm="linf")
    assert set(bg.attack(model, rows, y, threat=threat).status) == {"safe"}
    rows.data[1] = 0
    result = bg.attack(model, rows, y, threat=threat)
    assert result.status[0] == "not_found"
    assert "explicit zeros" in result.proof_obstacle
