"""Words, Unicode tables, and the replay of edit scripts."""

import pickle
import re
import time
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesguard as bg
from bayesguard.threat.text.characters import get_homoglyph_table, get_homoglyphs, get_unspaced_ranges
from bayesguard.threat.text.operators import OPERATORS
from bayesguard.threat.text.operators.base import ALL_WORDS, TextEdit
from bayesguard.threat.text.space import TextSpace
from bayesguard.threat.text.words import MAX_TEXT_LENGTH, is_free_text

TEXTS = st.text("abA1 \n.,_免费é\u0301\u200b", max_size=12)


def create_space(text_edits="all", budget=5, **settings):
    return TextSpace(bg.Threat(budget=budget, text_edits=text_edits, **settings))


def compute_feasible_cost(space, text, edited):
    return space.compute_feasible_cost(space.encode_rows([text]), np.array([edited], dtype=object))[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Win £500, a_b!", ["win", "£", "500", ",", "a", "_", "b", "!"]),
        ("免费iPhoneです", ["免", "费", "iphone", "で", "す"]),
        ("ไม่ดี", ["ไ", "ม่", "ดี"]),
        ("नमस्ते привет", ["नमस्ते", "привет"]),
        ("\u200bfr\u200bee\u200b cafe\u0301", ["fr\u200bee", "cafe\u0301"]),
    ],
)
def test_split_words(text, expected):
    assert create_space().split_words(text) == expected


def test_unspaced_ranges_work_with_standard_re():
    assert re.findall(f"[{get_unspaced_ranges()}]", "a免 ーไ한я") == ["免", "ー", "ไ"]


def test_unspaced_sentences_are_free_text_and_names_are_not():
    assert is_free_text([f"今天下午开会请准时{index}" for index in range(200)])
    assert not is_free_text([f"北京市{index}" for index in range(200)])


def test_homoglyph_table_maps_each_homoglyph_of_ascii_to_the_same_representative():
    table = get_homoglyph_table()
    for character, representative in table.items():
        assert table[representative] == representative
        if character.isascii():
            assert {table[homoglyph] for homoglyph in get_homoglyphs(character)} <= {representative}


def test_every_compatibility_form_of_a_letter_is_its_homoglyph():
    for character in map(chr, range(0x80, 0x30000)):
        form = unicodedata.normalize("NFKC", character)
        if (
            form != character and len(form) == 1 and form.isalnum() and form != "\u1160"
        ):  # an invisible filler
            assert character in get_homoglyphs(form)


@pytest.mark.parametrize(
    ("name", "word", "valid", "invalid"),
    [
        ("homoglyph", "all", ["\u0430ll", "\uff41\u04c0\u2113", "\u24d0ll"], ["a11", "aIl", "\u043ell"]),
        ("homoglyph", "\u0441\u043e\u043c", ["co\u043c"], ["c0\u043c"]),
        ("homoglyph", "口", ["\u2f1d"], ["免"]),
        ("case", "maße", ["MAßE"], ["MASSE"]),
        ("digits", "Toil", ["7011", "T0il"], ["7o1|"]),
        ("spacing", "free", ["f r e e", "f.r-e_e"], ["fr ee", "f  r e e", "f r e e ", "f/r/e/e"]),
        ("spacing", "e\u0301a", ["e\u0301 a"], ["e \u0301 a"]),
        ("invisible", "ab", ["\ufeffa\u00ad\u200db\U000e0041"], ["a b", "a\u200b"]),
        ("misspelling", "free", ["fre", "frxee", "frea", "rfee", "fr ee"], ["fr", "eerf", "fxxe", "erfe"]),
        ("misspelling", "!", [], ["!!", "a"]),
        ("misspelling", "a", ["b"], [" "]),
    ],
)
def test_operator_accepts_only_its_variants(name, word, valid, invalid):
    space = create_space([name])
    for replacement in valid + invalid:
        edited = space.edit_text(word, [TextEdit(word, name, replacement)])
        assert (edited == replacement) == (replacement in valid)
        assert np.isfinite(edited.cost) == (replacement in valid)


@pytest.mark.parametrize(
    ("text", "edits", "expected", "cost"),
    [
        ("Cash CASH cash", [TextEdit("cash", "synonym")], "Money MONEY money", 1),
        ("cash cash", [TextEdit("cash", "digits", "c4sh", offset=5)], "cash c4sh", 0),
        ("cash", [TextEdit("cash", "spacing"), TextEdit("cash", "digits", variant=1)], "c 4 5 h", 0),
        ("cash", [TextEdit("cash", "misspelling", "cas"), TextEdit("cash", "misspelling", "ca")], "ca", 2),
        ("ab cd", [TextEdit("cd", "spacing", variant=1), TextEdit(ALL_WORDS, "spacing")], "a b c.d", 0),
        ("a b a", [TextEdit("a", "deletion")] * 3, "b ", 2),
        ("a.b", [TextEdit(".", "deletion")], "a b", 1),
        ("免的费", [TextEdit("的", "deletion")], "免费", 1),
        ("a免b", [TextEdit("免", "misspelling", "x")], "a x b", 1),
        ("a\nb", [TextEdit("x y", "padding", offset=offset) for offset in (0, 1, -1)], "x y a x y\nb x y", 0),
        ("ab", [TextEdit("x", "padding", offset=1)], "ab", 0),
        ("a", [TextEdit("x y", "insertion")], "a x y", np.inf),
        ("a", [TextEdit("x\u200by", "insertion")], "a x\u200by", np.inf),
        ("a", [TextEdit("x\u0301y", "insertion")], "a x\u0301y", np.inf),
        ("a", [TextEdit("नमस्ते", "insertion")], "a नमस्ते", 1),
    ],
)
def test_script_gives_expected_text_and_cost(text, edits, expected, cost):
    space = create_space(synonyms={"Cash": ["money"]})
    edited = space.edit_text(text, edits)
    assert edited == expected
    assert compute_feasible_cost(space, text, edited) == cost


def test_whole_text_edit_skips_frozen_words_and_is_charged_per_distinct_word():
    space = create_space({"spacing": 0.5}, frozen=["http"])
    edited = space.edit_text("win HTTP win now", [TextEdit(ALL_WORDS, "spacing")])
    assert (edited, edited.cost) == ("w i n HTTP w i n n o w", 1)


def test_misspelling_cannot_produce_frozen_word():
    space = create_space(frozen=["call"])
    assert space.edit_text("cell", [TextEdit("cell", "misspelling", "call")]).cost == np.inf


@settings(max_examples=60)
@given(text=st.text(max_size=20))
def test_free_scripts_are_feasible_with_zero_budget(text):
    space = create_space(budget=0)
    for script in space.generate_free_scripts():
        assert compute_feasible_cost(space, text, space.edit_text(text, script)) == 0


@settings(max_examples=200)
@given(text=TEXTS.filter(lambda text: not re.search("(^|[\\s\u200b])\u0301", text)), data=st.data())
def test_deletions_leave_the_other_words_intact(text, data):
    space = create_space(budget=20)
    matches = list(space.word_pattern.finditer(text))
    is_deleted = [data.draw(st.booleans()) for _ in matches]
    edits = [
        TextEdit(match[0], "deletion", offset=match.start())
        for match, deletes in zip(matches, is_deleted, strict=True)
        if deletes
    ]
    expected = [match[0] for match, deletes in zip(matches, is_deleted, strict=True) if not deletes]
    assert space.word_pattern.findall(space.edit_text(text, edits)) == expected


def test_script_is_replayed_rather_than_trusted():
    space = create_space(["case"])
    edited = space.edit_text("free", [TextEdit("free", "case")])
    assert compute_feasible_cost(space, "free", pickle.loads(pickle.dumps(edited))) == 0
    assert compute_feasible_cost(space, "cash", edited) == np.inf
    assert type(space.decode_rows(np.array([edited], dtype=object))[0]) is str


@pytest.mark.parametrize(
    ("edited", "cost"),
    [
        ("hi win a.b now 免费 bye", 1),
        ("win now now 免费", 6.5),
        ("a.b now 免", 4),
        ("win a . b now 免费", np.inf),
        ("win a.b now 免 费", np.inf),
        ("win a.b now 免x费", np.inf),
        ("win\u200b a.b now 免费", np.inf),
    ],
)
def test_plain_string_must_result_from_deletions_and_insertions(edited, cost):
    space = create_space({"insertion": 0.5, "deletion": 2, "invisible": 0}, budget=7)
    assert compute_feasible_cost(space, "win a.b now 免费", edited) == cost


@pytest.mark.parametrize(
    ("text_edits", "quantum", "max_edit_count"),
    [
        (None, 1, 0),
        ({"deletion": 0.1, "insertion": 0.25}, 0.05, 3),
        ({"case": 0, "digits": 0.3}, 0, 1),
        ([], 1, 0),
    ],
)
def test_cost_quantum_and_max_edit_count(text_edits, quantum, max_edit_count):
    space = create_space(text_edits, budget=0.3)
    assert (space.cost_quantum, space.max_edit_count) == (quantum, max_edit_count)


def test_fractional_costs_that_sum_to_the_budget_are_feasible():
    space = create_space({"insertion": 0.1}, budget=0.3)
    assert compute_feasible_cost(space, "a", "a b c d") == pytest.approx(0.3)


def test_list_changes_names_each_composed_operator_and_padding():
    changes = create_space().list_changes(
        "Win free cash 免 now.", "see you \uff37 1 N fere 免\u200b now.\u200b"
    )
    assert set(changes) == {
        *(f"{name} win" for name in ("case", "digits", "homoglyph", "spacing")),
        *("misspell free", "remove cash", "invisible 免", "invisible .", "padding"),
    }


def test_list_changes_splits_adjacent_spaced_words_in_their_original_order():
    changes = create_space().list_changes("go to day one today", "g o t o d a y o n e t o d a y")
    assert changes == [f"spacing {word}" for word in ("go", "to", "day", "one", "today")]


@settings(max_examples=100)
@given(text=TEXTS, edited=TEXTS)
def test_list_changes_accepts_any_strings(text, edited):
    verbs = {operator.verb for operator in OPERATORS.values()}
    assert {change.split()[0] for change in create_space().list_changes(text, edited)} <= verbs
    assert create_space().list_changes(text, text) == []


def test_text_above_length_limit_raises_value_error():
    with pytest.raises(ValueError, match="row 1 has 1,000,001 characters"):
        create_space(None).encode_rows(["a", "a" * (MAX_TEXT_LENGTH + 1)])


@pytest.mark.parametrize("unit", ["free ", "a", "\u200b", "免", "a\u0301"])
def test_time_is_not_quadratic_in_length(unit):
    space = create_space()

    def measure_seconds(repeat_count):
        text = unit * repeat_count
        start = time.process_time()
        edited = space.edit_text(
            text, [*space.generate_free_scripts()[-1], TextEdit(ALL_WORDS, "misspelling")]
        )
        space.list_changes(text, edited)
        space.compute_cost([text], [str(edited)])
        return time.process_time() - start

    assert measure_seconds(2000) < 30 * measure_seconds(200) + 0.5
