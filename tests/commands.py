"""Input tables and output readers for the tests of the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd


def read_report(output_directory="out"):
    return json.loads(Path(output_directory, "report.json").read_text(encoding="utf-8"))


def make_shifted_table(row_count, malicious_count, shift, column_count=6, seed=0):
    """Return standard normal columns whose mean is `shift` in the rows labelled "bad"."""
    rng = np.random.default_rng(seed)
    is_malicious = rng.permutation(row_count) < malicious_count
    values = rng.normal(size=(row_count, column_count)) + shift * is_malicious[:, None]
    return pd.DataFrame(values.round(4)).add_prefix("x").assign(label=np.where(is_malicious, "bad", "good"))


def split_label(table):
    """Return X and y from a table that has the column "label"."""
    return table.drop(columns="label"), table["label"].to_numpy(str)


def make_dated_table():
    """Return a shifted table with an identifier, two date columns, and `batch`, the day index of `paid_on`."""
    days = np.random.default_rng(1).permutation(240) // 12
    return make_shifted_table(240, 100, 4).assign(
        birth_date=(pd.Timestamp("1990-01-01") + pd.to_timedelta(np.arange(240), "D")).strftime("%Y-%m-%d"),
        paid_on=(pd.Timestamp("2024-01-20") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y"),
        batch=days,
        account_no=np.arange(240) % 40,
    )
