"""The commands from end to end, mostly on the table and the model of the demo."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import make_dated_table, make_shifted_table, read_report
from corpora import generate_corpus
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import bayesguard as bg
from bayesguard.cli.app import main


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("demo")
    assert main(["demo", "--out", str(output_directory)]) == 0
    return output_directory


@pytest.fixture
def payments(demo_directory):
    return pd.read_csv(demo_directory / "simulated-payments.csv")[:600]


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def test_help_imports_no_numeric_library():
    script = (
        "import sys; from bayesguard.cli import main; main(['protect', '--help']);"
        "print(sorted({'numpy', 'pandas', 'sklearn'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "--malicious" in result.stdout
    assert result.stdout.splitlines()[-1] == "[]"


def test_demo_improves_recall_at_equal_false_positive_rate(demo_directory):
    models = read_report(demo_directory)["models"]
    original = models["original"]
    protected = models["protected"]
    assert protected["adaptive"]["proved_recall"] > 0.8
    assert original["adaptive"]["recall"]["value"] < 0.5
    assert original["no_attack"]["false_positive_rate"] == protected["no_attack"]["false_positive_rate"]
    assert "(proved)" in (demo_directory / "report.html").read_text()


def test_predict_matches_columns_by_name(demo_directory, payments, run_command):
    reordered = payments[payments.columns[::-1]].rename(columns=str.upper)
    reordered = reordered.assign(extra="x", CHANNEL=payments["channel"].str.title())
    reordered.to_csv("new.csv", sep=";", decimal=",", index=False)
    predictions = parse_csv(run_command(f"predict {demo_directory}/model.bg new.csv"))
    model = bg.load(demo_directory / "model.bg")
    assert (predictions["prediction"] == model.predict(payments)).all()
    assert np.allclose(predictions["probability_fraud"], model.predict_proba(payments)[:, 0], atol=1e-6)


def test_predict_names_a_missing_column(demo_directory, payments, run_command):
    payments.drop(columns="hour").to_csv("short.csv")
    assert "Unknown column 'hour'" in run_command(f"predict {demo_directory}/model.bg short.csv", exit_code=2)


def test_protect_accepts_a_drafted_threat_and_a_test_file(payments, run_command):
    payments["verdict"] = payments["verdict"].replace({"fraud": "=cmd()"})
    payments[:400].to_csv("train.csv", index=False)
    payments[350:].to_csv("test.csv", index=False)
    run_command("init train.csv --malicious =CMD() --out threat.toml")
    assert bg.read_threat("threat.toml").mutable["hour"] == bg.Change(kind="integer", bounds=(0, 23))
    output = run_command(
        "protect train.csv --label verdict --threat threat.toml --budget 1 --test test.csv --model logistic --out out"
    )
    assert "50 test rows repeat" in output
    assert type(bg.load("out/model.bg").estimator_[-1]) is LogisticRegression
    predictions = parse_csv(run_command("predict out/model.bg test.csv"))
    assert set(predictions["prediction"]) == {"'=cmd()", "honest"}


def test_text_column_is_detected_and_saved_in_the_model(run_command):
    texts, y = generate_corpus(np.random.default_rng(0), 300, [f"word{i}" for i in range(30)], (5, 9))
    pd.DataFrame({"body": texts, "spam": y}).to_csv("mail.csv")
    bg.write_threat(
        bg.Threat(malicious=[1], budget=1), "words.toml"
    )  # test_text_commands.py has the default threat
    output = run_command("protect mail.csv --label spam --threat words.toml --out out")
    assert "texts in column 'body'" in output
    predictions = parse_csv(run_command("predict out/model.bg mail.csv"))
    assert np.mean(predictions["prediction"] == y) > 0.9
    run_command("audit mail.csv --model out/model.bg --label spam --benign 0 --budget 1 --min-recall 0.7")


def test_audit_exit_code_reflects_limits(demo_directory, payments, run_command):
    payments.to_csv("rows.csv", index=False)
    audit = f"audit rows.csv --model {demo_directory}/model.bg --label verdict --threat {demo_directory}/threat.toml"
    run_command(f"{audit} --min-recall 0.7 --min-accuracy 0.8 --max-false-positive-rate 0.2")
    assert "FAILED: proved recall" in run_command(f"{audit} --min-recall 0.999 --out gate", exit_code=1)
    assert "FAILED: the false-positive rate" in run_command(
        f"{audit} --max-false-positive-rate 0", exit_code=1
    )


def test_audit_loads_booster_files_and_requires_a_flag_for_pickles(payments, run_command):
    table = payments.drop(columns="channel").rename(columns={"hour": "hour of day"})
    table.to_csv("rows.csv", index=False)
    X = table.drop(columns="verdict")
    y = table["verdict"]
    model = LGBMClassifier(verbose=-1).fit(X, y)
    model.booster_.save_model("model.txt")
    Path("model.pkl").write_bytes(pickle.dumps(model))
    XGBClassifier().fit(X, y == "honest").save_model("model.json")
    audit = "audit rows.csv --label verdict --malicious fraud --budget 1 --model"

    assert "runs code from the file" in run_command(f"{audit} model.pkl", exit_code=2)
    lightgbm_output = run_command(f"{audit} model.txt")
    pickle_output = run_command(f"{audit} model.pkl --run-pickle-code")
    xgboost_output = run_command(f"{audit} model.json")
    for output in (lightgbm_output, pickle_output, xgboost_output):
        assert "catches 100%" in output
        assert "(proved)" in output
    assert lightgbm_output.rpartition("catches")[2] == pickle_output.rpartition("catches")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rows.csv --label verdit --malicious fraud", "did you mean 'verdict'"),
        ("rows.csv --label verdict --malicious spam", "'spam' is not among the classes"),
        ("rows.csv --label one --malicious 1", "only one class"),
        ("rows.csv --label amount --malicious 1", "does not contain class labels"),
        ("rows.csv --label verdict --malicious fraud --budget=-1", "budget must be"),
        ("rows.csv --label verdict --malicious fraud --model svm", "--model must be"),
        ("rows.csv --label verdict", "--malicious"),
        ("none.csv --label verdict --malicious fraud", "no file"),
    ],
)
def test_protect_reports_bad_input_in_one_line(arguments, message, payments, run_command):
    payments.assign(one=1).to_csv("rows.csv", index=False)
    error = run_command(f"protect {arguments} --out out", exit_code=2)
    assert message in error
    assert error.count("\n") == 1
    assert not Path("out").exists()


def test_protect_does_not_overwrite_existing_output(demo_directory, run_command):
    expected = (demo_directory / "model.bg").read_bytes()
    protect = f"protect {demo_directory}/simulated-payments.csv --label verdict --malicious fraud"
    assert "already exists" in run_command(f"{protect} --out {demo_directory}", exit_code=2)
    assert (demo_directory / "model.bg").read_bytes() == expected


def test_protect_options_override_time_detection_and_screening(run_command):
    make_dated_table().to_csv("data.csv", index=False)
    Path("threat.toml").write_text('malicious = ["bad"]\nbudget = 1\nmutable = ["x0", "account_no"]')
    protect = "protect data.csv --label label --threat threat.toml --out out --overwrite"
    output = run_command(protect)
    assert "split by time, on column 'paid_on'" in output
    assert "'account_no' was excluded: it contains identifiers." in output
    assert "on column 'batch'" in run_command(f"{protect} --time BATCH --keep account_no")
    assert bg.load("out/model.bg").feature_names_in_.tolist()[6:] == ["account_no"]
    assert "split by time" not in run_command(f"{protect} --random-split")
    assert "neither dates nor numbers" in run_command(f"{protect} --time label", exit_code=2)


def test_protect_splits_randomly_if_a_class_occurs_in_one_period(run_command):
    table = make_shifted_table(200, 80, 4).sort_values("label")
    table.assign(date=pd.date_range("2024-01-01", periods=200)).to_csv("data.csv", index=False)
    assert "split at random" in run_command(
        "protect data.csv --label label --malicious bad --budget 1 --out out"
    )
    assert read_report()["malicious_rows"] == 20
