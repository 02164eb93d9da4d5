"""The structure of scikit-learn's composite transformers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from bayesguard.models.allowlist import has_exact_type
from bayesguard.models.sklearn_internals import get_input_indices
from bayesguard.utils.typing import IndexArray


class Branch(NamedTuple):
    """One block of a composite's output: `weight` times `steps` applied to the columns at `column_indices`."""

    steps: list[BaseEstimator]
    column_indices: IndexArray
    weight: float
    name: str


def flatten_steps(steps: Iterable[BaseEstimator]) -> list[BaseEstimator]:
    """Return the transformers that run in sequence, without nested pipelines, frozen wrappers and pass-throughs."""
    flattened = []
    for step in steps:
        if has_exact_type(step, [Pipeline]):
            flattened += flatten_steps(inner_step for _, inner_step in step.steps)
        elif has_exact_type(step, [FrozenEstimator]):
            flattened += flatten_steps([step.estimator])
        elif step not in (None, "passthrough"):
            flattened.append(step)
    return flattened


def list_branches(composite: ColumnTransformer | FeatureUnion, column_count: int) -> list[Branch]:
    """Return the non-empty branches of a fitted composite with `column_count` inputs, in output order."""
    if isinstance(composite, FeatureUnion):
        selections = [(name, step, np.arange(column_count)) for name, step in composite.transformer_list]
    else:
        indices_by_name = get_input_indices(composite)
        selections = [
            (name, step, np.array(indices_by_name[name], int)) for name, step, _ in composite.transformers_
        ]
    weights = composite.transformer_weights or {}
    return [
        Branch(flatten_steps([step]), column_indices, weights.get(name, 1.0), name)
        for name, step, column_indices in selections
        if step != "drop" and len(column_indices)
    ]
