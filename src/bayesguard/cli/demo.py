"""`bayesguard demo`: run `protect` on simulated payments."""

from __future__ import annotations

from itertools import chain, count
from pathlib import Path

import numpy as np
import pandas as pd

from bayesguard.cli.options import CommonOptions, TrainingOptions
from bayesguard.cli.outputs import MODEL_FILE_NAME, REPORT_FILE_NAMES, check_output_directory
from bayesguard.cli.protect import run_protect
from bayesguard.utils.files import write_atomically
from bayesguard.utils.typing import FloatArray

DEFAULT_DIRECTORY_NAME = "bayesguard-demo"
TABLE_FILE_NAME = "simulated-payments.csv"
THREAT_FILE_NAME = "threat.toml"
LABEL_COLUMN = "verdict"
DEMO_ROW_COUNT = 3000
DEMO_THREAT_TOML = """\
# What the attacker can do to one payment. Columns that are not listed cannot be changed.
malicious = ["fraud"]
budget = 2

[mutable]
amount = { direction = "down", step = 300 }
hour = {}
channel = {}
address_matches = { direction = "up" }
new_device = { cost = 2, direction = "down" }
"""


def run_demo(output_directory: Path | None) -> None:
    """Write the table and the threat file, and run `protect` on them. None selects a new directory."""
    output_directory = output_directory or _find_unused_directory()
    file_names = (TABLE_FILE_NAME, THREAT_FILE_NAME, *REPORT_FILE_NAMES, MODEL_FILE_NAME)
    check_output_directory(output_directory, file_names, overwrite=False)
    table_csv = simulate_payments(DEMO_ROW_COUNT).to_csv(index=False)
    write_atomically(
        output_directory, {TABLE_FILE_NAME: table_csv.encode(), THREAT_FILE_NAME: DEMO_THREAT_TOML.encode()}
    )
    table_path = output_directory / TABLE_FILE_NAME
    threat_path = output_directory / THREAT_FILE_NAME
    print(
        "Wrote a simulated table and a threat file. Running:\n"
        f"  bayesguard protect {table_path} --label {LABEL_COLUMN} --threat {threat_path} "
        f"--out {output_directory}\n",
        flush=True,
    )
    options = CommonOptions(label=LABEL_COLUMN, threat=threat_path)
    run_protect(table_path, output_directory, options, TrainingOptions(), overwrite=False, allow_pickle=False)


def simulate_payments(row_count: int, seed: int = 0) -> pd.DataFrame:
    """Return a labelled table in which the strongest indicators of fraud are the easiest to change."""
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(row_count) < 0.25

    def select_by_class(honest_value: float, fraud_value: float) -> FloatArray:
        return np.where(is_fraud, fraud_value, honest_value)

    amount = rng.lognormal(select_by_class(3.6, 5.2), 0.7).round(2)
    hour = rng.normal(select_by_class(14, 3), 3.5).round().astype(int) % 24
    is_web = rng.random(row_count) < select_by_class(0.3, 0.9)
    return pd.DataFrame(
        {
            "amount": amount,
            "hour": hour,
            "channel": np.where(is_web, "web", rng.choice(["shop", "phone"], row_count)),
            "address_matches": (rng.random(row_count) < select_by_class(0.95, 0.15)).astype(int),
            "new_device": (rng.random(row_count) < select_by_class(0.1, 0.8)).astype(int),
            "account_age_days": rng.lognormal(select_by_class(6.2, 4.8), 1.0).astype(int),
            "payments_today": rng.poisson(select_by_class(1.2, 3.0)),
            LABEL_COLUMN: np.where(is_fraud, "fraud", "honest"),
        }
    )


def _find_unused_directory() -> Path:
    suffixes = chain([""], (f"-{number}" for number in count(2)))
    paths = (Path(DEFAULT_DIRECTORY_NAME + suffix) for suffix in suffixes)
    return next(path for path in paths if not path.exists())
