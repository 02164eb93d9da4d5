"""`ABACRAClassifier`: Algorithm 1 of Gallego et al., with the simulation run once, in `fit`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from bayesguard.data.dataset import Dataset
from bayesguard.data.labels import get_malicious_mask
from bayesguard.defences.abacra.base_model import fit_base_model
from bayesguard.defences.abacra.generative_model import GenerativeModel
from bayesguard.defences.abacra.origins import OriginSamples, SamplerSettings, sample_origins
from bayesguard.defences.abacra.posterior import PosteriorCalculator
from bayesguard.defences.abacra.summaries import LearnedSummary, SummaryLike, fit_summary
from bayesguard.defences.abacra.table_simulation import simulate_reference_table
from bayesguard.defences.abacra.updating import update_posterior
from bayesguard.defences.base import BaseDefence
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.target_model import OffsetClassifier, TargetModel
from bayesguard.simulation.attacker import Attacker
from bayesguard.simulation.priors import BootstrapPrior, MixturePrior, Prior
from bayesguard.simulation.simulator import AttackSimulator, LevelPredictor, validate_simulation_inputs
from bayesguard.threat.spec import Threat
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.utility import build_utility_matrix, compute_class_weights, compute_flagged_margins
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.settings import check_choice, check_number
from bayesguard.utils.typing import Array, BoolArray, FloatArray, IndexArray, Labels, RandomStateLike, Rows

MAX_COLUMN_COUNT = 5_000
MAX_ROW_COUNT = 20_000
MAX_CELL_COUNT = 20_000_000
RELAXATION_TOLERANCE = 1e-9  # widens the relaxation, so that rounding cannot invalidate a proof


class ABACRASettings(TypedDict, total=False):
    """The optional parameters of `ABACRAClassifier`, as keyword arguments of its preset."""

    attacker: Attacker | None
    summaries: SummaryLike
    tolerance: int | None
    labels: Literal["kept", "predicted"]
    prior: Literal["bootstrap", "mixture"]
    n_samples: int | None
    utility: ArrayLike | None
    prevalence: float | Mapping[Any, float] | None
    random_state: RandomStateLike


class ABACRAClassifier(BaseDefence):
    """A classifier that maximises the expected utility under p(x | x'), the posterior of the row before any attack.

    It simulates attacks once, in `fit`, and predicts by approximate Bayesian computation (ABC): from the
    simulated rows whose summary is near that of the observed row x'.

    Parameters
    ----------
    estimator : classifier, default=None
        Gives p(y | x) on clean rows. A fitted one is not refitted, and one without probabilities is
        calibrated. By default logistic regression.
    threat : Threat, default=None
        The feasible edits. By default every class may change any one column.
    attacker : Attacker, default=None
        The prior about the attacker. By default `Attacker()`.
    summaries : "learned", int or sequence of columns, default="learned"
        The summary s(x): the binned score of an adversarially trained model; at most this many columns,
        selected by permutation importance; or these columns.
    tolerance : int, default=None
        The largest distance between summaries that ABC accepts. By default every draw counts, weighted by
        0.3 to the power of its distance.
    labels : {"kept", "predicted"}, default="kept"
        `"kept"` uses each simulated row's own label, which gives p(y | x'). `"predicted"` averages p(y | x),
        as published.
    prior : {"bootstrap", "mixture"}, default="bootstrap"
        p(x): the training rows, or a latent class model fitted to them.
    n_samples : int, default=None
        The number N of draws per row in Algorithm 1; it requires `tolerance`. By default all accepted draws.
    utility : array-like of shape (class_count, class_count) or "accuracy", default=None
        The utility of each predicted class (column) for each true class (row). By default accuracy.
    prevalence : float or mapping, default=None
        The fraction of malicious rows in production, or the fraction of each label, if the training data differ.
    random_state : int, RandomState or None, default=0
        Seeds the estimator and the simulation.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The sorted labels.
    estimator_ : classifier
        The fitted model of p(y | x).
    component_weights_ : ndarray of shape (component_count,)
        The probability of each of `Attacker.components`, after any calls of `update`.
    """

    space_: TabularSpace
    prior_: Prior
    origin_probabilities_: FloatArray

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        threat: Threat | None = None,
        attacker: Attacker | None = None,
        summaries: SummaryLike = "learned",
        tolerance: int | None = None,
        labels: Literal["kept", "predicted"] = "kept",
        prior: Literal["bootstrap", "mixture"] = "bootstrap",
        n_samples: int | None = None,
        utility: ArrayLike | None = None,
        prevalence: float | Mapping[Any, float] | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.estimator = estimator
        self.threat = threat
        self.attacker = attacker
        self.summaries = summaries
        self.tolerance = tolerance
        self.labels = labels
        self.prior = prior
        self.n_samples = n_samples
        self.utility = utility
        self.prevalence = prevalence
        self.random_state = random_state

    @classmethod
    def paper(
        cls, estimator: BaseEstimator, *, threat: Threat, **changes: Unpack[ABACRASettings]
    ) -> ABACRAClassifier:
        """Return the classifier with the settings of the paper's tables. An attacker who knows it defeats it.

        Parameters
        ----------
        estimator : classifier
            Gives p(y | x) on clean rows.
        threat : Threat
            The feasible edits.
        **changes
            Parameters that override the preset: `attacker=Attacker.paper()`, `summaries=11`, `tolerance=1`,
            `labels="predicted"` and `n_samples=40`.

        Returns
        -------
        ABACRAClassifier
            An unfitted estimator.
        """
        preset: ABACRASettings = {
            "attacker": Attacker.paper(),
            "summaries": 11,
            "tolerance": 1,
            "labels": "predicted",
            "n_samples": 40,
        }
        return cls(estimator, threat=threat, **preset | changes)

    def fit(self, X: Rows, y: Labels) -> ABACRAClassifier:
        """Fit the estimator, the summary and the prior, and simulate the attacks.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            Clean training rows. The simulation uses at most about 20,000 of them.
        y : array-like of shape (row_count,)
            Their labels.

        Returns
        -------
        ABACRAClassifier
            This estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `X` holds texts or has more than 5,000 columns.
        """
        self._validate_parameters()
        X, class_indices = self._validate_training_data(X, y)
        self._resolve_threat(X)
        self.seed_ = draw_seed(self.random_state)
        column_count = self.space_.column_count
        if column_count > MAX_COLUMN_COUNT:
            raise ValueError(
                f"X has {column_count:,} columns, but AB-ACRA supports at most {MAX_COLUMN_COUNT:,}; "
                "use ProtectedClassifier."
            )
        attacker = Attacker() if self.attacker is None else self.attacker
        space = validate_simulation_inputs(attacker, self.space_)
        self.component_weights_ = attacker.weights
        self.utility_ = build_utility_matrix(self.utility, self.classes_)
        max_row_count = min(MAX_ROW_COUNT, MAX_CELL_COUNT // column_count)
        task = self._build_task(X, class_indices)
        undefended_model, self.estimator_ = fit_base_model(task)

        task = task.subsample_rows(max_row_count)
        origin_rows = space.encode_rows(task.X).copy()
        origin_classes = task.class_indices
        self.simulator_ = AttackSimulator.fit(
            attacker, space, self.estimator_, origin_rows, origin_classes, self.seed_
        )
        self.summary_ = fit_summary(self.summaries, task, origin_rows, undefended_model)
        self.simulator_.target_models = [undefended_model, *self.transfer_models_]

        rng = np.random.default_rng(self.seed_)
        if self.prior == "mixture":
            self.prior_ = MixturePrior.fit(origin_rows, origin_classes, space.is_categorical, rng)
            origin_rows, origin_classes = self.prior_.sample_rows(max_row_count, rng)
        else:
            self.prior_ = BootstrapPrior(origin_rows, origin_classes)
        self.origin_rows_ = origin_rows
        self.class_weights_ = task.class_weights
        if self.labels == "kept":
            self.origin_probabilities_ = np.eye(len(self.classes_))[origin_classes]
        else:
            self.origin_probabilities_ = self._compute_clean_probabilities(origin_rows)

        self.observed_attacks_ = np.zeros((0, 2), int)  # the summary index and the class index of each
        posterior = self._build_posterior_calculator()
        self.reference_table_ = simulate_reference_table(
            self.simulator_, posterior, origin_rows, self.class_weights_, rng
        )
        self.posterior_table_ = posterior.compute_table(self.reference_table_, self.component_weights_)
        return self

    def update(self, X: Rows, y: Labels) -> ABACRAClassifier:
        """Learn from malicious rows as they were observed, without refitting the estimator.

        The weights of the attacker's types, levels and rate become their posterior mean. The rows also join the
        simulated ones, each with the weight of one training row, so that an attack of no known type counts too.
        Afterwards, predictions use all accepted draws whatever `n_samples` is.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            An unbiased sample of malicious rows, edited or not. Benign rows are ignored.
        y : array-like of shape (row_count,)
            Their labels.

        Returns
        -------
        ABACRAClassifier
            This estimator.

        Raises
        ------
        ValueError
            If `y` has no malicious label.
        """
        summary_indices = self._compute_summary_indices(X)
        class_indices = Dataset(X, y).encode_labels(self.classes_)
        malicious_mask = get_malicious_mask(self.success_matrix_)
        is_malicious = malicious_mask[class_indices]
        if not is_malicious.any():
            raise ValueError(
                f"y must contain a malicious label, one of {self.classes_[malicious_mask].tolist()}."
            )
        new_attacks = np.column_stack([summary_indices, class_indices])[is_malicious]
        self.observed_attacks_ = np.vstack([self.observed_attacks_, new_attacks])
        self.component_weights_, self.posterior_table_ = update_posterior(
            self._build_posterior_calculator(),
            self.reference_table_,
            self.simulator_.attacker,
            self.class_weights_,
            summary_indices=self.observed_attacks_[:, 0],
            class_indices=self.observed_attacks_[:, 1],
        )
        return self

    @property
    def attack_rate_(self) -> float:
        """The expected fraction of malicious rows that are attacked, after any calls of `update`."""
        return float(self.component_weights_[1:].sum())

    @property
    def transfer_models_(self) -> list[BaseEstimator]:
        """Models whose evasions are likely to evade this one too; `attack` tries them first."""
        return [self.summary_.model] if isinstance(self.summary_, LearnedSummary) else []

    def predict_proba(self, X: Rows) -> FloatArray:
        """Return the posterior class probabilities.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            Observed rows, which may have been edited.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            Probabilities in the order of `classes_`. A row's result does not depend on the other rows.
        """
        summary_indices = self._compute_summary_indices(X)
        if self.n_samples is None or len(self.observed_attacks_):
            return self.posterior_table_[summary_indices, :-1]
        unique_indices, inverse_indices = np.unique(summary_indices, return_inverse=True)
        probabilities = [self._sample_probabilities(index, self.n_samples) for index in unique_indices]
        return np.array(probabilities)[inverse_indices]

    def decision_function(self, X: Rows) -> FloatArray:
        """Return the posterior expected utility of predicting each class.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            Observed rows, which may have been edited.

        Returns
        -------
        ndarray of shape (row_count, class_count) or (row_count,)
            For two classes, the utility of the second minus that of the first.
        """
        utilities = np.einsum("iy,yc->ic", self.predict_proba(X), self.utility_)
        return np.diff(utilities)[:, 0] if len(self.classes_) == 2 else utilities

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
        utilities = self.decision_function(X)
        class_indices = (utilities > 0).astype(int) if utilities.ndim == 1 else utilities.argmax(axis=1)
        return self.classes_[class_indices]

    def tamper_probability(self, X: Rows) -> FloatArray:
        """Return the posterior probability that each row was edited.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (row_count, column_count)
            Observed rows.

        Returns
        -------
        ndarray of shape (row_count,)
            Probabilities between 0 and 1.
        """
        summary_indices = self._compute_summary_indices(X)
        return self.posterior_table_[summary_indices, -1]

    def sample_origins(self, row: Rows, n: int = 1000, **settings: Unpack[SamplerSettings]) -> OriginSamples:
        """Sample p(x | x'): the clean rows from which one observed row may have been made.

        Parameters
        ----------
        row : array, sparse matrix or data frame of shape (1, column_count)
            The observed row x'.
        n : int, default=1000
            Number of samples.
        **settings
            `method` (default `"table"`): `"table"` resamples the draws of `fit`. The others simulate again:
            `"rejection"`; `"mcmc"` (Algorithm 2); or `"tolerance_chain"`, whose state includes a tolerance
            that may increase.

            `tolerance`: the largest accepted distance. By default the classifier's, or else 1.

            `kernel`: the chains' proposal q, a function `(rows, rng) -> (proposals, log_ratio)` on float
            matrices, where `log_ratio` is log q(rows | proposals) - log q(proposals | rows).

            `random_state` (default 0): seeds the sampler.

        Returns
        -------
        OriginSamples
            The rows `X` and labels `y`, with the `tolerance`, `acceptance_rate` and `effective_size`.

        Raises
        ------
        ValueError
            If `row` is not one row, a setting is invalid, or too few simulations are within the tolerance.
        """
        summary_indices = self._compute_summary_indices(row)
        if len(summary_indices) != 1:
            raise ValueError(f"row must be a table of one row, not {len(summary_indices)}.")
        default_tolerance = 1 if self.tolerance is None else self.tolerance
        model = self._build_generative_model()
        return sample_origins(model, int(summary_indices[0]), n, default_tolerance, **settings)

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
            The rows after the attack, in the container of `X`. If `attack_rate_` is 0, they are unchanged.
        """
        attack_weights = self.component_weights_[1:]
        weights = np.append(not attack_weights.any(), attack_weights)
        dataset = Dataset(self._prepare_rows(X), y)
        return self.simulator_.attack_dataset(dataset, weights, random_state, self._build_level_predictor())

    def build_relaxation(self, success_matrix: BoolArray) -> OffsetClassifier | None:
        """Return a model that exact solvers support, and that accepts every row that this one accepts.

        `attack` calls this: a row that is proved safe for the relaxation is safe for this model.

        Parameters
        ----------
        success_matrix : ndarray of shape (class_count, class_count)
            Whether predicting the column's class for the row's class is a successful evasion.

        Returns
        -------
        OffsetClassifier or None
            The learned summary's model with a threshold. None unless the summary is learned, `n_samples` is
            None, and only the flagged one of two classes attacks.
        """
        summary = self.summary_
        if not isinstance(summary, LearnedSummary) or self.n_samples is not None or len(self.classes_) > 2:
            return None
        flagged_mask = summary.flagged_mask
        if not np.array_equal(success_matrix, np.outer(flagged_mask, ~flagged_mask)):
            return None
        utility_margins = compute_flagged_margins(self.posterior_table_[:, :-1] @ self.utility_, flagged_mask)
        last_accepted_bin = np.flatnonzero(utility_margins <= RELAXATION_TOLERANCE).max(initial=0)
        if last_accepted_bin == len(summary.bin_edges):
            return None
        threshold = summary.bin_edges[last_accepted_bin] + RELAXATION_TOLERANCE
        return OffsetClassifier(summary.model, -threshold * flagged_mask)

    def _validate_parameters(self) -> None:
        check_choice("labels", self.labels, ("kept", "predicted"))
        check_choice("prior", self.prior, ("bootstrap", "mixture"))
        for name, value in (("tolerance", self.tolerance), ("n_samples", self.n_samples)):
            if value is not None:
                check_number(name, value, positive=name == "n_samples")
                if value != int(value):
                    raise ValueError(f"{name} must be an integer, not {value!r}.")
        if self.n_samples is not None and self.tolerance is None:
            raise ValueError(
                f"n_samples={self.n_samples!r} counts the draws that ABC accepts, so tolerance must not be None."
            )

    def _build_task(self, X: Rows, class_indices: IndexArray) -> TrainingTask:
        malicious_mask = get_malicious_mask(self.success_matrix_)
        return TrainingTask(
            space=self.space_,
            X=X,
            class_indices=class_indices,
            classes=self.classes_,
            success_matrix=self.success_matrix_,
            utility_matrix=self.utility_,
            class_weights=compute_class_weights(
                self.prevalence, class_indices, self.classes_, malicious_mask
            ),
            attack_rate=self.attack_rate_,
            false_positive_rate=None,
            seed=self.seed_,
            estimator=self.estimator,
        )

    def _build_posterior_calculator(self) -> PosteriorCalculator:
        tolerance = None if self.tolerance is None else int(self.tolerance)
        return PosteriorCalculator(self.summary_, self.origin_probabilities_, tolerance)

    def _build_level_predictor(self) -> LevelPredictor:
        posterior = self._build_posterior_calculator()
        return posterior.build_level_predictor(self.reference_table_, self.simulator_.attacker)

    def _build_generative_model(self) -> GenerativeModel:
        return GenerativeModel(
            prior=self.prior_,
            compute_class_probabilities=self._compute_clean_probabilities
            if self.labels == "predicted"
            else None,
            class_weights=self.class_weights_,
            simulator=self.simulator_,
            component_weights=self.component_weights_,
            level_predictor=self._build_level_predictor(),
            summary=self.summary_,
            reference_table=self.reference_table_,
            origin_rows=self.origin_rows_,
            classes=self.classes_,
        )

    def _compute_summary_indices(self, X: Rows) -> IndexArray:
        X = self._prepare_rows(X)
        batches = self.space_.schema.encode_in_batches(X)
        return np.concatenate([self.summary_.compute_indices(batch) for batch in batches])

    def _compute_clean_probabilities(self, X: FloatArray) -> FloatArray:
        """Return p(y | x) for encoded rows."""
        return TargetModel(self.estimator_).compute_probabilities(self.space_.decode_rows(X))

    def _sample_probabilities(self, summary_index: int, sample_count: int) -> FloatArray:
        """Average p(y | x) over accepted draws. They are seeded by the summary, so batches do not affect them."""
        table = self.reference_table_
        tolerance = int(self.tolerance or 0)
        accepted = table.find_accepted_draws(self.summary_, summary_index, self.component_weights_, tolerance)
        draw_indices = accepted.sample_indices(
            sample_count, np.random.default_rng([self.seed_, summary_index])
        )
        return self.origin_probabilities_[table.origin_indices[draw_indices]].mean(axis=0)
