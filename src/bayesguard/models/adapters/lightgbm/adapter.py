"""The adapter for LightGBM."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from bayesguard.data.rows import is_frame
from bayesguard.models.adapters.base import CategoriesByColumn
from bayesguard.models.adapters.boosting import BoostingAdapter
from bayesguard.models.adapters.lightgbm.trees import extract_lightgbm_trees
from bayesguard.models.adapters.lightgbm.validation import validate_model_text
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.features import FeatureMap
from bayesguard.models.representations.trees import TreeEnsemble
from bayesguard.utils.typing import FloatArray, IndexArray, Rows

if TYPE_CHECKING:
    from lightgbm import Booster


class LightGBMAdapter(BoostingAdapter["Booster"]):
    """`lightgbm.Booster`, LightGBM's estimators and their subclasses, and its text files."""

    name = "lightgbm"
    classifier_names = ("LGBMClassifier",)
    trusted_types = ("lightgbm.basic.Booster", "lightgbm.sklearn.LGBMClassifier")
    ignores_stored_zeros = True

    def get_wrapped_booster(self, classifier: BaseEstimator) -> Booster:
        return classifier.booster_

    def compute_scores(self, model: Booster, X: Rows) -> FloatArray:
        return np.asarray(model.predict(X))

    def get_class_count(self, model: Booster) -> int:
        return max(2, model.num_model_per_iteration())

    def get_feature_names(self, model: BaseEstimator) -> Sequence[str] | None:
        return model.feature_name() if self.is_native_model(model) else super().get_feature_names(model)

    def is_generated_naming(self, feature_names: Sequence[str]) -> bool:
        return feature_names[0] == "Column_0"

    def get_feature_count(self, model: BaseEstimator) -> int | None:
        return int(model.num_feature()) if self.is_native_model(model) else super().get_feature_count(model)

    def validate_columns(self, model: DecomposedModel, X: pd.DataFrame) -> None:
        """Reject reordered columns, since LightGBM reads a frame by position."""
        booster = self.find_booster(model.core)
        if booster is None or not len(X):
            return
        expected_names = booster.feature_name()
        if self.is_generated_naming(expected_names):
            return
        table = model.transform(X[:1])
        if not is_frame(table):
            return
        for index, column in enumerate(table.columns):
            name = str(column).replace(" ", "_")  # as LightGBM stores it
            if name in expected_names and expected_names[index : index + 1] != [name]:
                raise ValueError(
                    f"Column {name!r} is at position {index}, but LightGBM was trained with it at position "
                    f"{expected_names.index(name)} and reads columns by position: use the order of training."
                )

    def read_categories(self, booster: Booster, X: pd.DataFrame | None) -> CategoriesByColumn:
        stored_categories = booster.pandas_categorical
        if not stored_categories:
            return {}
        column_indices = _read_categorical_indices(booster)
        if X is not None and len(column_indices) != len(stored_categories):
            column_indices = _infer_categorical_indices(X, column_indices, len(stored_categories))
        if len(column_indices) != len(stored_categories):
            return {}
        names = booster.feature_name() if X is None else list(X.columns)
        return {
            names[index]: categories
            for index, categories in zip(sorted(column_indices), stored_categories, strict=True)
        }

    def find_category_codes(
        self, booster: Booster, categories: dict[str, pd.Index]
    ) -> list[IndexArray] | None:
        stored_categories = booster.pandas_categorical
        if not stored_categories:
            return None
        return [
            pd.Index(stored_categories[index]).get_indexer(values)
            for index, values in enumerate(categories.values())
        ]

    def extract_trees(self, booster: Booster, feature_map: FeatureMap) -> TreeEnsemble:
        return extract_lightgbm_trees(booster, feature_map)

    def build_validation_parameters(
        self, X: Rows, y: np.ndarray, sample_weight: FloatArray
    ) -> dict[str, object]:
        return {"eval_X": X, "eval_y": y, "eval_sample_weight": [sample_weight]}

    def build_subsampling_parameters(
        self, parameters: Mapping[str, object], fraction: float
    ) -> dict[str, object]:
        """Return parameters that also randomise the thresholds."""
        subsampling = super().build_subsampling_parameters(parameters, fraction)
        return subsampling | {"extra_trees": True} if subsampling and "num_leaves" in parameters else {}

    def set_prediction_threads(self, estimator: BaseEstimator, thread_count: int) -> None:
        estimator.set_params(n_jobs=thread_count)

    def load_file(self, path: Path, header: bytes) -> Booster | None:
        if header.startswith(b"{") and b'"tree_structure"' in path.read_bytes():
            raise ValueError("LightGBM cannot load the output of dump_model; use save_model")
        if not header.startswith(b"tree"):
            return None
        from lightgbm import Booster

        text = path.read_text(encoding="utf-8")
        validate_model_text(text)
        return Booster(model_str=text)

    def validate_serialized_text(self, json_text: str) -> None:
        """Validate a booster, which is saved as text and parses that text while it is being loaded."""
        # LightGBM requires this key. It is looked for after decoding, since JSON can escape any character.
        text = json.loads(json_text) if json_text.lstrip().startswith('"') else ""
        if "max_feature_idx=" in text:
            validate_model_text(text)


def _read_categorical_indices(booster: Booster) -> set[int]:
    """Return the indices from the model's text, which omits ordered categories and includes integer columns."""
    text = booster.model_to_string(num_iteration=1)
    parameter_value = text.rpartition("[categorical_feature: ")[2].partition("]")[0]
    return {int(index) for index in parameter_value.split(",") if index.isdecimal()}


def _infer_categorical_indices(X: pd.DataFrame, stored_indices: set[int], expected_count: int) -> set[int]:
    """Return `expected_count` column indices, correcting `stored_indices` by the non-numeric columns of `X`."""
    non_numeric_indices = {index for index, dtype in enumerate(X.dtypes) if dtype.kind not in "biuf"}
    is_incomplete = len(stored_indices) < expected_count
    column_indices = stored_indices | non_numeric_indices if is_incomplete else non_numeric_indices
    if len(column_indices) != expected_count:
        raise ValueError(
            f"The LightGBM model has {expected_count} categorical columns, but does not record which they "
            "are: audit it in Python, on a frame with the categorical dtypes of training."
        )
    return column_indices
