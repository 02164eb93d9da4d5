"""`LabelledTable` and its train/test splits."""

import pandas as pd
import pytest
from commands import make_dated_table, make_shifted_table
from table_files import make_payment_table

from bayesguard.io.preparation.labelled_table import LabelledTable
from bayesguard.io.preparation.splitting import split_by_time, split_randomly
from bayesguard.io.tables import read_table


@pytest.fixture(scope="module")
def payments_with_duplicates(write_file):
    """Return 400 rows with identifiers and dates. 100 are duplicates whose labels are in upper case."""
    payments = make_payment_table()
    duplicates = payments[:100].assign(verdict=payments["verdict"][:100].str.upper())
    days = pd.date_range("2026-01-01", periods=20).repeat(20)
    table = pd.concat([payments, duplicates], ignore_index=True).assign(
        ID=range(400),
        ref=[f"r{i}" for i in range(400)],
        day=days.strftime("%d.%m.%Y"),
        when=days.strftime("%b %d, %Y"),
    )
    return LabelledTable.from_table(read_table(write_file(table.to_csv())), "Verdict")


def test_from_table_excludes_identifiers_and_dates(payments_with_duplicates):
    assert payments_with_duplicates.X.columns.tolist() == make_payment_table().columns[:-1].tolist()
    assert list(payments_with_duplicates.excluded_columns) == ["unnamed 0", "ID", "ref", "day", "when"]


def test_from_table_unifies_the_letter_case_of_labels(payments_with_duplicates):
    assert set(payments_with_duplicates.y) == {"fraud", "honest"}


def test_from_table_selects_text_beside_a_constant_column():
    messages = [f"message number {index} says hello" for index in range(200)]
    table = pd.DataFrame({"label": ["ham", "spam"] * 100, "message": messages, "remark": "none"})
    assert LabelledTable.from_table(table, "label").text_column == "message"


def test_split_randomly_keeps_duplicates_on_one_side(payments_with_duplicates):
    train, test = split_randomly(payments_with_duplicates, seed=0)
    assert len(train.y) + len(test.y) == 400
    assert len(test.y) == pytest.approx(100, abs=2)
    assert train.X.merge(test.X).empty


def test_random_split_holds_out_a_quarter_of_a_rare_class():
    data = LabelledTable.from_table(make_shifted_table(120_000, 200, 3, column_count=1), "label")
    train, test = split_randomly(data, seed=0)
    assert (test.y == "bad").sum() == pytest.approx(50, abs=1)
    assert (test.y == "bad").mean() == pytest.approx((train.y == "bad").mean(), rel=0.05)


def test_time_split_holds_out_the_latest_rows():
    data = LabelledTable.from_table(make_dated_table(), "label")
    train, test = split_by_time(data, data.y == "bad")
    assert data.time_column == "paid_on"
    assert set(train.X["batch"]) == set(range(15))
    assert set(test.X["batch"]) == set(range(15, 20))
