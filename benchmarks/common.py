"""Data loading, timing and the entry point that the benchmarks share.

BAYESGUARD_DATA names the directory of the data sets. Without it, those of `load_dataset` are downloaded.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from page import format_markdown_table, write_section
from sklearn.model_selection import train_test_split

import bayesguard as bg

DATA_DIRECTORY = os.environ.get("BAYESGUARD_DATA")
SPLIT_COUNT = int(os.environ.get("BAYESGUARD_SPLITS", 5))
TWO_EDIT_THREAT = bg.Threat(malicious=[1], budget=2)
SUMMARY_COLUMN_COUNT = 11  # as in Gallego et al.

# TabularBench uses 63 of the 87 phishing features: those of the URL, and those from external services.
PHISHING_URL_COLUMN_COUNT = 56
PHISHING_SERVICE_COLUMNS = [
    "whois_registered_domain",
    "domain_registration_length",
    "domain_age",
    "web_traffic",
    "dns_record",
    "google_index",
    "page_rank",
]


def get_data_path(relative_path):
    """Return the path of a file in BAYESGUARD_DATA, or exit if that variable is not set."""
    if DATA_DIRECTORY is None:
        sys.exit(f"BAYESGUARD_DATA is not set, but this benchmark reads {relative_path} from that directory.")
    return Path(DATA_DIRECTORY, relative_path)


def load_rows(dataset_name):
    """Return X as a float matrix or a list of texts, and y as integers."""
    X, y = bg.load_dataset(dataset_name, DATA_DIRECTORY)
    if dataset_name == "phishing_url":
        X = X[[*X.columns[:PHISHING_URL_COLUMN_COUNT], *PHISHING_SERVICE_COLUMNS]]
    if not isinstance(X, list):
        X = X.to_numpy(float)  # LightGBM rejects some of the column names
    if y.dtype.kind == "U":
        y = np.isin(y, ["spam", "phishing"]) * 1
    return X, y


def load_scaled_rows(dataset_name):
    """Return X with each column scaled to [0, 1], and y."""
    X, y = load_rows(dataset_name)
    return (X - X.min(axis=0)) / np.maximum(np.ptp(X, axis=0), 1e-12), y


def split_rows(X, y, seed=0):
    """Return X, X_test, y, y_test of a stratified 75/25 split."""
    return train_test_split(X, y, test_size=0.25, stratify=y, random_state=seed)


def create_splits(X, y):
    """Return `SPLIT_COUNT` splits, seeded by their index."""
    return [split_rows(X, y, seed) for seed in range(SPLIT_COUNT)]


def build_box_threat(radius):
    """Return the L-inf threat in which class 1 attacks real columns in [0, 1]."""
    return bg.Threat(malicious=[1], budget=radius, norm="linf", bounds=(0, 1), kind="real")


def select_summary_columns(linear_model):
    """Return the indices of the columns with the largest absolute coefficients."""
    return np.argsort(-np.abs(linear_model.coef_[0]))[:SUMMARY_COLUMN_COUNT]


def time_call(function, *args, repeats=1, **kwargs):
    """Call `function` `repeats` times, and return its last result and the median duration in seconds."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        durations.append(time.perf_counter() - start_time)
    return result, float(np.median(durations))


def average_records(records, *group_columns):
    """Return a data frame with the mean of each group of `records`, in order of first occurrence."""
    return pd.DataFrame(records).groupby(list(group_columns), sort=False, as_index=False).mean()


def run_benchmarks(benchmarks):
    """Run the benchmarks that the command line names, or all of them.

    `benchmarks` maps names to functions. A data frame that a function returns is printed, and replaces the
    section of that name in docs/benchmarks.md.
    """
    selected_names = sys.argv[1:] or benchmarks
    for name, run_benchmark in benchmarks.items():
        if name not in selected_names:
            continue
        table = run_benchmark()
        if table is not None:
            text = format_markdown_table(table)
            print(text, flush=True)
            write_section(name, text)
