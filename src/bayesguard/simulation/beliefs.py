"""The attacker's random beliefs P(c | x') about the predicted class."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from bayesguard.simulation.attacker import Attacker
from bayesguard.simulation.candidates import CandidateSet
from bayesguard.utils.typing import FloatArray, IndexArray

ProbabilityFunction = Callable[[FloatArray], FloatArray]  # encoded rows -> class probabilities


def compute_concentration(mean: FloatArray, spread: float) -> FloatArray:
    """Return a + b of the Beta distribution with this mean and relative variance.

    Parameters
    ----------
    mean : ndarray
        The mean m, between 0 and 1.
    spread : float
        The variance as a fraction of the concavity bound, min(m^2 (1-m) / (1+m), m (1-m)^2 / (2-m)).
    """
    boundary_distance = np.clip(np.minimum(mean, 1 - mean), 1e-9, None)
    return (1 + boundary_distance) / (boundary_distance * spread) - 1


def compute_dirichlet_concentration(mean_beliefs: FloatArray, spread: float) -> FloatArray:
    """Return one concentration per row of `mean_beliefs`. It is set by the class that is nearest to even odds."""
    max_probabilities = reduce(np.maximum, mean_beliefs.T)  # much faster than max over a short axis
    return compute_concentration(max_probabilities, spread)


def compute_mean_beliefs(
    attacker: Attacker,
    candidates: CandidateSet,
    compute_probabilities: ProbabilityFunction,
    typical_values: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Return mu(c) = sum over x of p(c | x) p*(x | x') for each candidate x'.

    Parameters
    ----------
    attacker : Attacker
        Its `origins`, `origin_radius` and `origin_draws` define p*. Without `origins`, x is x'.
    candidates : CandidateSet
        The rows x'.
    compute_probabilities : callable
        The model p(c | x) that the attacker assumes, on encoded rows.
    typical_values : ndarray of shape (value_count, column_count)
        Values that an origin x may have in each column, the lowest first.
    rng : Generator
        Draws the origins.

    Returns
    -------
    ndarray of shape (candidate_count, class_count)
    """
    if attacker.origins is None:
        return candidates.map_rows(compute_probabilities)
    draw_count = attacker.origin_draws
    distance_probabilities = _compute_distance_probabilities(attacker, candidates.X.shape[1])

    def average_over_origins(X_adv: FloatArray) -> FloatArray:
        origins = X_adv.repeat(draw_count, axis=0)
        _perturb_rows(origins, distance_probabilities, typical_values, rng)
        return compute_probabilities(origins).reshape(len(X_adv), draw_count, -1).mean(axis=1)

    return candidates.map_rows(average_over_origins, copy_count=draw_count)


def sample_beliefs(attacker: Attacker, parameters: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Draw P(c | x') for each candidate.

    Parameters
    ----------
    attacker : Attacker
        Supplies `spread` and `deviation`.
    parameters : ndarray of shape (candidate_count, class_count)
        Dirichlet parameters, or the beliefs themselves if `attacker.spread` is 0.
    rng : Generator
        Draws the beliefs and their deviations.
    """
    beliefs = parameters
    if attacker.spread:
        beliefs = rng.standard_gamma(parameters)
        beliefs /= reduce(np.add, beliefs.T)[:, None]
    if attacker.deviation:
        factors = rng.uniform(1 - attacker.deviation, 1 + attacker.deviation, parameters.shape)
        beliefs = np.minimum(beliefs * factors, 1)
    return beliefs


def _compute_distance_probabilities(attacker: Attacker, column_count: int) -> FloatArray:
    """Return the probability under p* of each Hamming distance from 0 to the radius."""
    distances = np.arange(min(attacker.origin_radius, column_count) + 1)
    # The binomial coefficients: the number of rows at each distance.
    weights = np.cumprod(np.append(1, (column_count - distances[:-1]) / distances[1:]))
    if attacker.origins == "inverse":
        weights = np.append(0, weights[1:] / distances[1:])
    return weights / weights.sum()


def _perturb_rows(
    X: FloatArray, distance_probabilities: FloatArray, typical_values: FloatArray, rng: np.random.Generator
) -> None:
    """Change a random number of columns of each row, in place, to another typical value. A bit is flipped."""
    radius = len(distance_probabilities) - 1
    distances = rng.choice(np.arange(radius + 1), len(X), p=distance_probabilities)
    sampled_columns = _sample_distinct_integers(rng, X.shape[1], (len(X), radius))
    row_indices, change_indices = np.nonzero(np.arange(radius) < distances[:, None])
    column_indices = sampled_columns[row_indices, change_indices]
    lowest_values = typical_values[0, column_indices]
    new_values = typical_values[rng.integers(1, len(typical_values), len(column_indices)), column_indices]
    is_unchanged = X[row_indices, column_indices] == new_values
    X[row_indices, column_indices] = np.where(is_unchanged, lowest_values, new_values)


def _sample_distinct_integers(rng: np.random.Generator, stop: int, shape: tuple[int, int]) -> IndexArray:
    """Return integers below `stop` with no duplicate within a row."""
    samples = rng.integers(stop, size=shape)
    while shape[1] > 1 and (has_duplicate := (np.diff(np.sort(samples), axis=1) == 0).any(axis=1)).any():
        samples[has_duplicate] = rng.integers(stop, size=(has_duplicate.sum(), shape[1]))
    return samples
