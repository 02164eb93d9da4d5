"""`audit` on models whose categories must be restored from their file."""

import numpy as np
import pandas as pd
import pytest
from commands import read_report
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import bayesguard as bg

AUDIT_COMMAND = "audit data.csv --label label --malicious 1 --budget 1 --out out --model"


def save_xgboost(X, y):
    """Save a model that stopped early, and so has iterations after its best one."""
    model = XGBClassifier(n_estimators=30, early_stopping_rounds=2, enable_categorical=True, n_jobs=1)
    noisy_labels = np.where(np.arange(len(y)) % 8 == 0, 1 - y, y)
    model.fit(X, y, eval_set=[(X, noisy_labels)], verbose=False).save_model("model.ubj")
    assert model.best_iteration < 25
    return "model.ubj"


def save_lightgbm(X, y):
    LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(X, y).booster_.save_model("model.txt")
    return "model.txt"


def create_estimator_saver(estimator):
    def save_model(X, y):
        bg.save(estimator.fit(X, y), "model.bg")
        return "model.bg"

    return save_model


ONE_HOT_PIPELINE = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["shop name"])), LogisticRegression()
)


@pytest.mark.parametrize(
    "categories", [[40, 3, 20, 1], ["tools", "007", "7", "books"], ["Köln", "Lyon", "Oslo", "Zürich"]]
)
@pytest.mark.parametrize(
    "save_model",
    [
        save_xgboost,
        save_lightgbm,
        create_estimator_saver(LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1)),
        create_estimator_saver(HistGradientBoostingClassifier(max_iter=10)),
        create_estimator_saver(CalibratedClassifierCV(ONE_HOT_PIPELINE, cv=2)),
    ],
)
def test_audit_restores_categories(run_command, save_model, categories):
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=300)
    X = pd.DataFrame({"durée": rng.random(300), "shop name": pd.Categorical.from_codes(codes, categories)})
    y = codes % 2
    X.assign(label=y).iloc[:40, ::-1].to_csv("data.csv", index=False)
    path = save_model(X, y)
    run_command(f"{AUDIT_COMMAND} {path}")
    metrics = read_report()["models"][path]
    assert metrics["no_attack"]["accuracy"]["value"] == 1
    assert metrics["adaptive"]["recall"]["value"] == 0


def test_audit_names_column_with_truncated_category_names(run_command):
    X = pd.DataFrame({"city": pd.Categorical(["東京", "大阪", "京都", "札幌"] * 50)})
    y = np.arange(200) % 2
    X.assign(label=y).to_csv("data.csv", index=False)
    message = run_command(f"{AUDIT_COMMAND} {save_xgboost(X, y)}", exit_code=2)
    assert "non-ASCII category names of column 'city'" in message
