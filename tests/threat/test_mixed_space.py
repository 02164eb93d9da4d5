"""`MixedSpace`, and the detection of text columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg
from bayesguard.models.categories import get_text_columns
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.tabular.space import TabularSpace

TEXT = bg.Change(kind="text")
COLUMNS = {
    "subject": ["win cash", None, "", "see you"],
    "links": [3, 0, 1, 2],
    "body": ["free prize now", "lunch today", "call me", None],
    "channel": ["sms", "mail", "sms", "mail"],
}
THREAT = bg.Threat(budget=3, mutable={0: TEXT, 1: bg.Change(), 2: TEXT, 3: bg.Change(cost=0.5)})
CONTAINERS = {
    "pandas": lambda columns: pd.DataFrame(columns, index=[7, 7, 3, 1]),
    "pandas_object": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas_nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas_category": lambda columns: pd.DataFrame(columns).astype({"subject": "category"}),
    "polars": pl.DataFrame,
    "polars_category": lambda columns: pl.DataFrame(columns).cast({"subject": pl.Categorical}),
    "array": lambda columns: np.array(list(columns.values()), dtype=object).T,
}


def list_cells(X):
    rows = X.rows() if isinstance(X, pl.DataFrame) else np.asarray(X, dtype=object).tolist()
    return [[None if pd.isna(cell) else cell for cell in row] for row in rows]


@pytest.fixture(params=CONTAINERS)
def table(request):
    return CONTAINERS[request.param](COLUMNS)


@pytest.fixture
def long_frame():
    return pd.DataFrame({"body": [f"message number {index}" for index in range(120)], "links": range(120)})


def test_decode_rows_restores_cells_and_container(table):
    space = resolve_threat(THREAT, table, table)
    decoded = space.decode_rows(space.encode_rows(table))
    assert type(decoded) is type(table)
    assert list_cells(decoded) == list_cells(table)


def test_apply_edits_writes_only_edited_cells(table):
    space = resolve_threat(THREAT, table, table)
    X = space.encode_rows(table)
    X_adv = X.copy()
    X_adv[1, :2] = ["hello", 2.0]
    X_adv[0, 2] = "prize now"
    expected = list_cells(table)
    expected[1][:2] = ["hello", 2]
    expected[0][2] = "prize now"

    edited = space.apply_edits(table, [space.extract_edits(np.arange(4), X, X_adv)])

    assert list_cells(edited) == expected
    assert list_cells(table) == list_cells(pd.DataFrame(COLUMNS))
    assert space.compute_feasible_cost(X, X_adv).tolist() == [1, 2, 0, 0]
    if isinstance(table, pd.DataFrame):
        assert edited.index.equals(table.index)
        assert list(map(str, edited.dtypes)) == list(map(str, table.dtypes))


@pytest.mark.parametrize("X", [pd.DataFrame({"body": [np.nan]}), pl.DataFrame({"body": [None]})])
def test_text_column_of_missing_values_is_editable(X):
    space = resolve_threat(bg.Threat(budget=1, mutable={"body": TEXT}), X)
    encoded = space.encode_rows(X)
    edits = space.extract_edits(np.arange(1), encoded, np.array([["hello"]], dtype=object))
    assert list_cells(space.apply_edits(X, [edits])) == [["hello"]]


@settings(max_examples=30, deadline=None)
@given(st.lists(st.one_of(st.none(), st.text("a\0 \ud800", max_size=3)), min_size=1, max_size=6))
def test_decode_rows_preserves_any_text(texts):
    X = pd.DataFrame({"body": texts}, dtype=object)
    space = resolve_threat(bg.Threat(budget=1, mutable={"body": TEXT}), X)
    assert space.decode_rows(space.encode_rows(X))["body"].tolist() == texts


@pytest.mark.parametrize(
    ("cells", "expected_cost"),
    [({0: "win", 2: "free now", 3: 0.0}, 2.5), ({0: "", 2: "free", 1: 0.0}, np.inf), ({0: None}, np.inf)],
)
def test_costs_add_under_one_budget(cells, expected_cost):
    frame = pd.DataFrame(COLUMNS)
    space = resolve_threat(THREAT, frame, frame)
    X = space.encode_rows(frame)[:1]
    X_adv = X.copy()
    X_adv[0, list(cells)] = list(cells.values())
    assert space.compute_feasible_cost(X, X_adv).tolist() == [expected_cost]
    assert space.cost_quantum == 0.5


def test_frozen_text_column_cannot_change(long_frame):
    frame = long_frame.assign(subject=long_frame["body"])
    space = resolve_threat(bg.Threat(budget=5, frozen=["subject"]), frame, frame)
    X = space.encode_rows(frame)[:1]
    X_adv = space.combine_rows(X, texts={2: X[:, 2] + "!"})
    assert space.text_indices == (0, 2)
    assert list(space.text_spaces) == [0]
    assert not space.compute_feasible_mask(X, X_adv)[0]


def test_relations_and_one_hot_groups_apply_to_other_columns():
    frame = pd.DataFrame({"body": ["a b", "c"], "low": [1, 2], "high": [2, 5], "x": [1, 0], "y": [0, 1]})
    threat = bg.Threat(
        budget=2,
        mutable={"body": TEXT, "low": bg.Change(bounds=(0, 9)), "group": bg.Change()},
        one_hot={"group": ["x", "y"]},
        relations=["low <= high"],
    )
    space = resolve_threat(threat, frame, frame)
    edited = frame.assign(low=[3, 2], x=1, y=0, body=["a b", "c d"])
    assert space.compute_feasible_cost(space.encode_rows(frame), space.encode_rows(edited)).tolist() == [
        np.inf,
        2,
    ]


@pytest.mark.parametrize(
    ("settings", "expected_type"),
    [
        ({}, MixedSpace),
        ({"frozen": ["body"]}, TabularSpace),
        ({"mutable": ["links"], "norm": "l1"}, TabularSpace),
        ({"mutable": {"body": bg.Change(values=["a", "b"])}}, TabularSpace),
        ({"frozen": ["body"], "text_edits": "all"}, MixedSpace),
    ],
)
def test_space_type_follows_threat(long_frame, settings, expected_type):
    assert type(resolve_threat(bg.Threat(budget=1, **settings), long_frame, long_frame)) is expected_type


def test_text_columns_do_not_depend_on_attacked_rows(long_frame):
    threat = bg.Threat(budget=1)
    assert type(resolve_threat(threat, long_frame[:1], long_frame)) is MixedSpace
    assert type(resolve_threat(threat, long_frame, long_frame[:3])) is TabularSpace


@pytest.mark.parametrize("texts", [["win cash", "see you", "call me"], ["中奖免费", "会议午饭", "火车作业"]])
def test_short_reference_shows_text_only_with_text_edits(texts):
    frame = pd.DataFrame({"body": texts, "city": "New York"})
    assert type(resolve_threat(bg.Threat(budget=1), frame, frame)) is TabularSpace
    assert resolve_threat(bg.Threat(budget=1, text_edits="all"), frame, frame).text_indices == (0,)


def test_get_text_columns_finds_vectorised_columns(long_frame):
    labels = long_frame["links"] % 2
    model = make_pipeline(make_column_transformer((CountVectorizer(), "body")), LogisticRegression())
    assert get_text_columns(model.fit(long_frame, labels)) == ["body"]
    assert get_text_columns(VotingClassifier([("member", model)]).fit(long_frame, labels)) == ["body"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mutable": {"body": TEXT}, "norm": "l2"}, "need norm='edits'"),
        ({"norm": "l1"}, "'body' holds free text"),
        ({"mutable": {"body": bg.Change(cost=2)}}, "'body' holds text, so it takes a direction only"),
        ({"relations": ["body <= links"]}, "'body', which is not numeric"),
        (
            {"mutable": {"body": bg.Change(kind="categorical", values=["a"])}, "text_edits": "all"},
            "no column",
        ),
    ],
)
def test_invalid_threat_is_rejected(long_frame, settings, message):
    with pytest.raises(ValueError, match=message):
        resolve_threat(bg.Threat(budget=1, **settings), long_frame, long_frame)


@pytest.mark.parametrize(
    ("cell", "message"), [(5, "must be a string"), ("a" * 1_000_001, "limit")], ids=["number", "long"]
)
def test_invalid_text_cell_names_row_and_column(cell, message):
    X = pd.DataFrame({"body": ["a", cell]})
    with pytest.raises(ValueError, match=f"Row 1 of text column 'body'.*{message}"):
        resolve_threat(bg.Threat(budget=1, mutable={"body": TEXT}), X).encode_rows(X)


@pytest.mark.parametrize("defence_type", [bg.ABACRAClassifier, bg.ACRAClassifier])
def test_bayesian_defences_reject_text_columns(long_frame, defence_type):
    with pytest.raises(ValueError, match=r"\['body'\] hold text"):
        defence_type(threat=bg.Threat(budget=1)).fit(long_frame, long_frame["links"] % 2)
