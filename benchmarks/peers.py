"""Attacks and training on tree ensembles, beside Veritas, ART and GROOT.

It needs the `benchmark` extra. GROOT_PYTHON names a Python interpreter that has `groot-trees`.
"""

import json
import os
import subprocess
import sys
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import build_box_threat, load_scaled_rows, run_benchmarks, split_rows, time_call
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import bayesguard as bg

RADII = (0.005, 0.02)
STATUS_BY_TITLE = {"Evaded": "evaded", "Safe": "safe", "Undecided": "not_found"}
# focal_eps and max_focal_size. The fastest on 60 rows is used; the default, 0.8, is several times slower.
VERITAS_SETTINGS = ((0.5, 100), (0.2, 1000), (0.2, 100), (0.05, 100), (0.05, 1000))
GROOT_DATASETS = {"Spambase": "spambase", "Phishing": "phishing_url"}


@cache
def fit_phishing_model():
    """Return XGBoost fitted to the phishing data, and the phishing test rows that it detects."""
    X, X_test, y, y_test = split_rows(*load_scaled_rows("phishing_url"))
    model = XGBClassifier(n_estimators=100, max_depth=6).fit(X, y)
    X_detected = X_test[(y_test == 1) & (model.predict(X_test) == 1)].astype(np.float32)
    bg.attack(model, X_detected[:5], np.ones(5, int), threat=build_box_threat(0.01))  # compiles the kernels
    return model, X_detected


def run_veritas(model, X, radius, focal_eps, max_focal_size):
    """Return the status of each row after a search by Veritas of at most one second."""
    import veritas

    trees = veritas.get_addtree(model, silent=True).negate_leaf_values()
    config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
    config.ignore_state_when_worse_than = 0.0
    config.stop_when_num_solutions_exceeds = 1
    config.focal_eps = focal_eps
    config.max_focal_size = max_focal_size
    statuses = []
    for row in X.astype(float):
        lower_bounds = np.maximum(row - radius, 0).tolist()
        upper_bounds = np.nextafter(np.minimum(row + radius, 1), 2).tolist()  # exclusive
        box = [veritas.Interval(*bounds) for bounds in zip(lower_bounds, upper_bounds, strict=True)]
        search = config.get_search(trees, box)
        is_exhausted = search.step_for(1.0, 10) == veritas.StopReason.NO_MORE_OPEN
        statuses.append("evaded" if search.num_solutions() else "safe" if is_exhausted else "not_found")
    return np.array(statuses)


def select_veritas_settings(model, X, radius):
    """Return the entry of `VERITAS_SETTINGS` that is fastest on the first 60 rows."""
    return min(
        VERITAS_SETTINGS, key=lambda settings: time_call(run_veritas, model, X[:60], radius, *settings)[1]
    )


def compare_with_veritas():
    """Compare statuses and durations. Both tools parse the model, and get one second for each row."""
    model, X = fit_phishing_model()
    y = np.ones(len(X), int)
    records = []
    for radius in RADII:
        timings = {}
        for goal in ("any", "cheapest"):
            result, seconds = time_call(
                bg.attack, model, X, y, threat=build_box_threat(radius), goal=goal, repeats=3
            )
            timings[f'`attack(goal="{goal}")`'] = (result.status, seconds)
        expected_status = result.status
        timings["Veritas"] = time_call(
            run_veritas, model, X, radius, *select_veritas_settings(model, X, radius)
        )
        for tool, (status, seconds) in timings.items():
            is_decided_by_both = (status != "not_found") & (expected_status != "not_found")
            records.append(
                {
                    "Radius": radius,
                    "Tool": tool,
                    **{title: np.sum(status == value) for title, value in STATUS_BY_TITLE.items()},
                    "Contradictions": np.sum(is_decided_by_both & (status != expected_status)),
                    "Seconds": seconds,
                }
            )
    return pd.DataFrame(records)


def compare_with_hop_skip_jump():
    """Compare evasion counts and durations with ART's decision-based attack, on 100 rows."""
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import XGBoostClassifier

    model, X = fit_phishing_model()
    X = X[:100]
    y = np.ones(100, int)
    art_classifier = XGBoostClassifier(model, clip_values=(0, 1), nb_features=X.shape[1], nb_classes=2)
    np.random.seed(0)  # noqa: NPY002 - ART uses the global generator, and does not terminate on some seeds
    peer_attack = HopSkipJump(art_classifier, norm=np.inf, batch_size=4096, verbose=False)
    X_adv, peer_seconds = time_call(peer_attack.generate, X)
    records = []
    for radius in RADII:
        is_evaded_by_peer = (model.predict(X_adv) == 0) & (np.abs(X_adv - X).max(axis=1) <= radius + 1e-7)
        result, seconds = time_call(bg.attack, model, X, y, threat=build_box_threat(radius), repeats=3)
        records.append(
            {
                "Radius": radius,
                "Evaded by HopSkipJump": is_evaded_by_peer.sum(),
                "By `attack`": result.counts["evaded"],
                "Its seconds": peer_seconds,
                "Ours": seconds,
            }
        )
    return pd.DataFrame(records)


def fit_groot_forest(X, y, X_test, radius, depth):
    """Return GROOT's trees as a scikit-learn forest, so that the same solver verifies both models.

    The conversion is checked against GROOT's own probabilities on `X_test`.
    """
    interpreter = os.environ.get("GROOT_PYTHON", sys.executable)
    script_path = Path(__file__).with_name("groot_fit.py")
    with TemporaryDirectory() as directory:
        data_path = Path(directory, "data.npz")
        output_path = Path(directory, "out.json")
        np.savez(data_path, X=X, y=y, X_test=X_test)
        subprocess.run(
            [interpreter, script_path, data_path, str(radius), str(depth), output_path], check=True
        )
        output = json.loads(output_path.read_text())
    forest = RandomForestClassifier(len(output["trees"]), max_depth=1).fit(X, y)
    for estimator, node_records in zip(forest.estimators_, output["trees"], strict=True):
        estimator.tree_ = _build_sklearn_tree(estimator.tree_, np.array(node_records), depth)
    assert np.allclose(forest.predict_proba(X_test)[:, 1], output["probabilities"], atol=1e-5)
    return forest


def _build_sklearn_tree(template, node_records, depth):
    """Return a `Tree` like `template`, with the nodes that `groot_fit.flatten_tree` recorded."""
    nodes = np.zeros(len(node_records), template.__getstate__()["nodes"].dtype)
    for j, field in enumerate(("left_child", "right_child", "feature", "threshold")):
        nodes[field] = node_records[:, j]
    probabilities = node_records[:, 4]
    values = np.column_stack([1 - probabilities, probabilities])[:, None]
    tree = type(template)(*template.__reduce__()[1])
    tree.__setstate__({"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
    return tree


def compare_with_groot():
    """Count the malicious test rows that each model misses under attack, at equal false-positive rates.

    GROOT gets the better of two depths on each test set, and undecided rows count only against bayesguard.
    """
    records = []
    for (title, dataset_name), radius in product(GROOT_DATASETS.items(), RADII):
        X, y = load_scaled_rows(dataset_name)
        X, X_test, y, y_test = split_rows(X.astype(np.float32).astype(float), y)
        forests = [fit_groot_forest(X, y, X_test, radius, depth) for depth in (10, 30)]
        defence = bg.ProtectedClassifier(threat=build_box_threat(radius), n_jobs=-1).fit(X, y)
        record = {"Data": title, "Malicious rows": y_test.sum(), "Radius": radius}
        for rate in (0.01, 0.05):
            forest_counts = [
                _count_statuses_at_rate(forest, X_test, y_test, radius, rate) for forest in forests
            ]
            defence_counts = _count_statuses_at_rate(defence, X_test, y_test, radius, rate)
            record[f"GROOT at {rate:.0%}"] = min(
                counts["evaded"] + counts["already_wrong"] for counts in forest_counts
            )
            record[f"Ours at {rate:.0%}"] = y_test.sum() - defence_counts["safe"]
        records.append(record)
    return pd.DataFrame(records)


def _count_statuses_at_rate(model, X, y, radius, false_positive_rate):
    """Attack `model` with its threshold set to `false_positive_rate`, and return the status counts."""
    benign_probabilities = np.sort(model.predict_proba(X[y == 0])[:, 1])[::-1]
    cutoff = benign_probabilities[int(false_positive_rate * np.sum(y == 0))]
    deployed = bg.Deployed(model, threshold=min(cutoff + 1e-9, 1))
    return bg.attack(deployed, X, y, threat=build_box_threat(radius), goal="any").counts


if __name__ == "__main__":
    run_benchmarks(
        {
            "veritas": compare_with_veritas,
            "hop_skip_jump": compare_with_hop_skip_jump,
            "groot": compare_with_groot,
        }
    )
