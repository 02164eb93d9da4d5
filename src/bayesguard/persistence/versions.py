"""The library versions in a file's manifest, and the migration of estimators from another scikit-learn."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Callable, Mapping
from importlib import metadata

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, RidgeClassifierCV
from sklearn.svm._base import BaseLibSVM

from bayesguard.models.adapters.torch import is_torch_module
from bayesguard.persistence.traversal import iterate_components

REQUIRED_LIBRARIES = ("bayesguard", "numpy", "scikit-learn", "skops")
TORCH_LIBRARIES = ("safetensors", "torch")
PROBED_METHODS = ("predict", "predict_proba", "transform")

# Fitted attributes that scikit-learn has added since 1.7: the classes, the name, and the value for an older
# estimator.
ADDED_ATTRIBUTES: list[tuple[tuple[type, ...], str, Callable[[BaseEstimator], object]]] = [
    ((BaseLibSVM,), "_effective_probability", lambda model: len(model._probA) > 0),
    ((RidgeClassifier, RidgeClassifierCV), "classes_", lambda model: model._label_binarizer.classes_),
    ((SimpleImputer,), "_fill_dtype", lambda model: model._fit_dtype),
]


def collect_library_versions(model: object) -> dict[str, str]:
    """Return the version of every library that is needed to read `model` back, by library name."""
    names = set(REQUIRED_LIBRARIES)
    for component, _ in iterate_components(model):
        names.add(type(component).__module__.partition(".")[0])
        if is_torch_module(component):
            names.update(TORCH_LIBRARIES)
    names -= {"sklearn", *sys.stdlib_module_names}
    return {name: version for name in sorted(names) if (version := _get_imported_version(name))}


def describe_version_differences(saved_versions: Mapping[str, str]) -> list[str]:
    """Return a phrase with both versions for each imported library whose version is not the saved one."""
    differences = []
    for name, saved_version in saved_versions.items():
        installed_version = _get_imported_version(name)
        if installed_version not in (None, saved_version):
            differences.append(f"{name} {saved_version} ({installed_version} is installed)")
    return differences


def migrate_sklearn_estimators(model: object, saved_versions: Mapping[str, str]) -> None:
    """Add in place the attributes that the installed scikit-learn expects, if another version saved `model`.

    Parameters
    ----------
    model : object
        A loaded and validated model.
    saved_versions : mapping of str to str
        The library versions in the file's manifest.

    Raises
    ------
    ValueError
        If an estimator still lacks an attribute that it needs for prediction.
    """
    if saved_versions.get("scikit-learn") in (None, _get_imported_version("scikit-learn")):
        return
    estimators = [component for component, _ in iterate_components(model) if _is_sklearn_estimator(component)]
    for estimator in estimators:
        _add_missing_attributes(estimator)
    for estimator in estimators:
        _probe_estimator(estimator)


def _get_imported_version(name: str) -> str | None:
    """Return None if the library is not imported: a name from a file must not cause an import."""
    if name == "bayesguard":
        return metadata.version(name)
    version = getattr(sys.modules.get("sklearn" if name == "scikit-learn" else name), "__version__", None)
    return None if version is None else str(version)


def _is_sklearn_estimator(component: object) -> bool:
    return isinstance(component, BaseEstimator) and type(component).__module__.startswith("sklearn.")


def _add_missing_attributes(estimator: BaseEstimator) -> None:
    # scikit-learn gives a new constructor parameter the default that keeps the earlier behaviour.
    for name, parameter in inspect.signature(type(estimator)).parameters.items():
        if parameter.default is not parameter.empty and not hasattr(estimator, name):
            setattr(estimator, name, parameter.default)
    if "n_features_in_" in vars(estimator):
        for classes, name, compute_value in ADDED_ATTRIBUTES:
            if isinstance(estimator, classes) and not hasattr(estimator, name):
                setattr(estimator, name, compute_value(estimator))
    # SelectFromModel compares this with a number, but its default was None until 1.8.
    if isinstance(estimator, LogisticRegression) and estimator.l1_ratio is None:
        estimator.l1_ratio = LogisticRegression().l1_ratio


def _probe_estimator(estimator: BaseEstimator) -> None:
    """Run a fitted estimator on a row of zeros, so that a missing attribute is reported on loading."""
    if "n_features_in_" not in vars(estimator):
        return
    for method_name in PROBED_METHODS:
        if not hasattr(estimator, method_name):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                getattr(estimator, method_name)(np.zeros((1, estimator.n_features_in_)))
        except Exception as error:  # zeros are invalid input for many estimators, with errors of any type
            if isinstance(error, AttributeError) and _is_sklearn_estimator(error.obj):
                raise ValueError(f"its {type(error.obj).__name__} has no attribute {error.name!r}") from None
            if isinstance(error, TypeError) and isinstance(
                estimator, SelectorMixin
            ):  # a selector takes any numbers
                raise ValueError(f"its {type(estimator).__name__} fails with: {error}") from None
