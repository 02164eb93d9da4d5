"""Selects the tokens of a `MonotoneTextModel` from the training texts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from bayesguard.data.containers.text import TextArray
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.representations.character_table import (
    BARRIER,
    DIGIT_VIEW,
    LETTER_VIEW,
    SUBSTITUTION_OPERATORS,
    CharacterMap,
    CharacterTable,
    decode_text,
)
from bayesguard.models.representations.token_features import RowParts, TokenFeatures
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.text.characters import SEPARATORS
from bayesguard.threat.text.words import EDIT_WORD_PATTERN, UNSPACED_PATTERN

BIN_COUNT = 8
MAX_SAMPLED_TEXTS = 20_000  # of the malicious texts, and of the benign texts
MAX_SAMPLED_LENGTH = 20_000  # characters of each text
MAX_TOKEN_COUNT = 40_000  # for each text column, view and group of classes
MAX_TOKEN_LENGTH = 20
MAX_WORDS_PER_TOKEN = 4  # counting punctuation marks, and the characters of scripts without spaces
MAX_DIGIT_TOKEN_LENGTH = 12
MAX_DIGIT_CONTEXT_LENGTH = 5  # of a token that has more than one character besides its digits
MIN_TEXT_COUNT = 2
TEXTS_PER_MIN_COUNT = 500  # a token must occur in one of this many texts of its group


def build_token_features(task: TrainingTask, rows: RowParts) -> TokenFeatures:
    """Return the features for `rows`, which are the encoded rows of `task`."""
    groups = [
        [_sample_texts(texts[row_mask]) for row_mask in (task.is_malicious, ~task.is_malicious)]
        for texts in rows.text_columns
    ]
    table = CharacterTable.from_texts([text for column in groups for texts in column for text in texts])
    vocabularies = [_select_vocabularies(table, *column) for column in groups]
    if not isinstance(task.space, MixedSpace):
        return TokenFeatures(table, vocabularies, None)
    assert rows.matrix is not None
    bins = FeatureBins.from_quantiles(rows.matrix, task.space.table.is_categorical, BIN_COUNT)
    return TokenFeatures(table, vocabularies, bins)


def _sample_texts(texts: TextArray) -> list[str]:
    indices = np.linspace(0, len(texts) - 1, min(len(texts), MAX_SAMPLED_TEXTS)).astype(int)
    return [text[:MAX_SAMPLED_LENGTH] for text in texts[indices]]


def _select_vocabularies(table: CharacterTable, malicious: list[str], benign: list[str]) -> list[list[str]]:
    """Return the tokens of each view: words of both groups, and longer tokens of the malicious texts."""
    malicious_chunks = _count_chunks(malicious)
    benign_tokens = _select_tokens(_count_chunks(benign), _list_words, len(benign))
    malicious_tokens = _select_tokens(malicious_chunks, _list_word_sequences, len(malicious))
    letter_vocabulary = _remove_equivalent_tokens(
        [*benign_tokens, *malicious_tokens], table.character_map, LETTER_VIEW
    )

    # In the digit view, a letter that can become a digit is a barrier.
    chunks = list(malicious_chunks)
    invariant_map = table.restrict_to_invariant(set[str]().union(*chunks), SUBSTITUTION_OPERATORS)
    shape_counts: Counter[str] = Counter()
    for chunk, shape in zip(chunks, _normalise_texts(chunks, invariant_map, DIGIT_VIEW), strict=True):
        for segment in {segment for segment in shape.split(chr(BARRIER)) if "0" in segment}:
            shape_counts[segment] += malicious_chunks[chunk]
    # With "0", there is at least one feature.
    digit_tokens = ["0", *_select_tokens(shape_counts, _list_digit_tokens, len(malicious))]
    return [letter_vocabulary, _remove_equivalent_tokens(digit_tokens, table.character_map, DIGIT_VIEW)]


def _count_chunks(texts: Iterable[str]) -> Counter[str]:
    """Return the number of texts that contain each run of characters without whitespace."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(set(text.lower().split()))
    return counts


def _select_tokens(
    chunk_counts: Counter[str], list_tokens: Callable[[str], Iterable[str]], text_count: int
) -> list[str]:
    """Return the frequent tokens of the chunks, the most frequent first."""
    counts: dict[str, int] = {}
    for chunk, count in chunk_counts.items():
        for token in set(list_tokens(chunk)):
            counts[token] = counts.get(token, 0) + count
    min_count = max(MIN_TEXT_COUNT, text_count / TEXTS_PER_MIN_COUNT)
    tokens = [
        token for token, count in counts.items() if count >= min_count and len(token) <= MAX_TOKEN_LENGTH
    ]
    return sorted(tokens, key=lambda token: (-counts[token], token))[:MAX_TOKEN_COUNT]


def _list_words(chunk: str) -> list[str]:
    """Return the words of `chunk`, and the bigrams of scripts without spaces."""
    if chunk.isascii():
        return [chunk] if chunk.isalnum() else EDIT_WORD_PATTERN.findall(chunk)
    bigrams = [run[i : i + 2] for run in UNSPACED_PATTERN.findall(chunk) for i in range(len(run) - 1)]
    return EDIT_WORD_PATTERN.findall(chunk) + bigrams


def _list_word_sequences(chunk: str) -> Iterator[str]:
    """Yield the sequences of adjacent words in `chunk`. Separators, which are skipped, do not count as words."""
    words = [word for word in EDIT_WORD_PATTERN.findall(chunk) if word not in SEPARATORS]
    for start in range(len(words)):
        yield from accumulate(words[start : start + MAX_WORDS_PER_TOKEN])


def _list_digit_tokens(shape: str) -> Iterator[str]:
    """Yield the substrings that have a digit: short ones, and digit runs with at most one other character."""
    for start in range(len(shape)):
        for length, token in enumerate(accumulate(shape[start : start + MAX_DIGIT_TOKEN_LENGTH]), 1):
            digit_count = token.count("0")
            if length > MAX_DIGIT_CONTEXT_LENGTH and digit_count < length - 1:
                break
            if digit_count:
                yield token


def _normalise_texts(texts: Sequence[str], character_map: CharacterMap, view: int) -> list[str]:
    symbols, offsets = character_map.normalise_texts(texts, view)
    normalised = decode_text(symbols)
    return [normalised[start:end] for start, end in pairwise(offsets.tolist())]


def _remove_equivalent_tokens(tokens: Sequence[str], character_map: CharacterMap, view: int) -> list[str]:
    """Keep the first of the tokens that have the same symbols, and none that cannot match."""
    spellings: dict[str, str] = {}
    for token, normalised in zip(tokens, _normalise_texts(tokens, character_map, view), strict=True):
        if normalised and chr(BARRIER) not in normalised:
            spellings.setdefault(normalised, token)
    return list(spellings.values())
