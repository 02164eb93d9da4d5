"""`load_external_model` on the native files of LightGBM and XGBoost."""

import re

import numpy as np
import pytest
import skops.io
from lightgbm import LGBMClassifier
from lightgbm.basic import LightGBMError
from xgboost import XGBClassifier

import bayesguard as bg
from bayesguard.persistence.external_models import load_external_model
from bayesguard.persistence.skops_archive import rewrite_schema
from bayesguard.persistence.store import load_skops

SINGLE_DIGIT_PATTERN = re.compile(r"(?<![\d.])\d(?![\d.])")


def export_lightgbm(X, y):
    model = LGBMClassifier(n_estimators=2, num_leaves=5, verbose=-1, min_data_per_group=5)
    return model.fit(X, y, categorical_feature=[1]).booster_.model_to_string()


def export_xgboost(X, y):
    return XGBClassifier(n_estimators=2, max_depth=2).fit(X, y).get_booster().save_raw("json").decode()


@pytest.mark.parametrize("export_model", [export_lightgbm, export_xgboost])
def test_booster_with_one_changed_digit_is_rejected_or_predicts(export_model, tmp_path):
    """Without validation, either library would crash the interpreter on some of these files."""
    rng = np.random.default_rng(0)
    X = rng.integers(5, size=(300, 4)).astype(float)
    text = export_model(X, (X[:, 0] + X[:, 1] * 2) % 3)
    path = tmp_path / "model"
    path.write_text(text)
    assert len(bg.Deployed(load_external_model(path)).predict(X)) == len(X)

    digit_indices = [match.start() for match in SINGLE_DIGIT_PATTERN.finditer(text.split("end of trees")[0])]
    rejected_count = 0
    for index in rng.choice(digit_indices, 400):
        path.write_text(text[:index] + rng.choice(list("0179")) + text[index + 1 :])
        try:
            assert len(bg.Deployed(load_external_model(path)).predict(X)) == len(X)
        except (ValueError, LightGBMError):
            rejected_count += 1
    assert rejected_count > 40


def test_early_stopped_xgboost_file_predicts_like_its_classifier(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = (X[:, 0] + rng.normal(size=400) > 0) * 1
    model = XGBClassifier(early_stopping_rounds=15)
    model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    model.save_model(tmp_path / "model.ubj")
    loaded = bg.Deployed(load_external_model(tmp_path / "model.ubj"))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_damaged_lightgbm_text_in_skops_file_is_rejected():
    X = np.random.default_rng(0).random((80, 2))
    model = LGBMClassifier(n_estimators=1, verbose=-1).fit(X, X[:, 0] > 0.5)

    def damage_node(node):
        if isinstance(node.get("content"), str):
            node["content"] = node["content"].replace("split_feature=0", "split_feature=9")
        return node

    with pytest.raises(ValueError, match="damaged"):
        load_skops(rewrite_schema(skops.io.dumps(model), damage_node))
