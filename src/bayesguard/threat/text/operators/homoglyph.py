"""Substitution of look-alike characters."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

from bayesguard.threat.text.characters import get_homoglyphs
from bayesguard.threat.text.operators.rewrite import SubstitutionOperator, substitute_one_character

# A style lists the accepted prefixes of a look-alike's Unicode name, the most readable first.
OTHER_SCRIPT_STYLE = ("LATIN", "CYRILLIC", "GREEK", "CJK UNIFIED", "KATAKANA")
COMPATIBILITY_STYLES = (("FULLWIDTH", "HALFWIDTH", "KANGXI", "CJK"), ("MATHEMATICAL SANS-SERIF",))
FALLBACK_STYLE = ("",)
SUBSTITUTE_CACHE_SIZE = 2**15


class HomoglyphSubstitution(SubstitutionOperator):
    """Replaces any characters by look-alikes, such as Cyrillic letters or full-width forms."""

    name = "homoglyph"
    verb = "homoglyph"
    default_cost = 0.0
    style_count = 4

    def get_substitutes(self, character: str) -> Sequence[str]:
        return get_homoglyphs(character)

    def propose_variants(self, spelling: str) -> Iterator[str]:
        # Letters of another script come first, because NFKC normalisation does not undo them.
        substituted = _apply_style(spelling, OTHER_SCRIPT_STYLE)
        yield substituted
        for style in COMPATIBILITY_STYLES:
            yield _apply_style(spelling, style)
        yield substitute_one_character(spelling, substituted)
        yield _apply_style(spelling, FALLBACK_STYLE)


def _apply_style(spelling: str, style: tuple[str, ...]) -> str:
    return "".join(_select_substitute(character, style) for character in spelling)


@lru_cache(SUBSTITUTE_CACHE_SIZE)
def _select_substitute(character: str, style: tuple[str, ...]) -> str:
    """Return the most readable look-alike of `character` in `style`, or `character` if there is none."""
    # Another direction would reorder the text, and another category can turn "l" into "1".
    candidates = [
        homoglyph
        for homoglyph in get_homoglyphs(character)
        if unicodedata.bidirectional(homoglyph) not in ("R", "AL", "AN")
        and (not character.isascii() or unicodedata.category(homoglyph) == unicodedata.category(character))
    ]
    if character.isascii() and style == OTHER_SCRIPT_STYLE:
        style = style[1:]  # non-ASCII Latin letters look less alike
    matches = (
        homoglyph
        for prefix in style
        for homoglyph in candidates
        if unicodedata.name(homoglyph, "").startswith(prefix)
    )
    return next(matches, character)
