"""Insertion of invisible characters."""

from __future__ import annotations

from collections.abc import Iterator

from bayesguard.threat.text.characters import CLUSTER_PATTERN, get_invisible_characters
from bayesguard.threat.text.operators.rewrite import RewriteOperator

ZERO_WIDTH_SPACE = "\u200b"
HANGUL_FILLER = (
    "\uffa0"  # a letter, so it survives the removal of format characters and does not split a token
)


class InvisibleInsertion(RewriteOperator):
    """Inserts any default-ignorable characters, such as zero-width spaces, in a word or at its ends."""

    name = "invisible"
    verb = "invisible"
    default_cost = 0.0
    style_count = 3

    def is_variant(self, spelling: str, replacement: str) -> bool:
        invisible_characters = get_invisible_characters()
        matched_count = 0
        for character in replacement:
            if spelling.startswith(character, matched_count):
                matched_count += 1
            elif character not in invisible_characters:
                return False
        return matched_count == len(spelling)

    def propose_variants(self, spelling: str) -> Iterator[str]:
        clusters = CLUSTER_PATTERN.findall(spelling)
        yield ZERO_WIDTH_SPACE.join(clusters) if len(clusters) > 1 else spelling + ZERO_WIDTH_SPACE
        middle = (len(clusters) + 1) // 2
        for character in (HANGUL_FILLER, ZERO_WIDTH_SPACE):
            yield "".join([*clusters[:middle], character, *clusters[middle:]])
