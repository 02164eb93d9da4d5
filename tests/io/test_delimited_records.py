"""Splitting of delimited text into records: separators, quotes and blank lines."""

import csv
import io
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import MESSAGES, read_all_rows

from bayesguard.io.readers import records
from bayesguard.io.readers.layout import RecordLayout
from bayesguard.io.tables import read_table

UNQUOTED_CELLS = ["1", "2.5", "a", "", " ", "?", "é"]
QUOTED_CELLS = ['"a"', '""', '"a,b"', 'a"b', '"a"b', ' "a"', '"a', 'b"', '"a""b"']


@settings(max_examples=150)
@given(
    texts=st.lists(st.text('ab ,;|\t"\n', max_size=12).map("x{}y".format), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    columns=st.permutations(["text", "count", "label"]),
)
def test_delimited_text_round_trips(write_file, texts, separator, quoting, columns):
    table = pd.DataFrame({"text": texts, "count": range(len(texts)), "label": "spam"})[list(columns)]
    path = write_file(table.to_csv(index=False, sep=separator, quoting=quoting))
    assert read_table(path).to_dict() == table.to_dict()


@settings(max_examples=300)
@given(
    rows=st.lists(
        st.lists(st.sampled_from(UNQUOTED_CELLS + QUOTED_CELLS), min_size=2, max_size=4), max_size=4
    ),
    block_size=st.integers(1, 40),
)
def test_read_blocks_agrees_with_read_records(rows, block_size):
    text = "x,y,z\n" + "".join(",".join(row[:3]) + "\n" for row in rows)

    def read_cells_or_error(read_text):
        reader = records.RecordReader([], io.StringIO(text), RecordLayout(",", 3))
        try:
            return [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(read_text(reader)))]
        except ValueError as error:
            return str(error)

    expected = read_cells_or_error(lambda reader: "".join(reader.read_records()))
    with mock.patch.object(records, "BLOCK_SIZE", block_size):
        actual = read_cells_or_error(
            lambda reader: b"".join(block.content for block in reader.read_blocks()).decode()
        )
    assert actual == expected


@pytest.mark.parametrize("columns", [["label", "text"], ["text", "label"], ["text"]])
@pytest.mark.parametrize(
    "line", ["plain words", "Dear Sir, hello", "x = 1; y = 2;", "a\tb", 'say "hi"', "1,2"]
)
def test_quoted_cell_of_thousands_of_lines_is_one_row(line, columns, write_file):
    texts = ["\n".join([line] * 2500), *MESSAGES[:2]]
    table = pd.DataFrame({"label": ["spam", "ham", "ham"], "text": texts})[columns]
    assert read_table(write_file(table.to_csv(index=False))).to_dict() == table.to_dict()


def test_quoted_cell_may_contain_quotes_and_blank_lines(write_file):
    table = pd.DataFrame({"body": ['two\nlines, "quoted"\n\nend', "one", "x"] * 3, "spam": [1, 0, 0] * 3})
    assert read_table(write_file(table.to_csv(index=False))).to_dict() == table.to_dict()


def test_long_cell_is_read_without_changing_the_csv_field_size_limit(write_file):
    default_limit = 131_072
    text = "long, " * default_limit + "text"
    assert read_table(write_file(f'text,n\n"{text}",1\n'))["text"].tolist() == [text]
    assert csv.field_size_limit() == default_limit


def test_unclosed_quote_does_not_merge_later_rows(write_file):
    table = read_table(write_file('text,n\n"Oh no,0\n' + "some more words,1\n" * 40_000))
    assert table["n"].tolist() == [0] + [1] * 40_000


def test_unmatched_quotes_are_literal_characters(write_file):
    texts = ['"Oh no', "plain words", 'she said"', '"quoted" and more', "last"]
    content = "".join(f"{label}\t{text}\n" for label, text in zip("ababa", texts, strict=True))
    assert read_table(write_file(content, "table.tsv"))["1"].tolist() == texts


def test_blank_line_is_a_row_only_inside_a_single_column(write_file):
    single_column = read_all_rows(write_file("text\nsee you soon\n\nwin a prize\n\n\n"))
    assert single_column["text"].fillna("").tolist() == ["see you soon", "", "win a prize"]
    assert read_all_rows(write_file("a,b\n1,2\n\n3,4\n"))["a"].tolist() == [1, 3]


def test_commas_below_a_string_column_name_are_not_separators(write_file):
    table = read_table(write_file("message\nhi, Al\nwell, no\nyes, do\n"), string_columns=["message"])
    assert table["message"].tolist() == ["hi, Al", "well, no", "yes, do"]
