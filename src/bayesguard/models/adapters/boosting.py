"""The logic that the adapters of gradient boosting libraries share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from bayesguard.models.adapters.base import AdaptedClassifier, CategoriesByColumn, ModelAdapter
from bayesguard.models.allowlist import UnsupportedModelError, has_library_type, is_library_class
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.features import FeatureMap
from bayesguard.models.representations.links import Link
from bayesguard.models.representations.piecewise import PiecewiseModel
from bayesguard.models.representations.trees import CategorySplit, TreeEnsemble, assign_to_classes, link_nodes
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import FloatArray, IndexArray

if TYPE_CHECKING:
    import treelite

BoosterT = TypeVar("BoosterT")
EARLY_STOPPING_PARAMETERS = (
    "early_stopping_rounds",
    "early_stopping_round",
    "early_stopping",
    "n_iter_no_change",
)
CATEGORICAL_NODE_TYPE = 2  # in treelite


class BoostingAdapter(ModelAdapter, Generic[BoosterT]):
    """A library with a native `Booster` class, and scikit-learn classifiers that wrap one.

    Attributes
    ----------
    classifier_names : tuple of str
        The wrappers whose `predict` is modelled exactly.
    omits_sparse_zeros : bool
        Whether the booster reads the implicit zeros of a sparse matrix as missing values.
    """

    classifier_names: tuple[str, ...]
    omits_sparse_zeros = False

    @abstractmethod
    def get_wrapped_booster(self, classifier: BaseEstimator) -> BoosterT:
        """Return the booster inside a fitted classifier that is one of `classifier_names`."""

    @abstractmethod
    def read_categories(self, booster: BoosterT, X: pd.DataFrame | None) -> CategoriesByColumn:
        """Return the training categories of each categorical frame column.

        Parameters
        ----------
        booster : Booster
            The fitted booster.
        X : DataFrame or None
            Rows with the columns in training order. They supply the column names, and what else the booster did
            not store; if they cannot, `ValueError` is raised. Without them, such columns are omitted.
        """

    @abstractmethod
    def find_category_codes(
        self, booster: BoosterT, categories: dict[str, pd.Index]
    ) -> list[IndexArray] | None:
        """Return the code that the trees test for each category, or -1 for a category that counts as missing.

        Parameters
        ----------
        booster : Booster
            The fitted booster. If it stores no categories, the result is None.
        categories : dict
            The dtype categories of each categorical column of a frame, in column order.
        """

    @abstractmethod
    def extract_trees(self, booster: BoosterT, feature_map: FeatureMap) -> TreeEnsemble:
        """Return the trees that decide for `feature_map.model.core`, or raise `UnsupportedModelError`.

        Parameters
        ----------
        booster : Booster
            The result of `find_booster` for that core.
        feature_map : FeatureMap
            Describes the core's input, whose dtype can change how the library compares it with a threshold.
        """

    def matches_model(self, model: object) -> bool:
        if self.is_native_model(model):
            return True
        return any(is_library_class(base, self.name) for base in type(model).__mro__) and hasattr(
            model, "fit"
        )

    def is_native_model(self, model: object) -> bool:
        return is_library_class(type(model), self.name, "Booster")

    def find_booster(self, core: BaseEstimator) -> BoosterT | None:
        """Return the booster that decides for `core`, or None unless `core` has an exact type of the library."""
        if type(core) is AdaptedClassifier:
            booster: BaseEstimator = core.model
            return booster if has_library_type(booster, self.name, "Booster") else None
        if has_library_type(core, self.name, *self.classifier_names):
            return self.get_wrapped_booster(core)
        return None

    def get_native_categories(self, core: BaseEstimator) -> CategoriesByColumn:
        booster = self.find_booster(core)
        return {} if booster is None else self.read_categories(booster, None)

    def cast_categories(self, core: BaseEstimator, X: pd.DataFrame) -> pd.DataFrame:
        booster = self.find_booster(core)
        if booster is None:
            return X
        X = X.copy(deep=False)
        for name, categories in self.read_categories(booster, X).items():
            codes = pd.Index(categories, dtype=object).get_indexer(X[name].astype(object))
            X[name] = pd.Categorical.from_codes(codes, categories)
        return X

    def has_representation(self, core: BaseEstimator) -> bool:
        return self.find_booster(core) is not None

    def extract_representation(
        self, model: DecomposedModel, space: TabularSpace, X: FloatArray
    ) -> PiecewiseModel:
        from treelite import TreeliteError

        booster = self.find_booster(model.core)
        if booster is None:
            raise UnsupportedModelError(
                f"The classifier {type(model.core).__name__} is not modelled exactly."
            )
        feature_map = FeatureMap(
            model,
            space,
            X,
            omits_sparse_zeros=self.omits_sparse_zeros,
            encode_categories=partial(self._encode_categories, booster),
        )
        try:
            trees = self.extract_trees(booster, feature_map)
        except TreeliteError as error:
            reason = str(error).splitlines()[0]
            raise UnsupportedModelError(f"The booster's trees cannot be read: {reason}") from None
        if len(trees.bias) != len(model.classes):
            raise UnsupportedModelError(f"The booster has {len(trees.bias)} outputs, not one for each class.")
        return PiecewiseModel.from_trees(trees, feature_map)

    def needs_validation_set(self, estimator: BaseEstimator) -> bool:
        parameters = estimator.get_params()
        callbacks = parameters.get("callbacks") or ()
        has_callback = any(type(callback).__name__ == "EarlyStopping" for callback in callbacks)
        return has_callback or any((parameters.get(name) or 0) > 0 for name in EARLY_STOPPING_PARAMETERS)

    def build_subsampling_parameters(
        self, parameters: Mapping[str, object], fraction: float
    ) -> dict[str, object]:
        uses_all_columns = "colsample_bytree" in parameters and parameters["colsample_bytree"] in (None, 1)
        return {"colsample_bytree": fraction} if uses_all_columns else {}

    def _encode_categories(self, booster: BoosterT, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with each categorical column as the codes that the trees test."""
        categories = {name: table[name].cat.categories for name in table.select_dtypes("category").columns}
        codes_by_column = self.find_category_codes(booster, categories)
        if codes_by_column is None:
            codes_by_column = [np.arange(len(values)) for values in categories.values()]
        table = table.copy(deep=False)
        for name, codes in zip(categories, codes_by_column, strict=True):
            # pandas gives a missing value the code -1, which selects the appended NaN.
            values = np.append(np.where(codes < 0, np.nan, codes), np.nan)
            table[name] = values[table[name].cat.codes]
        return table


def convert_treelite_model(model: treelite.Model, link: Link) -> TreeEnsemble:
    """Return copies of the arrays of `model`. The caller adjusts the thresholds to its library's comparison.

    Parameters
    ----------
    model : treelite.Model
        Each of its trees must add a scalar to one output.
    link : Link
        Stored in the result.
    """
    header = model.get_header_accessor()
    accessors = [model.get_tree_accessor(index) for index in range(model.num_tree)]
    output_indices = np.array(header.get_field("class_id"), dtype=int)
    if not accessors or (output_indices < 0).any():
        raise UnsupportedModelError(
            "A booster without trees, or with vectors in its leaves, is not modelled."
        )

    def concatenate_field(name: str) -> np.ndarray:
        return np.concatenate([accessor.get_field(name) for accessor in accessors])

    node_types = [accessor.get_field("node_type") for accessor in accessors]
    node_counts = [len(types) for types in node_types]
    links = link_nodes(node_counts, concatenate_field("cleft"), concatenate_field("cright"))
    category_splits = {}
    for root_index, types, accessor in zip(links["root_indices"], node_types, accessors, strict=True):
        is_categorical = types == CATEGORICAL_NODE_TYPE
        if not is_categorical.any():
            continue
        categories = accessor.get_field("category_list").copy()
        starts = accessor.get_field("category_list_begin")
        ends = accessor.get_field("category_list_end")
        goes_right = accessor.get_field("category_list_right_child")
        for node_index in np.flatnonzero(is_categorical):
            node_categories = categories[starts[node_index] : ends[node_index]]
            category_splits[root_index + node_index] = CategorySplit(
                node_categories, not goes_right[node_index]
            )
    scores = assign_to_classes(
        node_counts,
        output_indices,
        concatenate_field("leaf_value"),
        np.asarray(header.get_field("base_scores")),
    )
    return TreeEnsemble(
        **links,
        **scores,
        feature_indices=concatenate_field("split_index"),
        thresholds=concatenate_field("threshold").astype(float),
        missing_goes_left=concatenate_field("default_left") > 0,
        link=link,
        category_splits=category_splits,
    )
