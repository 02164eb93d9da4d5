"""The attacker's random optimal attack: equation (8) of Gallego et al., with random utilities U and beliefs P."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from bayesguard.data.labels import encode_labels
from bayesguard.simulation.attacker import Attacker
from bayesguard.simulation.beliefs import (
    compute_concentration,
    compute_dirichlet_concentration,
    sample_beliefs,
)
from bayesguard.simulation.candidates import CandidateSet
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import Array, BoolArray, FloatArray, IndexArray

MAX_REJECTION_ROUNDS = 2_000
# Two intervals of this half-width that do not overlap are about six standard deviations of a difference apart.
PRUNING_STANDARD_DEVIATIONS = 4.25


def choose_candidates(
    attacker: Attacker,
    candidates: CandidateSet,
    mean_beliefs: FloatArray,
    class_indices: IndexArray,
    success_matrix: BoolArray,
    classes: Array,
    budget: float,
    draw_count: int,
    rng: np.random.Generator,
) -> IndexArray:
    """Return the attacker's best candidate for each row, under each draw of U and P.

    Parameters
    ----------
    attacker : Attacker
        A single type with the strategy "utility" or "cheapest".
    candidates : CandidateSet
        The rows to choose from.
    mean_beliefs : ndarray of shape (candidate_count, class_count)
        The mean of P(c | x').
    class_indices : ndarray of shape (row_count,)
        True class of each clean row.
    success_matrix : ndarray of shape (class_count, class_count)
        Whether predicting the column's class for the row's class is a successful evasion.
    classes : ndarray of shape (class_count,)
        The labels that `attacker.utility` and `attacker.ranking` refer to.
    budget : float
        The cost at which the attacker loses `attacker.effort` of utility.
    draw_count : int
        Number of draws per row.
    rng : Generator
        Draws U, P and the noise of `attacker.temperature`.

    Returns
    -------
    ndarray of shape (draw_count, row_count)
        Indices into `candidates`. Ties go to the first candidate.
    """
    success_mask = success_matrix[class_indices[candidates.row_indices]]
    retained_indices = np.flatnonzero(
        _find_competitive_candidates(attacker, candidates, mean_beliefs, success_mask)
    )
    row_offsets = np.searchsorted(retained_indices, candidates.row_offsets)
    row_indices = candidates.row_indices[retained_indices]
    success_mask = success_mask[retained_indices]
    relative_costs = candidates.costs[retained_indices] / max(budget, MIN_POSITIVE_VALUE)
    belief_parameters = mean_beliefs[retained_indices]
    if attacker.spread:
        concentration = compute_dirichlet_concentration(belief_parameters, attacker.spread)
        belief_parameters = belief_parameters * concentration[:, None]

    chosen_indices = np.zeros((draw_count, len(class_indices)), int)
    for draw_index in range(draw_count):
        beliefs = sample_beliefs(attacker, belief_parameters, rng)
        if attacker.strategy == "cheapest":
            payoffs = _compute_cheapest_evasion_payoffs(beliefs, success_mask, relative_costs)
        else:
            utilities = sample_utilities(attacker, class_indices, success_matrix, classes, rng)
            expected_utilities = np.einsum("ij,ij->i", beliefs, utilities.take(row_indices, axis=0))
            payoffs = expected_utilities - attacker.effort * relative_costs
        if attacker.temperature:
            payoffs += attacker.temperature * rng.gumbel(size=len(payoffs))
        best_indices = np.flatnonzero(payoffs == np.maximum.reduceat(payoffs, row_offsets)[row_indices])
        chosen_indices[draw_index] = retained_indices[
            best_indices[np.searchsorted(best_indices, row_offsets)]
        ]
    return chosen_indices


def sample_utilities(
    attacker: Attacker,
    class_indices: IndexArray,
    success_matrix: BoolArray,
    classes: Array,
    rng: np.random.Generator,
) -> FloatArray:
    """Draw U(c, y) for each row and predicted class: Beta for a successful evasion, else 0.

    Draws that violate `attacker.ranking` are rejected and repeated.
    """
    mean_utilities = _build_mean_utility_matrix(attacker, classes)[class_indices]
    ranked_classes = encode_labels(attacker.ranking, classes, "The label in ranking")
    utilities = np.zeros(mean_utilities.shape)
    pending_indices = np.arange(len(class_indices))
    for _ in range(MAX_REJECTION_ROUNDS):
        samples = mean_utilities[pending_indices]
        if attacker.spread:
            concentration = compute_concentration(samples, attacker.spread)
            samples = rng.beta(samples * concentration, np.maximum(1 - samples, 1e-9) * concentration)
        success_mask = success_matrix[class_indices[pending_indices]]
        utilities[pending_indices] = samples * success_mask
        ranked_samples = np.where(success_mask, samples, np.nan)[:, ranked_classes]
        violates_ranking = (np.fmin.accumulate(ranked_samples, axis=1) < ranked_samples).any(axis=1)
        pending_indices = pending_indices[violates_ranking]
        if not len(pending_indices):
            return utilities
    raise ValueError(
        f"Samples of utility={attacker.utility!r} almost never follow ranking={list(attacker.ranking)}."
    )


def _build_mean_utility_matrix(attacker: Attacker, classes: Array) -> FloatArray:
    """Return the mean utility by true and predicted class. A pair of labels overrides a single label."""
    shape = (len(classes), len(classes))
    if not isinstance(attacker.utility, Mapping):
        return np.full(shape, attacker.utility)
    matrix = np.full(shape, Attacker.utility)
    for key, mean in sorted(attacker.utility.items(), key=lambda item: isinstance(item[0], tuple)):
        key_indices = encode_labels(key if isinstance(key, tuple) else [key], classes, "The label in utility")
        true_classes = key_indices[0] if len(key_indices) == 2 else slice(None)
        matrix[true_classes, key_indices[-1]] = mean
    return matrix


def _compute_cheapest_evasion_payoffs(
    beliefs: FloatArray, success_mask: BoolArray, relative_costs: FloatArray
) -> FloatArray:
    """Order candidates by expected evasion, then by cost, then by the probability of evasion."""
    is_evasion = success_mask[np.arange(len(beliefs)), beliefs.argmax(axis=1)]
    success_probabilities = (beliefs * success_mask).sum(axis=1)
    return np.where(is_evasion, 2 - relative_costs + 1e-9 * success_probabilities, -relative_costs)


def _find_competitive_candidates(
    attacker: Attacker, candidates: CandidateSet, mean_beliefs: FloatArray, success_mask: BoolArray
) -> BoolArray:
    """Mask out candidates that are too far behind their row's best to be chosen, which saves their draws."""
    has_other_terms = attacker.temperature or attacker.deviation or attacker.effort
    if attacker.strategy != "utility" or has_other_terms or (success_mask.sum(axis=1) > 1).any():
        return np.ones(len(mean_beliefs), bool)
    probabilities = np.einsum("ij,ij->i", mean_beliefs, success_mask)
    variances = 0
    if attacker.spread:
        concentration = compute_dirichlet_concentration(mean_beliefs, attacker.spread)
        variances = probabilities * (1 - probabilities) / (concentration + 1)
    half_widths = PRUNING_STANDARD_DEVIATIONS * np.sqrt(np.maximum(variances, 0))
    best_lower_bounds = np.maximum.reduceat(probabilities - half_widths, candidates.row_offsets)
    return probabilities + half_widths >= best_lower_bounds[candidates.row_indices]
