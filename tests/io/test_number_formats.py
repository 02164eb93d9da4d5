"""Parsing of formatted, non-finite and ambiguous numbers."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import csv as arrow_csv

from bayesguard.io.tables import read_table


@pytest.mark.parametrize(
    "content",
    [
        'n,x,p\n"1,200","$1,234.50",5%\n7,$2.25,10%\n',
        "n;x;p\n1.200;1.234,50;0,05\n7;2,25;0,1\n",
        "n;x;p\n1 200;1 234,50 €;5 %\n7;2,25 €;10 %\n",
    ],
)
def test_thousands_marks_currencies_and_percentages_are_parsed(content, write_file):
    assert read_table(write_file(content)).to_numpy().tolist() == [[1200, 1234.5, 0.05], [7, 2.25, 0.1]]


@settings(max_examples=60)
@given(
    cents=st.lists(st.integers(-(10**8), 10**8), min_size=1, max_size=8),
    negative_format=st.sampled_from(["-{}", "\u2212{}", "({})", "{}-", "(${})", "-${}"]),
    marks=st.sampled_from([",.", ".,", " ,"]),
)
def test_formatted_amounts_round_trip(write_file, cents, negative_format, marks):
    def format_amount(amount):
        text = f"{abs(amount):,.2f}".translate(str.maketrans(",.", marks))
        return negative_format.format(text) if amount < 0 else text

    amounts = [value / 100 for value in cents]
    rows = "".join(f"{format_amount(amount)};ham\n" for amount in amounts)
    assert read_table(write_file("amount;label\n" + rows))["amount"].tolist() == amounts


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "+INF", "∞", "1e999", "#DIV/0!"])
def test_non_finite_cell_is_missing(cell, write_file):
    amounts = read_table(write_file(f"amount,n\n{cell},1\n2.5,2\n"))["amount"]
    np.testing.assert_array_equal(amounts, [np.nan, 2.5])


@pytest.mark.parametrize("leading_row_count", [1, 300])
def test_infinity_is_missing_inside_and_after_the_sample(leading_row_count, write_file):
    table = read_table(write_file("a,b\n" + "1,\n" * leading_row_count + "2,-Inf\n3,0.5\n"))
    assert table["b"].dropna().tolist() == [0.5]


@pytest.mark.parametrize("leading_row_count", [1, 300])
def test_hexadecimal_code_is_a_string_inside_and_after_the_sample(leading_row_count, write_file):
    table = read_table(write_file("a,b\n" + "1,\n" * leading_row_count + "0x1F,1\n" * 100))
    assert table["a"].iloc[-1] == "0x1F"


def test_hexadecimal_string_column_is_parsed_once(write_file):
    with mock.patch.object(arrow_csv, "read_csv", wraps=arrow_csv.read_csv) as read_csv:
        assert read_table(write_file("hash,n\n0x1F,1\n0x2E,2\n"))["hash"].tolist() == ["0x1F", "0x2E"]
    assert read_csv.call_count == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("amount;n\n" + "1.234;1\n" * 9 + "1,5;1\n", r"'1\.234' may have a decimal point"),
        ("a\tb\n1,234\t1\n2,500\t0\n", "decimal comma or a thousands mark"),
    ],
)
def test_ambiguous_decimal_mark_is_rejected(content, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(content))


def test_another_column_determines_the_decimal_mark(write_file):
    assert read_table(write_file("a;b\n1,350;0.5\n"))["a"].tolist() == [1350]
    assert read_table(write_file("a;b\n1,350;0,5\n"))["a"].tolist() == [1.35]
