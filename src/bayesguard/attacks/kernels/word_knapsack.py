"""The dynamic programme over word counts. `solvers/word_edits.py` defines N, S and the multipliers."""

from __future__ import annotations

import numpy as np

from bayesguard.utils.compiled import compile_allocating_kernel
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

MIN_SQUARED_NORM = 1e-9  # below this, S is the rounding error of an empty text


@compile_allocating_kernel
def solve_word_knapsacks(
    row_offsets: IndexArray,
    text_words: IndexArray,
    text_counts: IndexArray,
    weights: FloatArray,
    bias: float,
    term_weights: FloatArray,
    term_frequencies: FloatArray,
    is_normalised: bool,
    can_insert: BoolArray,
    can_delete: BoolArray,
    multipliers: FloatArray,
    shortlists: IndexArray,
    objectives: FloatArray,
    margins: FloatArray,
    word_indices: IndexArray,
    count_changes: IndexArray,
) -> None:
    """Maximise `N + multiplier * S` for each text, multiplier and number of edits.

    Parameters
    ----------
    row_offsets, text_words, text_counts : ndarray
        `indptr`, `indices` and `data` of the CSR matrix of word counts.
    weights : ndarray of shape (word_count,)
        Coefficients of the margin.
    bias : float
        Intercept of the margin.
    term_weights, term_frequencies : ndarray
        A word's feature value is `term_weights[word] * term_frequencies[count]`.
    is_normalised : bool
        Whether feature vectors are scaled to unit L2 norm.
    can_insert, can_delete : ndarray of shape (word_count,)
    multipliers : ndarray of shape (multiplier_count,)
    shortlists : ndarray of shape (multiplier_count, max_edits, length)
        For each multiplier and number of copies, the best words to insert, in descending order.
    objectives : ndarray of shape (text_count, max_edits + 1, multiplier_count)
        Output: the maximum of each knapsack.
    margins, word_indices, count_changes : ndarray
        Output: the fields of `WordEdits`. An entry is overwritten only by a solution with a larger margin.
    """
    max_edits = margins.shape[1] - 1
    max_item_count = shortlists.shape[2] + len(text_words) + max_edits * max_edits
    item_words, item_counts = np.zeros((2, max_item_count), np.int64)
    # For the current knapsack, -stamp marks a word of the text, and +stamp a shortlisted word.
    word_stamps = np.zeros(len(weights), np.int64)
    stamp = 0
    for i in range(len(row_offsets) - 1):
        text_word_count = row_offsets[i + 1] - row_offsets[i]
        choices = np.zeros((text_word_count + max_edits * max_edits, max_edits + 1), np.int64)
        for j in range(len(multipliers)):
            # The items are the words of the text, and the best words that it lacks.
            item_count = text_word_count
            stamp += 1
            N = 0.0
            S = 0.0
            for item in range(text_word_count):
                word = text_words[row_offsets[i] + item]
                item_words[item] = word
                item_counts[item] = text_counts[row_offsets[i] + item]
                word_stamps[word] = -stamp
                value = term_weights[word] * term_frequencies[item_counts[item]]
                N += weights[word] * value
                S += value**2
            for extra_copies in range(max_edits):
                remaining_words = max_edits - extra_copies
                for word in shortlists[j, extra_copies]:
                    if remaining_words == 0:
                        break
                    remaining_words -= word_stamps[word] != -stamp
                    if abs(word_stamps[word]) != stamp:
                        item_words[item_count] = word
                        item_counts[item_count] = 0
                        word_stamps[word] = stamp
                        item_count += 1

            # best[edit_count] is the maximum over the items so far, with at most edit_count edits.
            best = objectives[i, :, j]
            for edit_count in range(max_edits + 1):
                best[edit_count] = N + multipliers[j] * S
            for item in range(item_count):
                word = item_words[item]
                old_value = term_weights[word] * term_frequencies[item_counts[item]]
                for edit_count in range(max_edits, -1, -1):
                    choices[item, edit_count] = 0
                    min_change = -min(edit_count, item_counts[item]) * can_delete[word]
                    for change in range(min_change, edit_count * can_insert[word] + 1):
                        new_value = term_weights[word] * term_frequencies[item_counts[item] + change]
                        unit_gain = weights[word] + multipliers[j] * (new_value + old_value)
                        total = best[edit_count - abs(change)] + (new_value - old_value) * unit_gain
                        if change != 0 and total > best[edit_count]:
                            best[edit_count] = total
                            choices[item, edit_count] = change

            # Trace each solution back once to compute its margin, and again to store it if it is the best.
            for edit_count in range(max_edits + 1):
                for is_storing in range(2):
                    remaining_edits = edit_count
                    stored_count = 0
                    edited_N = N
                    edited_S = S
                    for item in range(item_count - 1, -1, -1):
                        change = choices[item, remaining_edits]
                        if change != 0:
                            word = item_words[item]
                            remaining_edits -= abs(change)
                            old_value = term_weights[word] * term_frequencies[item_counts[item]]
                            new_value = term_weights[word] * term_frequencies[item_counts[item] + change]
                            edited_N += weights[word] * (new_value - old_value)
                            edited_S = edited_S + new_value**2 - old_value**2
                            if is_storing:
                                word_indices[i, edit_count, stored_count] = word
                                count_changes[i, edit_count, stored_count] = change
                                stored_count += 1
                    score = edited_N
                    if is_normalised:
                        score = edited_N / np.sqrt(edited_S) if edited_S > MIN_SQUARED_NORM else 0.0
                    margin = bias + score
                    if is_storing:
                        margins[i, edit_count] = margin
                        for unused in range(stored_count, max_edits):
                            word_indices[i, edit_count, unused] = -1
                            count_changes[i, edit_count, unused] = 0
                    elif margin <= margins[i, edit_count]:
                        break
