"""Pairs of a table and an estimator. Most are unconstrained; the others target rare combinations of features."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PowerTransformer, StandardScaler

from fuzzing import classifiers
from fuzzing.pipelines import create_encoder, create_estimator
from fuzzing.sampling import choose_option
from fuzzing.tables import CATEGORY_NAMES, Table, draw_category_indices, generate_labels, generate_table

ROW_COUNT = 600
UNCONSTRAINED_PROBABILITY = 0.7


@dataclass
class Scenario:
    """A table, an unfitted estimator, and constraints on the attacks."""

    name: str
    table: Table
    estimator: object
    threat_options: dict = field(default_factory=dict)  # passed to `generate_threat`
    row_counts: tuple = (1, 8, 8, 8)  # the options for the size of one attack


def generate_scenario(rng):
    if rng.random() < UNCONSTRAINED_PROBABILITY:
        table = generate_table(rng)
        classifier = classifiers.create_classifier(rng, table.class_count)
        return Scenario("unconstrained", table, create_estimator(rng, table, classifier))
    generators = [
        _generate_object_codes,
        _generate_native_names,
        _generate_native_codes,
        _generate_sparse_zero,
        _generate_curves,
        _generate_scales,
    ]
    return choose_option(rng, generators)(rng)


def _create_table(rng, *columns):
    """Return a pandas table with random labels. Each of `columns` is a pair (kind, values)."""
    frame = pd.DataFrame({f"x{index}": values for index, (_, values) in enumerate(columns)})
    kinds = {name: kind for name, (kind, _) in zip(frame, columns, strict=True)}
    return Table(frame, generate_labels(rng, frame, kinds, dominance_probability=0.8), kinds, "pandas", None)


def _generate_object_codes(rng):
    """Return integer codes, one of them rare, that reach the encoder in an object array."""
    codes = rng.choice([1, rng.integers(2, 9), 9], ROW_COUNT, p=[0.58, 0.03, 0.39])
    table = _create_table(rng, ("code", codes), ("text", rng.choice(CATEGORY_NAMES[:3], ROW_COUNT)))
    classifier = classifiers.create_classifier(rng, table.class_count)
    estimator = make_pipeline(
        SimpleImputer(strategy="most_frequent"), create_encoder(rng, classifier), classifier
    )
    return Scenario("object codes", table, estimator)


def _generate_native_names(rng):
    """Return many string categories that a booster reads without an encoder."""
    categories = np.array([choose_option(rng, CATEGORY_NAMES), *(f"City{index:03}" for index in range(150))])
    values = pd.Categorical(categories[draw_category_indices(rng, len(categories), ROW_COUNT)])
    table = _create_table(rng, ("text", values), ("real", rng.random(ROW_COUNT)))
    factories = [classifiers.create_xgboost] * 3
    factories += [classifiers.create_lightgbm, classifiers.create_histogram_boosting]
    classifier = choose_option(rng, factories)(rng, table.class_count)
    return Scenario("native names", table, classifier, row_counts=(1, 3))


def _generate_native_codes(rng):
    """Return many integer codes, possibly negative, that histogram boosting treats as categories."""
    codes = draw_category_indices(rng, 190, 4 * ROW_COUNT) - choose_option(rng, [0, 1, 1, 3])
    table = _create_table(rng, ("code", codes), ("real", rng.random(len(codes))))
    classifier = classifiers.create_histogram_boosting(rng, 2).set_params(categorical_features=[0])
    return Scenario("native codes", table, classifier, {"norms": ["edits"]}, row_counts=(1, 3))


def _generate_sparse_zero(rng):
    """Return a scaled column in a sparse matrix, in which XGBoost reads a zero as a missing value."""
    amounts = np.where(rng.random(ROW_COUNT) < 0.2, np.nan, rng.uniform(100, 900, ROW_COUNT))
    table = _create_table(rng, ("real", amounts), ("text", rng.choice(CATEGORY_NAMES, ROW_COUNT)))
    transformer = make_column_transformer(
        (StandardScaler(), ["x0"]), (OneHotEncoder(), ["x1"]), sparse_threshold=1
    )
    classifier = classifiers.create_xgboost(rng, table.class_count)
    return Scenario("sparse zero", table, make_pipeline(transformer, classifier))


def _generate_curves(rng):
    """Return a linear model of nonlinearly transformed columns, under a distance norm."""
    columns = [
        ("real", np.expm1(rng.uniform(0, 4, ROW_COUNT)) * (rng.random(ROW_COUNT) < 0.4)) for _ in range(2)
    ]
    table = _create_table(rng, *columns)
    transformers = [FunctionTransformer(np.log1p), FunctionTransformer(np.sqrt), PowerTransformer()]
    estimator = make_pipeline(
        choose_option(rng, transformers), classifiers.create_linear(rng, table.class_count)
    )
    threat_options = {"norms": ["l1", "l2"], "reference_probability": 0.2, "mutable_counts": [2]}
    return Scenario("curves", table, estimator, threat_options, row_counts=(1,))


def _generate_scales(rng):
    """Return a linear model with tiny coefficients on columns of very different scales."""
    columns = [("real", rng.random(ROW_COUNT) * choose_option(rng, [1, 9e5, 9e5, 1e11])) for _ in range(4)]
    classifier = classifiers.RandomLinearClassifier(
        C=choose_option(rng, [1e-4, 3e-4, 1e-3, 1]), random_state=rng.integers(99)
    )
    threat_options = {"norms": ["edits"], "reference_probability": 1, "mutable_counts": [3, 4]}
    return Scenario("scales", _create_table(rng, *columns), classifier, threat_options, row_counts=(24,))
