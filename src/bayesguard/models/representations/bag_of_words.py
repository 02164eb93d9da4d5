"""A linear model of word counts, as a count or TF-IDF pipeline computes it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

from bayesguard.models.allowlist import UnsupportedModelError, has_exact_type
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.links import Decision, Link
from bayesguard.models.representations.tokens import TokenMap, check_vectoriser
from bayesguard.models.steps import flatten_steps
from bayesguard.threat.text.operators import DELETION, INSERTION
from bayesguard.threat.text.operators.base import TextEdit
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.text.words import WORD_PATTERN
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray


@dataclass
class BagOfWordsModel:
    """The class scores are `bias + feature_values @ coefficients`.

    A word's feature value is its term weight times its term frequency, before any normalisation.

    Parameters
    ----------
    vectoriser : CountVectorizer
        Supplies the vocabulary and the tokenisation.
    term_weights : ndarray of shape (feature_count,)
        The inverse document frequencies, or ones.
    is_binary : bool
        Whether counts are capped at 1.
    is_sublinear : bool
        Whether the term frequency is `1 + log(count)`.
    is_normalised : bool
        Whether each text's values are scaled to unit L2 norm.

    Attributes
    ----------
    coefficients, bias, link, precision
        Those of the classifier, as in `Polynomial`. They are unset in the result of `from_steps`.
    decision_tolerance : float
        The difference of two scores below which rounding in the link decides.
    """

    vectoriser: CountVectorizer
    term_weights: FloatArray
    is_binary: bool
    is_sublinear: bool
    is_normalised: bool
    coefficients: FloatArray = field(init=False)
    bias: FloatArray = field(init=False)
    link: Link = field(init=False)
    precision: float = field(init=False)
    decision_tolerance: float = 0.0
    _token_map: TokenMap | None = None

    @classmethod
    def from_steps(cls, steps: list[BaseEstimator]) -> BagOfWordsModel:
        """Read fitted preprocessing `steps`. Raise `UnsupportedModelError` unless they count single words."""
        steps = flatten_steps(steps)
        _check_word_counter(steps)
        vectoriser = steps[0]
        weighting = steps[-1]
        uses_idf = getattr(weighting, "use_idf", False)
        return cls(
            vectoriser,
            term_weights=weighting.idf_.astype(float) if uses_idf else np.ones(len(vectoriser.vocabulary_)),
            is_binary=vectoriser.binary,
            is_sublinear=getattr(weighting, "sublinear_tf", False),
            is_normalised=getattr(weighting, "norm", None) == "l2",
        )

    @property
    def vocabulary(self) -> dict[str, int]:
        """The feature index of each token."""
        return self.vectoriser.vocabulary_

    def get_token_map(self, space: TextSpace) -> TokenMap:
        """Return the token map for `space`. The most recent one is cached."""
        if self._token_map is None or self._token_map.space is not space:
            self._token_map = TokenMap(self.vectoriser, space)
        return self._token_map

    def get_edit_permissions(self, space: TextSpace) -> tuple[BoolArray, BoolArray]:
        """Return for each feature whether the attacker can raise its count, and whether they can lower it."""
        token_map = self.get_token_map(space)
        return token_map.can_insert, token_map.can_delete

    def count_features(self, texts: np.ndarray, space: TextSpace) -> tuple[sparse.csr_matrix, BoolArray]:
        """Count the features of `texts`, word by word.

        Parameters
        ----------
        texts : ndarray of shape (text_count,)
            Encoded rows.
        space : TextSpace
            The words that may be deleted, on which separability depends.

        Returns
        -------
        counts : sparse matrix of shape (text_count, feature_count)
            With sorted indices.
        is_separable : ndarray of shape (text_count,)
            Whether each edit of one word changes one count by one. A proof covers only these texts.
        """
        token_map = self.get_token_map(space)
        word_lists = [WORD_PATTERN.findall(text) for text in texts]
        counters = [
            Counter(feature for word in words for feature in token_map.find_features(word))
            for words in word_lists
        ]
        feature_indices = [feature for counter in counters for feature in counter]
        values = [count for counter in counters for count in counter.values()]
        row_offsets = np.cumsum([0, *map(len, counters)])
        shape = (len(texts), len(self.term_weights))
        counts = sparse.csr_matrix((values, feature_indices, row_offsets), shape, dtype=np.int64)
        counts.sort_indices()
        return counts, np.array(list(map(token_map.is_separable, texts, word_lists)), bool)

    def compute_term_frequencies(self, counts: np.ndarray) -> FloatArray:
        counts = np.minimum(counts, 1.0 if self.is_binary else np.inf)
        return np.where(counts > 0, 1 + np.log(np.maximum(counts, 1)), 0) if self.is_sublinear else counts

    def compute_feature_values(
        self, counts: sparse.csr_matrix, *, normalise: bool = True
    ) -> sparse.csr_matrix:
        """Return the classifier's input for `counts`, or with `normalise=False` its value before normalisation."""
        data = self.compute_term_frequencies(counts.data) * self.term_weights[counts.indices]
        # Copied, since SciPy sorts indices in place, which would misalign the data of `counts`.
        values = sparse.csr_matrix((data, counts.indices, counts.indptr), counts.shape, copy=True)
        return normalize(values) if normalise and self.is_normalised else values

    def compute_scores(self, counts: sparse.csr_matrix) -> FloatArray:
        return self.compute_feature_values(counts) @ self.coefficients + self.bias

    def compute_tolerance(self, counts: sparse.csr_matrix, edit_count: int) -> FloatArray:
        """Return for each text how far rounding can move the difference of two scores, within `edit_count` edits."""
        max_value = 1.0 if self.is_normalised else self.term_weights.max()
        term_counts = counts.getnnz(axis=1) if self.is_binary or self.is_normalised else counts.sum(axis=1).A1
        magnitudes = (
            np.abs(self.bias).max() + (term_counts + edit_count) * max_value * np.abs(self.coefficients).max()
        )
        return self.precision * (1 + magnitudes) + self.decision_tolerance + 1e-9

    def apply_decision(self, decision: Decision) -> None:
        """Add the model's thresholds to the bias, so that the highest score is the predicted class."""
        self.bias = self.bias + decision.offsets
        self.decision_tolerance = decision.tolerance

    def apply_count_changes(
        self, text: str, feature_indices: IndexArray, count_changes: IndexArray, space: TextSpace
    ) -> str:
        """Return `text` after the edits of `create_script`, which has the same parameters."""
        return space.edit_text(text, self.create_script(text, feature_indices, count_changes, space))

    def create_script(
        self, text: str, feature_indices: IndexArray, count_changes: IndexArray, space: TextSpace
    ) -> list[TextEdit]:
        """Return the insertions and deletions that change the counts of `text` as given.

        Parameters
        ----------
        text : str
            A separable text.
        feature_indices, count_changes : ndarray of shape (change_count,)
            The features, and what to add to the count of each.
        space : TextSpace
            Determines which words may be deleted, and how inserted words are spelled.
        """
        token_map = self.get_token_map(space)
        edits = []
        for feature_index, change in zip(feature_indices.tolist(), count_changes.tolist(), strict=True):
            if change > 0:
                edits += [INSERTION.create_edit(token_map.get_feature_word(feature_index))] * change
            elif change < 0:
                words = [
                    word
                    for word in WORD_PATTERN.findall(text)
                    if feature_index in token_map.find_features(word)
                ]
                edits += [DELETION.create_edit(word) for word in words if space.can_delete(word.lower())][
                    :-change
                ]
        return edits


def is_word_counter(steps: list[BaseEstimator]) -> bool:
    """Return whether `steps`, fitted or not, count single words and weight each word independently."""
    try:
        _check_word_counter(flatten_steps(steps))
    except UnsupportedModelError:
        return False
    return True


def extract_word_counter(steps: list[BaseEstimator]) -> BagOfWordsModel | None:
    """Return the result of `BagOfWordsModel.from_steps`, or None unless `steps` count single words."""
    return BagOfWordsModel.from_steps(steps) if is_word_counter(steps) else None


def get_vocabulary(model: DecomposedModel) -> list[str]:
    """Return the sorted single words in the `vocabulary_` of the first step, if it has one."""
    tokens = getattr(model.steps[0], "vocabulary_", ()) if model.steps else ()
    return sorted(token for token in tokens if WORD_PATTERN.fullmatch(token))


def _check_word_counter(steps: list[BaseEstimator]) -> None:
    if not steps:
        raise UnsupportedModelError("The model takes texts without a vectoriser that is modelled exactly.")
    vectoriser, *other_steps = steps
    check_vectoriser(vectoriser)
    if (
        type(vectoriser) is CountVectorizer
        and other_steps
        and has_exact_type(other_steps[0], [TfidfTransformer])
    ):
        other_steps = other_steps[1:]
    if other_steps:
        raise UnsupportedModelError(f"The text step {type(other_steps[0]).__name__} is not modelled exactly.")
    if getattr(steps[-1], "norm", None) not in (None, "l2"):
        raise UnsupportedModelError(f"TF-IDF with norm={steps[-1].norm!r} is not modelled exactly.")
