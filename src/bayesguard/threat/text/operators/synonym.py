"""Replacement of a word by a synonym that the threat lists."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from bayesguard.threat.text.operators.base import OperatorSettings
from bayesguard.threat.text.operators.rewrite import RewriteOperator


class SynonymReplacement(RewriteOperator):
    """Replaces a word by one of its synonyms, in the letter case of each occurrence.

    Parameters
    ----------
    synonyms : mapping of str to sequence of str, default=None
        As in `Threat`. Its keys match in any letter case.
    """

    name = "synonym"
    verb = "synonym"
    default_cost = 1.0
    style_count = 3
    replaces_word = True

    def __init__(self, synonyms: Mapping[str, Sequence[str]] | None = None) -> None:
        self._synonyms: dict[str, list[str]] = {}
        for word, replacements in (synonyms or {}).items():
            self._synonyms.setdefault(word.lower(), []).extend(replacements)

    def bind_settings(self, settings: OperatorSettings) -> SynonymReplacement:
        return SynonymReplacement(settings.synonyms)

    def is_variant(self, spelling: str, replacement: str) -> bool:
        is_listed = replacement in self._synonyms.get(spelling.lower(), ())
        return is_listed or replacement in self.propose_variants(spelling)

    def propose_variants(self, spelling: str) -> Iterator[str]:
        for synonym in self._synonyms.get(spelling.lower(), ()):
            if spelling.istitle():
                yield synonym[0].upper() + synonym[1:]
            else:
                yield synonym.upper() if spelling.isupper() else synonym
