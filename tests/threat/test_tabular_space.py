"""Costs and enumeration in a `TabularSpace`."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import bayesguard as bg
from bayesguard.threat.norms import NORMS
from bayesguard.threat.resolve import resolve_threat, resolve_training_threat
from bayesguard.threat.tabular.moves import count_neighbours, enumerate_neighbours


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    row_count = 200
    amounts = np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count))
    return pd.DataFrame(
        {
            "amount": amounts,
            "count": rng.integers(5, size=row_count),
            "channel": rng.choice(list("abc"), row_count),
        }
    )


@pytest.mark.parametrize("norm", NORMS)
def test_compiled_cost_matches_numpy_cost(frame, norm):
    unit_cost = 0.25 if NORMS[norm].counts_edits else 0
    mutable = {
        "amount": bg.Change(cost=2, unit_cost=unit_cost, scale=3),
        "count": bg.Change(cost=0.5, unit_cost=unit_cost),
        "channel": bg.Change(cost=1.5),
    }
    space = resolve_threat(bg.Threat(budget=100, norm=norm, mutable=mutable), frame, frame)
    X = space.encode_rows(frame)
    X_adv = np.random.default_rng(1).permuted(X, axis=0)
    np.testing.assert_allclose(
        space.compute_feasible_cost(X, X_adv), space.compute_cost(X, X_adv), rtol=1e-14
    )


@pytest.mark.parametrize("norm", NORMS)
def test_enumerate_neighbours_matches_brute_force(norm):
    grid = pd.DataFrame(product(range(4), repeat=3), columns=list("abc"))
    grid = grid[grid["a"] <= grid["b"]]
    space = resolve_threat(bg.Threat(budget=2, norm=norm, relations=["a <= b"]), grid, grid)
    candidates = space.encode_rows(grid)
    row = np.array([[1.0, 2.0, 0.0]])
    costs = space.compute_feasible_cost(row.repeat(len(candidates), 0), candidates)
    expected = {
        tuple(values): cost for values, cost in zip(candidates, costs, strict=True) if 0 < cost < np.inf
    }

    neighbour_counts, max_change_count = count_neighbours(space, row)
    actual = {}
    for change_count in range(1, max_change_count + 1):
        neighbours = enumerate_neighbours(space, row, change_count)
        actual |= dict(zip(map(tuple, neighbours.X_adv), neighbours.costs, strict=True))
    assert actual == pytest.approx(expected)
    assert neighbour_counts[0] >= len(expected)


def test_reverse_directions_allows_only_inverse_change(frame):
    space = resolve_threat(bg.Threat(budget=1, mutable={"count": bg.Change(direction="up")}), frame, frame)
    low = np.array([[0.0, 1.0, 0.0]])
    high = np.array([[0.0, 3.0, 0.0]])
    assert space.reverse_directions().compute_feasible_mask(high, low).all()
    assert not space.reverse_directions().compute_feasible_mask(low, high).any()


def test_training_statistics_ignore_stated_bounds(frame):
    threat = bg.Threat(budget=1, mutable={"count": bg.Change(bounds=(1, 2), kind="real")})
    space, statistics = resolve_training_threat(threat, frame)
    assert (space.min_value[1], space.max_value[1]) == (1, 2)
    expected = {"low": 0, "high": 4, "whole": True, "gaps": False, "std": frame["count"].std(ddof=0)}
    assert {name: values[1] for name, values in statistics.items()} == pytest.approx(expected)
