"""The `protect` command under a threat that is too strong, and at a fixed false-positive rate."""

import re
from pathlib import Path

import numpy as np
import pytest
from commands import make_shifted_table, read_report, split_label
from hypothesis import given
from hypothesis import strategies as st

import bayesguard as bg
from bayesguard.cli.budget_search import find_largest_budget

PROTECT_COMMAND = "protect data.csv --label label --malicious bad --out out --overwrite"
FAILURE_HEADLINE = "No model is robust"


def test_protect_reports_largest_robust_budget(run_command):
    table = make_shifted_table(300, 150, 1.5, column_count=4)
    table.to_csv("data.csv", index=False)
    output = run_command(f"{PROTECT_COMMAND} --budget 4")
    largest_budget = read_report()["protection"]["largest_budget"]
    assert output.startswith(
        f"{FAILURE_HEADLINE} at budget 4. The largest budget at which a model is robust is {largest_budget:g}."
    )
    assert "protected" not in output
    assert re.search(
        rf"<body>\s*<p[^>]*>{FAILURE_HEADLINE} at budget 4", Path("out/report.html").read_text("utf-8")
    )
    assert bg.load("out/model.bg").score(*split_label(table)) > 0.88
    assert FAILURE_HEADLINE not in run_command(f"{PROTECT_COMMAND} --budget {largest_budget}")
    assert run_command(f"{PROTECT_COMMAND} --budget {largest_budget + 1}").startswith(FAILURE_HEADLINE)


@given(st.floats(0.1, 7.9), st.sampled_from([0, 0.5, 1]))
def test_find_largest_budget_returns_robust_budget_near_limit(max_robust_budget, cost_quantum):
    budget = find_largest_budget(lambda candidate: candidate <= max_robust_budget, 8, cost_quantum)
    assert budget <= max_robust_budget
    assert budget > max_robust_budget - (cost_quantum or 0.26 * max_robust_budget)


def test_protect_compares_models_at_equal_false_positive_rate_on_discrete_rows(run_command):
    make_shifted_table(390, 50, 2, 4, seed=0).round().to_csv("data.csv", index=False)
    test_table = make_shifted_table(390, 50, 2, 4, seed=1).round()
    test_table.to_csv("test.csv", index=False)
    assert "false-positive rate of 1%" in run_command(f"{PROTECT_COMMAND} --budget 1 --test test.csv")
    original_rate, protected_rate = (
        summary["no_attack"]["false_positive_rate"] for summary in read_report()["models"].values()
    )
    X_test, y_test = split_label(test_table)
    assert protected_rate["rows"] == 340
    assert protected_rate["value"] == np.mean(
        bg.load("out/model.bg").predict(X_test[y_test == "good"]) == "bad"
    )
    assert original_rate["value"] == pytest.approx(protected_rate["value"], abs=0.006)


def test_protect_accuracy_option_overrides_default_rate(run_command):
    make_shifted_table(390, 50, 2, 4).round().to_csv("data.csv", index=False)
    assert "chosen for accuracy" in run_command(f"{PROTECT_COMMAND} --budget 1 --accuracy")
