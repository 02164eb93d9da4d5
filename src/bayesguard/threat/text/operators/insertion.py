"""Insertion of one word."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from bayesguard.threat.text.draft import Draft, ParsedText
from bayesguard.threat.text.operators.base import Outcome, Permission, TextEdit, TextEditOperator
from bayesguard.threat.text.words import is_plain_word


class WordInsertion(TextEditOperator):
    """Adds one word, set off by whitespace, at an end of the text or at any whitespace."""

    name = "insertion"
    verb = "add"
    direction = "up"
    default_cost = 1.0

    def generate_edits(
        self, source: ParsedText, vocabulary: Sequence[str]
    ) -> Iterator[tuple[TextEdit, float]]:
        return (
            (self.create_edit(word), math.inf)
            for word in vocabulary
            if is_plain_word(word, source.word_pattern)
        )

    def apply_edits(self, draft: Draft, edits: Sequence[TextEdit], is_permitted: Permission) -> Outcome:
        is_valid = True
        for edit in edits:
            is_valid &= draft.add_text(edit.word, edit.offset)
            is_valid &= is_plain_word(edit.word, draft.source.word_pattern)
            is_valid &= is_permitted(edit.word.lower(), self.direction)
        return Outcome(len(edits), is_valid)
