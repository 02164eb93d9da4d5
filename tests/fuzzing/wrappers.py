"""Random wrappers of the kinds that users put around a classifier."""

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from xgboost import XGBClassifier

import bayesguard as bg
from fuzzing.sampling import choose_option

COMMON_WRAPPERS = ["none"] * 12 + ["deployed"] * 7 + ["fixed", "booster"] * 2 + ["other"] * 4
OTHER_WRAPPERS = ["tuned", "search", "frozen", "custom", "custom", "patched", "defence", "defence"]
PROBABILITY_THRESHOLDS = [0.1, 0.25, 0.5, 0.75, 0.9, 0.999, 1e-6, 1.0]
SCORE_THRESHOLDS = [-0.5, 0.0, 1.0]


class ThresholdWrapper:
    """A user's own class, with the attributes by which it could be mistaken for the model that it wraps."""

    def __init__(self, model, threshold):
        self.model = model
        self.threshold = threshold
        self.classes_ = model.classes_

    def predict_proba(self, X):
        return self.model.predict_proba(X)

    def predict(self, X):
        probabilities = self.predict_proba(X)
        return np.where(probabilities.max(axis=1) >= self.threshold, probabilities.argmax(axis=1), 0)


class AbstainingProtectedClassifier(bg.ProtectedClassifier):
    """A subclass whose `predict` differs from that of its base class."""

    def predict(self, X):
        return np.where(self.predict_proba(X).max(axis=1) > 0.8, super().predict(X), 0)


def fit_wrapped_model(rng, estimator, X, y, training_threat):
    """Fit `estimator` inside a random wrapper. Return the model and a description of the wrapper."""
    class_count = len(np.unique(y))
    wrapper = choose_option(rng, COMMON_WRAPPERS)
    if wrapper == "other":
        wrapper = choose_option(rng, OTHER_WRAPPERS)
    if wrapper == "defence":
        return _fit_defence(rng, estimator, X, y, training_threat)
    if wrapper == "search":
        return GridSearchCV(estimator, {}, cv=2).fit(X, y), wrapper
    if wrapper == "tuned" and class_count == 2:
        return TunedThresholdClassifierCV(estimator, cv=0.3, thresholds=5, random_state=0).fit(X, y), wrapper
    model = estimator.fit(X, y)
    _rescale_linear_model(rng, model)
    return _wrap_fitted_model(rng, model, wrapper, X, y)


def _rescale_linear_model(rng, model):
    """Sometimes make the scores of a linear model very small or large, which tests the solvers' tolerances."""
    classifier = model[-1] if isinstance(model, Pipeline) else model
    if hasattr(classifier, "intercept_") and not isinstance(classifier, SVC) and rng.random() < 0.35:
        factor = choose_option(rng, [1e-6, 1e-4, 1e-3, 30])
        classifier.coef_ = classifier.coef_ * factor
        classifier.intercept_ = classifier.intercept_ * factor


def _wrap_fitted_model(rng, model, wrapper, X, y):
    """Apply `wrapper` if it suits `model`. Return the model and a description of the wrapper."""
    class_count = len(np.unique(y))
    has_probabilities = hasattr(model, "predict_proba")
    threshold = choose_option(rng, PROBABILITY_THRESHOLDS if has_probabilities else SCORE_THRESHOLDS)
    if wrapper == "fixed" and class_count == 2:
        positive_label = choose_option(rng, [None, 0])
        fixed = FixedThresholdClassifier(
            FrozenEstimator(model), threshold=threshold, pos_label=positive_label
        )
        return fixed.fit(X, y), f"fixed {threshold}"
    if wrapper == "custom" and has_probabilities:
        return ThresholdWrapper(model, 0.9), wrapper
    if wrapper == "patched" and has_probabilities:
        model.predict = ThresholdWrapper(model, 0.9).predict
        return model, wrapper
    if wrapper == "frozen":
        return FrozenEstimator(model), wrapper
    if wrapper == "booster" and isinstance(model, LGBMClassifier | XGBClassifier):
        model = model.booster_ if isinstance(model, LGBMClassifier) else model.get_booster()
        threshold = choose_option(rng, [None, threshold])
    elif wrapper != "deployed":
        return model, "none"
    label = int(rng.integers(class_count)) if has_probabilities else 1
    return bg.Deployed(model, threshold=threshold and {label: threshold}), f"{wrapper} {label}: {threshold}"


def _fit_defence(rng, estimator, X, y, threat):
    """Fit one of bayesguard's defences. Return the model and a description of the wrapper."""
    defence_types = [bg.ProtectedClassifier] * 2 + [AbstainingProtectedClassifier, bg.ABACRAClassifier]
    defence_type = choose_option(rng, defence_types)
    options = {"attacker": bg.Attacker(levels=1)} if defence_type is bg.ABACRAClassifier else {}
    model = defence_type(choose_option(rng, [None, estimator]), threat=threat, **options).fit(X, y)
    if rng.random() < 0.3:
        return bg.Deployed(model, threshold={1: 0.3}), f"deployed {defence_type.__name__}"
    return model, defence_type.__name__
