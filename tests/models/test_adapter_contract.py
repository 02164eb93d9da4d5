"""The contract of `ModelAdapter`. A new adapter needs at least one entry in `EXAMPLES`."""

import json
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import bayesguard as bg
from bayesguard.models.adapters import registry
from bayesguard.models.adapters.registry import ADAPTERS, get_adapter
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.extraction import extract_network, extract_representation, has_representation
from bayesguard.models.fitting import fit_estimator
from bayesguard.models.target_model import TargetModel
from bayesguard.persistence.external_models import load_external_model
from bayesguard.threat.resolve import resolve_threat

COLUMN_NAMES = ["amount", "age", "distance"]


class Example(NamedTuple):
    """A model that is fitted by `train(X, y)`, and what its adapter is expected to support."""

    adapter_name: str
    train: Callable
    has_representation: bool = False
    stores_columns: bool = True
    is_differentiable: bool = False
    file_suffix: str | None = None  # of a native model, which has `save_model`
    early_stopping_parameters: dict | None = None
    subsampling_parameters: dict | None = None


def train_lightgbm(X, y):
    return lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(X, y)


def train_xgboost(X, y):
    return xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y)


def create_module(X, y):
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(len(COLUMN_NAMES), 2)
    module.load_state_dict({"weight": torch.tensor([[0.0, 0, 0], [1, 1, 0]]), "bias": torch.zeros(2)})
    return module


def create_pretrained_model(X, y):
    """Return a `transformers` model of tables. `test_transformers.py` covers those of texts."""
    transformers = pytest.importorskip("transformers")

    class TableModel(transformers.PreTrainedModel):
        def forward(self, rows):
            return self.linear(rows)

    model = TableModel(transformers.PretrainedConfig())
    model.linear = create_module(X, y)
    return model


def score_rows(X):
    return expit(np.asarray(X)[:, :2].sum(axis=1))


EXAMPLES = {
    "logistic_regression": Example(
        "sklearn", lambda X, y: LogisticRegression().fit(X, y), has_representation=True
    ),
    "forest": Example(
        "sklearn", lambda X, y: RandomForestClassifier(5, random_state=0).fit(X, y), has_representation=True
    ),
    "neighbors": Example("sklearn", lambda X, y: KNeighborsClassifier().fit(X, y)),
    "lightgbm_classifier": Example(
        "lightgbm",
        train_lightgbm,
        has_representation=True,
        early_stopping_parameters={"early_stopping_round": 2},
        subsampling_parameters={"colsample_bytree": 0.5, "extra_trees": True},
    ),
    "lightgbm_booster": Example(
        "lightgbm", lambda X, y: train_lightgbm(X, y).booster_, has_representation=True, file_suffix=".txt"
    ),
    "xgboost_classifier": Example(
        "xgboost",
        train_xgboost,
        has_representation=True,
        early_stopping_parameters={"early_stopping_rounds": 2},
        subsampling_parameters={"colsample_bytree": 0.5},
    ),
    "xgboost_booster": Example(
        "xgboost",
        lambda X, y: train_xgboost(X, y).get_booster(),
        has_representation=True,
        file_suffix=".json",
    ),
    "module": Example("torch", create_module, stores_columns=False, is_differentiable=True),
    "pretrained_model": Example(
        "transformers", create_pretrained_model, stores_columns=False, is_differentiable=True
    ),
    "function": Example("callable", lambda X, y: score_rows, stores_columns=False),
}


def parametrize_examples(condition=lambda example: True):
    return pytest.mark.parametrize("name", [name for name, example in EXAMPLES.items() if condition(example)])


@cache
def create_training_data():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, len(COLUMN_NAMES))), columns=COLUMN_NAMES)
    return X, (X["amount"] + X["age"] > 0).to_numpy(int)


def train_example(name):
    return EXAMPLES[name].train(*create_training_data())


@pytest.fixture(name="X")
def get_training_rows():
    return create_training_data()[0]


@pytest.fixture(name="y")
def get_training_labels():
    return create_training_data()[1]


@pytest.fixture(name="space")
def create_space(X):
    return resolve_threat(bg.Threat(malicious=[1], budget=0.5, norm="linf"), X, X)


def test_examples_cover_each_adapter_once_by_name():
    assert sorted(adapter.name for adapter in ADAPTERS) == sorted(
        {example.adapter_name for example in EXAMPLES.values()}
    )


def test_registry_imports_no_model_library():
    libraries = {"lightgbm", "xgboost", "torch", "transformers", "treelite"}
    code = f"import sys, {registry.__name__}; print(sorted({libraries!r} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("adapter", ADAPTERS, ids=lambda adapter: adapter.name)
class TestEveryAdapter:
    @pytest.mark.parametrize("value", [None, "text", np.zeros(2), {"trees": []}], ids=type)
    def test_ignores_objects_that_are_not_models(self, adapter, value):
        assert not adapter.matches_model(value)
        assert not adapter.is_native_model(value)
        assert not adapter.has_representation(value)
        assert adapter.validate_structure(value) is None

    def test_ignores_other_formats(self, adapter, tmp_path):
        path = tmp_path / "notes.txt"
        path.write_bytes(b"not a model")
        assert adapter.load_file(path, b"not a mo") is None
        assert adapter.validate_serialized_text(json.dumps("not a model")) is None

    def test_trusts_only_classes_of_its_library(self, adapter):
        for qualified_name in adapter.trusted_types:
            cls = resolve_name(qualified_name)
            assert f"{cls.__module__}.{cls.__name__}" == qualified_name
            assert qualified_name.startswith(f"{adapter.name}.")

    def test_is_stateless_and_picklable(self, adapter):
        assert vars(adapter) == {}
        assert type(pickle.loads(pickle.dumps(adapter))) is type(adapter)


@parametrize_examples()
def test_get_adapter_returns_adapter_of_library(name):
    model = train_example(name)
    assert get_adapter(model).name == EXAMPLES[name].adapter_name
    assert get_adapter(model).matches_model(model)
    assert registry.is_native_model(model) == (EXAMPLES[name].file_suffix is not None)


@parametrize_examples()
def test_highest_score_is_predicted_class(name, X, y):
    target_model = TargetModel(train_example(name), X)
    class_indices = target_model.predict_class_indices(X)
    assert target_model.classes.tolist() == [0, 1]
    assert np.mean(class_indices == y) > 0.8
    np.testing.assert_array_equal(target_model.compute_scores(X).argmax(axis=1), class_indices)
    np.testing.assert_allclose(target_model.compute_probabilities(X).sum(axis=1), 1, rtol=1e-6)


@parametrize_examples()
def test_reports_training_columns(name):
    model = train_example(name)
    stores_columns = EXAMPLES[name].stores_columns
    assert registry.get_feature_names(model) == (COLUMN_NAMES if stores_columns else None)
    assert get_adapter(model).get_feature_count(model) == (len(COLUMN_NAMES) if stores_columns else None)


@parametrize_examples()
def test_reports_no_names_after_training_on_array(name, X, y):
    assert registry.get_feature_names(EXAMPLES[name].train(X.to_numpy(), y)) is None


@parametrize_examples()
def test_numeric_columns_have_no_native_categories(name, X):
    target_model = TargetModel(train_example(name), X)
    assert target_model.adapter.get_native_categories(target_model.core) == {}
    pd.testing.assert_frame_equal(target_model.adapter.cast_categories(target_model.core, X), X)


@parametrize_examples()
def test_extracts_network_only_if_differentiable(name, X):
    network = extract_network(TargetModel(train_example(name), X).core)
    assert (network is not None) == EXAMPLES[name].is_differentiable


@parametrize_examples(lambda example: example.has_representation)
def test_representation_predicts_like_model(name, X, space):
    target_model = TargetModel(train_example(name), X)
    matrix = space.encode_rows(X)
    assert has_representation(target_model)
    scores = extract_representation(target_model, space, matrix).compute_scores(matrix)
    np.testing.assert_array_equal(scores.argmax(axis=1), target_model.predict_class_indices(X))


@parametrize_examples(lambda example: not example.has_representation)
def test_black_box_raises_unsupported_model_error(name, X, space):
    target_model = TargetModel(train_example(name), X)
    assert not has_representation(target_model)
    with pytest.raises(UnsupportedModelError, match="not modelled exactly"):
        extract_representation(target_model, space, space.encode_rows(X))


@parametrize_examples(lambda example: example.has_representation)
def test_patched_instance_has_no_representation(name, X):
    model = train_example(name)
    original_predict = model.predict
    model.predict = lambda *arguments, **keywords: original_predict(*arguments, **keywords)
    assert not has_representation(TargetModel(model, X))


@parametrize_examples(lambda example: example.has_representation and example.file_suffix is None)
def test_subclass_has_same_adapter_but_no_representation(name, X):
    model = train_example(name)
    model.__class__ = type(type(model).__name__, (type(model),), {"__module__": __name__})
    assert get_adapter(model).name == EXAMPLES[name].adapter_name
    assert not has_representation(TargetModel(model, X))


@parametrize_examples(lambda example: example.early_stopping_parameters)
def test_early_stopping_gets_validation_set(name, X, y):
    estimator = clone(train_example(name))
    adapter = get_adapter(estimator)
    assert not adapter.needs_validation_set(estimator)
    estimator.set_params(**EXAMPLES[name].early_stopping_parameters)
    assert adapter.needs_validation_set(estimator)
    assert fit_estimator(estimator, X, y).evals_result_


@parametrize_examples()
def test_subsampling_parameters_apply_at_most_once(name):
    model = train_example(name)
    parameters = registry.build_column_subsampling_parameters(model, 0.5)
    assert parameters == (EXAMPLES[name].subsampling_parameters or {})
    if parameters:
        assert registry.build_column_subsampling_parameters(model.set_params(**parameters), 0.25) == {}


@parametrize_examples(lambda example: example.file_suffix)
def test_native_file_loads_with_same_scores(name, X, tmp_path):
    model = train_example(name)
    path = tmp_path / f"model{EXAMPLES[name].file_suffix}"
    model.save_model(path)
    loaded_model = load_external_model(path)
    assert get_adapter(loaded_model).validate_structure(loaded_model) is None
    np.testing.assert_array_equal(
        TargetModel(loaded_model).compute_scores(X), TargetModel(model).compute_scores(X)
    )


@parametrize_examples(lambda example: example.file_suffix)
def test_truncated_native_file_raises_value_error(name, tmp_path):
    path = tmp_path / f"model{EXAMPLES[name].file_suffix}"
    train_example(name).save_model(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=r"truncated|damaged"):
        load_external_model(path)
