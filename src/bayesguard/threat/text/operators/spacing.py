"""Separation of the characters of a word."""

from __future__ import annotations

from collections.abc import Iterator

from bayesguard.threat.text.characters import CLUSTER_PATTERN, SEPARATORS
from bayesguard.threat.text.operators.rewrite import RewriteOperator


class LetterSpacing(RewriteOperator):
    """Puts one separator between every two characters: "free" becomes "f r e e". Marks stay on their letter."""

    name = "spacing"
    verb = "spacing"
    default_cost = 0.0
    style_count = len(SEPARATORS)

    def is_variant(self, spelling: str, replacement: str) -> bool:
        offset = 0
        for index, cluster in enumerate(CLUSTER_PATTERN.findall(spelling)):
            if index:
                if not replacement.startswith(tuple(SEPARATORS), offset):
                    return False
                offset += 1
            if not replacement.startswith(cluster, offset):
                return False
            offset += len(cluster)
        return offset == len(replacement)

    def propose_variants(self, spelling: str) -> Iterator[str]:
        clusters = CLUSTER_PATTERN.findall(spelling)
        return (separator.join(clusters) for separator in SEPARATORS)
