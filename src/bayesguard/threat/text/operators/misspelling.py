"""Misspelling of a word by one character."""

from __future__ import annotations

from collections.abc import Iterator

import regex

from bayesguard.threat.text.operators.rewrite import RewriteOperator

LETTER_OR_DIGIT_PATTERN = regex.compile(r"[\p{L}\p{N}]")
LEADING_MARK_PATTERN = regex.compile(r"\p{M}")
MAX_PROPOSED_POSITIONS = 32  # keeps the proposals linear in the length of the word
KEYBOARD_NEIGHBOURS = dict(zip("qwertyuiopasdfghjklzxcvbnm", "wqrtyuioposdfghjklkxcvbnmn", strict=True))


class Misspelling(RewriteOperator):
    """Inserts, deletes or replaces one character, or swaps two adjacent ones. Punctuation is not misspelled."""

    name = "misspelling"
    verb = "misspell"
    default_cost = 1.0
    style_count = 4
    replaces_word = True
    is_cumulative = True

    def is_variant(self, spelling: str, replacement: str) -> bool:
        if not LETTER_OR_DIGIT_PATTERN.search(spelling):
            return False
        if not replacement.strip() or LEADING_MARK_PATTERN.match(replacement):
            return False
        min_length = min(len(spelling), len(replacement))
        prefix_length = next((i for i in range(min_length) if spelling[i] != replacement[i]), min_length)
        old = spelling[prefix_length:]
        new = replacement[prefix_length:]
        is_swap = old[:2] == new[1::-1] and old[2:] == new[2:]
        return old == new[1:] or old[1:] == new or old[1:] == new[1:] or is_swap

    def propose_variants(self, spelling: str) -> Iterator[str]:
        # A word stays most readable if its ends are intact, so positions run from the middle outwards.
        middle = len(spelling) // 2
        radius = MAX_PROPOSED_POSITIONS // 2
        positions = range(max(middle - radius, 0), min(middle + radius, len(spelling)))
        for position in sorted(positions, key=lambda position: abs(position - middle)):
            head = spelling[:position]
            character = spelling[position]
            tail = spelling[position + 1 :]
            swapped = head[:-1] + character + head[-1:] + tail
            replaced = head + _select_typo(character) + tail
            variants = (swapped, replaced, head + tail, head + character * 2 + tail)
            yield from (variant for variant in variants if self.is_variant(spelling, variant))


def _select_typo(character: str) -> str:
    """Return a neighbouring key, or a neighbouring letter or digit in Unicode; `character` if there is none."""
    if neighbour := KEYBOARD_NEIGHBOURS.get(character.lower()):
        return neighbour.upper() if character.isupper() else neighbour
    neighbour = chr(ord(character) ^ 1)
    return neighbour if character.isalnum() and neighbour.isalnum() else character
