"""Substitution of digits for letters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bayesguard.threat.text.characters import DIGIT_SUBSTITUTIONS
from bayesguard.threat.text.operators.rewrite import SubstitutionOperator, substitute_one_character

TRANSLATION_TABLE = str.maketrans(DIGIT_SUBSTITUTIONS)


class DigitSubstitution(SubstitutionOperator):
    """Replaces any letters by the digits that resemble them: "free" becomes "fr33"."""

    name = "digits"
    verb = "digits"
    default_cost = 0.0
    style_count = 2

    def get_substitutes(self, character: str) -> Sequence[str]:
        return tuple(DIGIT_SUBSTITUTIONS.get(character, ""))

    def propose_variants(self, spelling: str) -> Iterator[str]:
        substituted = spelling.translate(TRANSLATION_TABLE)
        yield substitute_one_character(spelling, substituted)
        yield substituted
