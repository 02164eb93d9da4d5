"""The Unicode data of the text edit operators. Each table is built on first use.

Look-alikes come from the confusables of Unicode TR39, as `confusable-homoglyphs` ships them, and from the
compatibility decompositions of `unicodedata`. Character properties come from `regex`.
"""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from functools import cache

import regex

# Each `_CLASS` is the inside of a character set for `regex`.
INVISIBLE_CLASS = r"\p{Default_Ignorable_Code_Point}"
UNSPACED_SCRIPTS = (
    *("Han", "Hiragana", "Katakana", "Bopomofo", "Yi"),
    *("Thai", "Lao", "Khmer", "Myanmar", "Tibetan", "Tai_Le", "New_Tai_Lue", "Tai_Tham"),
)
KANA_SOUND_MARKS = r"\u30fc\uff70\uff9e\uff9f"  # letters of kana text that Unicode assigns to no script
UNSPACED_CLASS = "".join(rf"\p{{{script}}}" for script in UNSPACED_SCRIPTS) + KANA_SOUND_MARKS

INVISIBLE_PATTERN = regex.compile(f"[{INVISIBLE_CLASS}]")
CLUSTER_PATTERN = regex.compile(rf"(?s).[\p{{M}}{INVISIBLE_CLASS}]*")  # a character and what attaches to it
BASE_CHARACTER_PATTERN = regex.compile(rf"[^\s\p{{M}}\p{{C}}{INVISIBLE_CLASS}]")
CYRILLIC_OR_GREEK_PATTERN = regex.compile(r"[\p{Cyrillic}\p{Greek}]")

SEPARATORS = " .-_*"
DIGIT_SUBSTITUTIONS = dict(zip("oileastOILEAST", "0113457" * 2, strict=True))

DECOMPOSABLE_CODE_POINTS = range(0x80, 0x30000)  # no later character has a decomposition
UNSPACED_CODE_POINTS = range(0x40000)
INVISIBLE_CODE_POINT_RANGES = (range(0x20000), range(0xE0000, 0xE1000))
LEFT_TO_RIGHT_MARK = "\u200e"  # `confusable-homoglyphs` puts it around right-to-left characters


@cache
def get_invisible_characters() -> frozenset[str]:
    """Return the default-ignorable characters, which a renderer does not show."""
    characters = "".join(chr(code_point) for span in INVISIBLE_CODE_POINT_RANGES for code_point in span)
    return frozenset(INVISIBLE_PATTERN.findall(characters))


@cache
def get_unspaced_ranges() -> str:
    """Return `UNSPACED_CLASS` as ranges of code points, for a character set of the standard `re` module."""
    characters = "".join(map(chr, UNSPACED_CODE_POINTS))
    runs = regex.findall(f"[{UNSPACED_CLASS}]+", characters)
    return "".join(f"{run[0]}-{run[-1]}" for run in runs)


def get_case_variants(character: str) -> tuple[str, ...]:
    """Return the lower and upper case of `character`, where that is one other character."""
    return tuple(
        form for form in (character.lower(), character.upper()) if len(form) == 1 and form != character
    )


@cache
def get_homoglyph_table() -> dict[str, str]:
    """Return the representative of each character that has look-alikes. A representative maps to itself.

    A character is in the class of its compatibility form, unless only TR39 relates it to ASCII. So the long s
    is an "s" and not an "f", and the lunate sigma is a "c", although it is also a homoglyph of the sigma.
    """
    prototypes = _load_prototypes()
    for character, plain_form in _get_plain_forms().items():
        prototype = prototypes.setdefault(plain_form, plain_form)
        if plain_form.isascii() or not prototypes.get(character, character).isascii():
            prototypes[character] = prototype

    classes = defaultdict(list)
    for character in sorted(filter(BASE_CHARACTER_PATTERN.fullmatch, prototypes)):
        classes[prototypes[character]].append(character)
    return {
        character: prototype if prototype in members else members[0]
        for prototype, members in classes.items()
        for character in members
    }


def get_homoglyphs(character: str) -> tuple[str, ...]:
    """Return the non-ASCII look-alikes of `character`, and the ASCII letters too if it is Cyrillic or Greek."""
    return _get_homoglyphs_by_character().get(character, ())


@cache
def _get_homoglyphs_by_character() -> dict[str, tuple[str, ...]]:
    classes = defaultdict(list)
    for character, representative in get_homoglyph_table().items():
        classes[representative].append(character)
    homoglyphs = {}
    for members in classes.values():
        for character in members:
            allows_ascii = bool(CYRILLIC_OR_GREEK_PATTERN.match(character))
            homoglyphs[character] = tuple(
                member
                for member in members
                if member != character and (not member.isascii() or (allows_ascii and member.isalpha()))
            )
    for character, plain_form in _get_plain_forms().items():
        if character not in homoglyphs[plain_form]:
            homoglyphs[plain_form] += (character,)
    return homoglyphs


@cache
def _get_plain_forms() -> dict[str, str]:
    """Return the NFKC form of each character for which that is one other character."""
    forms = (
        (character, unicodedata.normalize("NFKC", character))
        for character in map(chr, DECOMPOSABLE_CODE_POINTS)
    )
    return {
        character: form
        for character, form in forms
        if form != character and all(map(BASE_CHARACTER_PATTERN.fullmatch, (character, form)))
    }


def _load_prototypes() -> dict[str, str]:
    """Return the TR39 prototype of each confusable string."""
    from confusable_homoglyphs.confusables import confusables_data  # parses 0.9 MB of JSON

    # The data is undirected: a prototype lists its whole class, and every other member lists the prototype.
    prototypes = {}
    for string, entries in confusables_data.items():
        neighbour = entries[0]["c"]
        prototype = min(string, neighbour, key=lambda member: (-len(confusables_data[member]), member))
        prototypes[string.strip(LEFT_TO_RIGHT_MARK)] = prototype.strip(LEFT_TO_RIGHT_MARK)
    return prototypes
