"""Reading and editing XGBoost's JSON form, which holds what its Python API does not expose."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from xgboost import Booster

JsonObject: TypeAlias = dict[str, Any]


def read_config(booster: Booster) -> dict[str, str]:
    """Return the booster's type, objective and output counts."""
    learner = json.loads(booster.save_config())["learner"]
    return learner["learner_train_param"] | learner["learner_model_param"]


def export_document(booster: Booster) -> JsonObject:
    """Return the whole model as parsed JSON."""
    return json.loads(booster.save_raw("json"))


def get_ensemble(document: JsonObject) -> JsonObject:
    """Return the part of `document` with the trees and categories. DART nests it one level deeper."""
    gradient_booster = document["learner"]["gradient_booster"]
    return gradient_booster.get("gbtree", gradient_booster)["model"]


def has_categorical_features(booster: Booster) -> bool:
    return "c" in (booster.feature_types or ())


def truncate_rounds(booster: Booster, round_count: int) -> Booster:
    """Return the first `round_count` rounds of `booster`, with the category names that slicing drops."""
    ensemble = get_ensemble(export_document(booster))
    truncated_document = export_document(booster[:round_count])
    if "cats" in ensemble:
        get_ensemble(truncated_document)["cats"] = ensemble["cats"]
    content = json.dumps(truncated_document, ensure_ascii=False).encode()
    return type(booster)(model_file=bytearray(content))
