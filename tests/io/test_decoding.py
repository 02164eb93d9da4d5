"""Detection and selection of the encoding of a text file."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesguard.io.tables import read_table

WESTERN_WORDS = ["Veë", "pay £5", "€5 plan", "naïve", "Ångström", "Straße", "it\u2019s", "São Paulo"]


@pytest.mark.parametrize("ascii_row_count", [0, 30_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encoding_is_detected_from_one_non_ascii_word(encoding, ascii_row_count, write_file):
    for word in WESTERN_WORDS:
        path = write_file("plan,n\n" + "tea,1\n" * ascii_row_count + f"{word},2\n", encoding=encoding)
        assert read_table(path)["plan"].iloc[-1] == word


@settings(max_examples=60)
@given(
    word=st.text("aZé€ë中奖😀ПŁ한ゴ", min_size=1, max_size=8),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_round_trips(write_file, word, encoding):
    assert read_table(write_file(f"plan,n\n{word},1\n", encoding=encoding))["plan"].tolist() == [word]


def test_explicit_encoding_overrides_detection(write_file):
    path = write_file("plan,n\n" + "Лёд,1", encoding="cp1251")
    assert read_table(path, encoding="cp1251")["plan"].tolist() == ["Лёд"]


def test_byte_order_mark_is_skipped_with_explicit_encoding(write_file):
    assert list(read_table(write_file("\ufeffplan,n\na,1\n"), encoding="utf-8")) == ["plan", "n"]


@pytest.mark.parametrize("encoding", ["no-such-codec", "base64", "utf-8", "utf-16"])
def test_wrong_encoding_error_names_file_and_option(encoding, write_file):
    with pytest.raises(ValueError, match=r"table\.csv.*--encoding"):
        read_table(write_file("plan,n\n£5,1\n", encoding="cp1252"), encoding=encoding)
