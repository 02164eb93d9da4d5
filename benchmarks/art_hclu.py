"""Run ART's HCLU for uncertainty.py, in an environment that has GPy: python art_hclu.py TASK.npz"""

import json
import sys
import time

import GPy
import numpy as np
from art.attacks.evasion import HighConfidenceLowUncertainty
from art.estimators.classification import GPyGaussianProcessClassifier

CONFIDENCE = 0.95


def fit_gp(X, y):
    """Return an ART classifier around a GP with an RBF kernel and Laplace inference."""
    model = GPy.models.GPClassification(X, y[:, None], kernel=GPy.kern.RBF(X.shape[1]))
    model.inference_method = GPy.inference.latent_function_inference.Laplace()
    model.optimize()
    return GPyGaussianProcessClassifier(model)


def main(task_path):
    task = np.load(task_path)
    gp = fit_gp(task["X"], task["y"])
    X_test = task["X_test"]

    start_time = time.perf_counter()
    attack = HighConfidenceLowUncertainty(gp, conf=CONFIDENCE, unc_increase=1.0, verbose=False)
    X_adv = attack.generate(X_test)
    seconds_per_row = (time.perf_counter() - start_time) / len(X_test)

    target_indices = gp.predict(X_test).argmin(axis=1)
    is_confident = gp.predict(X_adv)[np.arange(len(X_test)), target_indices] > CONFIDENCE
    has_low_uncertainty = (gp.predict_uncertainty(X_adv) <= gp.predict_uncertainty(X_test)).ravel()
    success_rate = (is_confident & has_low_uncertainty).mean()
    print(json.dumps({"Its seconds a row": seconds_per_row, "Share on which it met both": success_rate}))


if __name__ == "__main__":
    main(sys.argv[1])
