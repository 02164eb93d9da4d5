"""Detection of the header of a table, and of its repetitions."""

import pandas as pd
import pytest
from table_files import MESSAGES, make_payment_table, read_all_rows

from bayesguard.io.tables import read_table


def test_columns_without_header_are_named_by_position(write_file):
    table = read_table(write_file(make_payment_table().to_csv(index=False, header=False)))
    assert table.columns.tolist() == list("01234567")
    assert len(table) == 300


@pytest.mark.parametrize("header", ["text,spam", "Nachricht,spam", "email text,ham"])
def test_header_may_contain_a_label_value(header, write_file):
    rows = "".join(
        f"{message},{label}\n" for message, label in zip(MESSAGES, ["spam", "ham"] * 2, strict=True)
    )
    assert list(read_table(write_file(f"{header}\n{rows}"))) == header.split(",")
    assert read_table(write_file(rows)).shape == (4, 2)


@pytest.mark.parametrize("header", ["", "message\n", "Text\n"])
def test_single_text_column_keeps_every_message(header, write_file):
    table = read_all_rows(write_file(header + "\n".join(MESSAGES)), string_columns=["v2"])
    assert table.iloc[:, 0].tolist() == MESSAGES


@pytest.mark.parametrize("first_line", ["Thanks", "Message (raw)", "0"])
def test_ambiguous_first_line_is_rejected_unless_expected(first_line, write_file):
    path = write_file("\n".join([first_line, *MESSAGES]))
    with pytest.raises(ValueError, match="may be a header or a row"):
        read_all_rows(path)
    assert read_all_rows(path, string_columns=[first_line.lower()])[first_line].tolist() == MESSAGES


def test_short_header_is_rejected_unless_the_extra_cells_are_empty(write_file):
    with pytest.raises(ValueError, match="header has fewer cells"):
        read_table(write_file("a,b\n1,0.5,7\n2,0.7,8\n"))
    assert read_table(write_file("a,b\n0.5,7,\n0.7,8,\n"))["b"].tolist() == [7, 8]


def test_positional_header_is_distinguished_from_a_similar_data_row(write_file):
    assert len(read_table(write_file("0,1,0\n1,0,1\n0,1,1\n"))) == 3
    assert len(read_table(write_file("0,1,2\n0.5,0.1,1\n0.7,0.2,0\n"))) == 2


@pytest.mark.parametrize("row_count", [2, 400])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("columns", [["amount", "label"], ["text", "label"]])
def test_repeated_header_is_skipped(columns, encoding, row_count, write_file):
    table = pd.DataFrame({"amount": range(400), "text": MESSAGES * 100, "label": ["ham", "spam"] * 200})
    table = table[columns].head(row_count)
    actual = read_table(write_file(table.to_csv(index=False).encode(encoding) * 3))
    assert actual.to_dict("list") == pd.concat([table] * 3).to_dict("list")


def test_repeated_header_in_another_order_is_rejected(write_file):
    with pytest.raises(ValueError, match="header is repeated"):
        read_table(write_file("a,b\n" + "1,2\n" * 9 + "b,a\n" + "2,1\n" * 9))
