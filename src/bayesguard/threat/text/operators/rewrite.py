"""The base classes of the operators that give a word a new spelling."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache

from bayesguard.threat.text.draft import Draft, ParsedText
from bayesguard.threat.text.operators.base import ALL_WORDS, Outcome, Permission, TextEdit, TextEditOperator

VARIANT_CACHE_SIZE = 2**16


class RewriteOperator(TextEditOperator):
    """Rewrites the occurrences of a word, for one cost however many there are.

    Attributes
    ----------
    style_count : int
        How many of the first variants differ in kind, and so are worth applying to a whole text.
    replaces_word : bool
        Whether the result is another word, rather than another form of the same word.
    is_cumulative : bool
        Whether each edit of an occurrence builds on the previous one. Otherwise it overrides it.
    """

    direction = "down"
    style_count: int
    replaces_word = False
    is_cumulative = False

    @abstractmethod
    def is_variant(self, spelling: str, replacement: str) -> bool:
        """Return whether one edit can turn `spelling` into `replacement`, which differs from it."""

    @abstractmethod
    def propose_variants(self, spelling: str) -> Iterator[str]:
        """Yield readable variants, the strongest first. Repeats and `spelling` itself may occur."""

    def generate_variants(self, spelling: str, max_count: int | None = None) -> list[str]:
        """Return the first `max_count` distinct variants of `spelling`, or all that are proposed."""
        variants: dict[str, None] = {}
        for variant in self.propose_variants(spelling):
            if len(variants) == max_count:
                break
            if variant != spelling:
                variants[variant] = None
        return list(variants)

    def generate_edits(
        self, source: ParsedText, vocabulary: Sequence[str]
    ) -> Iterator[tuple[TextEdit, float]]:
        for word in sorted(source.occurrences, key=lambda word: -len(source.occurrences[word])):
            for edit in self.generate_word_edits(source, word, 1):
                yield edit, 1

    def generate_word_edits(self, source: ParsedText, word: str, max_count: int) -> list[TextEdit]:
        spellings = {source.pieces[index] for index in source.find_occurrences(word)}
        variant_count = max((len(self.generate_variants(form, max_count)) for form in spellings), default=0)
        return [self.create_edit(word, variant=variant) for variant in range(variant_count)]

    def apply_edits(self, draft: Draft, edits: Sequence[TextEdit], is_permitted: Permission) -> Outcome:
        source = draft.source
        spellings = draft.spellings if self.is_cumulative else {}
        changed_words: list[str] = []
        is_valid = True
        for edit in sorted(edits, key=lambda edit: edit.word != ALL_WORDS):
            words = [edit.word.lower()]
            if edit.word == ALL_WORDS:
                words = [word for word in source.occurrences if is_permitted(word, self.direction)]
            previous_count = len(changed_words)
            for word in words:
                if changes := self._rewrite_occurrences(draft, word, edit):
                    spellings.update(changes)
                    changed_words.append(word)
                    is_valid &= is_permitted(word, self.direction)
                    if self.replaces_word:
                        draft.replaced_indices.update(changes)
            is_valid &= len(changed_words) > previous_count or not edit.replacement
        draft.spellings.update(spellings)
        return Outcome(len(changed_words if self.is_cumulative else set(changed_words)), is_valid)

    def _rewrite_occurrences(self, draft: Draft, word: str, edit: TextEdit) -> dict[int, str]:
        """Return the new spelling of each occurrence of `word` that `edit` changes, by piece index."""
        changes = {}
        for index in draft.source.find_occurrences(word, edit.offset):
            spelling = draft.get_spelling(index)
            replacement = _rewrite_spelling(self, spelling, edit.replacement, edit.variant)
            if replacement != spelling:
                changes[index] = replacement
        return changes


class SubstitutionOperator(RewriteOperator):
    """Replaces any of the characters of a word, each by one character."""

    @abstractmethod
    def get_substitutes(self, character: str) -> Sequence[str]:
        """Return the characters that may replace `character`."""

    def is_variant(self, spelling: str, replacement: str) -> bool:
        return len(spelling) == len(replacement) and all(
            new == old or new in self.get_substitutes(old)
            for old, new in zip(spelling, replacement, strict=True)
        )


def substitute_one_character(spelling: str, substituted: str) -> str:
    """Return `spelling` with only the middle one of the characters by which `substituted` differs from it."""
    indices = [index for index, character in enumerate(spelling) if character != substituted[index]]
    if not indices:
        return spelling
    index = indices[len(indices) // 2]
    return spelling[:index] + substituted[index] + spelling[index + 1 :]


@lru_cache(VARIANT_CACHE_SIZE)
def _rewrite_spelling(operator: RewriteOperator, spelling: str, replacement: str, variant: int) -> str:
    """Return `replacement`, or the variant with that index if it is empty; `spelling` if that is not valid."""
    if not replacement:
        replacement = [spelling, *operator.generate_variants(spelling, variant + 1)][-1]
    return replacement if replacement != spelling and operator.is_variant(spelling, replacement) else spelling
