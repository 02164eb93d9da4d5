"""Results do not depend on the number of workers, even if one of them is killed."""

import json
import os
import signal
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster, get_worker
from sklearn.datasets import make_classification
from sklearn.neighbors import NearestCentroid

import bayesguard as bg
from bayesguard.cli.app import main

THREAT = bg.Threat(malicious=[1], budget=1)


@pytest.fixture(scope="module")
def training_data():
    return make_classification(700, 5, weights=[0.3], random_state=0)


def test_attack_is_independent_of_n_jobs(training_data):
    X, y = training_data
    model = NearestCentroid().fit(X, y)
    serial = bg.attack(model, X, y, threat=THREAT, reference=X, max_queries=30, n_jobs=1)
    parallel = bg.attack(model, X, y, threat=THREAT, reference=X, max_queries=30, n_jobs=2)
    assert serial.counts["evaded"] > 200
    np.testing.assert_array_equal(parallel.X, serial.X)
    np.testing.assert_array_equal(parallel.status, serial.status)


def test_protected_classifier_is_independent_of_n_jobs(training_data):
    X, y = training_data
    serial = bg.ProtectedClassifier(threat=THREAT, n_jobs=1).fit(X, y)
    parallel = bg.ProtectedClassifier(threat=THREAT, n_jobs=2).fit(X, y)
    assert parallel.trials_ == serial.trials_
    np.testing.assert_array_equal(parallel.predict_proba(X), serial.predict_proba(X))


def test_killed_dask_worker_does_not_change_results(training_data, tmp_path, monkeypatch):
    X, y = training_data
    monkeypatch.chdir(tmp_path)
    marker_path = tmp_path / "killed"

    class WorkerKillingClassifier(NearestCentroid):
        """Kills the first Dask worker that calls `predict`."""

        def predict(self, X):
            try:
                get_worker()  # raises ValueError outside a worker
                marker_path.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except (ValueError, FileExistsError):
                return super().predict(X)

    frame = pd.DataFrame(X.round(), columns=list("abcde"))
    frame.assign(label=y).to_csv("rows.csv", index=False)
    Path("model.pkl").write_bytes(cloudpickle.dumps(WorkerKillingClassifier().fit(frame, y)))
    command = "audit rows.csv --label label --malicious 1 --budget 1 --model model.pkl --run-pickle-code"
    assert main([*command.split(), "--out", "local"]) == 0
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert main([*command.split(), "--out", "cluster", "--cluster", cluster.scheduler_address]) == 0
        with cluster.get_client(), joblib.parallel_config("dask"):
            cluster_model = bg.ProtectedClassifier(threat=THREAT, n_jobs=2).fit(X, y)

    assert marker_path.exists()
    assert json.loads(Path("cluster/report.json").read_text()) == json.loads(
        Path("local/report.json").read_text()
    )
    local_model = bg.ProtectedClassifier(threat=THREAT).fit(X, y)
    np.testing.assert_array_equal(cluster_model.predict_proba(X), local_model.predict_proba(X))
