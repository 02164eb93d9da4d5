"""The trees and the link of an XGBoost booster, for the objectives and options that are modelled exactly."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator

from bayesguard.models.adapters.base import AdaptedClassifier
from bayesguard.models.adapters.boosting import convert_treelite_model
from bayesguard.models.adapters.xgboost.serialization import (
    export_document,
    get_ensemble,
    has_categorical_features,
    read_config,
)
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.representations.links import InverseLink, Link
from bayesguard.models.representations.trees import TreeEnsemble, widen_float32_threshold
from bayesguard.utils.typing import FloatArray

if TYPE_CHECKING:
    import treelite
    from xgboost import Booster

# The objectives with one output.
INVERSE_LINKS: dict[str, InverseLink] = {
    "binary:logistic": logit,
    "reg:logistic": logit,
    "binary:logitraw": np.asarray,
    "reg:squarederror": np.asarray,
    "binary:hinge": np.zeros_like,
}
MODELLED_OBJECTIVES = (*INVERSE_LINKS, "multi:softprob", "multi:softmax")


def extract_xgboost_trees(booster: Booster, core: BaseEstimator) -> TreeEnsemble:
    """Return the trees of `booster` as `core` uses them: a classifier stops at its best iteration."""
    config = read_config(booster)
    objective = config["objective"]
    if config["booster"] not in ("gbtree", "dart"):
        raise UnsupportedModelError(f"The XGBoost booster {config['booster']!r} is not modelled.")
    if objective not in MODELLED_OBJECTIVES or config["num_target"] != "1":
        raise UnsupportedModelError(f"The XGBoost objective {objective!r} is not modelled.")
    if type(core) is not AdaptedClassifier and booster.attr("best_iteration"):
        booster = booster[: core.best_iteration + 1]

    link = Link(INVERSE_LINKS.get(objective, logit), dtype=np.float32, predicts_from_probabilities=True)
    trees = convert_treelite_model(_parse_with_treelite(booster), link)
    trees.precision = float(np.finfo(np.float32).eps) / 2
    trees.thresholds = _widen_strict_threshold(trees.thresholds)
    trees.negative_limit = float(_widen_strict_threshold(np.zeros(1))[0])
    missing_value = getattr(core, "missing", None)
    if missing_value is not None and not np.isnan(missing_value):
        marker = np.array([missing_value], np.float32).astype(float)
        trees.missing_range = (_widen_strict_threshold(marker)[0], widen_float32_threshold(marker)[0])
    return trees


def _parse_with_treelite(booster: Booster) -> treelite.Model:
    import treelite

    if not has_categorical_features(booster):
        return treelite.frontend.from_xgboost(booster)
    # treelite rejects the table of category names, which `FeatureMap` applies instead.
    document = export_document(booster)
    get_ensemble(document).pop("cats", None)
    return treelite.frontend.from_xgboost_json(json.dumps(document))


def _widen_strict_threshold(thresholds: FloatArray) -> FloatArray:
    """Return the largest float64 that is below each threshold once it is rounded to float32, as XGBoost compares."""
    return widen_float32_threshold(np.nextafter(thresholds, -np.inf))
