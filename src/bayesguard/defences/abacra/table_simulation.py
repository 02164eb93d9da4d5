"""Fills the reference table by simulating each component of the attacker."""

from __future__ import annotations

from functools import cache

import numpy as np

from bayesguard.data.labels import get_malicious_mask
from bayesguard.defences.abacra.posterior import PosteriorCalculator
from bayesguard.defences.abacra.reference_table import NO_COMPONENT, ReferenceTable
from bayesguard.models.extraction import has_representation
from bayesguard.models.target_model import TargetModel
from bayesguard.simulation.candidates import CandidateSet, get_enumerable_change_count
from bayesguard.simulation.simulator import AttackSimulator
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.progress import track_progress
from bayesguard.utils.typing import FloatArray, IndexArray

MAX_ATTACKED_ROW_COUNT = 4_000
MAX_SEARCHED_ROW_COUNT = 300  # if the edits can be neither enumerated nor solved exactly
TOTAL_DRAWS_PER_ROW = 12  # over all attacking components
MIN_DRAWS_PER_COMPONENT = 3


def simulate_reference_table(
    simulator: AttackSimulator,
    posterior: PosteriorCalculator,
    origin_rows: FloatArray,
    class_weights: FloatArray,
    rng: np.random.Generator,
) -> ReferenceTable:
    """Simulate the levels in ascending order, since each attacks the defence that the lower ones imply.

    Parameters
    ----------
    simulator : AttackSimulator
        Samples the attacks.
    posterior : PosteriorCalculator
        Supplies the summary, and the class probabilities of `origin_rows`.
    origin_rows : ndarray of shape (origin_count, column_count)
        Encoded clean rows.
    class_weights : ndarray of shape (class_count,)
        Row weights that give each class its prevalence.
    rng : Generator
        The only source of randomness.
    """
    summary = posterior.summary
    table = _build_unattacked_table(simulator, posterior, origin_rows, class_weights)

    # A sample of the malicious draws is attacked, and carries the weight of all of them.
    malicious_draws = np.flatnonzero(table.component_indices != NO_COMPONENT)
    max_row_count = (
        MAX_ATTACKED_ROW_COUNT if _has_fast_attack(simulator, origin_rows) else MAX_SEARCHED_ROW_COUNT
    )
    attacked_draws = malicious_draws[select_spaced_indices(len(malicious_draws), max_row_count)]
    origin_indices = table.origin_indices[attacked_draws]
    class_indices = table.class_indices[attacked_draws]
    weights = (
        table.weights[attacked_draws]
        * table.weights[malicious_draws].sum()
        / table.weights[attacked_draws].sum()
    )
    X = origin_rows[origin_indices]

    @cache
    def get_shared_candidates() -> CandidateSet:
        return simulator.generate_candidates(X, class_indices, rng)

    @cache
    def get_shared_summary_indices() -> IndexArray:
        return get_shared_candidates().map_rows(summary.compute_indices)

    component_count = len(simulator.attacker.components)
    draw_count = max(MIN_DRAWS_PER_COMPONENT, TOTAL_DRAWS_PER_ROW // (component_count - 1))
    for component_index in track_progress(range(1, component_count), "Simulating attackers"):
        level_predictor = posterior.build_level_predictor(
            table, simulator.attacker, get_shared_summary_indices
        )
        candidates, chosen_indices = simulator.sample_component(
            component_index, X, class_indices, draw_count, rng, level_predictor, get_shared_candidates
        )
        candidate_indices, choice_counts = np.unique(chosen_indices, return_counts=True)
        row_indices = candidates.row_indices[candidate_indices]
        component_table = ReferenceTable(
            origin_indices=origin_indices[row_indices],
            class_indices=class_indices[row_indices],
            component_indices=np.full(len(candidate_indices), component_index),
            summary_indices=summary.compute_indices(candidates.build_rows(candidate_indices)),
            weights=weights[row_indices] * choice_counts / len(chosen_indices),
            edit_probabilities=(candidates.costs[candidate_indices] > 0).astype(float),
        )
        table = ReferenceTable.concatenate_tables([table, component_table])
    return table


def _build_unattacked_table(
    simulator: AttackSimulator,
    posterior: PosteriorCalculator,
    origin_rows: FloatArray,
    class_weights: FloatArray,
) -> ReferenceTable:
    """Return one draw for each clean row and each class that it may have. Malicious draws get component 0."""
    origin_indices, class_indices = np.nonzero(posterior.origin_probabilities)
    is_malicious = get_malicious_mask(simulator.success_matrix)[class_indices]
    return ReferenceTable(
        origin_indices=origin_indices,
        class_indices=class_indices,
        component_indices=np.where(is_malicious, 0, NO_COMPONENT),
        summary_indices=posterior.summary.compute_indices(origin_rows)[origin_indices],
        weights=posterior.origin_probabilities[origin_indices, class_indices] * class_weights[class_indices],
        edit_probabilities=np.zeros(len(origin_indices)),
    )


def _has_fast_attack(simulator: AttackSimulator, X: FloatArray) -> bool:
    """Return whether the edits of `X` can be enumerated, or the undefended model can be attacked exactly."""
    if get_enumerable_change_count(simulator.space, X) is not None:
        return True
    return has_representation(TargetModel(simulator.target_models[0]))
