"""The LightGBM models that bayesguard trains itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesguard.utils.typing import FloatArray

if TYPE_CHECKING:
    from lightgbm import Booster, LGBMClassifier


def create_default_classifier(seed: int) -> LGBMClassifier:
    """Return an unfitted, deterministic classifier."""
    from lightgbm import LGBMClassifier

    # Without L2 regularisation, boosting diverges on a rare class. There is one thread because OpenMP is very
    # slow when other processes use the cores.
    return LGBMClassifier(
        reg_lambda=1.0, n_jobs=1, random_state=seed, verbose=-1, deterministic=True, force_col_wise=True
    )


def set_booster(classifier: LGBMClassifier, booster: Booster) -> None:
    """Replace the booster of a fitted classifier. The public `booster_` is read-only."""
    classifier._Booster = booster


class IncrementalBooster:
    """A booster that grows in rounds, each with its own training set."""

    def __init__(self) -> None:
        self._booster: Booster | None = None
        self._first_new_iteration = 0

    def fit_round(
        self, classifier: LGBMClassifier, X: FloatArray, y: np.ndarray, sample_weight: FloatArray
    ) -> None:
        """Fit `classifier` in place, so that it holds the trees of all earlier rounds and its own.

        Parameters
        ----------
        classifier : LGBMClassifier
            Unfitted, with the hyperparameters of this round.
        X : ndarray of shape (row_count, feature_count)
            The features of this round.
        y, sample_weight : ndarray of shape (row_count,)
            Their labels and weights.
        """
        from lightgbm import Booster

        classifier.fit(X, y, sample_weight=sample_weight, init_model=self._booster)
        self._first_new_iteration = 0 if self._booster is None else self._booster.current_iteration()
        # A continued booster refers to its predecessor, which `save` rejects; its text form holds all trees.
        self._booster = Booster(model_str=classifier.booster_.model_to_string())
        set_booster(classifier, self._booster)

    def predict_last_round(self, X: FloatArray) -> FloatArray | None:
        """Return the raw scores that the last round added, or None if it added no tree.

        Returns
        -------
        ndarray of shape (row_count, output_count) or None
            Two classes have one output, that of the second class.
        """
        if self._booster is None or self._booster.current_iteration() <= self._first_new_iteration:
            return None
        scores = self._booster.predict(
            X, start_iteration=self._first_new_iteration, raw_score=True, num_threads=1
        )
        return np.reshape(scores, (len(X), -1))
