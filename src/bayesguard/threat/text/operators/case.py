"""Changes of letter case."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bayesguard.threat.text.characters import get_case_variants
from bayesguard.threat.text.operators.rewrite import SubstitutionOperator


class CaseChange(SubstitutionOperator):
    """Changes the case of any letters: "free" becomes "FREE" or "fReE"."""

    name = "case"
    verb = "case"
    default_cost = 0.0
    style_count = 3

    def get_substitutes(self, character: str) -> Sequence[str]:
        return get_case_variants(character)

    def propose_variants(self, spelling: str) -> Iterator[str]:
        lower = [_keep_length(character, character.lower()) for character in spelling]
        upper = [_keep_length(character, character.upper()) for character in spelling]
        yield "".join((lower, upper)[index % 2][index] for index in range(len(spelling)))
        yield "".join(lower)
        yield "".join(upper)
        yield "".join(upper[:1] + lower[1:])


def _keep_length(character: str, converted: str) -> str:
    return converted if len(converted) == 1 else character
