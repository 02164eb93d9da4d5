"""The data and the small models that the soundness tests share."""

import numpy as np
from sklearn.linear_model import LogisticRegression

LIGHTGBM_SETTINGS = {"n_estimators": 5, "learning_rate": 0.5, "verbose": -1, "n_jobs": 1}
XGBOOST_SETTINGS = {"n_estimators": 5, "max_depth": 3, "n_jobs": 1}

# Only column 0 is informative.
_rng = np.random.default_rng(0)
X = _rng.normal(size=(300, 3))
Y = (X[:, 0] + 0.5 * _rng.normal(size=300) > 0) * 1
Y_THREE_CLASSES = np.digitize(X[:, 0] + 0.5 * _rng.normal(size=300), [-0.5, 0.5])


def create_linear_model(weights, intercept):
    """Return a binary classifier with the decision function `X @ weights + intercept`."""
    model = LogisticRegression().fit(np.eye(2, len(weights)), [0, 1])
    model.coef_ = np.array([weights], float)
    model.intercept_ = np.array([intercept], float)
    return model
