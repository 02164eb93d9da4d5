"""The adapter for XGBoost."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator

from bayesguard.models.adapters.base import CategoriesByColumn
from bayesguard.models.adapters.boosting import BoostingAdapter
from bayesguard.models.adapters.xgboost.categories import (
    complete_names,
    decode_category_keys,
    has_truncated_name,
    look_up_codes,
    read_category_keys,
)
from bayesguard.models.adapters.xgboost.serialization import read_config, truncate_rounds
from bayesguard.models.adapters.xgboost.trees import extract_xgboost_trees
from bayesguard.models.adapters.xgboost.validation import convert_to_json, validate_model_json
from bayesguard.models.representations.features import FeatureMap
from bayesguard.models.representations.trees import TreeEnsemble
from bayesguard.utils.typing import FloatArray, IndexArray, Rows

if TYPE_CHECKING:
    from xgboost import Booster


class XGBoostAdapter(BoostingAdapter["Booster"]):
    """`xgboost.Booster`, XGBoost's estimators and their subclasses, and its JSON and UBJSON files."""

    name = "xgboost"
    classifier_names = ("XGBClassifier", "XGBRFClassifier")
    trusted_types = (
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRFClassifier",
    )
    omits_sparse_zeros = True

    def get_wrapped_booster(self, classifier: BaseEstimator) -> Booster:
        return classifier.get_booster()

    def compute_scores(self, model: Booster, X: Rows) -> FloatArray:
        config = read_config(model)
        returns_labels = config["objective"] == "multi:softmax"
        if config["booster"] == "gblinear":  # it has no in-place prediction
            from xgboost import DMatrix

            output = model.predict(DMatrix(X), output_margin=returns_labels)
        else:
            output = model.inplace_predict(X, predict_type="margin" if returns_labels else "value")
        return softmax(output, axis=1) if returns_labels else output

    def get_class_count(self, model: Booster) -> int:
        return max(2, int(read_config(model)["num_class"]))

    def get_feature_count(self, model: BaseEstimator) -> int | None:
        return int(model.num_features()) if self.is_native_model(model) else super().get_feature_count(model)

    def read_categories(self, booster: Booster, X: pd.DataFrame | None) -> CategoriesByColumn:
        names = booster.feature_names if X is None else list(X.columns)
        if not names:
            return {}
        categories: CategoriesByColumn = {
            names[index]: decode_category_keys(keys) for index, keys in read_category_keys(booster).items()
        }
        if X is None:
            return {name: values for name, values in categories.items() if not has_truncated_name(values)}
        return {name: complete_names(values, X[name]) for name, values in categories.items()}

    def find_category_codes(
        self, booster: Booster, categories: dict[str, pd.Index]
    ) -> list[IndexArray] | None:
        stored_keys = list(read_category_keys(booster).values())
        if not stored_keys:
            return None
        return [
            look_up_codes(values, stored_keys[index], name)
            for index, (name, values) in enumerate(categories.items())
        ]

    def extract_trees(self, booster: Booster, feature_map: FeatureMap) -> TreeEnsemble:
        return extract_xgboost_trees(booster, feature_map.model.core)

    def build_validation_parameters(
        self, X: Rows, y: np.ndarray, sample_weight: FloatArray
    ) -> dict[str, object]:
        return {"eval_set": [(X, y)], "sample_weight_eval_set": [sample_weight], "verbose": False}

    def load_file(self, path: Path, header: bytes) -> Booster | None:
        if not header.startswith(b"{"):
            return None
        from xgboost import Booster

        content = convert_to_json(path.read_bytes())
        validate_model_json(content)
        booster = Booster(model_file=bytearray(content))
        if booster.attr("scikit_learn") and booster.attr("best_iteration"):
            # The classifier that wrote the file would stop at its best iteration.
            return truncate_rounds(booster, booster.best_iteration + 1)
        return booster

    def validate_structure(self, model: BaseEstimator) -> None:
        if self.is_native_model(model):
            validate_model_json(bytes(model.save_raw("json")))
