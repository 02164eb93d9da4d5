"""Bayesian updating of the attacker's component weights from observed malicious rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesguard.defences.abacra.posterior import PosteriorCalculator, sum_accepted_values
from bayesguard.defences.abacra.reference_table import NO_COMPONENT, NO_ORIGIN, ReferenceTable
from bayesguard.defences.abacra.summaries import Summary
from bayesguard.simulation.attacker import Attacker
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import FloatArray, IndexArray

DEFAULT_PRIOR_CONCENTRATION = 2  # of the Dirichlet prior, if `Attacker.rate` is a number
VARIATIONAL_ITERATION_COUNT = 200


class UpdatedPosterior(NamedTuple):
    component_weights: FloatArray
    posterior_table: FloatArray


def update_posterior(
    posterior: PosteriorCalculator,
    reference_table: ReferenceTable,
    attacker: Attacker,
    class_weights: FloatArray,
    summary_indices: IndexArray,
    class_indices: IndexArray,
) -> UpdatedPosterior:
    """Return the posterior mean of the component weights, and the posterior table that includes the observations.

    Parameters
    ----------
    posterior : PosteriorCalculator
        Computes the table.
    reference_table : ReferenceTable
        The simulated draws. It is not modified.
    attacker : Attacker
        The prior.
    class_weights : ndarray of shape (class_count,)
        The weight of one training row of each class, which an observed row also gets.
    summary_indices, class_indices : ndarray of shape (observation_count,)
        All malicious rows that were observed since `fit`.
    """
    prior_weights = attacker.weights
    likelihood = _compute_component_likelihood(
        posterior.summary, reference_table, len(prior_weights), summary_indices, class_indices
    )
    concentration = sum(attacker.rate) if isinstance(attacker.rate, tuple) else DEFAULT_PRIOR_CONCENTRATION
    prior_counts = prior_weights * concentration
    responsibilities = _estimate_responsibilities(likelihood, prior_counts)
    component_weights = (prior_counts + responsibilities.sum(axis=0)) / (
        prior_counts.sum() + responsibilities.sum()
    )

    observed_table = ReferenceTable(
        origin_indices=np.full(len(class_indices), NO_ORIGIN),
        class_indices=class_indices,
        component_indices=np.full(len(class_indices), NO_COMPONENT),
        summary_indices=summary_indices,
        weights=class_weights[class_indices],
        edit_probabilities=1 - responsibilities[:, 0],
    )
    combined_table = ReferenceTable.concatenate_tables([reference_table, observed_table])
    # Each class keeps its total weight, which the observed rows now share with the simulated ones.
    simulated_counts = posterior.origin_probabilities.sum(axis=0)
    observed_counts = np.bincount(class_indices, minlength=len(class_weights))
    class_factors = simulated_counts / np.maximum(simulated_counts + observed_counts, MIN_POSITIVE_VALUE)
    combined_table.weights *= class_factors[combined_table.class_indices]
    return UpdatedPosterior(component_weights, posterior.compute_table(combined_table, component_weights))


def _compute_component_likelihood(
    summary: Summary,
    reference_table: ReferenceTable,
    component_count: int,
    summary_indices: IndexArray,
    class_indices: IndexArray,
) -> FloatArray:
    """Return a kernel estimate of p(s(x') | y, component) for each observation and component, up to a factor."""
    likelihood = np.zeros((len(summary_indices), component_count))
    component_mask = reference_table.component_indices[:, None] == np.arange(component_count)
    for class_index in np.unique(class_indices):
        weights = (reference_table.class_indices == class_index) * reference_table.weights
        sums = sum_accepted_values(
            summary, reference_table.summary_indices, weights[:, None] * component_mask, None
        )
        is_in_class = class_indices == class_index
        likelihood[is_in_class] = sums[summary_indices[is_in_class]]
    return likelihood


def _estimate_responsibilities(likelihood: FloatArray, prior_counts: FloatArray) -> FloatArray:
    """Return each observation's component probabilities under a Dirichlet prior, by collapsed variational Bayes."""
    responsibilities = np.zeros(likelihood.shape)
    for _ in range(VARIATIONAL_ITERATION_COUNT):
        leave_one_out_counts = prior_counts + responsibilities.sum(axis=0) - responsibilities
        responsibilities = likelihood * np.maximum(leave_one_out_counts, 0)
        responsibilities /= np.maximum(responsibilities.sum(axis=1, keepdims=True), MIN_POSITIVE_VALUE)
    return responsibilities
