"""The adapter for scikit-learn, and for the estimators of bayesguard itself."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator
from sklearn.gaussian_process import GaussianProcessClassifier

from bayesguard.models.adapters.base import CategoriesByColumn, ModelAdapter, Representation
from bayesguard.models.adapters.sklearn.linear import extract_polynomial, is_polynomial_model
from bayesguard.models.adapters.sklearn.tables import (
    DISCRETE_BAYES_TYPES,
    extract_additive_model,
    extract_discrete_bayes,
)
from bayesguard.models.adapters.sklearn.trees import TREE_MODEL_TYPES, extract_sklearn_trees
from bayesguard.models.additive import AdditiveModel
from bayesguard.models.allowlist import UnsupportedModelError, has_exact_type
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.features import FeatureMap
from bayesguard.models.representations.piecewise import PiecewiseModel
from bayesguard.models.representations.smooth import SmoothModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import FloatArray

if TYPE_CHECKING:
    from bayesguard.models.neural.network import Network


class SklearnAdapter(ModelAdapter):
    """Every `BaseEstimator` that no other adapter matches.

    `persistence` lists and validates scikit-learn's saved types itself, because they occur inside every model.
    """

    name = "sklearn"
    ignores_stored_zeros = True

    def matches_model(self, model: object) -> bool:
        return isinstance(model, BaseEstimator)

    def get_native_categories(self, core: BaseEstimator) -> CategoriesByColumn:
        if not isinstance(core, AdditiveModel):
            return {}
        schema = core.schema_
        return {schema.column_names[index]: categories for index, categories in schema.categories.items()}

    def has_representation(self, core: BaseEstimator) -> bool:
        piecewise_types = (AdditiveModel, *DISCRETE_BAYES_TYPES, *TREE_MODEL_TYPES)
        return has_exact_type(core, piecewise_types) or is_polynomial_model(core)

    def extract_representation(
        self, model: DecomposedModel, space: TabularSpace, X: FloatArray
    ) -> Representation:
        core = model.core
        if has_exact_type(core, [AdditiveModel]):
            return extract_additive_model(model, space)
        if is_polynomial_model(core):
            return SmoothModel.from_polynomial(extract_polynomial(core), FeatureMap(model, space, X))
        if has_exact_type(core, DISCRETE_BAYES_TYPES):
            return extract_discrete_bayes(core, FeatureMap(model, space, X))
        if has_exact_type(core, TREE_MODEL_TYPES):
            return PiecewiseModel.from_trees(extract_sklearn_trees(core), FeatureMap(model, space, X))
        raise UnsupportedModelError(f"The classifier {type(core).__name__} is not modelled exactly.")

    def extract_network(self, core: BaseEstimator) -> Network | None:
        if isinstance(core, GaussianProcessClassifier) and find_spec("torch"):
            from bayesguard.models.neural.latent import convert_sklearn_gp

            return convert_sklearn_gp(core)
        return super().extract_network(core)
