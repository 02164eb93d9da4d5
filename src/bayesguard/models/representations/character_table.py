"""Character normalisation under which letter case, homoglyphs, digit substitution and spacing have no effect."""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from string import ascii_letters, digits
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from bayesguard.threat.text.characters import (
    DIGIT_SUBSTITUTIONS,
    SEPARATORS,
    get_case_variants,
    get_homoglyph_table,
    get_homoglyphs,
    get_invisible_characters,
)
from bayesguard.threat.text.words import RUN_START_PATTERN, UNSPACED_PATTERN
from bayesguard.utils.settings import get_field_values
from bayesguard.utils.typing import BoolArray, IndexArray

CodePoints = NDArray[np.int32]

CODE_POINT_COUNT = sys.maxunicode + 1
LETTER_VIEW = 0  # a digit has the symbol of the letter that it can replace
DIGIT_VIEW = 1  # every digit has the symbol "0"
VIEW_COUNT = 2
# The symbols with a special meaning. No token contains one.
SKIPPED = 0
BARRIER = 1  # ends every match
SPACE = ord(" ")  # skipped between two single characters, and otherwise a barrier

SUBSTITUTION_OPERATORS = ("case", "digits", "homoglyph")  # in the order in which they compose
# Accents are skipped, except the breve, which makes the Russian short i a letter of its own.
SKIPPED_DIACRITICS = (*range(0x300, 0x306), *range(0x307, 0x370))
MAX_EXPANSION_LENGTH = 3
MIN_CHARACTER_FREQUENCY = 0.001


class CharacterMap(NamedTuple):
    """Dense look-up arrays, indexed by code point.

    Parameters
    ----------
    symbols : ndarray of shape (VIEW_COUNT, CODE_POINT_COUNT)
        The normalised character in each view.
    is_word_character : ndarray of shape (CODE_POINT_COUNT,)
        There is a word boundary between two characters unless this is true of both.
    expansion_indices : ndarray of shape (CODE_POINT_COUNT,)
        For each symbol, its row of `expansions`, or 0 if it stands for itself.
    expansions : ndarray of shape (expansion_count + 1, MAX_EXPANSION_LENGTH)
        The symbols that replace a symbol, such as "ss" for the sharp s, padded with `SKIPPED`.
    """

    symbols: CodePoints
    is_word_character: BoolArray
    expansion_indices: CodePoints
    expansions: CodePoints

    def normalise_texts(self, texts: Sequence[str], view: int) -> tuple[CodePoints, IndexArray]:
        """Return the symbols of `texts` that are not skipped, in the format of `encode_texts`."""
        code_points, offsets = encode_texts(texts)
        symbols = self.symbols[view, code_points]
        expansion_indices = self.expansion_indices[symbols]
        expanded = self.expansions[expansion_indices]
        expanded[:, 0] = np.where(expansion_indices > 0, expanded[:, 0], symbols)
        is_kept = expanded != SKIPPED
        return expanded[is_kept], np.append(0, np.cumsum(is_kept.sum(axis=1)))[offsets]


@dataclass
class CharacterTable:
    """A `CharacterMap` in compact form. Models save it, so that new Unicode data cannot change a prediction.

    Parameters
    ----------
    code_points : ndarray of shape (character_count,)
        The characters that are not their own symbol in every view.
    symbols : ndarray of shape (VIEW_COUNT, character_count)
        Their symbols.
    word_range_edges : ndarray
        The ascending code points at which `is_word_character` changes. It starts as False.
    expansions : ndarray of shape (expansion_count, 1 + MAX_EXPANSION_LENGTH)
        A symbol, followed by its expansion.
    """

    code_points: CodePoints
    symbols: CodePoints
    word_range_edges: IndexArray
    expansions: CodePoints

    __getstate__ = get_field_values

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> CharacterTable:
        """Build the table for the scripts that are frequent in `texts`.

        Case and appearance conflict: the Greek small nu looks like "v", and its capital like "N". ASCII and the
        frequent characters share a symbol with all their substitutes, and the others wherever that merges no
        two of those symbols.
        """
        counts = np.bincount(encode_texts(texts)[0])
        frequent_code_points = np.flatnonzero(counts > MIN_CHARACTER_FREQUENCY * counts.sum())
        required_characters = {*ascii_letters, *digits, *map(chr, frequent_code_points)}
        letter_symbols = _merge_characters(required_characters)
        symbols = np.tile(np.arange(CODE_POINT_COUNT, dtype=np.int32), (VIEW_COUNT, 1))
        symbols[:, _get_code_points(letter_symbols)] = _get_code_points(letter_symbols.values())
        digit_characters = filter(str.isdecimal, _get_assigned_characters())
        symbols[DIGIT_VIEW, _get_code_points(_collect_substitutes(digit_characters))] = ord("0")
        skipped_characters = _collect_substitutes(SEPARATORS) | get_invisible_characters()
        symbols[:, [*_get_code_points(skipped_characters), *SKIPPED_DIACRITICS]] = SKIPPED
        symbols[:, _get_code_points(filter(str.isspace, _get_assigned_characters()))] = BARRIER
        symbols[:, SPACE] = SPACE

        is_word_character = _find_run_characters() & (symbols[LETTER_VIEW] > SPACE)
        # Otherwise a punctuation mark could become a letter, and join the word next to it.
        rare_substitutes = _collect_substitutes(_list_substitutable_delimiters()) - required_characters
        is_word_character[_get_code_points(rare_substitutes)] = False
        code_points = np.flatnonzero((symbols != np.arange(CODE_POINT_COUNT)).any(axis=0))
        word_range_edges = np.flatnonzero(np.diff(is_word_character, prepend=False))
        expansions = _find_expansions(symbols[LETTER_VIEW], np.flatnonzero(counts))
        return cls(code_points.astype(np.int32), symbols[:, code_points], word_range_edges, expansions)

    @cached_property
    def character_map(self) -> CharacterMap:
        all_symbols = np.append(self.symbols, self.expansions)
        if not ((all_symbols >= 0) & (all_symbols < CODE_POINT_COUNT)).all():  # compiled code relies on it
            raise ValueError("The model's CharacterTable is damaged: its symbols must be code points.")
        symbols = np.tile(np.arange(CODE_POINT_COUNT, dtype=np.int32), (VIEW_COUNT, 1))
        symbols[:, self.code_points] = self.symbols
        is_edge = np.zeros(CODE_POINT_COUNT, bool)
        is_edge[self.word_range_edges] = True
        expansion_indices = np.zeros(CODE_POINT_COUNT, np.int32)
        expansion_indices[self.expansions[:, 0]] = np.arange(len(self.expansions)) + 1
        expansions = np.full((len(self.expansions) + 1, MAX_EXPANSION_LENGTH), SKIPPED, np.int32)
        expansions[1:] = self.expansions[:, 1:]
        return CharacterMap(symbols, np.logical_xor.accumulate(is_edge), expansion_indices, expansions)

    @cached_property
    def joining_characters(self) -> frozenset[str]:
        """The characters that end a word of the threat, but can become a word character of this table."""
        is_word_character = self.character_map.is_word_character
        return frozenset(
            character
            for character in _list_substitutable_delimiters()
            if is_word_character[_get_code_points(get_substitutes(character))].any()
        )

    def matches_operators(self) -> bool:
        """Return whether spacing and invisible characters are skipped, and word characters are letters or digits.

        This can fail for a table that was built from other Unicode data than the operators use.
        """
        symbols, is_word_character, *_ = self.character_map
        inserted = _get_code_points({*SEPARATORS, *get_invisible_characters()} - {" "})
        is_skipped = (symbols[:, inserted] == SKIPPED).all() and (symbols[:, SPACE] == SPACE).all()
        return bool(is_skipped and _find_run_characters()[is_word_character].all())

    def restrict_to_invariant(
        self, characters: Iterable[str], operator_names: Collection[str]
    ) -> CharacterMap:
        """Return a map under which a match survives every substitution by the named operators.

        Whitespace is a barrier, since padding may be inserted there, and so is each of `characters` that has a
        substitute with another symbol. A character is a word character if any of its substitutes is. The result
        applies to the output of `mask_joinable_chunks`, and only if `matches_operators` is true.
        """
        original = self.character_map
        restricted = original._replace(
            symbols=original.symbols.copy(), is_word_character=original.is_word_character.copy()
        )
        restricted.symbols[:, SPACE] = BARRIER
        substitutions = tuple(name for name in SUBSTITUTION_OPERATORS if name in operator_names)
        for character in characters:
            substitutes = _get_code_points(get_substitutes(character, substitutions))
            is_variable = np.ptp(original.symbols[:, substitutes], axis=1) > 0
            restricted.symbols[is_variable | character.isspace(), ord(character)] = BARRIER
            restricted.is_word_character[ord(character)] = original.is_word_character[substitutes].any()
        return restricted

    def mask_joinable_chunks(self, text: str) -> str:
        """Overwrite with spaces each run of non-whitespace in which an edit could remove a word boundary."""
        joining_characters = self.joining_characters
        # A misspelling turns any character of a script without spaces into any other.
        has_joining_script = UNSPACED_PATTERN.search("".join(joining_characters))

        def is_joinable(chunk: str) -> bool:
            if has_joining_script and UNSPACED_PATTERN.search(chunk) and RUN_START_PATTERN.search(chunk):
                return True
            return not joining_characters.isdisjoint(chunk)

        if not is_joinable(text):
            return text
        return re.sub(r"\S+", lambda match: " " * len(match[0]) if is_joinable(match[0]) else match[0], text)


def encode_texts(texts: Sequence[str]) -> tuple[CodePoints, IndexArray]:
    """Return the code points of all texts, and the offset of each text followed by their total length."""
    buffer = bytearray("".join(texts).encode("utf-32-le", "surrogatepass"))
    return np.frombuffer(buffer, np.int32), np.cumsum([0, *map(len, texts)])


def decode_text(code_points: CodePoints) -> str:
    return code_points.tobytes().decode("utf-32-le", "surrogatepass")


@cache
def get_substitutes(
    character: str, operator_names: tuple[str, ...] = SUBSTITUTION_OPERATORS
) -> frozenset[str]:
    """Return `character` and every character into which the named substitution operators can turn it."""
    substitutes = {character}
    if "case" in operator_names:
        substitutes.update(get_case_variants(character))
    if "digits" in operator_names:
        substitutes |= {DIGIT_SUBSTITUTIONS.get(source, source) for source in substitutes}
    if "homoglyph" in operator_names:
        substitutes = substitutes.union(*map(get_homoglyphs, substitutes))
    return frozenset(substitutes)


def _merge_characters(required_characters: set[str]) -> dict[str, str]:
    """Return the symbol of each character that has a substitute."""
    homoglyph_table = get_homoglyph_table()
    classes = DisjointSet()

    def merge(character: str, other: str) -> None:
        classes.add(character)
        classes.add(other)
        classes.merge(character, other)

    for character, representative in homoglyph_table.items():
        merge(character, representative)
    for character in sorted(required_characters):
        for substitute in sorted(get_substitutes(character)):
            merge(character, substitute)
    required_roots = {classes[character] for character in required_characters}
    for character in _get_cased_characters():
        for variant in get_case_variants(character):
            roots = {classes[member] for member in (character, variant) if member in classes}
            if len(roots & required_roots) < 2:
                merge(character, variant)
                if roots & required_roots:
                    required_roots.add(classes[character])
    symbols: dict[str, str] = {}
    for members in classes.subsets():
        candidates = members & {*ascii_letters} or members & required_characters or members
        symbols |= dict.fromkeys(members, min(candidates))
    return symbols


def _find_expansions(symbols: CodePoints, training_code_points: IndexArray) -> CodePoints:
    """Return the rows of `CharacterTable.expansions`, from compatibility decomposition and case folding.

    Only those that consist of symbols of the training texts are kept, since no token has another symbol.
    """
    expansions = {}
    for character, folded in _get_folded_forms().items():
        symbol = ord(character)
        expansion = symbols[_get_code_points(folded)].tolist()
        if symbols[symbol] == symbol and expansion != [symbol] and not {BARRIER, SPACE} & {*expansion}:
            expansions[symbol] = expansion + [SKIPPED] * (MAX_EXPANSION_LENGTH - len(expansion))
    training_symbols = {SKIPPED}
    for symbol in symbols[training_code_points].tolist():
        training_symbols.update(expansions.get(symbol, [symbol]))
    rows = [
        [symbol, *expansion]
        for symbol, expansion in expansions.items()
        if training_symbols.issuperset(expansion)
    ]
    return np.array(rows, np.int32).reshape(-1, 1 + MAX_EXPANSION_LENGTH)


@cache
def _get_folded_forms() -> dict[str, str]:
    """Return the decomposed and case-folded form of each character, where that differs and is short enough."""
    forms = {
        character: unicodedata.normalize("NFKD", character.casefold()).casefold()
        for character in _get_assigned_characters()
    }
    return {
        character: form
        for character, form in forms.items()
        if form != character and len(form) <= MAX_EXPANSION_LENGTH
    }


@cache
def _find_run_characters() -> BoolArray:
    """Return the mask of the letters and digits that form one word with their neighbours."""
    is_run_character = np.zeros(CODE_POINT_COUNT, bool)
    letters_and_digits = "".join(filter(str.isalnum, _get_assigned_characters()))
    is_run_character[_get_code_points(RUN_START_PATTERN.findall(letters_and_digits))] = True
    return is_run_character


@cache
def _list_substitutable_delimiters() -> list[str]:
    """Return the punctuation, symbols, marks and characters of scripts without spaces that have a substitute."""
    is_run_character = _find_run_characters()
    characters = {*get_homoglyph_table(), *_get_cased_characters()}
    return [character for character in characters if not is_run_character[ord(character)]]


@cache
def _get_assigned_characters() -> str:
    """Return the printable characters and the whitespace."""
    characters = decode_text(np.arange(CODE_POINT_COUNT, dtype=np.int32))
    return "".join([*filter(str.isprintable, characters), *filter(str.isspace, characters)])


@cache
def _get_cased_characters() -> list[str]:
    return [character for character in _get_assigned_characters() if character.lower() != character.upper()]


def _collect_substitutes(characters: Iterable[str]) -> set[str]:
    return set().union(*map(get_substitutes, characters))


def _get_code_points(characters: Iterable[str]) -> list[int]:
    return list(map(ord, characters))
