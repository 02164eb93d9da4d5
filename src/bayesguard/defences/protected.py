"""`ProtectedClassifier`, the recommended defence."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator

from bayesguard.data.labels import get_malicious_mask
from bayesguard.data.rows import is_text, take_rows
from bayesguard.defences.base import BaseDefence
from bayesguard.defences.training.encoders import pin_encoder_categories
from bayesguard.defences.training.protection import STATUS_REASONS, NotProtectedWarning, ProtectionStatus
from bayesguard.defences.training.row_selection import rank_timestamps, select_training_rows
from bayesguard.defences.training.selection import SelectionResult, select_best_model
from bayesguard.defences.training.strategies.registry import select_strategies
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.adapters.registry import get_adapter
from bayesguard.models.decision import DecisionRule
from bayesguard.models.fitting import get_final_step
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.spec import Threat
from bayesguard.threat.utility import DEFAULT_FALSE_POSITIVE_RATE, build_utility_matrix, compute_class_weights
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.settings import check_number
from bayesguard.utils.typing import Array, FloatArray, Labels, RandomStateLike, Rows

MAX_ROW_COUNT = 100_000
MAX_ROW_COUNT_AT_FIXED_RATE = 200_000  # only the few benign rows near the threshold inform the model


class ProtectedClassifier(BaseDefence):
    """A classifier that trains several defences, attacks each on held-out rows, and keeps the most robust.

    Parameters
    ----------
    estimator : classifier, default=None
        The model family to keep. It is cloned, never modified. By default the family is selected too. Under text
        edits of cost 0, it becomes the ordinary score beside a monotone one.
    threat : Threat, default=None
        The feasible edits. By default every class may change any one column.
    attack_rate : float, default=0.75
        Weight of attacked rows relative to clean rows, between 0 and 1, in training and in model selection.
    false_positive_rate : float, default=None
        Sets the threshold so that at most this fraction of benign rows is flagged. By default 0.01 if under
        15% of the rows are malicious and `utility` is None.
    utility : array-like of shape (class_count, class_count) or "accuracy", default=None
        The utility of each predicted class (column) for each true class (row); costs are negative numbers.
        `"accuracy"` maximises accuracy however rare the malicious rows are.
    prevalence : float or mapping, default=None
        The fraction of malicious rows in production, or the fraction of each label, if the training data differ.
    n_jobs : int, default=None
        Number of defences to train concurrently, and of prediction threads if `estimator` is None. It does
        not change the result.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the attacks, and every `random_state` that `estimator` leaves unset.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The sorted labels.
    estimator_ : classifier
        The selected model, without the threshold.
    method_ : str
        The name of the training strategy that produced `estimator_`.
    trials_ : dict of str to float
        The held-out utility of every candidate. It is an upper bound for those that never ranked first.
    shift_ : ndarray of shape (class_count,)
        The threshold, as an offset that is added to the log-probabilities of `estimator_`.
    threshold_ : float or None
        For two classes, the probability from `estimator_` above which the second class is predicted.
    false_positive_rate_ : float or None
        The target rate that set the threshold, if any.
    protection_status_ : {"protected", "undefended", "flags_nothing", "flags_everything", "evaded"} or None
        The verdict on the held-out rows. The `protect` command replaces it with the verdict on its test rows.
    is_defended_ : bool or None
        Whether `estimator_` was trained with a defence.
    text_column_ : str or None
        The column of the training file that held the texts. Only the `protect` command sets it, so that the
        other commands read the same column.
    """

    # These defaults also serve saved models that lack the attributes.
    n_jobs: int | None = None
    false_positive_rate_: float | None = None
    protection_status_: ProtectionStatus | None = None
    is_defended_: bool | None = None
    text_column_: str | None = None

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        threat: Threat | None = None,
        attack_rate: float = 0.75,
        false_positive_rate: float | None = None,
        utility: ArrayLike | None = None,
        prevalence: float | Mapping[Any, float] | None = None,
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.estimator = estimator
        self.threat = threat
        self.attack_rate = attack_rate
        self.false_positive_rate = false_positive_rate
        self.utility = utility
        self.prevalence = prevalence
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Rows,
        y: Labels,
        sample_weight: ArrayLike | None = None,
        *,
        timestamps: ArrayLike | None = None,
    ) -> ProtectedClassifier:
        """Train the applicable defences, select the best on held-out rows, and set its threshold.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count), or sequence of str
            Clean training rows.
        y : array-like of shape (row_count,)
            Their labels.
        sample_weight : array-like of shape (row_count,), default=None
            The number of rows that each row represents. Rows of weight 0 are dropped.
        timestamps : array-like of shape (row_count,), default=None
            A date or number for each row. The latest rows then select the model and its threshold.

        Returns
        -------
        ProtectedClassifier
            This estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `y` has only one class.

        Warns
        -----
        UserWarning
            If the selected model is undefended, or is not robust on the held-out rows.
        """
        check_number("attack_rate", self.attack_rate, maximum=1)
        task = self._build_task(X, y, sample_weight, timestamps)
        task = task.subsample_rows(
            MAX_ROW_COUNT_AT_FIXED_RATE if task.maximises_rare_recall else MAX_ROW_COUNT
        )
        allow_fallback = self.utility is None and task.false_positive_rate is None
        with warnings.catch_warnings():  # threads that change the filters would leave them changed
            result = select_best_model(
                task, select_strategies(task), self.n_jobs, allow_fallback=allow_fallback
            )
        self._store_result(task, result)
        if result.status != "protected":
            message = f"The model is not protected: {STATUS_REASONS[result.status]} (is_protected_ is False)."
            warnings.warn(message, NotProtectedWarning, stacklevel=2)
        return self

    @property
    def is_protected_(self) -> bool | None:
        """Whether `protection_status_` is "protected". None before `fit`, and in files of 0.3.0 or earlier."""
        return None if self.protection_status_ is None else self.protection_status_ == "protected"

    def predict(self, X: Rows) -> Array:
        """Return the predicted class at the selected threshold.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count), or sequence of str
            Rows to classify.

        Returns
        -------
        ndarray of shape (row_count,)
            Predicted labels.
        """
        scores = self._compute_scores(X)
        return self.classes_[scores.argmax(axis=1)]

    def predict_proba(self, X: Rows) -> FloatArray:
        """Return class probabilities that include the threshold, and are therefore not calibrated.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count), or sequence of str
            Rows to classify.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            Probabilities in the order of `classes_`. The most probable class is the predicted class.
        """
        return softmax(self._compute_scores(X), axis=1)

    def get_decision_rule(self) -> DecisionRule:
        """Return the parts that determine `predict`, so that `attack` can apply exact solvers to them.

        Returns
        -------
        DecisionRule
            `estimator_`, and `shift_` as the offset to its own scores.
        """
        return DecisionRule(self.estimator_, self.shift_, "")

    def _build_task(
        self, X: Rows, y: Labels, sample_weight: ArrayLike | None, timestamps: ArrayLike | None
    ) -> TrainingTask:
        """Validate the arguments of `fit`, resolve the threat, and choose the objective."""
        X, class_indices = self._validate_training_data(_fill_missing_texts(X), y)
        time_ranks = None if timestamps is None else rank_timestamps(timestamps, len(class_indices))
        row_indices, row_weights = select_training_rows(X, class_indices, sample_weight)
        if not np.array_equal(row_indices, np.arange(len(class_indices))):
            labels = self.classes_[class_indices[row_indices]]
            X, class_indices = self._validate_training_data(take_rows(X, row_indices), labels)
        self._resolve_threat(X)
        malicious_mask = get_malicious_mask(self.success_matrix_)
        task = TrainingTask(
            space=self.space_,
            X=X,
            class_indices=class_indices,
            classes=self.classes_,
            success_matrix=self.success_matrix_,
            utility_matrix=build_utility_matrix(self.utility, self.classes_),
            class_weights=compute_class_weights(
                self.prevalence, class_indices, self.classes_, malicious_mask, row_weights
            ),
            attack_rate=self.attack_rate,
            false_positive_rate=self.false_positive_rate,
            seed=draw_seed(self.random_state),
            sample_weight=row_weights,
            time_ranks=None if time_ranks is None else time_ranks[row_indices],
        )
        if self.false_positive_rate is not None:
            check_number("false_positive_rate", self.false_positive_rate, maximum=1)
            if malicious_mask.all():
                raise ValueError(
                    f"false_positive_rate={self.false_positive_rate!r} needs a benign class: "
                    "name the malicious labels in the threat."
                )
        elif self.utility is None and task.has_rare_malicious_rows:
            task.false_positive_rate = DEFAULT_FALSE_POSITIVE_RATE
        task.estimator = pin_encoder_categories(self.estimator, X, self.classes_[class_indices], task.seed)
        return task

    def _store_result(self, task: TrainingTask, result: SelectionResult) -> None:
        self.estimator_ = result.model
        if self.estimator is None:
            _, core = get_final_step(self.estimator_)
            get_adapter(core).set_prediction_threads(core, self.n_jobs or 1)
        self.shift_ = result.score_offset * task.flagged_mask
        self.threshold_ = float(expit(-np.diff(self.shift_)[0])) if len(self.classes_) == 2 else None
        self.method_ = result.candidates[0].name
        self.trials_ = {candidate.name: candidate.mean_utility for candidate in result.candidates}
        self.false_positive_rate_ = result.false_positive_rate
        self.protection_status_ = result.status
        self.is_defended_ = result.is_defended

    def _compute_scores(self, X: Rows) -> FloatArray:
        X = self._prepare_rows(_fill_missing_texts(X))
        return TargetModel(self.estimator_).compute_scores(X) + self.shift_


def _fill_missing_texts(X: Rows) -> Rows:
    """Return `X`, with the empty string for each missing text if it is a sequence of texts."""
    if not is_text(X) or all(isinstance(text, str) for text in X):
        return X
    return ["" if pd.isna(text) is True else text for text in X]
