"""Comparison of a representation with the real model, in case a library has changed. Agreement proves nothing."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.decomposed import DecomposedModel
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.representations.links import Link
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import FloatArray, Rows

MIN_PROBE_ROW_COUNT = 8
MAX_PROBE_ROW_COUNT = 96
MAX_PROBE_CELL_COUNT = 200_000
MAX_PROBE_DISTANCE = 1e3  # for smooth models, whose probabilities saturate further out
MISSING_PROBABILITY = 0.1
PROBE_TEXT_COUNT = 12


class DisagreementError(UnsupportedModelError):
    """The representation differs from the real model, so none of its proofs can be trusted."""


def check_agreement(
    model: DecomposedModel, X: Rows, raw_scores: FloatArray, link: Link | None, tolerance: FloatArray
) -> None:
    """Raise `DisagreementError` unless `raw_scores` match the scores of the real model.

    Parameters
    ----------
    model : DecomposedModel
        The real model.
    X : rows
        Probe rows, in the user's container.
    raw_scores : ndarray of shape (row_count, class_count)
        The representation's scores for `X`, before any threshold.
    link : Link or None
        None if `raw_scores` are votes.
    tolerance : ndarray of shape (row_count,)
        The allowed error in the difference of two raw scores.
    """
    real_scores = model.compute_scores(X) - model.score_offset
    if link is None:
        vote_shares = raw_scores / raw_scores.sum(axis=1, keepdims=True)
        agrees = np.allclose(vote_shares, softmax(real_scores, axis=1), atol=1e-9)
    elif model.response_method == "predict_proba":
        agrees = link.matches_scores(raw_scores, real_scores, tolerance)
    else:
        errors = np.ptp(raw_scores - real_scores, axis=1)
        agrees = bool((errors <= tolerance + 1e-6 * (1 + np.abs(model.score_offset).max())).all())
    if not agrees:
        type_name = type(model.core).__name__
        raise DisagreementError(f"The scores of {type_name} differ from those of its representation.")


def create_probe_rows(space: TabularSpace, X: FloatArray, bins: FeatureBins | None) -> FloatArray:
    """Return rows of `X` with random columns moved to the edges of bins and ranges, where conversions go wrong.

    Parameters
    ----------
    space : TabularSpace
        Limits the values to those that the attacker can reach.
    X : ndarray of shape (row_count, column_count)
        Encoded rows.
    bins : FeatureBins or None
        The bins of a piecewise-constant model.
    """
    rng = np.random.default_rng(0)
    probe_count = max(MIN_PROBE_ROW_COUNT, min(MAX_PROBE_ROW_COUNT, MAX_PROBE_CELL_COUNT // X.shape[1]))
    rows = X[np.arange(probe_count) % len(X)]
    lower_bounds, upper_bounds, is_nullable = space.compute_relaxed_bounds(rows)
    values = np.where(rng.random(rows.shape) < 0.5, lower_bounds, upper_bounds)
    if bins is None:
        values = np.clip(values, rows - MAX_PROBE_DISTANCE, rows + MAX_PROBE_DISTANCE)
    else:
        shape = (probe_count, len(bins.column_indices))
        bin_indices = rng.integers(bins.bin_offsets[:-1] + 1, bins.bin_offsets[1:], shape)
        values[:, bins.column_indices] = np.where(
            rng.random(shape) < 0.5, bins.lower_edges[bin_indices], bins.upper_edges[bin_indices]
        )
    values = np.fmin(np.fmax(values, lower_bounds), upper_bounds)
    values = space.round_values(values, rng.random(rows.shape) < 0.5)
    # Each row has its own rate of edits, which is usually low.
    is_edited = rng.random(rows.shape) < rng.random((probe_count, 1)) ** 2
    is_edited &= (lower_bounds <= values) & (values <= upper_bounds)
    is_missing = is_nullable & (rng.random(rows.shape) < MISSING_PROBABILITY)
    return np.where(is_missing, np.nan, np.where(is_edited, values, rows))


def create_probe_texts(tokens: np.ndarray) -> np.ndarray:
    """Return texts of 0, 1, 2, ... random `tokens`, each repeated up to three times."""
    rng = np.random.default_rng(0)
    texts = []
    for token_count in range(PROBE_TEXT_COUNT):
        token_indices = rng.integers(len(tokens), size=token_count).repeat(token_count % 3 + 1)
        texts.append(" ".join(tokens[token_indices]))
    return np.array(texts)
