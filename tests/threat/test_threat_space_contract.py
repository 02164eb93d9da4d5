"""The contract of `ThreatSpace`, over its subclasses."""

import copy
import pickle
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import bayesguard as bg
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.text.space import TextSpace


class Example(NamedTuple):
    """Four rows with the edits: none, one allowed, two allowed (over the budget), one forbidden."""

    threat: bg.Threat
    X: object
    X_adv: object
    allowed_change: str


EXAMPLES = {
    MixedSpace: Example(
        bg.Threat(budget=1, mutable={"body": bg.Change(kind="text"), "links": bg.Change()}, frozen=["age"]),
        pd.DataFrame({"body": ["win", "free cash", "now", None], "links": [1, 2, 3, 4], "age": [2, 3, 4, 5]}),
        pd.DataFrame({"body": ["win", "cash", "now hi", None], "links": [1, 2, 1, 4], "age": [2, 3, 4, 2]}),
        "body: remove free",
    ),
    TabularSpace: Example(
        bg.Threat(budget=1, frozen=["age"]),
        pd.DataFrame({"amount": [1.0, 2.0, 3.0, 4.0], "channel": list("abab"), "age": [20, 30, 40, 50]}),
        pd.DataFrame({"amount": [1.0, 2.0, 1.5, 4.0], "channel": list("aabb"), "age": [20, 30, 40, 20]}),
        "channel",
    ),
    TextSpace: Example(
        bg.Threat(budget=1, frozen=["prize"]),
        ["win cash", "free cash", "win now", "a prize"],
        ["win cash", "cash", "now hello", "a"],
        "remove free",
    ),
}


@pytest.fixture(params=ThreatSpace.__subclasses__())
def space_type(request):
    return request.param


@pytest.fixture
def example(space_type):
    return copy.deepcopy(EXAMPLES[space_type])


@pytest.fixture
def space(example):
    return resolve_threat(example.threat, example.X, example.X)


@pytest.fixture
def encoded_pair(space, example):
    return space.encode_rows(example.X), space.encode_rows(example.X_adv)


def assert_rows_equal(actual, expected):
    assert type(actual) is type(expected)
    pd.testing.assert_frame_equal(pd.DataFrame(actual), pd.DataFrame(expected))


def test_resolve_threat_selects_space_by_data(space, space_type):
    assert type(space) is space_type


def test_decode_rows_inverts_encode_rows(space, example):
    assert_rows_equal(space.decode_rows(space.encode_rows(example.X)), example.X)


def test_encoded_row_has_column_count_elements(space, example):
    assert space.encode_rows(example.X).size == len(example.X) * space.column_count


def test_align_rows_rejects_other_layout(space):
    with pytest.raises(ValueError, match=r"columns|texts"):
        space.align_rows(np.zeros((4, 7)))


def test_feasible_cost_is_infinite_for_forbidden_or_unaffordable_edit(space, encoded_pair):
    assert space.compute_feasible_cost(*encoded_pair).tolist() == [0, 1, np.inf, np.inf]
    assert space.compute_feasible_mask(*encoded_pair).tolist() == [True, True, False, False]


def test_compute_cost_ignores_budget(space, encoded_pair):
    assert space.compute_cost(*encoded_pair)[:3].tolist() == [0, 1, 2]


def test_costs_are_multiples_of_cost_quantum(space, encoded_pair):
    assert not (space.compute_cost(*encoded_pair) % space.cost_quantum).any()


def test_cost_limit_is_budget_up_to_rounding(space):
    assert space.budget <= space.cost_limit <= space.budget * (1 + 1e-6)


def test_apply_edits_reproduces_edited_rows(space, space_type, example, encoded_pair):
    X, X_adv = encoded_pair
    edits = [
        space.extract_edits(indices, X[indices], X_adv[indices]) for indices in np.array([[3, 0], [1, 2]])
    ]
    assert_rows_equal(space.apply_edits(example.X, edits), example.X_adv)
    assert_rows_equal(example.X, EXAMPLES[space_type].X)


def test_apply_edits_without_edits_returns_copy(space, example):
    result = space.apply_edits(example.X, [])
    assert result is not example.X
    assert_rows_equal(result, example.X)


def test_list_changes_names_edited_column_or_word(space, example, encoded_pair):
    X, X_adv = encoded_pair
    assert space.list_changes(X[0], X_adv[0]) == []
    assert space.list_changes(X[1], X_adv[1]) == [example.allowed_change]


def test_describe_columns_omits_frozen_columns(space, example):
    names = {description["column"] for description in space.describe_columns()}
    assert names
    assert names.isdisjoint(example.threat.frozen)


@pytest.mark.parametrize(("budget", "expected"), [(1, True), (0.5, False)])
def test_has_feasible_edit_depends_on_budget(example, budget, expected):
    space = resolve_threat(replace(example.threat, budget=budget), example.X, example.X)
    assert space.has_feasible_edit(space.encode_rows(example.X)) is expected


def test_ordinary_rows_are_valid_and_lossless(space, example):
    space.validate_clean_rows(example.X)
    causes = space.find_lossy_rows(example.X, space.encode_rows(example.X), keeps_stored_zeros=True)
    assert not any(len(row_indices) for row_indices in causes.values())


def test_pickle_omits_cached_properties(space, encoded_pair):
    expected = space.compute_feasible_cost(*encoded_pair)
    restored = pickle.loads(pickle.dumps(space))
    assert set(vars(restored)) == {field.name for field in fields(space)}
    np.testing.assert_array_equal(restored.compute_feasible_cost(*encoded_pair), expected)
