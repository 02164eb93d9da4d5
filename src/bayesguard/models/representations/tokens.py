"""How a vectoriser turns the attacker's words into its tokens, which need not be one for one.

Lowercasing turns the letter U+0130 into "i" and a combining dot, at which the usual patterns split. So one word
can hold any number of tokens that end in "i", and then one other token. Stripping accents turns the letter
U+037A into a space, so one word can then hold any tokens.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from bayesguard.models.allowlist import UnsupportedModelError, has_exact_type
from bayesguard.threat.text.characters import get_case_variants
from bayesguard.threat.text.operators import OPERATORS
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.text.words import UNSPACED_PATTERN, WORD_PATTERN, is_caseless

DOTTED_I = "\u0130"
COMBINING_DOT = "\u0307"
LETTER_STRIPPED_TO_SPACE = "\u037a"
# Each pattern that matches whole words, and the same pattern with the combining dot as part of a word.
UNSPLIT_PATTERNS = {
    r"(?u)\b\w\w+\b": r"\w[\w\u0307]+",
    r"(?u)\b\w+\b": r"\w[\w\u0307]*",
    r"\b\w+\b": r"\w[\w\u0307]*",
    r"\w+": r"\w[\w\u0307]*",
}
NON_ASCII_SEPARATOR = re.compile(r"\W*[^\w\x00-\x7f]\W*")
CONTEXTUAL_SIGMA = re.compile(r"\u03a3[^\w\s]+\w|\w[^\w\s]+\u03a3")  # its lower case depends on the next word
CAPITAL_SIGMA = "\u03a3"
MODELLED_PARAMETER_VALUES: dict[str, Sequence[object]] = {
    "input": ["content"],
    "analyzer": ["word"],
    "ngram_range": [(1, 1), [1, 1]],
    "tokenizer": [None],
    "preprocessor": [None],
    "strip_accents": [None, False, "ascii", "unicode"],
    "token_pattern": [*UNSPLIT_PATTERNS, *UNSPLIT_PATTERNS.values()],
    "dtype": [np.int64, np.int32, np.float64, np.float32],
}


def check_vectoriser(vectoriser: BaseEstimator) -> None:
    """Raise `UnsupportedModelError` unless `vectoriser` counts single, whole words."""
    type_name = type(vectoriser).__name__
    if not has_exact_type(vectoriser, (CountVectorizer, TfidfVectorizer)):
        raise UnsupportedModelError(f"The text step {type_name} is not modelled exactly.")
    for parameter, modelled_values in MODELLED_PARAMETER_VALUES.items():
        value = getattr(vectoriser, parameter)
        if value not in modelled_values:
            raise UnsupportedModelError(f"{type_name} with {parameter}={value!r} is not modelled exactly.")


def prevent_word_splitting(vectoriser: CountVectorizer) -> None:
    """Set the parameters of an unfitted vectoriser so that one word gives at most one token."""
    if vectoriser.token_pattern in UNSPLIT_PATTERNS:
        vectoriser.set_params(token_pattern=UNSPLIT_PATTERNS[vectoriser.token_pattern])
    vectoriser.set_params(strip_accents=None)


def _has_unstable_case(character: str) -> bool:
    """Return whether a change of case can survive lowercasing, as for the dotless i and the sigmas."""
    forms = (character, *get_case_variants(character))
    return CAPITAL_SIGMA in forms or len({form.lower() for form in forms}) > 1


class TokenMap:
    """The features of a fitted vectoriser that the attacker can edit, and the words that do so.

    Parameters
    ----------
    vectoriser : CountVectorizer
        A fitted vectoriser that passes `check_vectoriser`.
    space : TextSpace
        The words that may be inserted and deleted.

    Attributes
    ----------
    tokens : ndarray of shape (feature_count,)
        The token of each feature.
    can_insert, can_delete : ndarray of shape (feature_count,)
        Whether some feasible edit raises, or lowers, the count of each feature.
    can_repeat : ndarray of shape (feature_count,)
        The features of which one inserted word can hold any number.
    """

    def __init__(self, vectoriser: CountVectorizer, space: TextSpace) -> None:
        self.vectoriser = vectoriser
        self.space = space
        self.tokens = vectoriser.get_feature_names_out()
        self._preprocess = vectoriser.build_preprocessor()
        self._analyse = vectoriser.build_analyzer()
        self._features_by_word: dict[str, list[int]] = {}
        self._spellings: dict[int, str] = {}

        # The threat never names the empty word, so that word has the default direction.
        can_insert_unnamed = space.can_insert("")
        self.can_insert = np.full(len(self.tokens), can_insert_unnamed)
        self.can_delete = np.full(len(self.tokens), space.can_delete(""))
        self._apply_named_words()
        self.can_repeat = np.zeros(len(self.tokens), bool)
        splits_at_dot = vectoriser.lowercase and vectoriser.token_pattern in UNSPLIT_PATTERNS
        if can_insert_unnamed and (vectoriser.strip_accents or splits_at_dot):
            self.can_repeat[:] = bool(vectoriser.strip_accents) or [
                token[-1:] == "i" for token in self.tokens
            ]
            self.can_insert[:] = True  # a frozen token can be part of a longer word
        if space.threat.text_edits is not None and not vectoriser.strip_accents:
            # A token such as "a_b" is several words under `text_edits`, so no one insertion gives it.
            self.can_insert &= [len(space.split_words(token)) == 1 for token in self.tokens]

    @property
    def has_marked_compounds(self) -> bool:
        """Whether one inserted word can hold several tokens between marks, which is not modelled."""
        return (
            self.space.threat.text_edits is not None
            and bool(self.can_insert.any())
            and any(is_caseless(token) and not UNSPACED_PATTERN.search(token) for token in self.tokens)
        )

    def find_features(self, word: str) -> list[int]:
        """Return the indices of the features that `word` adds to, once for each occurrence."""
        if word not in self._features_by_word:
            vocabulary = self.vectoriser.vocabulary_
            tokens = self._analyse(word)
            self._features_by_word[word] = [vocabulary[token] for token in tokens if token in vocabulary]
        return self._features_by_word[word]

    def is_separable(self, text: str, words: list[str]) -> bool:
        """Return whether each of the `words` of `text` gives at most one feature, whichever others are deleted.

        Parameters
        ----------
        text : str
            The whole text, since non-ASCII separators can join or split words.
        words : list of str
            The matches of `WORD_PATTERN` in `text`.
        """
        if self.space.threat.text_edits is not None and not self._suits_text_edits(text, words):
            return False
        is_ascii = text.isascii()
        if (self.space.word_directions or not is_ascii) and not all(map(self._is_modelled_word, set(words))):
            return False
        if is_ascii:
            return True
        separators = map(self._preprocess, NON_ASCII_SEPARATOR.findall(text))
        joins_words = any(not separator or WORD_PATTERN.search(separator) for separator in separators)
        has_dot = COMBINING_DOT in text and self.vectoriser.token_pattern not in UNSPLIT_PATTERNS
        return not (joins_words or has_dot or CONTEXTUAL_SIGMA.search(text))

    def get_feature_word(self, feature_index: int) -> str:
        """Return a word that the attacker may insert, and that gives this feature."""
        if feature_index in self._spellings:
            return self._spellings[feature_index]
        word = self.tokens[feature_index].replace(f"i{COMBINING_DOT}", DOTTED_I)
        if self.space.can_insert(word.lower()):
            return word
        return (LETTER_STRIPPED_TO_SPACE if self.vectoriser.strip_accents else DOTTED_I) + word

    def build_compound_word(self, feature_indices: Sequence[int]) -> str:
        """Return one word that gives all these features, for each of which `can_repeat` must be true."""
        if self.vectoriser.strip_accents:
            return LETTER_STRIPPED_TO_SPACE.join(self.tokens[index] for index in feature_indices)
        return "".join(self.tokens[index][:-1] + DOTTED_I for index in feature_indices)

    def _suits_text_edits(self, text: str, words: list[str]) -> bool:
        """Return whether the threat's words of `text` are `words` and punctuation, and case changes no token."""
        if text.isascii():
            return "_" not in text
        if self.vectoriser.strip_accents or UNSPACED_PATTERN.search(text):
            return False
        if OPERATORS["case"] in self.space.affordable_operators and any(map(_has_unstable_case, set(text))):
            return False
        return words == list(filter(WORD_PATTERN.search, self.space.word_pattern.findall(text)))

    def _is_modelled_word(self, word: str) -> bool:
        """Return whether `word` gives at most one feature, and `can_delete` covers the deletion of `word`."""
        feature_indices = self.find_features(word)
        if len(feature_indices) != 1:
            return not feature_indices
        return bool(self.can_delete[feature_indices[0]]) or not self.space.can_delete(word.lower())

    def _apply_named_words(self) -> None:
        """Set the permissions of the features of the words that the threat names."""
        named_features = self._find_named_features()
        for word, feature_indices in named_features:
            if len(feature_indices) > 1:
                raise UnsupportedModelError(
                    f"The vectoriser splits the named word {word!r} into several tokens."
                )
            self.can_insert[feature_indices] = False
            self.can_delete[feature_indices] = False
        # Several words can give one feature, and any of them may be allowed.
        for word, feature_indices in named_features:
            self.can_insert[feature_indices] |= self.space.can_insert(word.lower())
            self.can_delete[feature_indices] |= self.space.can_delete(word.lower())
            if self.space.can_insert(word.lower()):
                self._spellings |= dict.fromkeys(feature_indices, word)

    def _find_named_features(self) -> list[tuple[str, list[int]]]:
        threat = self.space.threat
        named_words = {str(word).lower(): str(word) for word in (*threat.changes, *threat.frozen)}
        if not named_words:
            return []
        if self.vectoriser.lowercase:
            return [(word, self.find_features(word)) for word in named_words.values()]
        if self.vectoriser.strip_accents:
            raise UnsupportedModelError(
                "Named words are not modelled with strip_accents and lowercase=False."
            )
        # A named word stands for each of its letter cases.
        return [(token, [index]) for index, token in enumerate(self.tokens) if token.lower() in named_words]
