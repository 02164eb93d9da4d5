"""HCLU beside SLSQP with exact gradients, and beside ART's HCLU.

ART's HCLU needs GPy, which needs NumPy 1: GPY_PYTHON names a Python interpreter that has both.
"""

import json
import os
import subprocess
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import run_benchmarks, time_call
from images import BINARY_TASKS, GP_ROW_COUNT, load_binary_task, load_images
from scipy.optimize import minimize
from scipy.special import log_ndtr, logsumexp
from scipy.stats import norm
from threadpoolctl import threadpool_limits

import bayesguard as bg

MAX_ROW_COUNT = 200
MIN_LOG_ODDS = np.log(19)  # a confidence of 0.95


def fit_task_gp(task_name):
    """Return a GP for a binary task, with the first test rows that it classifies correctly and their labels."""
    X, X_test, y, y_test = load_binary_task(task_name)
    gp = bg.GPClassifier().fit(X[:GP_ROW_COUNT], y[:GP_ROW_COUNT])
    correct_indices = np.flatnonzero(gp.predict(X_test) == y_test)[:MAX_ROW_COUNT]
    return gp, X_test[correct_indices], y_test[correct_indices]


def format_task_title(task_name):
    return task_name.title().replace("Mnist", "MNIST")


def build_hclu_constraint(gp, row, label):
    """Return SLSQP's inequality constraint: 95% confidence in the other class, and no added uncertainty.

    Values and gradients are computed in NumPy, which is faster than PyTorch for one row.
    """
    module = gp.network_.module
    (latent,) = module.latents
    link_weights, link_slopes = np.array(module.link).T  # the link is a mixture of probits
    points, weights, shrinkage, scale = (tensor.numpy() for tensor in (*latent.buffers(), module.scale))
    amplitude = latent.kernel.k1.constant_value
    length_scale = latent.kernel.k2.length_scale
    target_sign = 1 - 2 * label
    max_variance = gp.predict_uncertainty(row[None])[0]
    squared_norms = np.square(points).sum(axis=1)

    @lru_cache(1)
    def compute_values_and_jacobian(row_bytes):
        point = np.frombuffer(row_bytes) / scale
        squared_distances = squared_norms - 2 * points @ point + point @ point
        covariances = amplitude * np.exp(-squared_distances / (2 * length_scale**2))
        terms = np.array([target_sign * weights, -2 * shrinkage @ covariances]) * covariances
        mean = terms[0].sum()
        variance = amplitude + terms[1].sum() / 2
        mean_gradient, variance_gradient = (
            (terms @ points - terms.sum(axis=1)[:, None] * point) / length_scale**2 / scale
        )

        slopes = link_slopes / np.sqrt(1 + link_slopes**2 * variance)
        target_log_probability = logsumexp(log_ndtr(slopes * mean), b=link_weights)
        label_log_probability = logsumexp(log_ndtr(-slopes * mean), b=link_weights)
        log_odds = target_log_probability - label_log_probability
        derivatives = link_weights * np.exp(
            norm.logpdf(slopes * mean) - target_log_probability - label_log_probability
        )
        log_odds_gradient = (
            derivatives @ slopes * mean_gradient - derivatives @ slopes**3 * mean / 2 * variance_gradient
        )

        values = np.array([log_odds - MIN_LOG_ODDS, np.log(max_variance / variance)])
        return values, np.array([log_odds_gradient, -variance_gradient / variance])

    return {
        "type": "ineq",
        "fun": lambda row_adv: compute_values_and_jacobian(row_adv.tobytes())[0],
        "jac": lambda row_adv: compute_values_and_jacobian(row_adv.tobytes())[1],
    }


def solve_hclu_with_slsqp(gp, row, label):
    """Return the L2 norm of the smallest change that SLSQP finds, or NaN if it fails."""
    constraint = build_hclu_constraint(gp, row, label)
    solution = minimize(
        lambda row_adv: ((row_adv - row) @ (row_adv - row) / 2, row_adv - row),
        row,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(row),
        constraints=constraint,
        options={"maxiter": 500},
    )
    is_feasible = solution.success and constraint["fun"](solution.x).min() > -1e-5
    return np.linalg.norm(solution.x - row) if is_feasible else np.nan


def time_slsqp(gp, X, y):
    """Return SLSQP's cost and duration for each row, on one thread or on all, whichever is faster."""
    timings = []
    for thread_count in (1, None):
        with threadpool_limits(thread_count, "blas"):
            results = [
                time_call(solve_hclu_with_slsqp, gp, row, label) for row, label in zip(X, y, strict=True)
            ]
        timings.append(np.array(results).T)
    return min(timings, key=lambda timing: timing[1].sum())


def compare_with_slsqp():
    """Compare the L2 cost and the duration of `hclu` with those of SLSQP, on each binary task."""
    records = []
    for task_name in BINARY_TASKS:
        gp, X, y = fit_task_gp(task_name)
        result, batch_seconds = time_call(bg.hclu, gp, X, y, bounds=(0, 1), repeats=3)
        _, single_row_seconds = time_call(bg.hclu, gp, X[:1], y[:1], bounds=(0, 1), repeats=3)
        peer_row_count = 40 if task_name == "spambase" else 3
        peer_costs, peer_durations = time_slsqp(gp, X[:peer_row_count], y[:peer_row_count])
        costs = np.where(result.status == "evaded", result.cost, np.inf)[:peer_row_count]
        records.append(
            {
                "Task": format_task_title(task_name),
                "SLSQP converged": np.isfinite(peer_costs).mean(),
                "Worst L2 against its": np.nanmax(costs / peer_costs),
                "Our ms a row": 1000 * batch_seconds / len(X),
                "One row alone": 1000 * single_row_seconds,
                "Times as fast": peer_durations.mean() * len(X) / batch_seconds,
            }
        )
    return pd.DataFrame(records)


def run_art_hclu(X, y, X_test):
    """Run art_hclu.py in GPY_PYTHON, and return the table cells that it prints."""
    with TemporaryDirectory() as directory:
        task_path = Path(directory, "task.npz")
        np.savez(task_path, X=X, y=y, X_test=X_test)
        command = [os.environ["GPY_PYTHON"], Path(__file__).with_name("art_hclu.py"), task_path]
        process = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return json.loads(process.stdout.splitlines()[-1])


def compare_with_art():
    """Compare `hclu` with ART's. Each attacks its own library's GP, fitted to the same rows."""
    records = []
    for task_name, peer_row_count in (("spambase", 5), ("fashion 5 7", 1)):
        gp, X_test, y_test = fit_task_gp(task_name)
        X, _, y, _ = load_binary_task(task_name)
        _, batch_seconds = time_call(bg.hclu, gp, X_test, y_test, bounds=(0, 1), repeats=3)
        peer_cells = run_art_hclu(X[:GP_ROW_COUNT], y[:GP_ROW_COUNT], X_test[:peer_row_count])
        speedup = peer_cells["Its seconds a row"] / (batch_seconds / len(X_test))
        records.append({"Task": format_task_title(task_name), **peer_cells, "Times as fast": speedup})
    return pd.DataFrame(records)


def measure_sparse_gp():
    """Fit the sparse GP to all of MNIST, and attack 100 test images with `hclu`."""
    X, X_test, y, y_test = load_images("mnist")
    gp, fit_seconds = time_call(bg.GPClassifier().fit, X, y)
    result, attack_seconds = time_call(bg.hclu, gp, X_test[:100], y_test[:100], bounds=(0, 1))
    record = {
        "Data": "All of MNIST",
        "Accuracy": gp.score(X_test, y_test),
        "Fit, s": fit_seconds,
        "Evaded, of 100": result.counts["evaded"],
        "HCLU, s": attack_seconds,
    }
    return pd.DataFrame([record])


if __name__ == "__main__":
    run_benchmarks({"slsqp": compare_with_slsqp, "art": compare_with_art, "sparse": measure_sparse_gp})
