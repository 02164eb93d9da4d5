"""Ordinary classifiers with the preprocessing that tables or texts need. They are the undefended baselines."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bayesguard.data.containers.text import TextArray
from bayesguard.models.adapters.lightgbm.training import create_default_classifier
from bayesguard.models.text_columns import MissingTextFiller
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.text.words import UNSPACED_PATTERN
from bayesguard.utils.settings import check_choice
from bayesguard.utils.typing import Rows

MODEL_FAMILIES = ("lightgbm", "logistic", "forest", "bayes")
MAX_CATEGORY_COUNT = 100  # for each column; rarer categories share one feature
MIN_UNSPACED_FRACTION = 0.1  # of the texts; above it, the features are character n-grams
MAX_CHARACTER_FEATURES = 100_000


def build_standard_model(
    space: ThreatSpace, family: str | None = None, seed: int = 0, X: Rows | None = None
) -> Pipeline:
    """Return an unfitted pipeline for the rows of `space`.

    Parameters
    ----------
    space : ThreatSpace
        Determines the preprocessing.
    family : str, optional
        One of `MODEL_FAMILIES`. The default is "lightgbm" for dense tables, and "logistic" otherwise.
    seed : int, default 0
        The classifier's `random_state`.
    X : table or texts, optional
        The training rows. They show which texts are in a script without spaces, and which columns have no word.
    """
    family = family or ("lightgbm" if space.is_dense_table else "logistic")
    check_choice("The model", family, MODEL_FAMILIES)
    classifier = _create_classifier(family, seed, is_text=not isinstance(space, TabularSpace))
    if isinstance(space, MixedSpace):
        return make_pipeline(_create_mixed_transformer(space, family, X), classifier)
    if not isinstance(space, TabularSpace):
        return make_pipeline(_create_vectoriser(None if X is None else space.encode_rows(X)), classifier)
    if not space.is_dense_table:
        return make_pipeline(classifier)
    return make_pipeline(_create_column_transformer(space, family), classifier)


def _create_vectoriser(texts: TextArray | None) -> TfidfVectorizer:
    """Return a vectoriser of words, or of character n-grams if `texts` do not separate their words."""
    if texts is None or not _is_unspaced(texts):
        return TfidfVectorizer()
    return TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3), max_features=MAX_CHARACTER_FEATURES)


def _is_unspaced(texts: TextArray) -> bool:
    unspaced_count = sum(not text.isascii() and bool(UNSPACED_PATTERN.search(text)) for text in texts)
    return bool(unspaced_count > MIN_UNSPACED_FRACTION * np.count_nonzero(texts))


def _create_mixed_transformer(space: MixedSpace, family: str, X: Rows | None) -> ColumnTransformer:
    transformer = _create_column_transformer(space.table, family, space.text_indices)
    encoded = None if X is None else space.encode_rows(X)
    for index in space.text_indices:
        texts = None if encoded is None else space.get_texts(encoded, index)
        vectoriser = _create_vectoriser(texts)
        if texts is None or any(map(vectoriser.build_analyzer(), texts)):  # an empty vocabulary is an error
            transformer.transformers.append(
                (f"text_{index}", make_pipeline(MissingTextFiller(), vectoriser), index)
            )
    return transformer


def _create_column_transformer(
    space: TabularSpace, family: str, text_indices: tuple[int, ...] = ()
) -> ColumnTransformer:
    categorical_indices = sorted(space.schema.categories.keys() - set(text_indices))
    numeric_indices = np.setdiff1d(range(space.column_count), list(space.schema.categories)).tolist()
    numeric_step: Pipeline | str = "passthrough"
    if family in ("logistic", "bayes") or text_indices:  # not every classifier takes NaN in a sparse matrix
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        numeric_step = make_pipeline(imputer, StandardScaler(with_mean=family == "logistic"))
    encoder = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORY_COUNT, sparse_output=False
    )
    return ColumnTransformer(
        [("numbers", numeric_step, numeric_indices), ("categories", encoder, categorical_indices)]
    )


def _create_classifier(family: str, seed: int, *, is_text: bool) -> BaseEstimator:
    if family == "lightgbm":
        return create_default_classifier(seed)
    if family == "forest":
        return RandomForestClassifier(50, max_depth=None if is_text else 10, random_state=seed)
    if family == "bayes":
        return BernoulliNB()
    return LogisticRegression(C=10 if is_text else 1, max_iter=1000)
