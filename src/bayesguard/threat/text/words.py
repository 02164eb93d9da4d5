"""The definition of a word, which is independent of any model's tokeniser."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import regex

from bayesguard.threat.text.characters import INVISIBLE_CLASS, INVISIBLE_PATTERN, UNSPACED_CLASS

WORD_PATTERN = re.compile(r"\w+")  # a word of a threat without `text_edits`

# With `text_edits`, a word is a run of letters, digits and marks, with any invisible characters inside it, or
# else one visible character with its marks: punctuation, a symbol, or a letter of a script without spaces.
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED_CLASS}{INVISIBLE_CLASS}]]"
_MARK = rf"[\p{{M}}--{INVISIBLE_CLASS}]"
_RUN = rf"{_LETTER}[{_LETTER}{_MARK}]*+(?:{INVISIBLE_CLASS}++[{_LETTER}{_MARK}]++)*+"
EDIT_WORD_PATTERN = regex.compile(rf"{_RUN}|[^\s\x1c-\x1f{INVISIBLE_CLASS}]{_MARK}*+", regex.V1)
RUN_START_PATTERN = regex.compile(_LETTER, regex.V1)
UNSPACED_PATTERN = regex.compile(rf"[{UNSPACED_CLASS}]+")

WordPattern: TypeAlias = re.Pattern[str] | regex.Pattern[str]

MAX_TEXT_LENGTH = 1_000_000  # characters

MAX_CATEGORY_COUNT = 100  # a column with no more distinct values is never free text
MIN_FREE_TEXT_WORDS = 3  # mean number of words per value
UNSPACED_CHARACTERS_PER_WORD = 2  # so that names of people and towns are categories
FREE_TEXT_SAMPLE_SIZE = 1000


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case."""
    return [word.lower() for word in WORD_PATTERN.findall(text)]


def is_caseless(word: str) -> bool:
    """Return whether `word` has neither an ASCII character nor a letter with case, as in Hindi or Arabic."""
    return not any(character.isascii() or character.lower() != character.upper() for character in word)


def is_plain_word(word: str, word_pattern: WordPattern) -> bool:
    """Return whether `word` is one word that hides no others, and so counts as one insertion.

    Tokenisers split at invisible characters and at marks, so marks are allowed only in the caseless scripts,
    whose spelling needs them.
    """
    if not word_pattern.fullmatch(word):
        return False
    if word_pattern is WORD_PATTERN or word.isascii():
        return True
    is_unsplit = len(word) == 1 or WORD_PATTERN.fullmatch(word) or is_caseless(word)
    return bool(is_unsplit) and not INVISIBLE_PATTERN.search(word)


def check_text_lengths(texts: Iterable[str]) -> None:
    """Raise `ValueError` if one of `texts` is longer than `MAX_TEXT_LENGTH`."""
    for row_index, text in enumerate(texts):
        if len(text) > MAX_TEXT_LENGTH:
            raise ValueError(
                f"The text in row {row_index} has {len(text):,} characters, above the limit of "
                f"{MAX_TEXT_LENGTH:,}. Truncate it, or remove the row."
            )


def count_word_changes(words_before: Iterable[str], words_after: Iterable[str]) -> dict[str, int]:
    """Return the change in the count of each word whose count changes."""
    counts = Counter(words_after)
    counts.subtract(words_before)
    return {word: count for word, count in counts.items() if count}


def _estimate_word_count(text: str) -> float:
    unspaced_count = sum(map(len, UNSPACED_PATTERN.findall(text)))
    return max(len(text.split()), unspaced_count / UNSPACED_CHARACTERS_PER_WORD)


def is_free_text(distinct_values: Sequence[object]) -> bool:
    """Return whether a column with these distinct values holds free text rather than categories."""
    if len(distinct_values) <= MAX_CATEGORY_COUNT:
        return False
    word_counts = [_estimate_word_count(str(value)) for value in distinct_values[:FREE_TEXT_SAMPLE_SIZE]]
    return bool(np.mean(word_counts) >= MIN_FREE_TEXT_WORDS)
