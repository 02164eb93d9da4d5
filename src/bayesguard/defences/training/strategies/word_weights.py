"""The weights of a linear model of word counts, trained on its worst case.

A word's weight is a baseline that depends only on its rarity, plus its own evidence of malice, which is never
negative. Otherwise the attacker would switch to the next benign word, and each step corrects only a few.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesguard.attacks.solvers.word_edits import find_best_word_edits
from bayesguard.defences.training.descent import minimise_worst_case_loss
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.representations.bag_of_words import BagOfWordsModel
from bayesguard.threat.text.space import TextSpace
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

MAX_STEP_COUNT = 200
WORD_STEP_SIZE = 0.5
BASELINE_STEP_SIZE = 0.2
PRIOR_PRECISION = 0.2
CLASS_BALANCING_EXPONENT = 0.75


def train_word_weights(
    task: TrainingTask, space: TextSpace, bag_of_words: BagOfWordsModel, prior_strength: float
) -> tuple[FloatArray, FloatArray]:
    """Train a linear model on the features of a fitted vectoriser.

    Parameters
    ----------
    task : TrainingTask
        A task on texts.
    space : TextSpace
        The task's space.
    bag_of_words : BagOfWordsModel
        The vectoriser's representation. Its coefficients are not read.
    prior_strength : float
        Multiplies the L2 penalty.

    Returns
    -------
    weights : ndarray of shape (word_count, class_count)
    bias : ndarray of shape (class_count,)
    """
    counts, _ = bag_of_words.count_features(space.encode_rows(task.X), space)
    word_count = len(bag_of_words.vocabulary)
    flagged_mask = task.flagged_mask
    can_insert, _ = bag_of_words.get_edit_permissions(space)
    constrained_indices = np.flatnonzero(can_insert & (not task.is_malicious.all()))
    term_weights = bag_of_words.term_weights
    rarity = term_weights / term_weights.mean()
    baseline_basis = rarity[:, None] ** np.array([0, 1, -1] if np.ptp(rarity) else [0])
    # The scale of a word's value, relative to its value in a normalised TF-IDF vector.
    value_scale = 1 if bag_of_words.is_normalised else 3 * term_weights.mean()

    # The parameters are one row for each word's own evidence, followed by one for each function of the basis.
    def compute_features(word_counts: sparse.csr_matrix) -> sparse.csr_matrix:
        values = bag_of_words.compute_feature_values(word_counts)
        return sparse.hstack([values, sparse.csr_matrix(values @ baseline_basis)], format="csr")

    def compute_word_weights(parameters: FloatArray) -> FloatArray:
        return parameters[:word_count] + baseline_basis @ parameters[word_count:]

    def find_worst_features(
        parameters: FloatArray, bias: FloatArray, row_indices: IndexArray
    ) -> sparse.csr_matrix:
        worst_counts = _find_worst_counts(
            bag_of_words,
            space,
            task.success_matrix,
            counts[row_indices],
            task.class_indices[row_indices],
            compute_word_weights(parameters),
            bias,
        )
        return compute_features(worst_counts)

    def project_parameters(parameters: FloatArray) -> FloatArray:
        if len(constrained_indices):
            parameters[constrained_indices] = _clip_benign_word_weights(
                parameters[constrained_indices], flagged_mask
            )
        return parameters

    # A word is learned from the few texts that contain it, so small classes need more weight.
    class_weights = task.class_weights * np.bincount(task.class_indices) ** -CLASS_BALANCING_EXPONENT
    step_sizes = np.repeat([WORD_STEP_SIZE, BASELINE_STEP_SIZE], [word_count, baseline_basis.shape[1]])
    precision = PRIOR_PRECISION * prior_strength * value_scale**2
    parameters, bias = minimise_worst_case_loss(
        replace(task, class_weights=class_weights),
        compute_features(counts),
        find_worst_features,
        lambda parameters: precision * parameters,
        max_step_count=MAX_STEP_COUNT,
        step_size=step_sizes / value_scale,
        project_weights=project_parameters,
    )
    return compute_word_weights(parameters), bias


def _clip_benign_word_weights(weights: FloatArray, flagged_mask: BoolArray) -> FloatArray:
    """Return the weights, changed so that no word favours a benign class over the best flagged class."""
    midpoints = (weights[:, flagged_mask].max(axis=1) + weights[:, ~flagged_mask].max(axis=1))[:, None] / 2
    flagged_weights = np.maximum(weights, midpoints) if flagged_mask.sum() == 1 else weights
    return np.where(flagged_mask, flagged_weights, np.minimum(weights, midpoints))


def _find_worst_counts(
    bag_of_words: BagOfWordsModel,
    space: TextSpace,
    success_matrix: BoolArray,
    counts: sparse.csr_matrix,
    class_indices: IndexArray,
    weights: FloatArray,
    bias: FloatArray,
) -> sparse.csr_matrix:
    """Return the word counts after the edits of largest margin, over all classes that the attacker may target."""
    row_count = len(class_indices)
    word_indices = np.zeros((row_count, space.max_edit_count), int)
    count_changes = np.zeros_like(word_indices)
    best_margins = np.full(row_count, -np.inf)
    for true_class, target_class in zip(*np.nonzero(success_matrix), strict=True):
        row_indices = np.flatnonzero(class_indices == true_class)
        margin_weights = weights[:, target_class] - weights[:, true_class]
        margin_bias = bias[target_class] - bias[true_class]
        edits = find_best_word_edits(
            bag_of_words, space, counts[row_indices], margin_weights, margin_bias, compute_bounds=False
        )
        # Index -1 is the result for the whole budget.
        is_better = edits.margin[:, -1] > best_margins[row_indices]
        improved_indices = row_indices[is_better]
        word_indices[improved_indices] = edits.word_indices[is_better, -1]
        count_changes[improved_indices] = edits.count_changes[is_better, -1]
        best_margins[improved_indices] = edits.margin[is_better, -1]
    # An unused edit has word index -1 and changes nothing.
    coordinates = (np.arange(row_count).repeat(space.max_edit_count), np.maximum(word_indices, 0).ravel())
    return counts + sparse.csr_matrix((count_changes.ravel(), coordinates), counts.shape)
