"""`CharacterTable` and `TokenMatcher`, against substring search and the text edit operators."""

import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesguard.models.representations.character_table import (
    LETTER_VIEW,
    CharacterTable,
    decode_text,
    get_substitutes,
)
from bayesguard.models.representations.token_matcher import TokenMatcher

TEXTS_BY_LANGUAGE = {
    "english": "the quick brown fox jumps over a lazy dog",
    "russian": "мой мои дом том дым сон сын нос вес лес мать мат брат брать был бил кот кит вал бал",
    "greek": "νέος ναός νόμος δρόμος ώρα χώρα γάλα μέλι μέρα ήλιος φίλος μήλο ξύλο",
    "chinese": "中奖 免费 会议 午饭 未来 末来 人口 入口 已经 己经",
}


@pytest.fixture(scope="module")
def table():
    return CharacterTable.from_texts([*TEXTS_BY_LANGUAGE.values(), "größte ödül カード"])


def normalise_text(table, text):
    return decode_text(table.character_map.normalise_texts([text], LETTER_VIEW)[0])


def find_features(table, text, words=(), digit_tokens=()):
    return set(TokenMatcher([words, digit_tokens], table.character_map).find_features([text]).indices)


@pytest.mark.parametrize("text", TEXTS_BY_LANGUAGE.values(), ids=TEXTS_BY_LANGUAGE)
def test_words_stay_distinct_and_substitutes_share_their_symbol(text):
    table = CharacterTable.from_texts([text])
    assert len({normalise_text(table, word) for word in text.split()}) == len(text.split())
    for character in set(text):
        assert len({normalise_text(table, substitute) for substitute in get_substitutes(character)}) == 1


@pytest.mark.parametrize("word", ["größte", "ödül", "カード", "мой", "νέος", "\ufb01ne"])
def test_upper_case_and_decomposition_do_not_change_symbols(table, word):
    for variant in (word.upper(), unicodedata.normalize("NFD", word), unicodedata.normalize("NFKC", word)):
        assert normalise_text(table, variant) == normalise_text(table, word)


@settings(deadline=None, derandomize=True)
@given(st.sets(st.text("bcd", min_size=1, max_size=4), max_size=12), st.text("bcd,\n", max_size=40))
def test_features_equal_substring_search(table, tokens, text):
    tokens = sorted(tokens)
    words = text.replace(",", " ").split()
    expected = {2 * index for index, token in enumerate(tokens) if token in text}
    expected |= {2 * index + 1 for index, token in enumerate(tokens) if token in words}
    assert find_features(table, text, tokens) == expected


@pytest.mark.parametrize(
    "text", ["FREE", "fr33", "\uff46ree", "fr\u0435\u0435", "fr\u200bee", "a f r e e b", "f.r-e*e!"]
)
def test_respelled_word_keeps_both_features(table, text):
    assert find_features(table, text, ["free"]) == {0, 1}


def test_token_does_not_span_space_between_words(table):
    assert find_features(table, "of reed", ["free"]) == set()


def test_digit_view_distinguishes_digits_from_letters(table):
    assert find_features(table, "call 1 5 0 p", digit_tokens=["000p"]) == {0, 1}
    assert find_features(table, "call isop", digit_tokens=["000p"]) == set()


def test_scan_repeats_when_matches_exceed_capacity(table):
    matcher = TokenMatcher([["b" * length for length in range(1, 11)], []], table.character_map)
    occurrences = matcher.find_occurrences("b" * 100, table.character_map)
    assert len(occurrences.features) == sum(range(91, 101))


def test_character_with_conflicting_substitutes_is_not_invariant():
    table = CharacterTable.from_texts([TEXTS_BY_LANGUAGE["english"]])
    matcher = TokenMatcher([["\u03bd"], []], table.character_map)  # small nu, whose capital looks like N
    for operator_names, expected_count in ((["homoglyph"], 2), (["case"], 0)):
        character_map = table.restrict_to_invariant("\u03bd", operator_names)
        assert len(matcher.find_occurrences("\u03bd", character_map).features) == expected_count


def test_table_that_does_not_skip_an_invisible_character_is_detected(table):
    is_kept = table.code_points != 0x200B
    assert table.matches_operators()
    assert not replace(
        table, code_points=table.code_points[is_kept], symbols=table.symbols[:, is_kept]
    ).matches_operators()


def test_damaged_table_raises_value_error(table):
    with pytest.raises(ValueError, match="symbols must be code points"):
        normalise_text(replace(table, symbols=np.full_like(table.symbols, -1)), "free")
