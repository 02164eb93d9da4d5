"""`audit` as a release gate: the ranges and the threat that it uses, its confidence bounds and its exit codes."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from commands import make_shifted_table, read_report, split_label
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesguard as bg
from bayesguard.cli.limits import describe_violation
from bayesguard.cli.saved_threat import SavedDefence
from bayesguard.threat.resolve import resolve_threat

pytestmark = pytest.mark.filterwarnings("ignore:The model is not protected")

AUDIT_COMMAND = "audit test.csv --label label --model model.bg"
COLUMN_ATTRIBUTES = (
    "min_value",
    "max_value",
    "is_integer",
    "is_nullable",
    "unit_cost",
    "max_increase",
    "max_decrease",
)
THREAT_SETTINGS = [
    {},
    {"norm": "l2", "scale": "std"},
    {"norm": "linf", "scale": "range"},
    {"direction": "up"},
    {"kind": "real"},
]


def make_mixed_table(row_count, seed):
    """Return a labelled table with real, partly missing, integer, binary and categorical columns."""
    table = make_shifted_table(row_count, row_count // 2, 3, column_count=3, seed=seed)
    rng = np.random.default_rng(seed)
    return table.assign(
        x1=table["x1"].mask(rng.random(row_count) < 0.1),
        count=rng.integers(2, 9, row_count),
        flag=rng.integers(2, size=row_count),
        channel=rng.choice(["Web", "Shop", "Phone"], row_count),
    )


@pytest.fixture(scope="module")
def mixed_training_data():
    return split_label(make_mixed_table(200, 0))


@pytest.fixture(scope="module")
def mixed_defence(mixed_training_data):
    threat = bg.Threat(
        malicious=["bad"], budget=1, mutable={"x0": bg.Change(bounds=(2, 3)), "flag": bg.Change()}
    )
    return bg.ProtectedClassifier(threat=threat).fit(*mixed_training_data)


@pytest.fixture(scope="module")
def separable_model():
    return LogisticRegression().fit(*split_label(make_shifted_table(200, 100, 9)))


def save_inputs(model, table):
    """Write the files that `AUDIT_COMMAND` reads."""
    bg.save(model, "model.bg")
    table.to_csv("test.csv", index=False)


def read_resolved_columns():
    """Return the mutable columns of out/report.json by name."""
    return {column["column"]: column for column in read_report()["threat"]["resolved"]}


@pytest.mark.parametrize("has_integer_values", [False, True])
def test_numbers_are_real_and_unbounded_without_reference(run_command, separable_model, has_integer_values):
    table = make_shifted_table(200, 100, 9, seed=1)
    save_inputs(separable_model, table.round().convert_dtypes() if has_integer_values else table)
    command = f"{AUDIT_COMMAND} --malicious bad --budget 1 --min-recall 0.9"
    run_command(f"{command} --reference test.csv")
    assert "unbounded" in run_command(f"{command} --out out", exit_code=1)
    assert read_resolved_columns()["x0"]["bounds"] == [None, None]
    assert read_resolved_columns()["x0"]["kind"] == "real"


@pytest.mark.parametrize("wrap_model", [lambda model: model, make_pipeline, bg.Deployed])
def test_audit_defaults_to_saved_threat_and_labels(run_command, mixed_defence, wrap_model):
    save_inputs(wrap_model(mixed_defence), make_mixed_table(40, 1))
    assert "Threat saved in the model: budget 1 " in run_command(f"{AUDIT_COMMAND} --out out")
    assert read_resolved_columns()["x0"]["bounds"] == [2, 3]
    assert "budget 2 (edits, from --budget)" in run_command(
        f"{AUDIT_COMMAND} --budget 2 --out out --overwrite"
    )
    assert list(read_resolved_columns()) == ["x0", "flag"]
    assert read_report()["threat"]["stated"]["malicious"] == ["bad"]


@settings(max_examples=40)
@given(
    threat_settings=st.sampled_from(THREAT_SETTINGS),
    frozen=st.lists(st.sampled_from(["x0", "x1", "count", "channel"]), unique=True, max_size=3),
    bounds=st.sampled_from([None, (None, 50), (-9, None)]),
    row_count=st.integers(1, 30),
)
def test_fill_threat_reproduces_ranges_of_training_rows(
    mixed_defence, mixed_training_data, threat_settings, frozen, bounds, row_count
):
    threat = bg.Threat(malicious=["bad"], budget=1, frozen=frozen, bounds=bounds, **threat_settings)
    X_train, _ = mixed_training_data
    X_test, _ = split_label(make_mixed_table(row_count, 2))
    actual = resolve_threat(SavedDefence.find_in_model(mixed_defence).fill_threat(threat, X_test), X_test)
    expected = resolve_threat(threat, X_test, X_train)
    actual_categories = [column.get("values") for column in actual.describe_columns()]
    assert actual_categories == [column.get("values") for column in expected.describe_columns()]
    for name in COLUMN_ATTRIBUTES:
        assert getattr(actual, name)[actual.is_mutable] == pytest.approx(
            getattr(expected, name)[expected.is_mutable]
        )


def test_fill_threat_without_training_statistics_ignores_stated_bounds(
    mixed_defence, mixed_training_data, monkeypatch
):
    monkeypatch.delattr(mixed_defence, "training_statistics_")  # as in files of earlier versions
    X, _ = mixed_training_data
    changes = SavedDefence.find_in_model(mixed_defence).fill_threat(bg.Threat(budget=1), X).changes
    assert changes["x0"].bounds[0] < -1e15
    assert changes["x2"].bounds == (X["x2"].min(), X["x2"].max())


@pytest.fixture(scope="module")
def unscaled_table():
    table = make_shifted_table(120, 60, 4)
    return table.assign(x0=table["x0"] * 100 + 1000)


@pytest.fixture(scope="module")
def scaled_defence(unscaled_table):
    defence = bg.ProtectedClassifier(threat=bg.Threat(malicious=["bad"], budget=1))
    return make_pipeline(StandardScaler(), defence).fit(*split_label(unscaled_table))


def test_saved_ranges_after_scaler_are_converted_to_file_units(run_command, scaled_defence, unscaled_table):
    save_inputs(scaled_defence, unscaled_table[:20])
    run_command(f"{AUDIT_COMMAND} --out out")
    expected_bounds = [unscaled_table["x0"].min(), unscaled_table["x0"].max()]
    assert read_resolved_columns()["x0"]["bounds"] == pytest.approx(expected_bounds)


def test_saved_l2_threat_after_scaler_requires_threat_option(
    run_command, scaled_defence, unscaled_table, monkeypatch
):
    space = scaled_defence[-1].space_
    monkeypatch.setattr(space, "threat", replace(space.threat, norm="l2"))
    save_inputs(scaled_defence, unscaled_table[:20])
    assert "--threat" in run_command(AUDIT_COMMAND, exit_code=2)


@pytest.mark.parametrize("command", [AUDIT_COMMAND, "protect test.csv --label label"])
def test_threat_values_match_categories_case_insensitively(run_command, mixed_defence, command):
    save_inputs(mixed_defence, make_mixed_table(120, 1))
    Path("threat.toml").write_text(
        'malicious = ["bad"]\nbudget = 1\n[mutable]\nchannel = { values = ["web", "SHOP"] }'
    )
    run_command(f"{command} --threat threat.toml --out out")
    assert read_resolved_columns()["channel"]["values"] == ["Web", "Shop"]


@pytest.mark.parametrize(
    ("limit_option", "required_rows"),
    [
        ("--min-recall 0.9", "35 malicious rows"),
        ("--min-accuracy 0.9", "35 rows"),
        ("--max-false-positive-rate 0.1", "35 benign rows"),
    ],
)
def test_perfect_score_on_few_rows_fails_with_required_row_count(
    run_command, separable_model, limit_option, required_rows
):
    command = f"{AUDIT_COMMAND} --malicious bad --budget 0 {limit_option}"
    save_inputs(separable_model, make_shifted_table(8, 4, 9))
    assert f"more rows are needed: about {required_rows}" in run_command(command, exit_code=1)
    save_inputs(separable_model, make_shifted_table(70, 35, 9))
    run_command(command)


@given(
    row_count=st.integers(1, 500),
    fraction=st.floats(0, 1),
    limit=st.floats(0.01, 0.99),
    is_maximum=st.booleans(),
)
def test_describe_violation_compares_limit_with_wilson_bound(row_count, fraction, limit, is_maximum):
    positive_count = int(fraction * row_count)
    interval = binomtest(positive_count, row_count).proportion_ci(method="wilson")
    is_violated = interval.high > limit if is_maximum else interval.low < limit
    message = describe_violation(
        "rate", positive_count / row_count, row_count, limit, "rows", is_maximum=is_maximum
    )
    assert bool(message) == is_violated


def test_false_positive_limit_without_benign_rows_exits_with_2(run_command, separable_model):
    save_inputs(separable_model, make_shifted_table(20, 20, 9))
    command = f"{AUDIT_COMMAND} --malicious bad --max-false-positive-rate 0.5"
    assert "needs benign rows" in run_command(command, exit_code=2)


def test_truncated_table_exits_with_2(run_command, separable_model):
    bg.save(separable_model, "model.bg")
    Path("test.parquet").write_bytes(b"PAR1 truncated")
    command = (
        "audit test.parquet --label label --model model.bg --malicious bad --max-false-positive-rate 0.5"
    )
    run_command(command, exit_code=2)


def test_internal_error_exits_with_3(run_command, separable_model, monkeypatch):
    def raise_key_error(*args, **kwargs):
        raise KeyError("section")

    save_inputs(separable_model, make_shifted_table(20, 20, 9))
    monkeypatch.setattr("bayesguard.cli.audit.evaluate", raise_key_error)
    message = run_command(f"{AUDIT_COMMAND} --malicious bad --max-false-positive-rate 0.5", exit_code=3)
    assert message.lstrip().startswith("Internal error: KeyError: 'section'")


def test_violated_limit_exits_with_1_despite_broken_pipe(run_command, separable_model, monkeypatch):
    def raise_broken_pipe(text):
        raise BrokenPipeError

    save_inputs(separable_model, make_shifted_table(20, 10, 9))
    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", raise_broken_pipe)
        run_command(f"{AUDIT_COMMAND} --malicious bad --min-recall 0.9", exit_code=1)


def test_encoding_option_applies_to_every_command(run_command):
    table = make_shifted_table(80, 40, 5).assign(plan=["żółw", "łoś"] * 40)
    table.to_csv("test.csv", index=False, encoding="iso8859_2")
    assert "żółw" in run_command("init test.csv --label label --encoding iso8859_2")
    run_command("protect test.csv --label label --malicious bad --budget 1 --out out --encoding iso8859_2")
    assert read_resolved_columns()["plan"]["values"] == ["łoś", "żółw"]
    for command in ("predict out/model.bg test.csv", "audit test.csv --label label --model out/model.bg"):
        run_command(f"{command} --encoding iso8859_2")
        run_command(f"{command} --encoding utf-8", exit_code=2)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--budget 0.5", "allows no edit"),
        ("--threat frozen.toml", "allows no edit"),
        ("--reference narrow.csv", "too narrow"),
        ("--reference malicious.csv", "only malicious rows"),
    ],
)
def test_audit_rejects_inputs_that_disable_the_attack(
    run_command, separable_model, options, expected_message
):
    table = make_shifted_table(200, 100, 9, seed=1)
    save_inputs(separable_model, table)
    table.groupby("label").head(1).to_csv("narrow.csv", index=False)
    table[table["label"] == "bad"].to_csv("malicious.csv", index=False)
    Path("frozen.toml").write_text("budget = 2\n[mutable]\n")
    assert expected_message in run_command(
        f"{AUDIT_COMMAND} --malicious bad --min-recall 0.8 {options}", exit_code=2
    )


def test_audit_accepts_explicit_zero_budget(run_command, separable_model):
    save_inputs(separable_model, make_shifted_table(200, 100, 9, seed=1))
    assert "100% (proved)" in run_command(f"{AUDIT_COMMAND} --malicious bad --min-recall 0.8 --budget 0")


def test_model_without_column_names_requires_matching_column_count(run_command):
    table = make_shifted_table(100, 50, 9)
    X, y = split_label(table)
    save_inputs(LogisticRegression().fit(X.to_numpy(), y), table.assign(country="DE"))
    command = f"{AUDIT_COMMAND} --malicious bad"
    assert "reads 6 columns by position, but the table has 7" in run_command(command, exit_code=2)
    assert "in the order of DATA" in run_command(f"{command} --ignore country")
