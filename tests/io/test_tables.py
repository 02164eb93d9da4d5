"""`read_table` and `read_chunks`: the contract of every reader, and the details of the typed formats."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from table_files import MESSAGES, make_payment_table, read_all_rows

from bayesguard.io.tables import BINARY_READERS, TEXT_READERS, read_chunks, read_table


def write_arff(table, path):
    attributes = "".join(f"@attribute '{name}' numeric\n" for name in table)
    rows = table.to_csv(index=False, header=False, na_rep="?", quotechar="'")
    path.write_text(f"% note\n@relation payments\n{attributes}@DATA\n{rows}", encoding="utf-8")


def write_npz(table, path):
    arrays = {
        name: column.to_numpy(None if column.dtype.kind in "if" else str) for name, column in table.items()
    }
    np.savez(path, **arrays)


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)
    return path


WRITERS = {
    ".csv": lambda table, path: table.to_csv(path, index=False),
    ".arff": write_arff,
    ".jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    ".parquet": lambda table, path: table.to_parquet(path),
    ".xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1),
    ".npz": write_npz,
}
# Each function returns the text or the bytes of a file.
CSV_DIALECTS = {
    "semicolons": lambda table: table.to_csv(index=False, sep=";", decimal=","),
    "quoted_decimal_commas": lambda table: table.to_csv(index=False, decimal=","),
    "tabs": lambda table: table.to_csv(index=False, sep="\t", na_rep="?"),
    "pipes": lambda table: table.to_csv(index=False, sep="|", na_rep="N/A"),
    "all_quoted": lambda table: table.to_csv(index=False, quoting=1, lineterminator="\r\n"),
    "carriage_returns": lambda table: table.to_csv(index=False).replace("\n", "\r"),
    "title": lambda table: "Payments, May\n\n" + table.to_csv(index=False),
    "padded_title": lambda table: "Payments,,,,,,,\n,,,,,,,\n" + table.to_csv(index=False),
    "empty_rows": lambda table: table.to_csv(index=False).replace("fraud\n", "fraud\n\n,,,,,,,\n"),
    "spaces": lambda table: table.to_csv(index=False, sep=";").replace(";", " ; "),
    "byte_order_mark": lambda table: table.to_csv(index=False).encode("utf-8-sig"),
    "utf16": lambda table: table.to_csv(index=False).encode("utf-16"),
    "cp1252": lambda table: table.to_csv(index=False).encode("cp1252"),
}


@pytest.fixture(scope="module")
def payments():
    return make_payment_table()


def assert_file_equals(path, payments):
    expected = payments.astype({"channel": object, "verdict": object})
    pd.testing.assert_frame_equal(read_table(path), expected, check_exact=True)
    pd.testing.assert_frame_equal(pd.concat(read_chunks(path, 800)), expected, check_exact=True)


def test_every_registered_reader_has_a_writer_in_this_module():
    readers = BINARY_READERS | TEXT_READERS
    assert {readers[suffix] for suffix in WRITERS if suffix in readers} == set(readers.values())


@pytest.mark.parametrize("suffix", WRITERS)
def test_format_round_trips(suffix, payments, tmp_path):
    path = tmp_path / f"table{suffix}"
    WRITERS[suffix](payments, path)
    assert_file_equals(path, payments)


@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_csv_dialect_round_trips(dialect, payments, write_file):
    name = {"tabs": "table.tsv", "pipes": "table.txt"}.get(dialect, "table.csv")
    assert_file_equals(write_file(CSV_DIALECTS[dialect](payments), name), payments)


@pytest.mark.parametrize("empty_index", [0, 2, 299])
@pytest.mark.parametrize("columns", [["text"], ["text", "amount"], ["amount"]])
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_empty_row_keeps_its_index(suffix, columns, empty_index, tmp_path):
    table = pd.DataFrame({"text": MESSAGES * 75, "amount": np.arange(300) + 0.5})[columns]
    table.loc[empty_index] = np.nan
    path = tmp_path / f"table{suffix}"
    WRITERS[suffix](table, path)
    actual = read_all_rows(path)
    assert len(actual) == 300
    assert np.flatnonzero(actual.isna().all(axis=1)).tolist() == [empty_index]


@pytest.mark.parametrize("fraction", [0, 0.05, 0.5, 0.95])
@pytest.mark.parametrize("suffix", [".xlsx", ".ods", ".xls", ".npz", ".parquet", ".jsonl"])
def test_truncated_file_raises_error_with_file_name(suffix, fraction, tmp_path, write_file):
    written_suffix = suffix if suffix in WRITERS else ".xlsx"
    path = tmp_path / f"complete{written_suffix}"
    WRITERS[written_suffix](pd.DataFrame({"amount": np.arange(7) / 4, "count": range(7)}), path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=rf"truncated\{suffix}"):
        read_table(write_file(content[: int(len(content) * fraction)], f"truncated{suffix}"))


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: "", "no rows"),
        (lambda text: text + "1,2\n", "Line 302 has 2 cells"),
        (
            lambda text: text + "1,noon,web,1,0,5,1,fraud\n",
            "Column 'hour' is numeric, but data row 301 has 'noon'",
        ),
        (lambda text: text.replace("hour", "amount"), "two columns named 'amount'"),
    ],
)
def test_invalid_table_raises_value_error(corrupt_text, message, payments, write_file):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(corrupt_text(payments.to_csv(index=False))))


def test_equal_duplicate_columns_are_merged(write_file):
    assert read_table(write_file("a,b,a\n1,2,1\n3,4,3\n")).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_workbook_cells_keep_their_type(tmp_path):
    rows = [["amount", "code", "note"], [1.234, 1, "a\nb"], ["1,5", 2.0, "c"], [None] * 3, [1.991, "x", "d"]]
    path = write_workbook(tmp_path / "table.xlsx", rows)
    expected = {"amount": [1.234, 1.5, 1.991], "code": ["1", "2", "x"], "note": ["a\nb", "c", "d"]}
    assert read_table(path).to_dict("list") == expected
    assert len(read_all_rows(path)) == 4


def test_workbook_with_one_column_is_read(tmp_path):
    path = write_workbook(tmp_path / "table.xlsx", [["message"], *([message] for message in MESSAGES)])
    assert read_table(path).to_dict("list") == {"message": MESSAGES}


@pytest.mark.parametrize("index", [pd.Index([0.5, 2.5, 1.0], name="x"), pd.RangeIndex(4, 10, 2, name="x")])
def test_parquet_index_is_a_column_only_if_named(index, tmp_path):
    path = tmp_path / "table.parquet"
    table = pd.DataFrame({"flag": pd.array([True, None, False]), "tags": [["a"], [], None]}, index)
    table.to_parquet(path)
    actual = pd.concat(read_chunks(path, 4))
    assert actual["x"].tolist() == index.tolist()
    np.testing.assert_array_equal(actual["flag"], [1, np.nan, 0])
    table.set_axis([7, 3, 5]).to_parquet(path)
    assert list(read_table(path)) == ["flag", "tags"]


def test_npz_matrix_gives_numbered_columns(tmp_path):
    np.savez(tmp_path / "table.npz", X=np.array([[1, 2], [3, 4]]), y=np.array([0, 1]))
    assert read_table(tmp_path / "table.npz").to_dict("list") == {"X0": [1, 3], "X1": [2, 4], "y": [0, 1]}


def test_json_key_may_be_absent_from_a_chunk(write_file):
    records = [{"a": 1, "code": 2**60 + 1}, {"a": 2, "code": None}, {"a": 3}]
    path = write_file("\n".join(map(json.dumps, records)), "table.jsonl")
    table = read_all_rows(path, string_columns=["code"])
    assert table["code"].fillna("").tolist() == [str(2**60 + 1), "", ""]


def test_arff_yields_chunks_before_reaching_an_invalid_line(write_file):
    header = "@attribute note string\n@attribute n numeric\n@data\n"
    rows = "'it\\'s, ok',1\n\"a, b\",2\n" * 500
    chunks = read_chunks(write_file(header + rows + "truncated", "table.arff"), 100)
    assert next(chunks)["note"].tolist()[:2] == ["it's, ok", "a, b"]
    with pytest.raises(ValueError, match=r"table\.arff: Line 1004 has 1 cells"):
        list(chunks)


@pytest.mark.parametrize(
    ("file_name", "shape", "numeric_column_count", "column", "value_counts"),
    [
        ("sms_spam/SMSSpamCollection", (5574, 2), 0, "0", {"ham": 4827, "spam": 747}),
        ("sms_spam/spam.csv", (5572, 5), 0, "v1", {"ham": 4825, "spam": 747}),
        ("sentiment_sentences/imdb_labelled.txt", (1000, 2), 1, "1", {0: 500, 1: 500}),
        ("nsl_kdd/KDDTest+.txt", (22544, 43), 39, "1", {"tcp": 18880, "udp": 2621, "icmp": 1043}),
        ("untidy/bank-additional.csv", (4119, 21), 10, "y", {"no": 3668, "yes": 451}),
        (
            "untidy/default of credit card clients.xlsx",
            (30000, 25),
            25,
            "default payment next month",
            {0: 23364, 1: 6636},
        ),
    ],
)
def test_real_file_has_expected_types_and_values(
    data, file_name, shape, numeric_column_count, column, value_counts
):
    table = read_table(data / file_name)
    assert table.shape == shape
    assert table.select_dtypes("number").shape[1] == numeric_column_count
    assert table[column].value_counts().to_dict() == value_counts
