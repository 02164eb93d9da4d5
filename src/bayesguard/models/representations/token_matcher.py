"""Finds the tokens of a vocabulary in normalised texts, in linear time, with an Aho-Corasick automaton.

A token is a substring, so a word that is spaced out, or joined to another, still contains it. Token t has two
features: 2 * t for any occurrence, and 2 * t + 1 for an occurrence between word boundaries.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayesguard.models.representations.character_table import (
    BARRIER,
    CODE_POINT_COUNT,
    MAX_EXPANSION_LENGTH,
    SKIPPED,
    SPACE,
    CharacterMap,
    CodePoints,
    encode_texts,
)
from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.typing import BoolArray, IndexArray

IntArray = NDArray[np.int32]

FEATURES_PER_TOKEN = 2
MATCHES_PER_CHARACTER = 4  # sizes the output; a scan that exceeds it is repeated
ROOT = 0
EMPTY_KEY = -1
HASH_MULTIPLIER = -7046029254386353131  # 2**64 divided by the golden ratio, as a signed integer
# The columns of `_Automaton.states`.
FAILURE = 0  # the state of the longest proper suffix
OUTPUT = 1  # the state of the longest suffix that is a token, or ROOT
TOKEN = 2
DEPTH = 3
SYMBOL_MASK = 4  # bit `symbol % MASK_BIT_COUNT` is set for each transition, which saves most failing look-ups
STATE_FIELD_COUNT = 5
MASK_BIT_COUNT = 32


class _Automaton(NamedTuple):
    transitions: IndexArray  # a hash table whose rows are (state * CODE_POINT_COUNT + symbol, next state)
    states: IntArray


class Occurrences(NamedTuple):
    """The matches in one text: their features, and the indices of their first and last characters."""

    features: IntArray
    first_indices: IntArray
    last_indices: IntArray


class TokenMatcher:
    """The automata for the vocabulary of one text column.

    Parameters
    ----------
    vocabularies : sequence of sequence of str
        For each view of `character_map`, one spelling of each token. Tokens are numbered across the views.
    character_map : CharacterMap
        Normalises the tokens and the texts.
    """

    def __init__(self, vocabularies: Sequence[Sequence[str]], character_map: CharacterMap) -> None:
        self.character_map = character_map
        if len(vocabularies) != len(character_map.symbols):
            raise ValueError(
                f"vocabularies must have {len(character_map.symbols)} views, not {len(vocabularies)}."
            )
        token_counts = [len(vocabulary) for vocabulary in vocabularies]
        self.feature_count = FEATURES_PER_TOKEN * sum(token_counts)
        self._automata = tuple(
            _build_automaton(*character_map.normalise_texts(vocabulary, view), sum(token_counts[:view]))
            for view, vocabulary in enumerate(vocabularies)
        )

    def find_features(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """Return the binary matrix of shape (text_count, feature_count). Its indices are not sorted."""
        matches, match_offsets = self._scan_texts(texts, self.character_map, is_distinct=True)
        values = np.ones(matches.shape[1], np.float32)
        return sparse.csr_matrix((values, matches[0], match_offsets), (len(texts), self.feature_count))

    def find_occurrences(self, text: str, character_map: CharacterMap) -> Occurrences:
        """Return every match in `text` under `character_map`, which may have more barriers than the original."""
        return Occurrences(*self._scan_texts([text], character_map, is_distinct=False)[0])

    def _scan_texts(
        self, texts: Sequence[str], character_map: CharacterMap, *, is_distinct: bool
    ) -> tuple[IntArray, IndexArray]:
        code_points, text_offsets = encode_texts(texts)
        match_offsets = np.zeros(len(texts) + 1, int)
        symbol_indices = np.empty(MAX_EXPANSION_LENGTH * np.diff(text_offsets).max(initial=0), np.int32)
        capacity = MATCHES_PER_CHARACTER * len(code_points)
        while True:
            matches = np.empty((1 if is_distinct else len(Occurrences._fields), capacity), np.int32)
            last_text_indices = np.full(self.feature_count if is_distinct else 0, -1, np.int32)
            _scan_views(
                self._automata,
                character_map,
                code_points,
                text_offsets,
                symbol_indices,
                last_text_indices,
                matches,
                match_offsets,
            )
            if match_offsets[-1] <= capacity:
                return matches[:, : match_offsets[-1]], match_offsets
            capacity = match_offsets[-1]


def _build_automaton(symbols: CodePoints, offsets: IndexArray, first_token: int) -> _Automaton:
    state_count = len(symbols) + 1
    for _ in range(
        2
    ):  # the first pass counts the states, so that the final arrays are small enough for the cache
        transitions = np.full((2 << state_count.bit_length(), 2), EMPTY_KEY)
        automaton = _Automaton(transitions, np.zeros((state_count, STATE_FIELD_COUNT), np.int32))
        state_count = _insert_tokens(
            automaton, symbols, offsets, first_token, np.zeros(len(offsets) - 1, int)
        )
    return automaton


@compile_kernel
def _find_slot(transitions: IndexArray, key: int) -> int:
    """Return the row of the hash table that holds `key`, or the empty row in which it belongs."""
    mask = len(transitions) - 1
    slot = (key * HASH_MULTIPLIER >> 32) & mask
    while transitions[slot, 0] != key and transitions[slot, 0] != EMPTY_KEY:
        slot = (slot + 1) & mask
    return slot


@compile_kernel
def _advance_state(automaton: _Automaton, state: int, symbol: int) -> int:
    while True:
        if automaton.states[state, SYMBOL_MASK] >> (symbol % MASK_BIT_COUNT) & 1:
            slot = _find_slot(automaton.transitions, state * CODE_POINT_COUNT + symbol)
            if automaton.transitions[slot, 0] != EMPTY_KEY:
                return automaton.transitions[slot, 1]
        if state == ROOT:
            return ROOT
        state = automaton.states[state, FAILURE]


@compile_kernel
def _insert_tokens(
    automaton: _Automaton,
    symbols: CodePoints,
    offsets: IndexArray,
    first_token: int,
    token_states: IndexArray,
) -> int:
    """Build the trie one depth at a time, so that shorter suffixes are complete. Return the number of states."""
    transitions, states = automaton
    state_count = 1
    for depth in range(len(symbols)):
        first_state = state_count
        for token in range(len(token_states)):
            index = offsets[token] + depth
            if index >= offsets[token + 1]:
                continue
            parent = token_states[token]
            key = parent * CODE_POINT_COUNT + symbols[index]
            slot = _find_slot(transitions, key)
            if transitions[slot, 0] == EMPTY_KEY:
                if parent != ROOT:
                    failure = _advance_state(automaton, states[parent, FAILURE], symbols[index])
                    states[state_count, FAILURE] = failure
                    states[state_count, OUTPUT] = states[failure, OUTPUT]
                states[state_count, DEPTH] = depth + 1
                states[parent, SYMBOL_MASK] |= 1 << (symbols[index] % MASK_BIT_COUNT)
                transitions[slot, 0] = key
                transitions[slot, 1] = state_count
                state_count += 1
            state = transitions[slot, 1]
            token_states[token] = state
            if index + 1 == offsets[token + 1]:
                states[state, OUTPUT] = state
                states[state, TOKEN] = first_token + token
        if state_count == first_state:
            break
    return state_count


@compile_kernel
def _joins_characters(text: CodePoints, is_word_character: BoolArray, index: int) -> bool:
    """Return whether the characters at `index` and `index + 1` exist and have no word boundary between them."""
    return (
        0 <= index < len(text) - 1 and is_word_character[text[index]] and is_word_character[text[index + 1]]
    )


@compile_kernel
def _may_be_spacing(text: CodePoints, is_word_character: BoolArray, index: int) -> bool:
    """Return whether the space at `index` has no two joined characters on either side."""
    follows_word = _joins_characters(text, is_word_character, index - 2)
    return not follows_word and not _joins_characters(text, is_word_character, index + 1)


@compile_kernel
def _record_match(
    match: tuple[int, int, int],
    text_index: int,
    last_text_indices: IntArray,
    matches: IntArray,
    match_index: int,
) -> bool:
    """Store `match` if there is room, and return whether it counts. See `_scan_views` for the arrays."""
    feature, first_index, last_index = match
    if len(matches) == 1:
        if last_text_indices[feature] == text_index:
            return False
        last_text_indices[feature] = text_index
    if match_index < matches.shape[1]:
        matches[0, match_index] = feature
        if len(matches) > 1:
            matches[1, match_index] = first_index
            matches[2, match_index] = last_index
    return True


@compile_kernel
def _scan_views(
    automata: tuple[_Automaton, ...],
    character_map: CharacterMap,
    code_points: CodePoints,
    text_offsets: IndexArray,
    symbol_indices: IntArray,
    last_text_indices: IntArray,
    matches: IntArray,
    match_offsets: IndexArray,
) -> None:
    """Find the matches of each text in each view.

    Parameters
    ----------
    automata : tuple of _Automaton
        One for each view of `character_map`.
    character_map : CharacterMap
    code_points, text_offsets : ndarray
        The result of `encode_texts`.
    symbol_indices : ndarray of shape (MAX_EXPANSION_LENGTH * max_text_length,)
        Workspace for the index in the text of each symbol that was not skipped.
    last_text_indices : ndarray of shape (feature_count,) or (0,)
        Filled with -1 to report each feature once for each text, or empty to report every occurrence.
    matches : ndarray of shape (1, capacity) or (3, capacity)
        Receives the features, or all the fields of `Occurrences`. Matches beyond its capacity are only counted.
    match_offsets : ndarray of shape (text_count + 1,)
        Receives the end of each text's matches.
    """
    is_word_character = character_map.is_word_character
    match_count = 0
    for text_index in range(len(text_offsets) - 1):
        text = code_points[text_offsets[text_index] : text_offsets[text_index + 1]]
        for view in range(len(automata)):
            automaton = automata[view]
            state = ROOT
            symbol_count = 0
            for index in range(len(text)):
                symbol = character_map.symbols[view, text[index]]
                if symbol == BARRIER or (
                    symbol == SPACE and not _may_be_spacing(text, is_word_character, index)
                ):
                    state = ROOT
                if symbol in (BARRIER, SPACE):
                    continue
                expansion_index = character_map.expansion_indices[symbol]
                for position in range(MAX_EXPANSION_LENGTH if expansion_index else 1):
                    if expansion_index:
                        symbol = character_map.expansions[expansion_index, position]
                    if symbol == SKIPPED:
                        continue
                    symbol_indices[symbol_count] = index
                    symbol_count += 1
                    state = _advance_state(automaton, state, symbol)
                    output = automaton.states[state, OUTPUT]
                    ends_word = not _joins_characters(text, is_word_character, index)
                    while output != ROOT:
                        first_feature = FEATURES_PER_TOKEN * automaton.states[output, TOKEN]
                        if (
                            len(matches) == 1
                            and not ends_word
                            and last_text_indices[first_feature] == text_index
                        ):
                            break  # this token's suffixes were recorded with it
                        first_index = symbol_indices[symbol_count - automaton.states[output, DEPTH]]
                        is_whole = ends_word and not _joins_characters(
                            text, is_word_character, first_index - 1
                        )
                        for feature in range(first_feature, first_feature + 1 + is_whole):
                            match = (feature, first_index, index)
                            match_count += _record_match(
                                match, text_index, last_text_indices, matches, match_count
                            )
                        output = automaton.states[automaton.states[output, FAILURE], OUTPUT]
        match_offsets[text_index + 1] = match_count
