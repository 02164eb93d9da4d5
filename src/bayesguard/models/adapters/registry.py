"""The registry of model adapters. To support another library, add its adapter to `ADAPTERS`."""

from __future__ import annotations

from pathlib import Path

from bayesguard.models.adapters.base import AdaptedClassifier, ModelAdapter
from bayesguard.models.adapters.callable import CallableAdapter
from bayesguard.models.adapters.lightgbm.adapter import LightGBMAdapter
from bayesguard.models.adapters.sklearn.adapter import SklearnAdapter
from bayesguard.models.adapters.torch import TorchAdapter
from bayesguard.models.adapters.transformers.adapter import TransformersAdapter
from bayesguard.models.adapters.xgboost.adapter import XGBoostAdapter

# The first match wins, so the two general adapters come last.
ADAPTERS: tuple[ModelAdapter, ...] = (
    TransformersAdapter(),  # before PyTorch, since its models are modules
    TorchAdapter(),
    LightGBMAdapter(),  # before XGBoost, whose checks of files and parameter names are less specific
    XGBoostAdapter(),
    SklearnAdapter(),
    CallableAdapter(),
)


def get_adapter(model: object) -> ModelAdapter:
    """Return the adapter for `model`. If none matches, return the last, which treats it as a black box."""
    if type(model) is AdaptedClassifier:
        return model.adapter
    return next((adapter for adapter in ADAPTERS if adapter.matches_model(model)), ADAPTERS[-1])


def is_native_model(model: object) -> bool:
    """Return whether `model` is a library's own model object, such as a booster, which stores no class labels."""
    return get_adapter(model).is_native_model(model)


def get_feature_names(model: object) -> list[str] | None:
    """Return the names of the columns that `model` was trained on, or None if they had no names."""
    names = get_adapter(model).get_feature_names(model)
    # A wrapper reports the generated names of its inner model, which can be from any library.
    if names is None or any(adapter.is_generated_naming(names) for adapter in ADAPTERS):
        return None
    return list(names)


def build_column_subsampling_parameters(estimator: object, fraction: float) -> dict[str, object]:
    """Return the hyperparameters that give each tree of `estimator` a `fraction` of the columns, if it has any."""
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for adapter in ADAPTERS:
        if subsampling := adapter.build_subsampling_parameters(parameters, fraction):
            return subsampling
    return {}


def load_native_model(path: Path, header: bytes) -> object | None:
    """Return the model in a file that starts with `header`, or None if no adapter recognises the format."""
    for adapter in ADAPTERS:
        if (model := adapter.load_file(path, header)) is not None:
            return model
    return None


def list_trusted_types() -> list[str]:
    """Return the qualified names of the classes that the adapters allow in a saved file."""
    return [name for adapter in ADAPTERS for name in adapter.trusted_types]


def validate_serialized_text(json_text: str) -> None:
    """Raise `ValueError` if a JSON-encoded value of a saved file is a damaged model of any library."""
    for adapter in ADAPTERS:
        adapter.validate_serialized_text(json_text)
