"""The baselines for generative classifiers: ACRA (Naveiro et al., 2019) and the classifier of Dalvi et al. (2004)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.naive_bayes import BernoulliNB

from bayesguard.data.dataset import Dataset
from bayesguard.data.labels import get_malicious_mask
from bayesguard.data.schema import compute_changed_mask
from bayesguard.defences.base import BaseDefence
from bayesguard.models.fitting import clone_with_seed, fit_estimator, is_fitted
from bayesguard.models.target_model import TargetModel
from bayesguard.simulation.attacker import Attacker
from bayesguard.simulation.simulator import AttackSimulator, validate_simulation_inputs
from bayesguard.threat.spec import Threat
from bayesguard.threat.tabular.moves import count_neighbours, enumerate_neighbours
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.utility import build_utility_matrix
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.settings import check_integer
from bayesguard.utils.typing import Array, FloatArray, Labels, RandomStateLike, Rows

MAX_ORIGIN_COUNT = 20_000
ORIGIN_CHECK_ROW_COUNT = 100  # training rows on which `fit` checks that limit


class ACRAClassifier(BaseDefence):
    """Adversarial classification by risk analysis, for generative classifiers.

    It enumerates every origin x of an observed row x': p(x', y) = sum over x of p(x, y) p(x' | x, y).

    Parameters
    ----------
    estimator : classifier, default=None
        A generative classifier with `predict_joint_log_proba`. A fitted one is not refitted. By default
        Bernoulli naive Bayes.
    threat : Threat, default=None
        The feasible edits. By default every class may change any one column.
    attacker : Attacker, default=None
        An attacker of one level. By default `Attacker(levels=1)`.
    n_draws : int, default=50
        Number of simulated attacks from each origin.
    utility : array-like of shape (class_count, class_count) or "accuracy", default=None
        The utility of each predicted class (column) for each true class (row). By default accuracy.
    random_state : int, RandomState or None, default=0
        Seeds the estimator and the simulated attacks.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The sorted labels.
    estimator_ : classifier
        The fitted generative classifier.
    """

    space_: TabularSpace

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        threat: Threat | None = None,
        attacker: Attacker | None = None,
        n_draws: int = 50,
        utility: ArrayLike | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.estimator = estimator
        self.threat = threat
        self.attacker = attacker
        self.n_draws = n_draws
        self.utility = utility
        self.random_state = random_state

    @classmethod
    def dalvi(
        cls, estimator: BaseEstimator | None = None, *, threat: Threat, utility: ArrayLike | None = None
    ) -> ACRAClassifier:
        """Return the classifier of Dalvi et al.

        Its attacker is known to make the cheapest edit that evades, and no edit if none does.

        Parameters
        ----------
        estimator : classifier, default=None
            A generative classifier. By default Bernoulli naive Bayes.
        threat : Threat
            The feasible edits.
        utility : array-like of shape (class_count, class_count) or "accuracy", default=None
            The utility of each predicted class (column) for each true class (row).

        Returns
        -------
        ACRAClassifier
            An unfitted estimator.
        """
        attacker = Attacker(rate=1, levels=1, strategy="cheapest", spread=0)
        return cls(estimator, threat=threat, attacker=attacker, n_draws=1, utility=utility)

    def fit(self, X: Rows, y: Labels) -> ACRAClassifier:
        """Fit the generative classifier and the attack simulator.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            Clean training rows.
        y : array-like of shape (row_count,)
            Their labels.

        Returns
        -------
        ACRAClassifier
            This estimator.

        Raises
        ------
        ValueError
            If `estimator` is not generative, `attacker` has several levels, or `threat` allows more than
            20,000 origins for a row.
        """
        check_integer("n_draws", self.n_draws)
        X, class_indices = self._validate_training_data(X, y)
        self._resolve_threat(X)
        attacker = Attacker(levels=1) if self.attacker is None else self.attacker
        space = validate_simulation_inputs(attacker, self.space_)
        self.seed_ = draw_seed(self.random_state)
        self.estimator_ = self._fit_estimator(X, self.classes_[class_indices])
        core = TargetModel(self.estimator_).core
        if not hasattr(core, "predict_joint_log_proba"):
            raise ValueError(
                f"estimator must have predict_joint_log_proba, which {type(core).__name__} lacks; "
                "use ABACRAClassifier."
            )
        X_encoded = space.encode_rows(X)
        self.simulator_ = AttackSimulator.fit(
            attacker, space, self.estimator_, X_encoded, class_indices, self.seed_
        )
        max_level = attacker.components[-1].level
        if max_level > 1:
            raise ValueError(
                f"attacker has {max_level} levels, but ACRA models one level: use Attacker(levels=1)."
            )
        neighbour_counts, _ = count_neighbours(space, X_encoded[:ORIGIN_CHECK_ROW_COUNT])
        if neighbour_counts.max() > MAX_ORIGIN_COUNT:
            raise ValueError(
                f"threat allows over {MAX_ORIGIN_COUNT:,} origins per row, too many for ACRA to enumerate; "
                "use ABACRAClassifier."
            )
        self.utility_ = build_utility_matrix(self.utility, self.classes_)
        return self

    def predict_proba(self, X: Rows) -> FloatArray:
        """Return the posterior class probabilities p(y | x').

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            Observed rows, which may have been edited.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            Probabilities in the order of `classes_`.
        """
        X = self._prepare_rows(X)
        unique_rows, inverse_indices = np.unique(self.space_.encode_rows(X), axis=0, return_inverse=True)
        return np.array([self._compute_posterior(row[None]) for row in unique_rows])[inverse_indices.ravel()]

    def predict(self, X: Rows) -> Array:
        """Return the class with the highest posterior expected utility.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            Observed rows, which may have been edited.

        Returns
        -------
        ndarray of shape (row_count,)
            Predicted labels.
        """
        expected_utilities = self.predict_proba(X) @ self.utility_
        return self.classes_[expected_utilities.argmax(axis=1)]

    def assumed_attack(self, X: Rows, y: Labels, random_state: RandomStateLike = 0) -> Rows:
        """Simulate the assumed attacker, given that every malicious row is attacked.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            Clean rows.
        y : array-like of shape (row_count,)
            Their labels.
        random_state : int, RandomState or None, default=0
            Seeds the attacks.

        Returns
        -------
        array, sparse matrix or data frame
            The rows after the attack, in the container of `X`.
        """
        components = self.simulator_.attacker.components
        weights = np.array(
            [component.weight * component.level + MIN_POSITIVE_VALUE for component in components]
        )
        return self.simulator_.attack_dataset(Dataset(self._prepare_rows(X), y), weights, random_state)

    def _fit_estimator(self, X: Rows, y: Array) -> BaseEstimator:
        estimator = BernoulliNB() if self.estimator is None else self.estimator
        return (
            estimator if is_fitted(estimator) else fit_estimator(clone_with_seed(estimator, self.seed_), X, y)
        )

    def _compute_posterior(self, observed_row: FloatArray) -> FloatArray:
        """Return p(y | x') for one encoded row of shape (1, column_count)."""
        target_model = TargetModel(self.estimator_)
        origins = self._enumerate_origins(observed_row)
        likelihood = self._estimate_likelihood(origins, observed_row)
        with np.errstate(divide="ignore"):
            features = target_model.transform(self.space_.decode_rows(origins))
            log_joint = target_model.core.predict_joint_log_proba(features)
            if likelihood.any():
                log_joint += np.log(likelihood)
            else:  # a row that no attack explains is classified as a clean row
                log_joint += np.log(np.arange(len(origins)) == 0)[:, None]
        return softmax(log_joint).sum(axis=0)

    def _enumerate_origins(self, observed_row: FloatArray) -> FloatArray:
        """Return the rows from which `observed_row` is reachable, beginning with itself."""
        reversed_space = self.space_.reverse_directions()
        _, max_change_count = count_neighbours(reversed_space, observed_row)
        blocks = [observed_row]
        for change_count in range(1, max_change_count + 1):
            _, neighbours, _ = enumerate_neighbours(reversed_space, observed_row, change_count)
            blocks.append(neighbours)
        origins = np.vstack(blocks)
        return origins[self.space_.compute_feasible_mask(origins, observed_row.repeat(len(origins), 0))]

    def _estimate_likelihood(self, origins: FloatArray, observed_row: FloatArray) -> FloatArray:
        """Estimate p(x' | x, y) for each origin and class. The seed is fixed, so batches do not affect it."""
        rng = np.random.default_rng(self.seed_)
        malicious_mask = get_malicious_mask(self.success_matrix_)
        likelihood = np.zeros((len(origins), len(self.classes_)))
        likelihood[0] = ~malicious_mask
        for class_index in np.flatnonzero(malicious_mask):
            for component_index, component in enumerate(self.simulator_.attacker.components):
                candidates, chosen_indices = self.simulator_.sample_component(
                    component_index, origins, np.full(len(origins), class_index), self.n_draws, rng
                )
                unique_indices, inverse_indices = np.unique(chosen_indices, return_inverse=True)
                changed_mask = compute_changed_mask(candidates.build_rows(unique_indices), observed_row)
                is_match = changed_mask.sum(axis=1) == 0
                likelihood[:, class_index] += component.weight * is_match[inverse_indices].mean(axis=0)
        return likelihood
