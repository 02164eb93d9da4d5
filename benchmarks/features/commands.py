"""Timed commands, and the table reader that they use."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bayesguard as bg
from features.base import Comparison, load_credit_table

WORKING_DIRECTORY = TemporaryDirectory()
AUDIT_COMMAND = "audit {row_count}.csv --label y --malicious 1 --model model.txt --reference 1000.csv"
READ_STATEMENTS = "import sys, lightgbm, pandas as pd; X = pd.read_csv(sys.argv[1]); y = X.pop('y')"
PREDICT_STATEMENT = "pd.DataFrame(lightgbm.Booster(model_file='model.txt').predict(X)).to_csv(sys.stdout)"


def write_input_files(row_counts):
    """Write ROW_COUNT.csv for each size, model.bg and model.txt, and change to their directory."""
    from lightgbm import LGBMClassifier

    X, y = load_credit_table()
    directory = Path(WORKING_DIRECTORY.name)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    # The first row must be malicious, so that the one-row table can be audited.
    table = table.sort_values("y", ascending=False, key=lambda labels: labels * (labels.index < 9))
    for row_count in row_counts:
        table.iloc[np.arange(row_count) % len(table)].to_csv(directory / f"{row_count}.csv", index=False)
    model = LGBMClassifier(verbose=-1).fit(table.drop(columns="y"), table["y"])
    bg.save(model, directory / "model.bg")
    model.booster_.save_model(directory / "model.txt")
    os.chdir(directory)


def run_python(*arguments, **environment):
    """Run Python in a subprocess, with additional environment variables."""
    subprocess.run(
        [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, env=os.environ | environment
    )


def create_command_runner(template, **environment):
    """Return a function that runs a `bayesguard` command line, with `{row_count}` filled in."""

    def run_command(row_count):
        run_python("-m", "bayesguard", *template.format(row_count=row_count).split(), **environment)

    return run_command


def create_script_runner(statement):
    """Return a function that runs a script which reads X and y with pandas and then executes `statement`."""
    return lambda row_count: run_python("-c", f"{READ_STATEMENTS}; {statement}", f"{row_count}.csv")


def prepare_csv_reading():
    from bayesguard.io.tables import read_table

    row_counts = (1, 30_000, 300_000)
    write_input_files(row_counts)
    return Comparison(
        row_counts,
        lambda row_count: read_table(Path(f"{row_count}.csv")),
        "pandas",
        lambda row_count: pd.read_csv(f"{row_count}.csv"),
    )


def prepare_audit():
    row_counts = (1, 1000, 10_000)
    write_input_files(row_counts)
    run_audit = create_command_runner(AUDIT_COMMAND)
    return Comparison(
        row_counts, run_audit, "*a script that only predicts*", create_script_runner(PREDICT_STATEMENT)
    )


def prepare_protect():
    row_counts = (3000, 30_000)
    write_input_files(row_counts)
    run_protect = create_command_runner(
        "protect {row_count}.csv --label y --malicious 1 --out {row_count} --overwrite"
    )
    run_peer = create_script_runner("lightgbm.LGBMClassifier().fit(X, y)")
    return Comparison(row_counts, run_protect, "*a script that fits plain LightGBM*", run_peer)


def prepare_predict():
    row_counts = (1, 30_000, 300_000)
    write_input_files(row_counts)
    run_predict = create_command_runner("predict model.bg {row_count}.csv")
    return Comparison(
        row_counts, run_predict, "a pandas and LightGBM script", create_script_runner(PREDICT_STATEMENT)
    )


def prepare_help():
    return Comparison(
        (1,),
        create_command_runner("--help"),
        "importing ART",
        lambda row_count: run_python("-c", "import art"),
    )


def prepare_uncompiled_audit():
    write_input_files((1, 1000))
    run_uncompiled = create_command_runner(AUDIT_COMMAND, NUMBA_CACHE_DIR="fresh")
    return Comparison((1,), run_uncompiled, "*the same, compiled*", create_command_runner(AUDIT_COMMAND))
