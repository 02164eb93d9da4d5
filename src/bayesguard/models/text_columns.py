"""The columns of a table that a model reads as text."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.pipeline import FeatureUnion
from sklearn.utils import Tags

from bayesguard.data.containers.text import TextArray
from bayesguard.data.schema import Schema
from bayesguard.models.allowlist import has_exact_type
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.steps import Branch, flatten_steps, list_branches
from bayesguard.threat.text.words import WORD_PATTERN
from bayesguard.utils.settings import convert_to_tuple
from bayesguard.utils.typing import Labels, Rows


class MissingTextFiller(TransformerMixin, BaseEstimator):
    """Replaces each missing text of one column with the empty string, which a vectoriser accepts."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def fit(self, X: Rows, y: Labels | None = None) -> Self:
        return self

    def transform(self, X: Rows) -> TextArray:
        texts = np.array(list(X), dtype=object)
        return np.where(pd.isna(texts), "", texts)


def find_vectorised_columns(steps: list[BaseEstimator]) -> list[Hashable]:
    """Return the input columns of `steps` that a `ColumnTransformer` passes singly to a vectoriser.

    The steps need not be fitted. Columns are names or indices, as the `ColumnTransformer` states them.
    """
    first_step = next(iter(flatten_steps(steps)), None)
    if isinstance(first_step, FeatureUnion):
        return [
            column for _, step in first_step.transformer_list for column in find_vectorised_columns([step])
        ]
    if not isinstance(first_step, ColumnTransformer):
        return []
    selections = [
        convert_to_tuple(columns) for _, step, columns in first_step.transformers if has_vectoriser([step])
    ]
    return [columns[0] for columns in selections if len(columns) == 1 and isinstance(columns[0], str | int)]


def list_column_branches(model: DecomposedModel, schema: Schema) -> list[list[Branch]] | None:
    """Return the branches that read each column of `schema`; None unless `model` starts with a `ColumnTransformer`."""
    first_step = next(iter(flatten_steps(model.steps)), None)
    if first_step is None or not has_exact_type(first_step, [ColumnTransformer]):
        return None
    input_indices = np.arange(first_step.n_features_in_)
    input_names = model.column_order or getattr(first_step, "feature_names_in_", None)
    if schema.has_column_names and input_names is not None:
        input_indices = pd.Index(schema.column_names).get_indexer(input_names)
    branches = list_branches(first_step, len(input_indices))
    return [
        [branch for branch in branches if index in input_indices[branch.column_indices]]
        for index in range(schema.column_count)
    ]


def get_column_vocabulary(model: DecomposedModel, schema: Schema, column_index: int) -> list[str]:
    """Return the sorted single words that the vectorisers of one column know."""
    branches = list_column_branches(model, schema)
    steps = [step for branch in branches[column_index] for step in branch.steps] if branches else []
    tokens = {token for step in steps for token in getattr(step, "vocabulary_", ())}
    return sorted(filter(WORD_PATTERN.fullmatch, tokens))


def has_vectoriser(steps: list[BaseEstimator]) -> bool:
    """Return whether one of `steps`, or of the branches of a `FeatureUnion` among them, is a text vectoriser."""
    return any(
        has_vectoriser([branch for _, branch in step.transformer_list])
        if isinstance(step, FeatureUnion)
        else isinstance(step, CountVectorizer | HashingVectorizer)
        for step in flatten_steps(steps)
    )
