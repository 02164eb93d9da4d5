"""Algorithm 1 of Gallego et al. as published, one draw at a time. It shares no code with the library."""

from itertools import combinations

import numpy as np

FLIP_BUDGET = 2
MEAN_ATTACKER_UTILITY = 0.7


def sample_beta(mean, spread, rng):
    """Draw from the beta distribution whose variance is `spread` times the largest that keeps it unimodal."""
    variance = spread * np.minimum(mean**2 * (1 - mean) / (1 + mean), mean * (1 - mean) ** 2 / (2 - mean))
    concentration = mean * (1 - mean) / variance - 1
    return rng.beta(mean * concentration, (1 - mean) * concentration)


def list_flip_masks(column_count, mutable_columns, budget):
    """Return one boolean row for each set of at most `budget` mutable columns."""
    subsets = [subset for size in range(budget + 1) for subset in combinations(mutable_columns, size)]
    return np.array([np.isin(np.arange(column_count), subset) for subset in subsets])


def sample_reference_attack(model, row, flip_masks, malicious, spread, origin_draws, rng):
    """Return equation (8) for one draw of the attacker's utility and beliefs, with binary columns and labels."""
    candidates = np.abs(row - flip_masks)
    origins = candidates.repeat(origin_draws or 1, axis=0)
    if origin_draws:  # flip one column or none, uniformly
        flipped_columns = rng.integers(len(row) + 1, size=len(origins))
        origins = np.abs(origins - (flipped_columns[:, None] == np.arange(len(row))))
    benign_probabilities = model.predict_proba(origins)[:, 1 - malicious]
    mean_probabilities = benign_probabilities.reshape(len(flip_masks), -1).mean(axis=1)
    utility = sample_beta(MEAN_ATTACKER_UTILITY, spread, rng)
    return candidates[np.argmax(utility * sample_beta(mean_probabilities, spread, rng))]


def run_reference_abacra(
    model,
    X,
    observed_row,
    *,
    columns,
    malicious,
    tolerance,
    sample_count,
    rng,
    spread=0.1,
    origin_draws=0,
    max_tries=np.inf,
):
    """Return p(y = 1 | x) for up to `sample_count` origins x of `observed_row`, by rejection sampling."""
    flip_masks = list_flip_masks(X.shape[1], columns, FLIP_BUDGET)
    accepted_probabilities = []
    for _ in range(sample_count):
        try_count = 0
        while try_count < max_tries:
            try_count += 1
            origin = X[rng.integers(len(X))]
            probability = model.predict_proba(origin[None])[0, 1]
            simulated_row = origin
            if (rng.random() < probability) == malicious:
                simulated_row = sample_reference_attack(
                    model, origin, flip_masks, malicious, spread, origin_draws, rng
                )
            if np.sum(simulated_row[columns] != observed_row[columns]) <= tolerance:
                accepted_probabilities.append(probability)
                break
    return np.array(accepted_probabilities)
