"""Files that earlier versions wrote must load and give the outputs that were recorded with them."""

import importlib
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from fixtures.generate import FORMAT_1_MODELS, compute_outputs
from packaging.version import Version

import bayesguard as bg

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
# Its loss object has a module path that later scikit-learn versions lack.
UNMIGRATED_PATH = FIXTURE_DIRECTORY / "scikit-learn-1.7" / "histogram_boosting.bg"
MODEL_PATHS = sorted(set(FIXTURE_DIRECTORY.glob("*/*.bg")) - {UNMIGRATED_PATH})
LABEL_OUTPUTS = ("predict", "attack_status", "method_", "text_column_")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def read_expected_outputs(path):
    """Return the recorded outputs, or skip the test if a library is older than the one that wrote the file."""
    expected = json.loads(path.with_name("expected.json").read_text())
    for name in ("sklearn", "xgboost"):
        installed_release = Version(importlib.import_module(name).__version__).release
        if installed_release[:2] < Version(expected["libraries"][name]).release[:2]:
            pytest.skip(f"the file was written with a newer {name}")
    return expected[path.stem]


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_model_reproduces_recorded_outputs(path):
    expected = read_expected_outputs(path)
    outputs = compute_outputs(bg.load(path), path.stem)
    assert outputs.keys() == expected.keys()
    for name, values in expected.items():
        if name in LABEL_OUTPUTS:
            assert outputs[name] == values, name
        else:
            np.testing.assert_allclose(outputs[name], values, rtol=1e-5, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("path", sorted(FIXTURE_DIRECTORY.glob("*.bg")), ids=lambda path: path.stem)
def test_development_version_file_reproduces_recorded_predictions(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    X = expected["rows"] if isinstance(expected["rows"], list) else pd.DataFrame(expected["rows"])
    probabilities = np.array(expected["probabilities"])
    model = bg.load(path)
    assert model.predict_proba(X) == pytest.approx(probabilities)
    np.testing.assert_array_equal(model.predict(X), model.classes_[probabilities.argmax(axis=1)])


@pytest.mark.skipif(
    sklearn.__version__.startswith(("1.7.", "1.8.")), reason="this scikit-learn reads the file"
)
def test_unreadable_sklearn_model_error_names_both_versions():
    with pytest.raises(ValueError, match=rf"scikit-learn 1\.7\.2 \({sklearn.__version__} is installed\)"):
        bg.load(UNMIGRATED_PATH)


@pytest.mark.parametrize(("directory_name", "format_version"), [("commit-6794ba9", 1), ("format-2", 2)])
def test_every_format_1_model_has_a_stored_file_of_each_format(directory_name, format_version):
    for name in FORMAT_1_MODELS:
        with zipfile.ZipFile(FIXTURE_DIRECTORY / directory_name / f"{name}.bg") as archive:
            assert json.loads(archive.read("manifest.json"))["format"] == format_version


def test_format_1_preserves_shared_objects():
    model = bg.load(FIXTURE_DIRECTORY / "release-0.3.0" / "acra.bg")
    assert model.simulator_.space is model.space_
    assert model.space_.threat is model.threat
