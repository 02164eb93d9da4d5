"""`save` and `load`: round trips, the manifest, and the rejection of damaged or untrusted files."""

import hashlib
import io
import json
import pickle
import subprocess
import sys
import zipfile
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    RandomizedSearchCV,
    TimeSeriesSplit,
    TunedThresholdClassifierCV,
)
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler, TargetEncoder
from sklearn.svm import SVC, OneClassSVM
from xgboost import XGBClassifier

import bayesguard as bg
from bayesguard.cli.demo import simulate_payments
from bayesguard.persistence.packed_types import PackedCall
from bayesguard.persistence.store import load_skops, serialise_model
from bayesguard.persistence.validation import get_support_counts

X_DENSE = np.random.default_rng(0).random((80, 3))
X_SPARSE = sparse.csr_matrix(X_DENSE)
LABELS = (X_DENSE[:, 0] > 0.5) * 1
X_FRAME = pd.DataFrame(
    {"a": X_DENSE[:, 1], "b": X_DENSE[:, 2], "shop": pd.Categorical(np.where(LABELS, "x", "y"))}
)


def append_classifier(*steps):
    return make_pipeline(*steps, LogisticRegression())


MODELS = {
    "kd_tree": (KNeighborsClassifier(p=3), X_DENSE),
    "ball_tree": (KNeighborsClassifier(metric="canberra"), X_DENSE),
    "sparse_neighbors": (KNeighborsClassifier(), X_SPARSE),
    "outlier_factor": (LocalOutlierFactor(novelty=True), X_DENSE),
    "sparse_svc": (SVC(), X_SPARSE),
    "one_class_svm": (OneClassSVM(), X_DENSE),
    "forest": (RandomForestClassifier(2, random_state=0), X_DENSE),
    "isolation_forest": (IsolationForest(n_estimators=3, max_features=2), X_DENSE),
    "calibrated": (CalibratedClassifierCV(SVC(), method="isotonic", cv=2), X_DENSE),
    "functions": (
        append_classifier(
            FunctionTransformer(np.log1p), FunctionTransformer(partial(np.clip, a_min=0, a_max=0.5))
        ),
        X_DENSE,
    ),
    "splines": (append_classifier(SplineTransformer()), X_DENSE),
    "selectors": (
        append_classifier(
            make_column_transformer(
                (StandardScaler(), make_column_selector(dtype_include=np.number)),
                (TargetEncoder(), X_FRAME.select_dtypes("category").columns),
            )
        ),
        X_FRAME,
    ),
    "histogram": (
        HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=3, early_stopping=True, scoring="f1"),
        X_FRAME,
    ),
    "search": (
        RandomizedSearchCV(
            LogisticRegression(),
            {"C": stats.loguniform(1, 9)},
            n_iter=2,
            scoring="neg_log_loss",
            cv=TimeSeriesSplit(2),
        ),
        X_DENSE,
    ),
    "nested_defence": (
        make_pipeline(StandardScaler(), bg.ProtectedClassifier(LogisticRegression())),
        X_DENSE,
    ),
}


def fit_model(name):
    model, X = MODELS[name]
    return clone(model).fit(X, LABELS)


def build_model_file(payload, format_version=2):
    manifest = {"format": format_version, "sha256": hashlib.sha256(payload).hexdigest()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("model.skops", payload)
    return buffer.getvalue()


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.bg"


@pytest.mark.filterwarnings("ignore:The model is not protected")
@pytest.mark.parametrize("name", MODELS)
def test_round_trip_preserves_predictions(name, model_path):
    model = fit_model(name)
    X = MODELS[name][1]
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    expected = getattr(model, method)(X)
    bg.save(model, model_path)
    np.testing.assert_array_equal(getattr(bg.load(model_path), method)(X), expected)
    np.testing.assert_array_equal(getattr(model, method)(X), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(n_estimators=5),
        HistGradientBoostingClassifier(max_iter=5),
        SVC(),
        GridSearchCV(LogisticRegression(), {"C": [1, 2]}, scoring="f1", cv=2),
        TunedThresholdClassifierCV(VotingClassifier([("only", LogisticRegression())], voting="soft"), cv=2),
        MLPClassifier(4, max_iter=20),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_round_trip_preserves_abacra_with_any_estimator(estimator, model_path):
    table = simulate_payments(300)
    X = table[["address_matches", "new_device", "payments_today"]]
    y = (table["verdict"] == "fraud") * 1
    threat = bg.Threat(malicious=[1], budget=1, relations=["new_device <= 1"])
    model = bg.ABACRAClassifier(
        estimator, threat=threat, prior="mixture", attacker=bg.Attacker(levels=2)
    ).fit(X, y)
    bg.save(model, model_path)
    loaded = bg.load(model_path)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.assumed_attack(X, y).equals(model.assumed_attack(X, y))


def test_round_trip_preserves_best_iteration_of_deployed_booster(model_path):
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(X_DENSE, LABELS), 5)
    booster.best_iteration = 2
    bg.save(bg.Deployed(booster), model_path)
    np.testing.assert_array_equal(bg.load(model_path).model.predict(X_DENSE), booster.predict(X_DENSE))


def test_manifest_lists_version_of_each_library_in_model():
    model = lightgbm.LGBMClassifier(n_estimators=1, verbose=-1).fit(X_DENSE, LABELS)
    with zipfile.ZipFile(io.BytesIO(serialise_model(model))) as archive:
        manifest = json.loads(archive.read("manifest.json"))
    assert manifest["format"] == 2
    assert manifest["versions"] == {
        "bayesguard": bg.__version__,
        "lightgbm": lightgbm.__version__,
        "numpy": np.__version__,
        "scikit-learn": sklearn.__version__,
        "skops": skops.__version__,
    }


@pytest.mark.parametrize(
    ("damage_file", "message"),
    [
        (lambda content: content[: len(content) // 2], "not a zip file"),
        (lambda content: content[:600] + b"\x00\xff" + content[602:], "can be loaded"),
        (lambda content: pickle.dumps(fit_model("forest")), "not a zip file"),
        (lambda content: build_model_file(b"", format_version=3), "newer bayesguard"),
    ],
    ids=["truncated", "corrupted", "pickle", "newer_format"],
)
def test_load_rejects_invalid_file(damage_file, message, model_path):
    model_path.write_bytes(damage_file(serialise_model(fit_model("forest"))))
    with pytest.raises(ValueError, match=message):
        bg.load(model_path)


@pytest.mark.parametrize("format_version", [1, 2])
def test_load_rejects_untrusted_function(format_version, model_path):
    model_path.write_bytes(build_model_file(skops.io.dumps(fit_model), format_version))
    with pytest.raises(ValueError, match="could run code"):
        bg.load(model_path)


@pytest.mark.parametrize("format_version", [1, 2])
def test_load_rejects_tree_with_invalid_child_index(format_version, model_path):
    forest = fit_model("forest")
    forest.estimators_[0].tree_.children_left[0] = 10**6
    model_path.write_bytes(build_model_file(skops.io.dumps(forest), format_version))
    with pytest.raises(ValueError, match="Tree is damaged"):
        bg.load(model_path)


def test_format_2_rejects_class_path_of_registered_class(model_path):
    model_path.write_bytes(build_model_file(skops.io.dumps(bg.Threat(budget=1))))
    with pytest.raises(ValueError, match="could run code"):
        bg.load(model_path)


def test_load_skops_accepts_class_path_of_registered_class():
    threat = bg.Threat(budget=1, mutable={"a": bg.Change(cost=2)})
    assert load_skops(skops.io.dumps(threat)) == threat


def test_failed_save_keeps_existing_file(model_path):
    model_path.write_text("earlier")
    with pytest.raises(ValueError, match="Cannot save"):
        bg.save(bg.Deployed(fit_model), model_path)
    assert model_path.read_text() == "earlier"
    assert list(model_path.parent.iterdir()) == [model_path]


def test_save_with_swapped_arguments_raises_value_error(model_path):
    with pytest.raises(ValueError, match=r"save\(model, path\)"):
        bg.save(model_path, bg.Deployed(None))


def test_range_parameter_survives_round_trip(model_path):
    bg.save(bg.ABACRAClassifier(summaries=range(1, 8, 2)), model_path)
    assert bg.load(model_path).summaries == range(1, 8, 2)


def test_save_rejects_reference_cycle(model_path):
    model = bg.Deployed(None)
    model.model = [model]
    with pytest.raises(ValueError, match="Cannot save"):
        bg.save(model, model_path)


@pytest.mark.parametrize(
    ("name", "get_array", "value"),
    [
        ("sparse_svc", lambda model: model.support_vectors_.indices, 99),
        ("sparse_svc", get_support_counts, 999),
        ("sparse_neighbors", lambda model: model._fit_X.indices, -1),
        ("sparse_neighbors", lambda model: model._y, 7),
    ],
)
def test_index_out_of_range_is_rejected(name, get_array, value):
    model = fit_model(name)
    get_array(model)[0] = value
    with pytest.raises(ValueError, match=r"damaged|indices|index values"):
        load_skops(skops.io.dumps(model))


def test_get_support_counts_agrees_with_public_attribute():
    classifier = fit_model("sparse_svc")
    np.testing.assert_array_equal(get_support_counts(classifier), classifier.n_support_)
    detector = fit_model("one_class_svm")
    assert get_support_counts(detector).shape == (2,)
    assert get_support_counts(detector)[0] == detector.n_support_[0]


def test_categorical_split_on_numeric_feature_is_rejected():
    model = HistGradientBoostingClassifier(max_iter=1, min_samples_leaf=3).fit(X_FRAME, LABELS)
    model._bin_mapper.is_categorical_[:] = 0
    with pytest.raises(ValueError, match="damaged"):
        load_skops(skops.io.dumps(model))


def test_stored_neighbor_tree_is_rejected():
    with pytest.raises(ValueError, match="could run code"):
        load_skops(skops.io.dumps(fit_model("kd_tree")))


def test_packed_call_rejects_scipy_function_that_is_not_a_distribution():
    with pytest.raises(ValueError, match="not a distribution"):
        load_skops(skops.io.dumps([PackedCall("distribution", ("describe",), {})]))


def test_tabular_round_trip_imports_no_torch_and_restores_import_state(model_path):
    script = """
import sys
import bayesguard as bg
from bayesguard.persistence.skops_archive import ARRAY_ADAPTER_MODULES, _ArrayAdapterBlocker

bg.save(bg.Threat(budget=1), sys.argv[1])
assert bg.load(sys.argv[1]) == bg.Threat(budget=1)
assert "torch" not in sys.modules
assert sys.modules.keys().isdisjoint(ARRAY_ADAPTER_MODULES)
assert not any(isinstance(finder, _ArrayAdapterBlocker) for finder in sys.meta_path)
"""
    subprocess.run([sys.executable, "-c", script, model_path], check=True)
