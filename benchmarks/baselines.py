"""Speed against brute-force baselines, and the speed of prediction."""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    average_records,
    create_splits,
    load_rows,
    run_benchmarks,
    select_summary_columns,
    time_call,
)
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

import bayesguard as bg

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from oracles import run_reference_abacra

CANDIDATES_PER_BATCH = 50_000


def find_min_flip_counts(model, X, max_flip_count, *, stop_early):
    """Return the smallest number of flips with which each binary row is predicted as 0, or inf.

    With `stop_early`, larger numbers of flips are enumerated only for rows that are not yet evaded.
    """
    column_count = X.shape[1]
    min_flip_counts = np.full(len(X), np.inf)
    identity = np.eye(column_count, dtype=X.dtype)
    for flip_count in range(1, max_flip_count + 1):
        column_sets = combinations(range(column_count), flip_count)
        flip_masks = np.array([identity[list(columns)].sum(axis=0) for columns in column_sets])
        row_indices = np.flatnonzero(np.isinf(min_flip_counts) | (not stop_early))
        if not len(row_indices):
            continue
        batch_count = 1 + len(row_indices) * len(flip_masks) // CANDIDATES_PER_BATCH
        for batch in np.array_split(row_indices, batch_count):
            candidates = np.abs(X[batch, None] - flip_masks).reshape(-1, column_count)
            is_evaded = (model.predict(candidates).reshape(len(batch), -1) == 0).any(axis=1)
            costs = np.where(is_evaded, flip_count, np.inf)
            min_flip_counts[batch] = np.minimum(min_flip_counts[batch], costs)
    return min_flip_counts


def compare_with_enumeration():
    """Time `attack` against enumeration of all flips, and check that both find the same costs."""
    cases = [
        (LGBMClassifier(verbose=-1), 2),
        (XGBClassifier(), 2),
        (RandomForestClassifier(n_jobs=2, random_state=0), 2),
    ]
    first_split_cases = [*cases, (LGBMClassifier(verbose=-1), 3)]
    records = []
    for split_index, (X, X_test, y, y_test) in enumerate(create_splits(*load_rows("spam_binary"))):
        for model, budget in first_split_cases if split_index == 0 else cases:
            model.fit(X, y)
            X_detected = X_test[(y_test == 1) & (model.predict(X_test) == 1)]
            y_detected = np.ones(len(X_detected), int)
            threat = bg.Threat(malicious=[1], budget=budget)
            result, seconds = time_call(
                bg.attack, model, X_detected, y_detected, threat=threat, reference=X, repeats=3
            )
            record = {"Model": type(model).__name__, "Edits": budget, "Seconds": seconds}
            for title, stop_early in (
                ("Times as fast as all neighbours", False),
                ("As stopping early", True),
            ):
                expected_costs, baseline_seconds = time_call(
                    find_min_flip_counts, model, X_detected, budget, stop_early=stop_early
                )
                assert np.array_equal(expected_costs, np.where(result.status == "safe", np.inf, result.cost))
                record[title] = baseline_seconds / seconds
            records.append(record)
    return average_records(records, "Model", "Edits")


def compare_with_reference_abacra():
    """Time AB-ACRA against the paper's rejection loop (N = 40, 500 attempts a draw), on every test row."""
    X, y = load_rows("reviews")
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.1, random_state=0)
    model = LogisticRegression().fit(X, y)
    columns = select_summary_columns(model)
    threat = bg.Threat(malicious=[0], budget=2, mutable=columns)
    attacker = bg.Attacker.paper(origins=None)
    X_adv = bg.simulate(model, X_test, y_test, threat=threat, attacker=attacker, reference=X)
    rng = np.random.default_rng(0)

    def fit_and_predict(defence):
        return defence.fit(X, y).predict_proba(X_adv)[:, 1]

    def sample_reference_draws(tolerance):
        return [
            run_reference_abacra(
                model,
                X,
                row,
                columns=columns,
                malicious=0,
                tolerance=tolerance,
                sample_count=40,
                max_tries=500,
                rng=rng,
            )
            for row in X_adv
        ]

    records = []
    for tolerance in (0, 1):
        defence = bg.ABACRAClassifier.paper(
            model, threat=threat, attacker=attacker, summaries=columns, tolerance=tolerance, n_samples=None
        )
        probabilities, seconds = time_call(fit_and_predict, defence, repeats=5)
        draws_by_row, reference_seconds = time_call(sample_reference_draws, tolerance)
        z_scores = [
            (probability - draws.mean()) / (draws.std(ddof=1) / len(draws) ** 0.5)
            for probability, draws in zip(probabilities, draws_by_row, strict=True)
            if len(draws) >= 20 and draws.std() > 0
        ]
        records.append(
            {
                "Tolerance": tolerance,
                "Literal, s": reference_seconds,
                "Ours, s": seconds,
                "Times as fast": reference_seconds / seconds,
                "Within two standard errors": np.mean(np.abs(z_scores) < 2),
            }
        )
    return pd.DataFrame(records)


def measure_prediction_speed():
    """Measure the latency of each defence on one row, and its throughput at two batch sizes."""
    X, y = load_rows("reviews")
    model = LogisticRegression().fit(X, y)
    threat = bg.Threat(malicious=[0], budget=2, mutable=select_summary_columns(model))
    defences = {
        "`ABACRAClassifier`": bg.ABACRAClassifier(model, threat=threat),
        "The same, with 11 columns as summaries": bg.ABACRAClassifier(
            model, threat=threat, summaries=threat.mutable, tolerance=1
        ),
        "`ProtectedClassifier`": bg.ProtectedClassifier(threat=threat),
    }
    records = []
    for title, defence in defences.items():
        defence.fit(X, y)
        _, seconds = time_call(defence.predict, X[:1], repeats=200)
        record = {"Model": title, "One row, ms": 1000 * seconds}
        for batch in (X[:240], np.tile(X, (50, 1))):
            _, seconds = time_call(defence.predict, batch, repeats=5)
            record[f"Rows a second, {len(batch):,} at a time"] = len(batch) / seconds
        records.append(record)
    return pd.DataFrame(records)


if __name__ == "__main__":
    run_benchmarks(
        {
            "enumeration": compare_with_enumeration,
            "literal": compare_with_reference_abacra,
            "prediction": measure_prediction_speed,
        }
    )
