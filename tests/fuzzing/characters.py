# ruff: noqa: RUF001
"""Character classes, look-alikes and word boundaries, written without bayesguard's tables."""

import re
import sys
import unicodedata
from collections import defaultdict
from functools import cache

# Inclusive ranges of Default_Ignorable_Code_Point, from Unicode's DerivedCoreProperties.txt.
INVISIBLE_RANGES = [
    (0x00AD, 0x00AD),
    (0x034F, 0x034F),
    (0x061C, 0x061C),
    (0x115F, 0x1160),
    (0x17B4, 0x17B5),
    (0x180B, 0x180F),
    (0x200B, 0x200F),
    (0x202A, 0x202E),
    (0x2060, 0x206F),
    (0x3164, 0x3164),
    (0xFE00, 0xFE0F),
    (0xFEFF, 0xFEFF),
    (0xFFA0, 0xFFA0),
    (0xFFF0, 0xFFF8),
    (0x1BCA0, 0x1BCA3),
    (0x1D173, 0x1D17A),
    (0xE0000, 0xE0FFF),
]
# Each maps a letter of the script to the Latin letter that it resembles.
CYRILLIC_TO_LATIN = dict(zip("асԁеһіјорԛгѕԝхуАВСЕНІЈКМОРЅТХУ", "acdehijopqrswxyABCEHIJKMOPSTXY", strict=True))
GREEK_TO_LATIN = dict(zip("αιορυνγΑΒΕΗΙΚΜΝΟΡΤΧΥΖ", "aiopuvyABEHIKMNOPTXYZ", strict=True))
UNSPACED_NAME_PATTERN = re.compile(
    r"CJK |IDEOGRAPHIC ITERATION|HIRAGANA|(HALFWIDTH )?KATAKANA|THAI|LAO|KHMER"
)
WORD_CLASS_PATTERN = re.compile(r"[LM]+(?:I+[LM]+)*|[UP]M*")  # matches a string of character classes


@cache
def is_invisible(character):
    return any(first <= ord(character) <= last for first, last in INVISIBLE_RANGES)


@cache
def classify_character(character):
    """Return S (space or control), M (mark), I (invisible), U (unspaced script), L (letter or digit) or P."""
    category = unicodedata.category(character)
    if character.isspace() or category == "Cc":
        return "S"
    if category[0] == "M":
        return "M"
    if is_invisible(character):
        return "I"
    if category[0] not in "LN":
        return "P"
    return "U" if UNSPACED_NAME_PATTERN.match(unicodedata.name(character, "")) else "L"


def find_word_spans(text):
    """Return the start and end index of each word, as a threat with `text_edits` defines words."""
    classes = "".join(map(classify_character, text))
    return [match.span() for match in WORD_CLASS_PATTERN.finditer(classes)]


@cache
def get_homoglyph_groups(character):
    """Return the look-alikes of `character`, grouped by the first word of their Unicode name."""
    to_latin = CYRILLIC_TO_LATIN | GREEK_TO_LATIN
    latin = to_latin.get(character, character)
    homoglyphs = [latin, *(letter for letter in to_latin if to_latin[letter] == latin)]
    homoglyphs += _get_compatibility_forms().get(character, [])
    groups = defaultdict(list)
    for homoglyph in homoglyphs:
        if homoglyph != character:
            groups[unicodedata.name(homoglyph).split()[0]].append(homoglyph)
    return dict(groups)


@cache
def _get_compatibility_forms():
    """Map each visible character to those that NFKC normalises to it: full-width, mathematical, circled, etc."""
    forms = defaultdict(list)
    for form in filter(unicodedata.decomposition, map(chr, range(sys.maxunicode + 1))):
        normalised = unicodedata.normalize("NFKC", form)
        is_visible = all(classify_character(character) in "LUP" for character in form + normalised)
        if len(normalised) == 1 and normalised != form and is_visible:
            forms[normalised].append(form)
    return dict(forms)
