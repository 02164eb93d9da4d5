"""The exact attack on a `MonotoneTextModel`.

A row is safe if its monotone margin stays positive whichever targets are destroyed. Otherwise the attacker
destroys those targets, and adds benign text to defeat the ordinary margin.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.monotone_evasions import EvasionWriter
from bayesguard.attacks.solvers.target_search import TargetSelection, select_targets
from bayesguard.attacks.solvers.token_cover import MODELLED_OPERATORS, TokenCover, build_token_covers
from bayesguard.attacks.solvers.verification import solve_with_verification
from bayesguard.attacks.state import AttackState
from bayesguard.models.allowlist import UnsupportedModelError, has_exact_type
from bayesguard.models.monotone_text import MonotoneTextModel, NormalisedLinearModel
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.representations.token_features import (
    RowParts,
    SpaceWithTexts,
    TokenFeatures,
    get_text_spaces,
)
from bayesguard.threat.base import EncodedRows
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import FloatArray, IndexArray

SOLVER_NAME = "token bound"
MARGIN_TOLERANCE = 1e-6  # covers the order of summation, and the rounding of probabilities
NODES_PER_SECOND = 5_000  # converts `time_limit` to a deterministic limit
OCCURRENCES_PER_NODE = 20_000  # a node of a longer text counts as several


class MonotoneTextSolver:
    """Proves or evades the texts and mixed rows of a `MonotoneTextModel`."""

    name = SOLVER_NAME

    def supports_problem(self, problem: Problem) -> bool:
        is_supported_model = has_exact_type(problem.target_model.core, [MonotoneTextModel])
        return is_supported_model and isinstance(problem.space, SpaceWithTexts) and problem.is_white_box

    def solve_rows(self, state: AttackState) -> None:
        score = state.get_representation(_extract_monotone_score)
        if score is None:
            return
        solve_with_verification(state, partial(_solve_rows, score))
        # Free padding defeats our own ordinary model, and the search cannot choose targets better.
        is_linear = isinstance(score.model.ordinary_model_, NormalisedLinearModel)
        if (is_linear and score.writer.can_pad_freely) or not len(state.get_unresolved_indices()):
            state.mark_finished()


class _MonotoneScore(NamedTuple):
    """The monotone margin of `model` on the encoded rows of `space`, which may differ from the model's own."""

    model: MonotoneTextModel
    space: SpaceWithTexts
    features: TokenFeatures
    weights: FloatArray
    writer: EvasionWriter


def _extract_monotone_score(state: AttackState) -> _MonotoneScore:
    """Return the score; raise `UnsupportedModelError` if the proof does not cover the model or the threat."""
    target_model = state.problem.target_model
    model = target_model.core
    space = state.space
    assert isinstance(space, SpaceWithTexts)
    if target_model.steps or type(space) is not type(model.space_):
        raise UnsupportedModelError(
            "A monotone text model is modelled only on the input that it was trained on."
        )
    for text_space in filter(None, get_text_spaces(space)):
        for name in text_space.costs:
            if name not in MODELLED_OPERATORS:
                raise UnsupportedModelError(f"The text edit {name!r} is not modelled exactly.")
    if not model.features_.character_table.matches_operators():
        raise UnsupportedModelError(
            "The model's character table predates the installed Unicode data: refit it."
        )
    if not (np.isfinite(model.weights_) & (model.weights_ >= 0)).all():
        raise UnsupportedModelError("The weights of the monotone text model must be finite and at least 0.")
    features = model.features_
    weights = model.weights_
    if not isinstance(space, TextSpace):
        features, weights = _translate_bins(model, space)
    return _MonotoneScore(model, space, features, weights, EvasionWriter(model, space))


def _translate_bins(model: MonotoneTextModel, space: MixedSpace) -> tuple[TokenFeatures, FloatArray]:
    """Return the model's features and weights, with one bin for each category code of `space`."""
    assert isinstance(model.space_, MixedSpace)
    schema = space.schema
    model_schema = model.space_.schema
    if (
        schema.column_names != model_schema.column_names
        or schema.one_hot_groups != model_schema.one_hot_groups
        or schema.categories.keys() != model_schema.categories.keys()
        or space.text_indices != model.space_.text_indices
    ):
        raise UnsupportedModelError(
            "The order or the kinds of the columns differ from those that the model was trained on."
        )
    model_bins = model.features_.bins
    assert model_bins is not None
    cuts = {}
    enumerated_values = {}
    for group_index, column_index in enumerate(model_bins.column_indices.tolist()):
        first_ordered_bin = model_bins.first_ordered_bins[group_index]
        end_bin = model_bins.bin_offsets[group_index + 1]
        if first_ordered_bin < end_bin:
            cuts[column_index] = model_bins.upper_edges[first_ordered_bin : end_bin - 1]
        elif column_index in schema.categories:
            enumerated_values[column_index] = np.arange(
                max(len(schema.categories[column_index]), 1), dtype=float
            )
        else:
            enumerated_values[column_index] = model_bins.upper_edges[
                model_bins.bin_offsets[group_index] + 1 : end_bin
            ]
    bins = FeatureBins.from_cuts(cuts, enumerated_values)

    # One probe row for each bin, in the model's encoding.
    bin_indices = np.arange(len(bins.upper_edges))
    bin_columns = bins.column_indices[bins.group_indices]
    values = bins.upper_edges.copy()
    for column_index, categories in schema.categories.items():
        category_bins = np.flatnonzero(bin_columns == column_index)[1 : len(categories) + 1]
        values[category_bins] = model_schema.encode_column(np.array(categories, object), column_index)
    probes = np.zeros((len(values), space.column_count))
    probes[bin_indices, bin_columns] = values
    model_bin_indices = model_bins.find_bin_indices(probes)[bin_indices, bins.group_indices]
    token_weights, bin_weights = np.split(model.weights_, model.features_.feature_offsets[-1:])
    return model.features_.replace_bins(bins), np.append(token_weights, bin_weights[model_bin_indices])


def _solve_rows(score: _MonotoneScore, state: AttackState) -> None:
    row_indices = state.get_improvable_indices()
    weight_limits = _compute_weight_limits(score.model, state)
    row_indices = row_indices[~np.isnan(weight_limits[row_indices])]
    rows = RowParts.from_encoded(score.space, state.X[row_indices])
    weights = score.weights.copy()
    lower_bounds = np.zeros(len(row_indices))
    candidate_streams = {}
    for position, cover in enumerate(build_token_covers(score.features, score.space, rows)):
        row_index = row_indices[position]
        row = state.X[row_index : row_index + 1]
        fixed_weight, column_values = _relax_table(score, row, weights)
        weight_limit = None if state.goal == "worst" else weight_limits[row_index] - fixed_weight
        selection = _select_targets(state, cover, weights, weight_limit)
        if selection.is_optimal:
            lower_bounds[position] = selection.cost
        if selection.targets is not None:
            candidate_streams[row_index] = score.writer.generate_candidates(
                row, cover, weights, selection.targets, column_values, is_worst_case=state.goal == "worst"
            )
    _submit_candidates(state, candidate_streams)
    if state.goal == "worst":
        state.record_lower_bound(row_indices, np.inf, SOLVER_NAME)
        return
    is_bounded = lower_bounds > 0
    state.record_lower_bound(row_indices[is_bounded], lower_bounds[is_bounded], SOLVER_NAME)
    if len(state.get_unresolved_indices()):
        state.record_obstacle(
            "The proof covers only the monotone score, and assumes that an edit removes all tokens of its word."
        )


def _compute_weight_limits(model: MonotoneTextModel, state: AttackState) -> FloatArray:
    """Return for each row the total weight above which it is flagged; NaN if that may count as an evasion."""
    offsets = state.problem.target_model.score_offset
    threshold = offsets[~model.flagged_mask_].max() - offsets[model.flagged_mask_].min()
    weight_limit = threshold - model.intercept_ + MARGIN_TOLERANCE
    return np.where(state.success_mask[:, model.flagged_mask_].any(axis=1), np.nan, weight_limit)


def _relax_table(score: _MonotoneScore, row: EncodedRows, weights: FloatArray) -> tuple[float, FloatArray]:
    """Reduce the entry in `weights` of each of the row's bins to what a change of its column can remove.

    Returns
    -------
    fixed_weight : float
        The sum over the columns of the lowest reachable weight.
    column_values : ndarray of shape (column_count,)
        The values that have those weights. It is empty for plain texts.
    """
    if isinstance(score.space, TextSpace):
        return 0.0, np.zeros(0)
    bins = score.features.bins
    assert bins is not None
    matrix = score.space.get_matrix(row)
    first_feature = score.features.feature_offsets[-1]
    bin_weights = score.weights[first_feature:]
    values, costs = bins.find_cheapest_values(score.space.table, matrix, use_outer_bounds=True)
    reachable_weights = np.where(costs[0] <= score.space.cost_limit, bin_weights, np.inf)
    best_bins = np.lexsort((costs[0], reachable_weights, bins.group_indices))[bins.bin_offsets[:-1]]
    clean_bins = bins.find_bin_indices(matrix)[0]
    weights[first_feature + clean_bins] = bin_weights[clean_bins] - bin_weights[best_bins]
    return float(bin_weights[best_bins].sum()), values[0, best_bins]


def _select_targets(
    state: AttackState, cover: TokenCover, weights: FloatArray, weight_limit: float | None
) -> TargetSelection:
    node_count = (
        state.problem.time_limit * NODES_PER_SECOND / (1 + len(cover.features) // OCCURRENCES_PER_NODE)
    )
    return select_targets(cover, weights, state.space.cost_limit, int(node_count), weight_limit)


def _submit_candidates(state: AttackState, candidate_streams: dict[int, Iterator[EncodedRows]]) -> None:
    """Submit the next candidate of all rows together, until each row is evaded or has no more."""
    while candidate_streams:
        candidates = {
            row_index: candidate
            for row_index, stream in candidate_streams.items()
            if (candidate := next(stream, None)) is not None
        }
        if candidates:
            row_indices: IndexArray = np.array(list(candidates))
            state.submit_candidates(row_indices, np.concatenate(list(candidates.values())), SOLVER_NAME)
        candidate_streams = {
            row_index: candidate_streams[row_index]
            for row_index in candidates
            if np.isinf(state.cost[row_index])
        }
