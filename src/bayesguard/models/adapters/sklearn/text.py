"""The readers for pipelines that start with a vectoriser."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.naive_bayes import BernoulliNB

from bayesguard.models.adapters.sklearn.linear import (
    extract_bernoulli_bayes,
    extract_polynomial,
    is_polynomial_model,
)
from bayesguard.models.allowlist import UnsupportedModelError, has_exact_type
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.bag_of_words import BagOfWordsModel
from bayesguard.models.representations.smooth import compute_precision


def extract_linear_text_model(model: DecomposedModel) -> BagOfWordsModel:
    """Return the raw scores of `model`. Raise `UnsupportedModelError` unless it is linear in single words."""
    core = model.core
    representation = BagOfWordsModel.from_steps(model.steps)
    polynomial = extract_polynomial(core) if is_polynomial_model(core) else None
    if has_exact_type(core, [BernoulliNB]) and core.binarize == 0:  # only the presence of a word counts
        representation = BagOfWordsModel(
            representation.vectoriser,
            np.ones(len(representation.term_weights)),
            is_binary=True,
            is_sublinear=False,
            is_normalised=False,
        )
        polynomial = extract_bernoulli_bayes(core)
    if (
        polynomial is None
        or polynomial.quadratic_coefficients.any()
        or not np.isfinite(polynomial.linear_coefficients.sum() + polynomial.bias.sum())
    ):
        raise UnsupportedModelError(
            f"On texts, the classifier {type(core).__name__} is not modelled exactly."
        )
    representation.coefficients = polynomial.linear_coefficients
    representation.bias = polynomial.bias
    representation.link = polynomial.link
    representation.precision = max(polynomial.precision, compute_precision(representation.vectoriser.dtype))
    return representation


def has_character_ngrams(steps: Iterable[object]) -> bool:
    """Return whether one of `steps`, or an estimator inside it, is a vectoriser of character n-grams."""
    return any(
        name.rpartition("__")[2] == "analyzer" and value in ("char", "char_wb")
        for step in steps
        if isinstance(step, BaseEstimator)
        for name, value in step.get_params().items()
    )
