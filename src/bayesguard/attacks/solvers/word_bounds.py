"""Upper bounds on the value that a text can add to a linear margin, for each number of word edits.

`word_edits.py` bounds only the sign of a margin. A mixed frame needs the value, to add it to its other terms.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from bayesguard.attacks.solvers.word_edits import BOUND_INTERVAL_COUNT, WordEdits
from bayesguard.models.representations.bag_of_words import BagOfWordsModel
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import FloatArray


def bound_text_values(
    model: BagOfWordsModel, space: TextSpace, counts: sparse.csr_matrix, weights: FloatArray, edits: WordEdits
) -> FloatArray:
    """Bound `feature_values @ weights` of each separable text, after at most 0, 1, ... edits.

    Parameters
    ----------
    model, space, counts, weights
        As for `find_best_word_edits`.
    edits : WordEdits
        Its result, for a bias of 0.

    Returns
    -------
    ndarray of shape (text_count, max_edit_count + 1)
    """
    bounds = edits.bound.copy()
    values = model.compute_feature_values(counts, normalise=False)
    if model.is_normalised:
        for i in range(len(bounds)):
            bounds[i] = _bound_normalised_value(model, values[i].data, edits.objectives[i], edits.multipliers)
        can_be_emptied = np.arange(bounds.shape[1]) >= counts.sum(axis=1).A
        bounds[can_be_emptied] = np.maximum(bounds[can_be_emptied], 0)
    bounds[:, 0] = model.compute_feature_values(counts) @ weights
    bounds = np.maximum.accumulate(bounds, axis=1)
    bounds[:, 1:] = _add_repeatable_tokens(model, space, weights, bounds[:, 1:])
    return bounds


@np.errstate(all="ignore")
def _bound_normalised_value(
    model: BagOfWordsModel, values: FloatArray, objectives: FloatArray, multipliers: FloatArray
) -> FloatArray:
    """Bound N / sqrt(S) for each number of edits, given N + multipliers * S <= objectives.

    `values` are the text's non-zero feature values before normalisation. The reachable range of S is split
    into short intervals, and each uses the line that is tightest on it.
    """
    edit_counts = np.arange(len(objectives))
    # An edit changes one value by at most its term weight, so k edits keep all but the k largest squares.
    kept_sums = np.append(np.cumsum(np.sort(values**2))[::-1], np.zeros(len(edit_counts)))
    min_S = np.maximum(kept_sums[edit_counts], model.term_weights.min() ** 2)
    max_S = np.maximum((np.linalg.norm(values) + edit_counts * model.term_weights.max()) ** 2, min_S)
    edges = np.geomspace(min_S, max_S, BOUND_INTERVAL_COUNT + 1)[..., None]
    stationary_points = np.clip(np.nan_to_num(-objectives / multipliers), edges[:-1], edges[1:])
    extreme_points = (edges[:-1], edges[1:], stationary_points)
    line_maxima = np.max([(objectives - multipliers * S) / np.sqrt(S) for S in extreme_points], axis=0)
    return line_maxima.min(axis=2).max(axis=0)


def _add_repeatable_tokens(
    model: BagOfWordsModel, space: TextSpace, weights: FloatArray, bounds: FloatArray
) -> FloatArray:
    """Return `bounds` for texts whose inserted words also carry any number of repeatable tokens."""
    can_repeat = model.get_token_map(space).can_repeat
    if not can_repeat.any():
        return bounds
    gains = np.maximum(weights[can_repeat], 0)
    if model.is_normalised:
        # Values v and added values u are non-negative, so |v + u|**2 >= |v|**2 + |u|**2. Apply Cauchy-Schwarz.
        return np.hypot(np.maximum(bounds, 0), np.linalg.norm(gains))
    gain = gains @ model.term_weights[can_repeat]
    return bounds + (gain if model.is_binary or gain == 0 else np.inf)
