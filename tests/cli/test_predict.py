"""`bayesguard predict` passes rows and categories to the model as in training, in any locale."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import bayesguard as bg

C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
LABELS = [0, 1, 1, 0] * 30


@pytest.fixture
def training_rows():
    return pd.DataFrame({"code": ["1", "2", "007", "Web"] * 30, "amount": np.arange(120) % 7 + 0.5})


@pytest.fixture
def predict_probabilities(run_command):
    def run_predict(model, file_name):
        bg.save(model, "model.bg")
        return pd.read_csv(io.StringIO(run_command(f"predict model.bg {file_name}")))[
            "probability_1"
        ].to_numpy()

    return run_predict


def make_encoding_pipeline(column):
    encoder = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore"))
    transformer = make_column_transformer((encoder, [column]), remainder="passthrough")
    return make_pipeline(transformer, LogisticRegression())


def fit_model(model_type, training_rows):
    """Return the fitted model, and the training rows in the container that it accepts."""
    categorical_rows = training_rows.astype({"code": "category"})
    threat = bg.Threat(malicious=[1], budget=1, mutable=["amount"])
    model, X = {
        "pipeline": (make_encoding_pipeline("code"), training_rows.astype({"code": object})),
        "positional": (make_encoding_pipeline(0), training_rows.to_numpy()),
        "histogram": (HistGradientBoostingClassifier(max_iter=3), categorical_rows),
        "lightgbm": (LGBMClassifier(n_estimators=3, min_data_per_group=5, verbose=-1), categorical_rows),
        "xgboost": (XGBClassifier(n_estimators=3, enable_categorical=True), categorical_rows),
        "protected": (bg.ProtectedClassifier(threat=threat, attack_rate=0), categorical_rows),
    }[model_type]
    return model.fit(X, np.array(LABELS)), X


@pytest.mark.parametrize(
    "model_type", ["pipeline", "positional", "histogram", "lightgbm", "xgboost", "protected"]
)
def test_category_codes_match_in_every_format(model_type, training_rows, predict_probabilities):
    model, X = fit_model(model_type, training_rows)
    expected = model.predict_proba(X[:4])[:, 1]
    assert expected[1] > expected[0]

    table = training_rows[:4].assign(code=[1, 2, 7, None])
    table.to_csv("rows.csv", index=False)
    table.to_json("rows.jsonl", orient="records", lines=True)
    table.to_parquet("rows.parquet")
    table.to_excel("rows.xlsx", index=False)
    for file_name in ("rows.csv", "rows.jsonl", "rows.parquet", "rows.xlsx"):
        assert predict_probabilities(model, file_name)[:3] == pytest.approx(expected[:3], abs=1e-6), file_name

    training_rows[:4].assign(code=["1", "2.0", "007", "WEB"]).to_csv("strings.csv", index=False)
    assert predict_probabilities(model, "strings.csv") == pytest.approx(expected, abs=1e-6)


def test_empty_text_and_infinity_are_predicted_as_missing(predict_probabilities):
    table = pd.DataFrame(
        {"note": ["win cash", "", "see you", "12"] * 10, "total_amount": [9, np.nan, 1, 2] * 10}
    )
    transformer = make_column_transformer((CountVectorizer(), "note"), (SimpleImputer(), ["total_amount"]))
    model = make_pipeline(transformer, LogisticRegression()).fit(table, [1, 0, 0, 1] * 10)
    Path("rows.csv").write_text("Total Amount,NOTE\n9,win cash\n,\n1,see you\nInfinity,\n")
    expected = model.predict_proba(table.iloc[[0, 1, 2, 1]])[:, 1]
    assert predict_probabilities(model, "rows.csv") == pytest.approx(expected, abs=1e-6)


def test_output_is_utf8_in_the_c_locale(training_rows, tmp_path):
    X = training_rows[["amount"]]
    bg.save(LogisticRegression().fit(X, np.where(LABELS, "中奖", "sûr")), tmp_path / "model.bg")
    X.to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-m", "bayesguard", "predict", "model.bg", "rows.csv"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | C_LOCALE, capture_output=True, check=True)
    assert result.stdout.decode("utf-8").splitlines()[0] == "prediction,probability_sûr,probability_中奖"
