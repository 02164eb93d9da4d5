"""Estimators that another scikit-learn version saved. test_stored_files.py loads real files of version 1.7."""

import json
import zipfile

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.svm import SVC

import bayesguard as bg

X = np.random.default_rng(0).random((40, 3))
LABELS = (X[:, 0] > 0.5) * 1


def save_as_older_sklearn(model, path):
    bg.save(model, path)
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        payload = archive.read("model.skops")
    manifest["versions"]["scikit-learn"] = "1.6.0"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        archive.writestr("model.skops", payload)


@pytest.mark.parametrize(
    ("steps", "attribute", "convert_rows"),
    [
        ([SimpleImputer(), LogisticRegression()], "_fill_dtype", np.asarray),
        ([MaxAbsScaler(), LogisticRegression()], "clip", np.asarray),
        ([RidgeClassifier()], "classes_", np.asarray),
        ([SVC()], "_effective_probability", sparse.csr_matrix),
    ],
)
def test_load_adds_attribute_that_older_sklearn_lacked(steps, attribute, convert_rows, tmp_path):
    rows = convert_rows(X)
    model = make_pipeline(*steps).fit(rows, LABELS)
    expected = model.predict(rows)
    vars(model[0]).pop(attribute, None)
    save_as_older_sklearn(model, tmp_path / "model.bg")
    np.testing.assert_array_equal(bg.load(tmp_path / "model.bg").predict(rows), expected)


def test_load_migrates_logistic_regression_inside_a_selector(tmp_path):
    model = make_pipeline(SelectFromModel(LogisticRegression()), LogisticRegression()).fit(X, LABELS)
    expected = model.predict(X)
    model[0].estimator.l1_ratio = None
    model[0].estimator_.l1_ratio = None
    save_as_older_sklearn(model, tmp_path / "model.bg")
    np.testing.assert_array_equal(bg.load(tmp_path / "model.bg").predict(X), expected)


def test_unknown_missing_attribute_error_names_both_versions(tmp_path):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, LABELS)
    del model[0].scale_
    save_as_older_sklearn(model, tmp_path / "model.bg")
    message = rf"StandardScaler has no attribute 'scale_'.*scikit-learn 1\.6\.0 \({sklearn.__version__} is installed\)"
    with pytest.raises(ValueError, match=message):
        bg.load(tmp_path / "model.bg")
