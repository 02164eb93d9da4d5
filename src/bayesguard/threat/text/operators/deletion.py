"""Deletion of one occurrence of a word."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from bayesguard.threat.text.draft import NO_OFFSET, Draft, ParsedText
from bayesguard.threat.text.operators.base import Outcome, Permission, TextEdit, TextEditOperator


class WordDeletion(TextEditOperator):
    """Deletes the first remaining occurrence of a word, preferring one with the same letter case."""

    name = "deletion"
    verb = "remove"
    direction = "down"
    default_cost = 1.0

    def generate_edits(
        self, source: ParsedText, vocabulary: Sequence[str]
    ) -> Iterator[tuple[TextEdit, float]]:
        for word, indices in sorted(source.occurrences.items(), key=lambda item: -len(item[1])):
            yield self.create_edit(word), len(indices)

    def generate_word_edits(self, source: ParsedText, word: str, max_count: int) -> list[TextEdit]:
        return [self.create_edit(word)][:max_count] if word in source.occurrences else []

    def apply_edits(self, draft: Draft, edits: Sequence[TextEdit], is_permitted: Permission) -> Outcome:
        candidates = {edit: _iterate_candidates(draft.source, edit) for edit in edits}
        deleted_words = []
        for edit in sorted(edits, key=lambda edit: edit.offset == NO_OFFSET):
            index = next((index for index in candidates[edit] if index not in draft.deleted_indices), None)
            if index is not None:
                draft.deleted_indices.add(index)
                deleted_words.append(edit.word.lower())
        return Outcome(len(deleted_words), all(is_permitted(word, self.direction) for word in deleted_words))


def _iterate_candidates(source: ParsedText, edit: TextEdit) -> Iterator[int]:
    indices = source.find_occurrences(edit.word, edit.offset)
    return chain((index for index in indices if source.pieces[index] == edit.word), indices)
