"""Train/test splits of a `LabelledTable`, by time or at random, that prevent leakage through duplicates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesguard.io.preparation.labelled_table import LabelledTable
from bayesguard.utils.typing import Array, BoolArray, IndexArray

MAX_TEST_FRACTION = 0.25
TARGET_TEST_ROW_COUNT = 20_000
TARGET_MINORITY_TEST_ROW_COUNT = 5_000  # the test set exceeds TARGET_TEST_ROW_COUNT to reach this
# On each side of a split by time, the malicious and the benign rows need this fraction of their expected count.
MIN_GROUP_FRACTION = 0.2
# A row is very common if it has more copies than the count, and makes up more of the table than the fraction.
MAX_DUPLICATE_COUNT = 5
MAX_DUPLICATE_ROW_FRACTION = 0.005
MAX_DUPLICATE_TEXT_FRACTION = 0.1
# Of the total length of the longest text column. Unrelated rows share the texts of a much shorter column.
MIN_LINKING_LENGTH_FRACTION = 0.5


class Split(NamedTuple):
    """A training set and a test set."""

    train: LabelledTable
    test: LabelledTable


def split_by_time(table: LabelledTable, is_malicious: BoolArray) -> Split | None:
    """Use the latest rows as the test set. Rows with equal times stay on one side.

    Parameters
    ----------
    table : LabelledTable
        The rows to split.
    is_malicious : ndarray of shape (row_count,)
        Whether each row has a malicious label.

    Returns
    -------
    Split or None
        None if `table` has no times, or if a side would have too few rows of a class.
    """
    if table.times is None:
        return None
    distinct_times, row_counts = np.unique(table.times, return_counts=True)
    later_row_counts = np.cumsum(row_counts[::-1])[::-1]
    target_row_count = _compute_test_fraction(table.y) * len(table.y)
    is_test = table.times >= distinct_times[np.abs(later_row_counts - target_row_count).argmin()]
    for is_in_side in (is_test, ~is_test):
        for is_in_group in (is_malicious, ~is_malicious):
            if (is_in_side & is_in_group).sum() < MIN_GROUP_FRACTION * is_in_side.mean() * is_in_group.sum():
                return None
    return _create_split(table, is_test)


def split_randomly(table: LabelledTable, seed: int) -> Split:
    """Use the same random fraction of each class as the test set.

    Duplicate rows, and rows with the same text, stay on one side, since a model that memorises rows would
    otherwise get inflated metrics. Very common rows are exempt. Notes on both are appended to `table.notes`.

    Parameters
    ----------
    table : LabelledTable
        The rows to split.
    seed : int
        Seed of the random order.

    Raises
    ------
    ValueError
        If there are too few distinct rows to test on two classes and train on all.
    """
    group_indices, is_common = _group_duplicates(table)
    if duplicate_count := len(group_indices) - group_indices.max() - 1:
        table.notes.append(
            f"{duplicate_count:,} rows repeat another; each stays with its copies on one side of the split."
        )
    if is_common.any():
        table.notes.append(f"{is_common.sum():,} rows are very common, and occur on both sides of the split.")

    _, first_row_indices, group_sizes = np.unique(group_indices, return_index=True, return_counts=True)
    group_count = len(group_sizes)
    shuffled_groups = np.random.default_rng(seed).permutation(group_count)
    shuffled_labels = table.y[first_row_indices[shuffled_groups]]
    test_fraction = _compute_test_fraction(table.y)
    is_test_group = np.zeros(group_count, bool)
    for label in np.unique(table.y):
        class_groups = shuffled_groups[shuffled_labels == label]
        sizes = group_sizes[class_groups]
        is_within_fraction = np.cumsum(sizes) - sizes / 2 <= test_fraction * sizes.sum()
        # The last group of each class always stays in the training set.
        is_test_group[class_groups[:-1]] = is_within_fraction[:-1]
    split = _create_split(table, is_test_group[group_indices])
    if split is None:
        raise ValueError(
            f"There are too few distinct rows ({group_count}) to test on two classes and train on all classes."
        )
    return split


def find_leaked_rows(test: LabelledTable, train: LabelledTable) -> BoolArray:
    """Return a mask of the `test` rows that are copies of `train` rows, and not equal to them by chance.

    Parameters
    ----------
    test : LabelledTable
        The rows to check. Their labels are not compared.
    train : LabelledTable
        Rows with the same columns. If every column has few distinct values, equal rows are expected, and
        none is reported. With text columns, a row that repeats a text counts as a copy.
    """
    if train.text_columns:
        group_indices, _ = _group_texts(pd.concat([train.X, test.X], ignore_index=True)[train.text_columns])
        return np.isin(group_indices[len(train.y) :], group_indices[: len(train.y)])
    is_discrete = train.X.nunique().max() <= len(train.y) / 2
    if is_discrete:
        return np.zeros(len(test.y), bool)
    test_hashes = _hash_rows(_convert_numbers_to_float(test.X))
    train_hashes = _hash_rows(_convert_numbers_to_float(train.X))
    # The count is NaN for a row that is not in `train`, so the comparison is false.
    train_counts = test_hashes.map(train_hashes.value_counts()).to_numpy()
    return train_counts <= _compute_max_duplicate_count(len(train_hashes), MAX_DUPLICATE_ROW_FRACTION)


def _create_split(table: LabelledTable, is_test: BoolArray) -> Split | None:
    """Return None unless the test set has at least two classes and the training set has all."""
    train = table.take_rows(np.flatnonzero(~is_test))
    test = table.take_rows(np.flatnonzero(is_test))
    if len(np.unique(test.y)) < 2 or len(np.unique(train.y)) < len(np.unique(table.y)):
        return None
    return Split(train, test)


def _compute_test_fraction(y: Array) -> float:
    """Return the fraction of rows to test on. It applies to every class, which preserves the prevalence."""
    minority_count = len(y) - np.unique(y, return_counts=True)[1].max()
    target_fraction = max(TARGET_TEST_ROW_COUNT / len(y), TARGET_MINORITY_TEST_ROW_COUNT / minority_count)
    return min(MAX_TEST_FRACTION, target_fraction)


def _group_duplicates(table: LabelledTable) -> tuple[IndexArray, BoolArray]:
    """Return the group index of each row, and a mask of the very common rows, which are one group each."""
    if table.text_columns:
        return _group_texts(table.X[table.text_columns])
    return _group_keys(_hash_rows(table.X), MAX_DUPLICATE_ROW_FRACTION)


def _group_keys(keys: pd.Series, max_fraction: float) -> tuple[IndexArray, BoolArray]:
    """Return the result of `_group_duplicates` for one key per row. A missing key equals no other."""
    codes = pd.factorize(keys)[0]
    counts = np.bincount(codes + 1)[codes + 1]
    is_common = (codes >= 0) & (counts > _compute_max_duplicate_count(len(keys), max_fraction))
    unique_codes = -1 - np.arange(len(keys))
    return pd.factorize(np.where(is_common | (codes < 0), unique_codes, codes))[0], is_common


def _group_texts(texts: pd.DataFrame) -> tuple[IndexArray, BoolArray]:
    """Return the result of `_group_duplicates` for text columns, ignoring letter case and whitespace.

    Rows are linked if they share all their texts, or a non-empty text in one of the long columns.
    """
    texts = texts.map(lambda text: " ".join(text.casefold().split()))
    lengths = texts.map(len)
    is_long = lengths.sum() >= MIN_LINKING_LENGTH_FRACTION * lengths.sum().max()
    key_columns = [texts[name].where(lengths[name] > 0) for name in texts.columns[is_long]]
    key_columns.append(_hash_rows(texts).astype(object).where(lengths.any(axis=1)))
    groupings = [_group_keys(keys, MAX_DUPLICATE_TEXT_FRACTION) for keys in key_columns]
    # Each row has an edge to the first row of each of its groups.
    targets = np.concatenate([np.unique(groups, return_index=True)[1][groups] for groups, _ in groupings])
    sources = np.tile(np.arange(len(texts)), len(groupings))
    graph = sparse.coo_matrix((np.ones(len(sources)), (sources, targets)), (len(texts), len(texts)))
    is_common = np.any([mask for _, mask in groupings], axis=0)
    return connected_components(graph, directed=False)[1], is_common


def _compute_max_duplicate_count(row_count: int, max_fraction: float) -> float:
    """Return the count above which a row is very common.

    Such a row will be equally common in new data, so it belongs in both the training and the test set.
    """
    return max(MAX_DUPLICATE_COUNT, max_fraction * row_count)


def _hash_rows(X: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(X, index=False)


def _convert_numbers_to_float(X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(X.select_dtypes("number").columns, float))
