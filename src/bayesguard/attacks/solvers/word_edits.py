"""The best words to insert and delete against a linear model of word counts.

With feature values v and weights w, the margin is N + bias, or N / sqrt(S) + bias under TF-IDF's norm, where
N = sum(w * v) and S = sum(v**2). For any multiplier, N + multiplier * S is a sum over words, so a knapsack finds
its maximum. Each multiplier thus gives one candidate, and one line that bounds every reachable (S, N).
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesguard.attacks.kernels.word_knapsack import solve_word_knapsacks
from bayesguard.models.representations.bag_of_words import BagOfWordsModel
from bayesguard.threat.text.operators import DELETION, INSERTION
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

# Multipliers of each sign. Bounds need a finer grid than candidates do.
BOUND_MULTIPLIER_COUNT = 20
CANDIDATE_MULTIPLIER_COUNT = 4
BOUND_INTERVAL_COUNT = 128  # of S
FREE_EDIT_COUNTS = (0, 1, 4, 16, 64)  # tried for an operator of cost 0, which has no bound


class WordEdits(NamedTuple):
    """The best edits of each text, for each number of edits from 0 to `max_edit_count`.

    Attributes
    ----------
    margin : ndarray of shape (text_count, max_edit_count + 1)
        The largest margin found.
    bound : ndarray of shape (text_count, max_edit_count + 1)
        Negative only if no margin can be positive.
    word_indices, count_changes : ndarray of shape (text_count, max_edit_count + 1, max_edit_count)
        The edited words, padded with -1, and the change in the count of each.
    multipliers : ndarray of shape (multiplier_count,)
    objectives : ndarray of shape (text_count, max_edit_count + 1, multiplier_count)
        The maximum of N + multiplier * S.
    """

    margin: FloatArray
    bound: FloatArray
    word_indices: IndexArray
    count_changes: IndexArray
    multipliers: FloatArray
    objectives: FloatArray


class PricedEdits(NamedTuple):
    """The best edits of each text at each level, which is a number of insertions and deletions.

    Attributes
    ----------
    costs : ndarray of shape (level_count,)
        Ascending, and within the budget. Level 0 has no edit.
    margin : ndarray of shape (text_count, level_count)
        Negative only if the level's edits do not evade.
    bound : ndarray of shape (text_count, level_count)
        As in `WordEdits`.
    parts : list of (WordEdits, ndarray of shape (level_count,))
        The edits of a level are those of each part at its number of edits.
    """

    costs: FloatArray
    margin: FloatArray
    bound: FloatArray
    parts: list[tuple[WordEdits, IndexArray]]

    def get_count_changes(self, text_index: int, level: int) -> tuple[IndexArray, IndexArray]:
        """Return the edited words of one text at `level`, and the change in the count of each."""
        selections = [(edits, (text_index, edit_counts[level])) for edits, edit_counts in self.parts]
        return (
            np.concatenate([edits.word_indices[index] for edits, index in selections]),
            np.concatenate([edits.count_changes[index] for edits, index in selections]),
        )


def find_best_word_edits(
    model: BagOfWordsModel,
    space: TextSpace,
    counts: sparse.csr_matrix,
    weights: FloatArray,
    bias: float,
    *,
    compute_bounds: bool = True,
) -> WordEdits:
    """Return the insertions and deletions that maximise the margin of each text.

    Parameters
    ----------
    model : BagOfWordsModel
        Converts counts to feature values. Its own coefficients are not used.
    space : TextSpace
    counts : sparse matrix of shape (text_count, word_count)
    weights : ndarray of shape (word_count,)
        Coefficients of the margin.
    bias : float
        Intercept of the margin.
    compute_bounds : bool, default=True
        If False, fewer multipliers are tried and `bound` is 0.
    """
    multiplier_count = BOUND_MULTIPLIER_COUNT if compute_bounds else CANDIDATE_MULTIPLIER_COUNT
    knapsacks = _Knapsacks(
        model, counts, weights, bias, _choose_multipliers(model, weights, bias, multiplier_count)
    )
    edits = _solve_knapsacks(knapsacks, space.max_edit_count, *model.get_edit_permissions(space))
    if compute_bounds:
        edit_counts = np.arange(space.max_edit_count + 1)
        edits.bound[:] = _compute_bounds(knapsacks, edits.objectives, edit_counts, edit_counts)
    return edits


def find_priced_word_edits(
    model: BagOfWordsModel, space: TextSpace, counts: sparse.csr_matrix, weights: FloatArray, bias: float
) -> PricedEdits:
    """Return the best insertions and deletions at the costs of `space`. See `find_best_word_edits`."""
    multipliers = _choose_multipliers(model, weights, bias, BOUND_MULTIPLIER_COUNT)
    knapsacks = _Knapsacks(model, counts, weights, bias, multipliers)
    can_insert, can_delete = model.get_edit_permissions(space)
    # An operator that the threat lacks may edit no word, so it can take the cost of the other.
    insertion_cost = space.costs.get(INSERTION.name, space.costs.get(DELETION.name, space.cost_limit + 1))
    deletion_cost = space.costs.get(DELETION.name, insertion_cost)
    if insertion_cost == deletion_cost:
        edit_counts = _list_edit_counts(insertion_cost, space.cost_limit)
        edits = _solve_knapsacks(knapsacks, edit_counts[-1], can_insert, can_delete)
        bound = _compute_bounds(knapsacks, edits.objectives[:, edit_counts], edit_counts, edit_counts)
        return PricedEdits(
            edit_counts * insertion_cost, edits.margin[:, edit_counts], bound, [(edits, edit_counts)]
        )

    # No word is both inserted and deleted, so the two gains add up to a bound, which is exact without a norm.
    count_ranges = [_list_edit_counts(cost, space.cost_limit) for cost in (insertion_cost, deletion_cost)]
    pairs = np.array(sorted(product(*count_ranges), key=sum))
    costs = pairs @ [insertion_cost, deletion_cost]
    order = np.argsort(costs, kind="stable")[: np.count_nonzero(costs <= space.cost_limit)]
    insertion_counts, deletion_counts = pairs[order].T
    no_words = np.zeros_like(can_insert)
    insertions = _solve_knapsacks(knapsacks, insertion_counts.max(), can_insert, no_words)
    deletions = _solve_knapsacks(knapsacks, deletion_counts.max(), no_words, can_delete)
    deletion_gains = deletions.objectives - deletions.objectives[:, :1]
    objectives_by_text = (
        inserted[insertion_counts] + gains[deletion_counts]
        for inserted, gains in zip(insertions.objectives, deletion_gains, strict=True)
    )
    bound = _compute_bounds(knapsacks, objectives_by_text, insertion_counts, deletion_counts)
    return PricedEdits(
        costs[order], bound, bound, [(insertions, insertion_counts), (deletions, deletion_counts)]
    )


def _list_edit_counts(cost: float, cost_limit: float) -> IndexArray:
    return np.arange(int(cost_limit / cost) + 1) if cost else np.array(FREE_EDIT_COUNTS)


class _Knapsacks(NamedTuple):
    """One knapsack problem for each text and multiplier."""

    model: BagOfWordsModel
    counts: sparse.csr_matrix
    weights: FloatArray
    bias: float
    multipliers: FloatArray


def _solve_knapsacks(
    knapsacks: _Knapsacks, max_edits: int, can_insert: BoolArray, can_delete: BoolArray
) -> WordEdits:
    """Return the best edits, without bounds."""
    model, counts, weights, bias, multipliers = knapsacks
    term_frequencies = model.compute_term_frequencies(np.arange(counts.data.max(initial=0) + max_edits + 1))

    # Of the words that a text lacks, only the best few for each number of copies can be in a solution.
    shortlist_size = max_edits + np.diff(counts.indptr).max(initial=0)
    insertable_words = np.flatnonzero(can_insert)
    values = term_frequencies[1 : max_edits + 1, None] * model.term_weights[insertable_words]
    insertion_gains = (
        values * (weights[insertable_words] + multiplier * values) for multiplier in multipliers
    )
    shortlists = np.stack(
        [insertable_words[_find_top_indices(gains, shortlist_size)] for gains in insertion_gains]
    )

    shape = (counts.shape[0], max_edits + 1)
    edits = WordEdits(
        margin=np.full(shape, -np.inf),
        bound=np.zeros(shape),
        word_indices=np.full((*shape, max_edits), -1),
        count_changes=np.zeros((*shape, max_edits), int),
        multipliers=multipliers,
        objectives=np.zeros((*shape, len(multipliers))),
    )
    solve_word_knapsacks(
        counts.indptr.astype(np.int64),
        counts.indices.astype(np.int64),
        counts.data.astype(np.int64),
        weights,
        float(bias),
        model.term_weights,
        term_frequencies,
        model.is_normalised,
        can_insert,
        can_delete,
        multipliers,
        shortlists,
        edits.objectives,
        edits.margin,
        edits.word_indices,
        edits.count_changes,
    )
    return edits


def _choose_multipliers(model: BagOfWordsModel, weights: FloatArray, bias: float, count: int) -> FloatArray:
    """Return 0 and, for a normalised model, `count` multipliers of each sign."""
    if not model.is_normalised:
        return np.zeros(1)
    max_multiplier = max(abs(bias), np.abs(weights).max() / 4, 1e-9) / np.median(model.term_weights)
    grid = max_multiplier * np.geomspace(0.003, 1, count)
    return np.concatenate([np.zeros(1), grid, -grid])


def _find_top_indices(values: FloatArray, count: int) -> IndexArray:
    """Return the indices of the `count` largest values in each row, in descending order of value."""
    if count >= values.shape[1]:
        return np.argsort(-values, axis=1, kind="stable")
    top_indices = np.argpartition(-values, count, axis=1)[:, :count]
    order = np.argsort(-np.take_along_axis(values, top_indices, axis=1), axis=1, kind="stable")
    return np.take_along_axis(top_indices, order, axis=1)


def _compute_bounds(
    knapsacks: _Knapsacks,
    objectives_by_text: Iterable[FloatArray],
    insertion_counts: IndexArray,
    deletion_counts: IndexArray,
) -> FloatArray:
    """Return `WordEdits.bound` for each level, from its knapsack maxima and its most insertions and deletions."""
    model, counts, _, bias, multipliers = knapsacks
    if not model.is_normalised:
        return np.array([objectives[:, 0] + bias for objectives in objectives_by_text])
    norms = model.compute_feature_values(counts, normalise=False).power(2).sum(axis=1).A1 ** 0.5
    max_squared_norms = (norms + insertion_counts.max() * model.term_weights.max()) ** 2
    min_squared_norm = model.term_weights.min() ** 2
    bounds = np.zeros((counts.shape[0], len(insertion_counts)))
    for i, objectives in enumerate(objectives_by_text):
        max_squared_norm = max(max_squared_norms[i], min_squared_norm) * 2
        bounds[i] = _bound_scaled_margin(objectives, multipliers, bias, min_squared_norm, max_squared_norm)
    # A text without known words has the margin `bias`.
    can_be_emptied = deletion_counts >= counts.sum(axis=1).A
    bounds[can_be_emptied] = np.maximum(bounds[can_be_emptied], bias)
    return bounds


@np.errstate(all="ignore")
def _bound_scaled_margin(
    objectives: FloatArray, multipliers: FloatArray, bias: float, min_S: float, max_S: float
) -> FloatArray:
    """Return an upper bound on N + bias * sqrt(S), given N + multipliers * S <= objectives, per number of edits.

    The range of S is split into short intervals, and each uses the line that is tightest on it.
    """
    edges = np.geomspace(min_S, max_S, BOUND_INTERVAL_COUNT + 1)[:, None]
    stationary_points = np.clip(np.nan_to_num((bias / (2 * multipliers)) ** 2), edges[:-1], edges[1:])
    extreme_points = (edges[:-1], edges[1:], stationary_points)
    max_offsets = np.max([bias * np.sqrt(S) - multipliers * S for S in extreme_points], axis=0)
    return (objectives[:, None, :] + max_offsets).min(axis=2).max(axis=1)
