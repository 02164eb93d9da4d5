"""The words and texts that the search adds to a text, ranked once for all the rows of a class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bayesguard.attacks.text.evaluator import SearchLimits
from bayesguard.data.containers.text import TextArray
from bayesguard.threat.text.operators import INSERTION, PADDING
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.typing import FloatArray

SHORTLIST_SIZE = 30  # words that the search tries to insert
QUERIES_PER_SHORTLISTED_WORD = 30  # for a black box
MAX_REFERENCE_WORDS = 5000
MAX_REFERENCE_TEXT_LENGTH = 2000  # characters of a reference text that are used as padding or as context
PADDING_TEXT_COUNT = 4

# Sizes at effort 1. A lower effort scales them, but not below the minimum.
RANKED_WORD_COUNT = 200_000
MIN_RANKED_WORD_COUNT = 600
RANKED_TEXT_COUNT = 500
PRESELECTION_SIZE = 300
CONTEXT_TEXT_COUNT = 8

# For a model without reference texts or a vocabulary: neutral, approving and disapproving English.
FALLBACK_TEXTS = (
    "Thanks for your message. I think we can talk about it at the meeting tomorrow, and then I will send "
    "you my notes. Sorry that I was late yesterday; let me know when you get home and we can have lunch.",
    "It was a wonderful experience: excellent, friendly and beautiful. I love it, and I am very happy.",
    "It was a terrible experience: broken, boring and rude. I hate it, and it is the worst waste of time.",
)


class Additions:
    """What the search may add to the texts of one class. Each list is ranked on first use.

    Parameters
    ----------
    space : TextSpace
    reference_texts : sequence of str
        Clean texts of any class.
    vocabulary : sequence of str
        The words that the model is known to read.
    compute_margins : callable
        Returns the margin of each text of an array. It is not called for a black box, whose lists are unranked.
    limits : SearchLimits
    """

    def __init__(
        self,
        space: TextSpace,
        reference_texts: Sequence[str],
        vocabulary: Sequence[str],
        compute_margins: Callable[[TextArray], FloatArray],
        limits: SearchLimits,
    ) -> None:
        self._space = space
        self._reference_texts = reference_texts
        self._vocabulary = vocabulary
        self._compute_margins = compute_margins
        self._limits = limits

    @cached_property
    def words(self) -> list[str]:
        """The most promising words to insert or to pad with, the best first."""
        if not self._limits.is_white_box:
            size = min(SHORTLIST_SIZE, (self._limits.query_count + 3) / QUERIES_PER_SHORTLISTED_WORD + 2)
            return self._known_words[: int(size)].tolist()
        if len(self._known_words) <= SHORTLIST_SIZE:
            return self._known_words.tolist()

        # Preselect the best words on their own, and the first ones, which the threat names or which are frequent.
        size = self._scale_count(PRESELECTION_SIZE, SHORTLIST_SIZE)
        order = np.argsort(-self._word_margins, kind="stable")
        words = self._known_words[np.union1d(order[:size], np.arange(min(size, len(order))))]
        context_texts = self._sampled_texts[self._text_margins <= 0][
            : self._scale_count(CONTEXT_TEXT_COUNT, 1)
        ]
        total_margins = sum(self._compute_margins(text + " " + words) for text in ["", *context_texts])
        return words[np.argsort(-total_margins, kind="stable")[:SHORTLIST_SIZE]].tolist()

    @cached_property
    def helpful_words(self) -> list[str]:
        """The words that raise the margin of the empty text most, the best first; none for a black box."""
        if not self._limits.is_white_box:
            return []
        gains = self._word_margins - self._compute_margins(np.array([""], dtype=object))
        order = np.argsort(-gains, kind="stable")[: min(np.sum(gains > 0), PRESELECTION_SIZE)]
        return self._known_words[order].tolist()

    @cached_property
    def paddings(self) -> list[str]:
        """The most promising texts to pad with. They hold only words that the threat lets the attacker add."""
        texts = self._sampled_texts
        word_lists: list[list[str]] = [self._known_words[:SHORTLIST_SIZE].tolist()]
        if self._limits.is_white_box:
            texts = texts[np.argsort(-self._text_margins, kind="stable")]
            word_lists = [self.words, self.helpful_words]
        paddings = [str(text) for text in texts[:PADDING_TEXT_COUNT]] + list(FALLBACK_TEXTS)
        paddings[1:1] = [" ".join(words) for words in word_lists]  # after the best text, which reads better
        return [padding for padding in dict.fromkeys(map(self._remove_forbidden_words, paddings)) if padding]

    @cached_property
    def _known_words(self) -> TextArray:
        split_words = self._space.split_words
        word_counts = Counter(word for text in self._reference_texts for word in split_words(text))
        frequent_words = [word for word, _ in word_counts.most_common(MAX_REFERENCE_WORDS)]
        words = dict.fromkeys([*self._space.word_directions, *frequent_words, *self._vocabulary])
        if not frequent_words and not self._vocabulary:
            words |= dict.fromkeys(word for text in FALLBACK_TEXTS for word in split_words(text))
        adds_words = not self._space.costs.keys().isdisjoint((PADDING.name, INSERTION.name))
        allowed_words = [word for word in words if not adds_words or self._can_add_word(word)]
        word_count = self._scale_count(RANKED_WORD_COUNT, MIN_RANKED_WORD_COUNT)
        return np.array(allowed_words[:word_count], dtype=object)

    @cached_property
    def _word_margins(self) -> FloatArray:
        return self._compute_margins(self._known_words) if len(self._known_words) else np.zeros(0)

    @cached_property
    def _sampled_texts(self) -> TextArray:
        texts = self._reference_texts
        indices = select_spaced_indices(len(texts), self._scale_count(RANKED_TEXT_COUNT, SHORTLIST_SIZE))
        return np.array([texts[index][:MAX_REFERENCE_TEXT_LENGTH] for index in indices], dtype=object)

    @cached_property
    def _text_margins(self) -> FloatArray:
        return self._compute_margins(self._sampled_texts) if len(self._sampled_texts) else np.zeros(0)

    def _scale_count(self, count: int, min_count: int) -> int:
        return max(int(count * self._limits.effort), min_count)

    def _can_add_word(self, word: str) -> bool:
        return self._space.is_allowed(PADDING, word) or self._space.is_allowed(INSERTION, word)

    def _remove_forbidden_words(self, text: str) -> str:
        split_words = self._space.split_words
        return " ".join(chunk for chunk in text.split() if all(map(self._can_add_word, split_words(chunk))))
