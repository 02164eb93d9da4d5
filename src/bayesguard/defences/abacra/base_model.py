"""The model of p(y | x) on clean rows, on which AB-ACRA builds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from bayesguard.defences.training.encoders import pin_encoder_categories
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.fitting import clone_with_seed, fit_estimator, is_fitted
from bayesguard.models.standard import build_standard_model
from bayesguard.models.target_model import TargetModel

MAX_CALIBRATION_FOLD_COUNT = 5


class BaseModel(NamedTuple):
    """The fitted classifier, and the same with probabilities. They are one object unless it had to be calibrated."""

    undefended: BaseEstimator
    probabilistic: BaseEstimator


def fit_base_model(task: TrainingTask) -> BaseModel:
    """Fit `task.estimator` to the unweighted rows, unless it is already fitted. The default is logistic regression."""
    estimator = build_standard_model(task.space, "logistic") if task.estimator is None else task.estimator
    labels = task.classes[task.class_indices]
    is_prefitted = is_fitted(estimator)
    model = (
        estimator if is_prefitted else fit_estimator(clone_with_seed(estimator, task.seed), task.X, labels)
    )
    target_model = TargetModel(model)
    if not np.array_equal(target_model.classes, task.classes):
        raise ValueError(
            f"estimator has classes {target_model.classes.tolist()}, but y has {task.classes.tolist()}."
        )
    if hasattr(target_model.core, "predict_proba") or not hasattr(model, "fit"):
        return BaseModel(model, model)
    fold_count = min(MAX_CALIBRATION_FOLD_COUNT, np.bincount(task.class_indices).min())
    if is_prefitted:
        uncalibrated = FrozenEstimator(model)
    else:
        uncalibrated = pin_encoder_categories(
            clone_with_seed(estimator, task.seed), task.X, labels, task.seed
        )
    return BaseModel(
        model, CalibratedClassifierCV(uncalibrated, cv=fold_count, ensemble=False).fit(task.X, labels)
    )
