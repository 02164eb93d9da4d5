"""Boundary values of the settings of the papers' estimators and their attacker."""

import pytest
from sklearn.linear_model import LogisticRegression
from soundness import X, Y

import bayesguard as bg


def test_paper_preset_uses_all_columns_of_narrow_table():
    model = bg.ABACRAClassifier.paper(LogisticRegression(), threat=bg.Threat(malicious=[1], budget=1))
    assert sorted(model.fit((X > 0) * 1, Y).summary_.column_indices) == [0, 1, 2]


def test_fractional_n_draws_raises_value_error():
    with pytest.raises(ValueError, match="n_draws"):
        bg.ACRAClassifier(n_draws=2.5).fit(X > 0, Y)


def test_fractional_origin_draws_raises_value_error():
    with pytest.raises(ValueError, match="origin_draws"):
        bg.Attacker(origin_draws=2.5)
