"""The contract of `Norm`, over its registry."""

from functools import reduce
from typing import get_args

import numpy as np
import pytest

from bayesguard.threat.norms import NORMS, NormName

ADDITIVE_NORMS = [name for name, norm in NORMS.items() if norm.is_additive]


@pytest.fixture(params=NORMS)
def norm(request):
    return NORMS[request.param]


@pytest.fixture
def column_costs():
    return np.random.default_rng(0).random((20, 5))


def test_registry_has_one_norm_per_name():
    assert {name: norm.name for name, norm in NORMS.items()} == {name: name for name in get_args(NormName)}


def test_aggregate_costs_matches_definition(norm):
    expected = {"edits": 7, "l1": 7, "l2": 5, "linf": 4}[norm.name]
    assert norm.aggregate_costs(np.array([[3.0, 0.0, 4.0], [0.0, 0.0, 0.0]])).tolist() == [expected, 0]


def test_aggregate_costs_reduces_given_axis(norm, column_costs):
    np.testing.assert_allclose(
        norm.aggregate_costs(column_costs.T, axis=0), norm.aggregate_costs(column_costs)
    )


def test_accumulate_costs_matches_aggregate_costs(norm, column_costs):
    total = reduce(norm.accumulate_costs, column_costs.T, np.zeros(len(column_costs)))
    np.testing.assert_allclose(total, norm.aggregate_costs(column_costs))


@pytest.mark.parametrize("norm", ADDITIVE_NORMS, indirect=True)
def test_sum_on_additive_scale_matches_aggregate_costs(norm, column_costs):
    total = norm.from_additive(norm.to_additive(column_costs).sum(axis=1))
    np.testing.assert_allclose(total, norm.aggregate_costs(column_costs))
