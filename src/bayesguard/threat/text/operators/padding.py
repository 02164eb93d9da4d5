"""Addition of any amount of text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from bayesguard.threat.text.draft import Draft, ParsedText
from bayesguard.threat.text.operators.base import Outcome, Permission, TextEdit, TextEditOperator


class Padding(TextEditOperator):
    """Adds any text, set off by whitespace, at the ends or at any whitespace. All padding has one cost."""

    name = "padding"
    verb = "padding"
    direction = "up"
    default_cost = 0.0

    def generate_edits(
        self, source: ParsedText, vocabulary: Sequence[str]
    ) -> Iterator[tuple[TextEdit, float]]:
        return ((self.create_edit(word), math.inf) for word in vocabulary)

    def apply_edits(self, draft: Draft, edits: Sequence[TextEdit], is_permitted: Permission) -> Outcome:
        is_valid = True
        for edit in edits:
            is_valid &= draft.add_text(edit.word, edit.offset)
        # Each distinct chunk is split once, since a padding is usually a few words repeated.
        chunks = {chunk for edit in edits for chunk in edit.word.split()}
        words = draft.source.word_pattern.findall(" ".join(chunks))
        return Outcome(1, is_valid and all(is_permitted(word.lower(), self.direction) for word in words))
