"""The non-negative weights of a monotone margin, trained on a linear bound of its worst case."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from bayesguard.attacks.solvers.token_cover import build_token_covers
from bayesguard.defences.training.descent import run_adam
from bayesguard.models.representations.token_features import RowParts, SpaceWithTexts, TokenFeatures
from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

STEP_COUNT = 100
STEP_SIZE = 0.15
BIAS_STEP_SIZE = 0.5
INITIAL_BIAS = -3.0
PRIOR_PRECISION = 3.0  # of the weight of a feature whose log-ratio is 1; it is inversely proportional to that
BENIGN_WEIGHT = 10.0  # relative to a malicious row, so that the loss is most sensitive at low rates
BOUNDING_EXPONENT = 0.3  # q of the generalised cross-entropy (1 - p^q) / q, for the malicious rows
DROPOUT_RATE = 0.3  # of the features in each step; it spreads the weight over words that occur together
MIN_TEXT_COUNT = 2
BIN_PRIOR_SCALE = 2.0


class WorstCaseBound(NamedTuple):
    """A lower bound on the monotone margin of malicious rows: their features, less the largest affordable loads.

    Parameters
    ----------
    features : sparse matrix of shape (row_count, feature_count)
        The features that no free edit removes.
    loads : sparse matrix of shape (target_count, feature_count)
        Each target's share of each feature.
    costs, target_rows : ndarray of shape (target_count,)
        The cost of each target, and the index of its row, in ascending order.
    """

    features: sparse.csr_matrix
    loads: sparse.csr_matrix
    costs: FloatArray
    target_rows: IndexArray

    @classmethod
    def from_rows(
        cls, features: TokenFeatures, space: SpaceWithTexts, rows: RowParts, max_budget: float
    ) -> WorstCaseBound:
        """Return the bound for all budgets up to `max_budget`."""
        present_features = []
        entries = []
        costs = []
        target_count = 0
        for cover in build_token_covers(features, space, rows):
            loads = cover.compute_loads(cover.costs, max_budget)
            targets, target_indices = np.unique(loads.targets, return_inverse=True)
            present_features.append(loads.present_features.copy())
            entries.append(
                (loads.shares.astype(np.float32), target_indices + target_count, loads.features.copy())
            )
            costs.append(cover.costs[targets])
            target_count += len(targets)
        shares, target_indices, feature_indices = map(np.concatenate, zip(*entries, strict=True))
        offsets = np.cumsum([0, *map(len, present_features)])
        presence = (np.ones(offsets[-1], np.float32), np.concatenate(present_features), offsets)
        return cls(
            sparse.csr_matrix(presence, (len(costs), features.feature_count)),
            sparse.csr_matrix(
                (shares, (target_indices, feature_indices)), (target_count, features.feature_count)
            ),
            np.concatenate(costs),
            np.repeat(np.arange(len(costs)), list(map(len, costs))),
        )

    def select_subset(self, row_mask: BoolArray, feature_indices: IndexArray) -> WorstCaseBound:
        """Return the bound for some rows and features, without the targets that then have no load."""
        loads = self.loads[:, feature_indices]
        is_kept = row_mask[self.target_rows] & (np.diff(loads.indptr) > 0)
        target_rows = (np.cumsum(row_mask) - 1)[self.target_rows[is_kept]]
        return WorstCaseBound(
            self.features[row_mask][:, feature_indices], loads[is_kept], self.costs[is_kept], target_rows
        )

    def find_lost_features(self, weights: FloatArray, budgets: FloatArray) -> sparse.csr_matrix:
        """Return the fractional features that each row loses if its budget is spent greedily."""
        is_destroyed = np.zeros(len(self.costs), bool)
        target_offsets = np.searchsorted(self.target_rows, np.arange(len(budgets) + 1))
        _choose_targets(self.loads @ weights / self.costs, self.costs, target_offsets, budgets, is_destroyed)
        targets = np.flatnonzero(is_destroyed)
        selection = sparse.csr_matrix(
            (np.ones(len(targets), np.float32), (self.target_rows[targets], targets)),
            (len(budgets), len(self.costs)),
        )
        return selection @ self.loads


def train_token_weights(
    bound: WorstCaseBound,
    benign_features: sparse.csr_matrix,
    malicious_weights: FloatArray,
    benign_weights: FloatArray,
    *,
    budgets: FloatArray,
    budget_probabilities: FloatArray,
    token_feature_count: int,
    seed: int,
) -> tuple[FloatArray, float]:
    """Return the weights and the intercept of the monotone margin.

    Parameters
    ----------
    bound : WorstCaseBound
        The malicious rows.
    benign_features : sparse matrix of shape (benign_count, feature_count)
        The benign rows.
    malicious_weights, benign_weights : ndarray
        The weight of each row, with mean 1 in each group. A row of weight 0 is held out.
    budgets, budget_probabilities : ndarray
        The distribution from which each step draws the budget of each malicious row.
    token_feature_count : int
        The features after this many are the bins of a table.
    seed : int
    """
    prior_scales = _compute_prior_scales(bound.features, benign_features, malicious_weights, benign_weights)
    prior_scales[token_feature_count:] = BIN_PRIOR_SCALE
    all_weights = np.zeros(len(prior_scales))
    feature_indices = np.flatnonzero(prior_scales)
    prior_scales = prior_scales[feature_indices]
    bound = bound.select_subset(malicious_weights > 0, feature_indices)
    benign_features = benign_features[benign_weights > 0][:, feature_indices]
    malicious_weights = malicious_weights[malicious_weights > 0]
    benign_weights = BENIGN_WEIGHT * benign_weights[benign_weights > 0]
    rng = np.random.default_rng(seed)

    def compute_gradient(parameters: FloatArray, step: int) -> FloatArray:
        scales = prior_scales * (rng.random(len(prior_scales)) >= DROPOUT_RATE) / (1 - DROPOUT_RATE)
        weights = (parameters[:-1, 0] * scales).astype(np.float32)
        bias = parameters[-1, 0]
        row_budgets = rng.choice(budgets, len(malicious_weights), p=budget_probabilities)
        lost_features = bound.find_lost_features(weights, row_budgets)
        probabilities = expit(bound.features @ weights - lost_features @ weights + bias)
        # The loss becomes bounded, so that rows that no model can detect under attack do not dominate.
        exponent = BOUNDING_EXPONENT * min(1, 2 * step / STEP_COUNT)
        errors = ((probabilities - 1) * probabilities**exponent * malicious_weights).astype(np.float32)
        benign_errors = (expit(benign_features @ weights + bias) * benign_weights).astype(np.float32)
        gradient = errors @ bound.features - errors @ lost_features + benign_errors @ benign_features
        gradient = gradient * scales + PRIOR_PRECISION * parameters[:-1, 0]
        return np.append(gradient, errors.sum() + benign_errors.sum())[:, None]

    parameters = np.append(np.zeros(len(feature_indices)), INITIAL_BIAS)[:, None]
    step_sizes = np.append(np.full(len(feature_indices), STEP_SIZE), BIAS_STEP_SIZE)
    run_adam(parameters, compute_gradient, STEP_COUNT, step_sizes, lambda weights: np.maximum(weights, 0))
    all_weights[feature_indices] = parameters[:-1, 0] * prior_scales
    return all_weights, float(parameters[-1, 0])


def _compute_prior_scales(
    malicious_features: sparse.csr_matrix,
    benign_features: sparse.csr_matrix,
    malicious_weights: FloatArray,
    benign_weights: FloatArray,
) -> FloatArray:
    """Return the prior scale of each weight, from naive Bayes' log-ratio; 0 for a feature that is not used."""
    malicious_counts = (malicious_weights > 0) @ malicious_features
    # Long benign rows collect the most weight, so they are the ones near the threshold.
    benign_weights = benign_weights * (np.diff(benign_features.indptr) + 1)
    pseudo_frequency = 1 / np.count_nonzero(benign_weights)
    malicious_frequencies = malicious_weights / malicious_weights.sum() @ malicious_features
    benign_frequencies = benign_weights / benign_weights.sum() @ benign_features
    log_ratios = np.log((malicious_frequencies + pseudo_frequency) / (benign_frequencies + pseudo_frequency))
    return np.sqrt(np.maximum(log_ratios, 0)) * (malicious_counts >= MIN_TEXT_COUNT)


@compile_kernel
def _choose_targets(
    gains: FloatArray,
    costs: FloatArray,
    target_offsets: IndexArray,
    budgets: FloatArray,
    is_chosen: BoolArray,
) -> None:
    """For each row, choose the affordable target of highest gain per cost until none is left."""
    for row_index in range(len(budgets)):
        remaining_budget = budgets[row_index]
        while True:
            best_target = -1
            best_gain = 0.0
            for target in range(target_offsets[row_index], target_offsets[row_index + 1]):
                if gains[target] > best_gain and not is_chosen[target] and costs[target] <= remaining_budget:
                    best_target = target
                    best_gain = gains[target]
            if best_target < 0:
                break
            is_chosen[best_target] = True
            remaining_budget -= costs[best_target]
