"""Samples of p(x' | x, y): the rows that each type of attacker makes from malicious rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesguard.data.dataset import Dataset
from bayesguard.data.labels import build_success_matrix, get_malicious_mask
from bayesguard.data.rows import take_rows
from bayesguard.models.fitting import clone_with_seed, is_fitted
from bayesguard.models.target_model import TargetModel
from bayesguard.simulation.attacker import Attacker
from bayesguard.simulation.beliefs import compute_mean_beliefs
from bayesguard.simulation.candidates import CandidateSet
from bayesguard.simulation.choice import choose_candidates
from bayesguard.threat.base import ThreatSpace
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.typing import Array, BoolArray, FloatArray, IndexArray, RandomStateLike, Rows

# (candidates, level) -> the class probabilities that an attacker of that level, above 1, expects for each one.
LevelPredictor = Callable[[CandidateSet, int], FloatArray]


class AttackSamples(NamedTuple):
    """Candidates, and the index of the chosen one in an array of shape (draw_count, row_count)."""

    candidates: CandidateSet
    chosen_indices: IndexArray


@dataclass
class AttackSimulator:
    """An `Attacker` bound to a model and a table.

    Parameters
    ----------
    attacker : Attacker
        The prior to sample from.
    space : TabularSpace
        The feasible edits.
    model : classifier
        The fitted model whose probabilities an attacker of level 1 expects.
    success_matrix : ndarray of shape (class_count, class_count)
        Whether predicting the column's class for the row's class is a successful evasion.
    typical_values : ndarray of shape (value_count, column_count)
        Values that an origin may have in each column, the lowest first.
    benign_log_ratios : ndarray of shape (column_count,)
        Log of how much more often a column exceeds its lowest value in benign rows than in malicious rows.
    surrogates : list of classifier or None
        The fitted surrogate of each of `attacker.components`.
    target_models : list of classifier
        The models whose evasions are the candidates if there are too many feasible edits to enumerate.
    """

    attacker: Attacker
    space: TabularSpace
    model: object
    success_matrix: BoolArray
    typical_values: FloatArray
    benign_log_ratios: FloatArray
    surrogates: list[object]
    target_models: list[object]

    @classmethod
    def fit(
        cls,
        attacker: Attacker,
        space: TabularSpace,
        model: object,
        X: FloatArray,
        class_indices: IndexArray,
        seed: int,
    ) -> AttackSimulator:
        """Create a simulator whose attacker learns its surrogates and good words from the encoded clean rows."""
        classes = TargetModel(model).classes
        success_matrix = build_success_matrix(space.threat.malicious, classes)
        typical_values = _compute_typical_values(space)
        is_malicious = get_malicious_mask(success_matrix)[class_indices]
        benign_frequencies = _estimate_frequencies(X[~is_malicious] > typical_values[0])
        malicious_frequencies = _estimate_frequencies(X[is_malicious] > typical_values[0])
        surrogates = _fit_surrogates(attacker, space, X, classes[class_indices], seed)
        benign_log_ratios = np.log(benign_frequencies / malicious_frequencies)
        return cls(
            attacker, space, model, success_matrix, typical_values, benign_log_ratios, surrogates, [model]
        )

    def generate_candidates(
        self, X: FloatArray, class_indices: IndexArray, rng: np.random.Generator, surrogate: object = None
    ) -> CandidateSet:
        """Return the candidates of an attacker that targets `surrogate`, or by default `target_models`."""
        models = self.target_models if surrogate is None else [surrogate]
        target_models = [TargetModel(model) for model in models]
        return CandidateSet.generate(self.space, X, class_indices, target_models, int(rng.integers(2**31)))

    def sample_component(
        self,
        component_index: int,
        X: FloatArray,
        class_indices: IndexArray,
        draw_count: int,
        rng: np.random.Generator,
        level_predictor: LevelPredictor | None = None,
        get_shared_candidates: Callable[[], CandidateSet] | None = None,
    ) -> AttackSamples:
        """Sample the attacks of one attacker type at one level.

        Parameters
        ----------
        component_index : int
            Index into `attacker.components`.
        X : ndarray of shape (row_count, column_count)
            Encoded malicious rows.
        class_indices : ndarray of shape (row_count,)
            Their true classes.
        draw_count : int
            Number of attacks per row. Level 0 is deterministic and returns one.
        rng : Generator
            The only source of randomness.
        level_predictor : callable, optional
            The defence that levels above 1 target. By default they target `model`.
        get_shared_candidates : callable, optional
            Returns cached candidates for `X`, which all components without a surrogate can share.
        """
        attacker, level, _ = self.attacker.components[component_index]
        space = self.space
        surrogate = self.surrogates[component_index]
        if level == 0:
            return AttackSamples(CandidateSet.from_adversarial_rows(space, X, []), np.arange(len(X))[None])

        target_model = TargetModel(self.model if surrogate is None else surrogate)
        classes = target_model.classes
        if attacker.strategy not in ("utility", "cheapest"):
            attacks = [
                self._attack_without_model(attacker, X, classes[class_indices], rng)
                for _ in range(draw_count)
            ]
            candidates = CandidateSet.from_adversarial_rows(space, X, attacks)
            return AttackSamples(candidates, candidates.row_offsets + 1 + np.arange(draw_count)[:, None])

        def compute_probabilities(X_adv: FloatArray) -> FloatArray:
            return target_model.compute_probabilities(space.decode_rows(X_adv))

        if get_shared_candidates is None or surrogate is not None:
            candidates = self.generate_candidates(X, class_indices, rng, surrogate)
        else:
            candidates = get_shared_candidates()
        if level > 1 and level_predictor is not None:
            mean_beliefs = level_predictor(candidates, level)
        else:
            mean_beliefs = compute_mean_beliefs(
                attacker, candidates, compute_probabilities, self.typical_values, rng
            )
        chosen_indices = choose_candidates(
            attacker,
            candidates,
            mean_beliefs,
            class_indices,
            self.success_matrix,
            classes,
            space.budget,
            draw_count,
            rng,
        )
        return AttackSamples(candidates, chosen_indices)

    def sample_mixture(
        self,
        X: FloatArray,
        class_indices: IndexArray,
        component_weights: FloatArray,
        rng: np.random.Generator,
        level_predictor: LevelPredictor | None = None,
    ) -> FloatArray:
        """Return one sample of x' for each encoded row. Benign rows are unchanged.

        Parameters
        ----------
        X : ndarray of shape (row_count, column_count)
            Encoded clean rows.
        class_indices : ndarray of shape (row_count,)
            Their true classes.
        component_weights : ndarray of shape (component_count,)
            Unnormalised probability of each of `attacker.components`.
        rng : Generator
            The only source of randomness.
        level_predictor : callable, optional
            The defence that levels above 1 target. By default they target `model`.
        """
        X_adv = X.copy()
        probabilities = component_weights / component_weights.sum()
        component_indices = rng.choice(len(probabilities), len(X), p=probabilities)
        component_indices[~get_malicious_mask(self.success_matrix)[class_indices]] = 0
        for component_index in np.unique(component_indices[component_indices > 0]):
            row_indices = np.flatnonzero(component_indices == component_index)
            candidates, chosen_indices = self.sample_component(
                component_index, X[row_indices], class_indices[row_indices], 1, rng, level_predictor
            )
            X_adv[row_indices] = candidates.build_rows(chosen_indices[0])
        return X_adv

    def attack_dataset(
        self,
        dataset: Dataset,
        component_weights: FloatArray,
        random_state: RandomStateLike,
        level_predictor: LevelPredictor | None = None,
    ) -> Rows:
        """Apply `sample_mixture` to the user's rows in batches, and return them in their own container."""
        class_indices = dataset.encode_labels(TargetModel(self.model).classes)
        rng = np.random.default_rng(draw_seed(random_state))
        edits = []
        for row_indices in split_into_batches(dataset.row_count, self.space.column_count):
            X = self.space.encode_rows(take_rows(dataset.X, row_indices))
            X_adv = self.sample_mixture(
                X, class_indices[row_indices], component_weights, rng, level_predictor
            )
            edits.append(self.space.extract_edits(row_indices, X, X_adv))
        return self.space.apply_edits(self.space.align_rows(dataset.X), edits)

    def _attack_without_model(
        self, attacker: Attacker, X: FloatArray, labels: Array, rng: np.random.Generator
    ) -> FloatArray:
        """Apply the "good_words" strategy or the user's function to encoded rows."""
        if not callable(attacker.strategy):
            return self._insert_good_words(X, rng)
        X_adv = self.space.encode_rows(attacker.strategy(self.space.decode_rows(X.copy()), labels, rng))
        if X_adv.shape != X.shape or not self.space.compute_feasible_mask(X, X_adv).all():
            raise ValueError(
                f"The strategy function must return one row for each of its {len(X)} input rows, "
                "with only edits that the threat allows."
            )
        return X_adv

    def _insert_good_words(self, X: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Increase columns that indicate benign rows until the budget is spent.

        The order is random, with probabilities that grow with `benign_log_ratios`.
        """
        space = self.space
        lower_bounds, upper_bounds = space.compute_reachable_bounds(X)
        high_values = np.maximum(self.typical_values[-2], X + space.is_integer)
        increased = np.clip(high_values, lower_bounds, upper_bounds)
        can_increase = ~space.is_categorical & (lower_bounds <= upper_bounds) & (increased > X)
        is_useful = (self.benign_log_ratios > 0) & can_increase
        sort_keys = np.where(is_useful, -self.benign_log_ratios - rng.gumbel(size=X.shape), np.inf)
        X_adv = space.truncate_to_budget(X, np.where(is_useful, increased, X), np.argsort(sort_keys, axis=1))
        X_adv = space.project_rows(X, X_adv)
        return np.where(space.compute_feasible_mask(X, X_adv)[:, None], X_adv, X)


def validate_simulation_inputs(attacker: object, space: ThreatSpace) -> TabularSpace:
    """Return `space` as a `TabularSpace`. Raise `ValueError` if it has texts or `attacker` has another type."""
    if not isinstance(attacker, Attacker):
        raise ValueError(f"attacker must be an Attacker, not {attacker!r}.")
    if isinstance(space, MixedSpace):
        names = [space.schema.column_names[index] for index in space.text_indices]
        raise ValueError(
            f"The columns {names} hold text, which an Attacker cannot edit: freeze them and omit text_edits, "
            "or use ProtectedClassifier and attack."
        )
    if not isinstance(space, TabularSpace):
        raise ValueError(
            "X holds texts, but an Attacker edits a table: convert them to columns of words first."
        )
    return space


def _compute_typical_values(space: TabularSpace) -> FloatArray:
    """Return each column's lowest quantile followed by all its quantiles; for a binary column, 0 and then ones."""
    is_binary = space.is_integer & (space.min_value >= 0) & (space.max_value <= 1)
    quantiles = np.where(is_binary, 1, np.nan_to_num(space.quantiles))
    return np.vstack([np.where(is_binary, 0, quantiles[0]), quantiles])


def _estimate_frequencies(mask: BoolArray) -> FloatArray:
    """Return the fraction of true values in each column, with Laplace smoothing."""
    return (mask.sum(axis=0) + 1) / (len(mask) + 2)


def _fit_surrogates(
    attacker: Attacker, space: TabularSpace, X: FloatArray, labels: Array, seed: int
) -> list[object]:
    """Return each component's fitted surrogate, or None. A surrogate that components share is fitted once."""
    surrogates = [component.attacker.surrogate for component in attacker.components]
    fitted_by_id: dict[int, object] = {}
    for surrogate in surrogates:
        if surrogate is None or id(surrogate) in fitted_by_id:
            continue
        if is_fitted(surrogate):
            fitted_by_id[id(surrogate)] = surrogate
        else:
            fitted_by_id[id(surrogate)] = clone_with_seed(surrogate, seed).fit(space.decode_rows(X), labels)
    return [fitted_by_id.get(id(surrogate)) for surrogate in surrogates]
