"""Batches, samples and ranges of row indices."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from bayesguard.utils.typing import BoolArray, IndexArray

MAX_DENSE_CELLS = 2_000_000  # of one dense matrix


def split_into_batches(
    row_count: int, cells_per_row: int, max_cells: int = MAX_DENSE_CELLS
) -> list[IndexArray]:
    """Split `range(row_count)` into consecutive batches that fit in a dense matrix.

    Unlike `sklearn.utils.gen_batches`, it accepts zero rows and returns index arrays.

    Parameters
    ----------
    row_count : int
        Number of rows to split.
    cells_per_row : int
        Number of array elements that one row needs.
    max_cells : int, default=MAX_DENSE_CELLS
        Maximum number of elements in a batch. A batch has at least one row.
    """
    batch_size = max(1, max_cells // max(1, cells_per_row))
    return [np.arange(start, min(start + batch_size, row_count)) for start in range(0, row_count, batch_size)]


def select_spaced_indices(row_count: int, max_rows: int, cells_per_row: int = 1) -> IndexArray:
    """Return evenly spaced indices from `range(row_count)`.

    Parameters
    ----------
    row_count : int
        Number of rows to select from.
    max_rows : int
        Maximum number of indices.
    cells_per_row : int, default=1
        Number of array elements that one row needs. The sample is limited to about `MAX_DENSE_CELLS`.
    """
    sample_size = min(max_rows, 1 + MAX_DENSE_CELLS // cells_per_row)
    if row_count <= sample_size:
        return np.arange(row_count)
    return np.arange(sample_size) * row_count // sample_size


def sample_stratified(class_indices: IndexArray, max_rows: int, seed: int) -> IndexArray:
    """Return about `max_rows` sorted indices, with the same class proportions and a row of every class."""
    row_count = len(class_indices)
    order = np.lexsort((np.random.default_rng(seed).random(row_count), class_indices))
    _, first_indices = np.unique(class_indices, return_index=True)
    return np.union1d(order[select_spaced_indices(row_count, max_rows)], first_indices)


def sample_by_class(class_indices: IndexArray, max_rows: int, keep_all: BoolArray, seed: int) -> IndexArray:
    """Return about `max_rows` sorted indices, dropping rows of the largest classes only.

    Parameters
    ----------
    class_indices : ndarray of shape (row_count,)
        Class of each row.
    max_rows : int
        Target size of the sample.
    keep_all : ndarray of shape (class_count,)
        Whether all rows of a class are kept, even if the sample then exceeds `max_rows`.
    seed : int
        Seed of the random choice within each class.
    """
    class_sizes = np.sort(np.bincount(class_indices, minlength=len(keep_all)))
    rows_in_smaller_classes = np.cumsum(class_sizes) - class_sizes
    # The largest quota per class whose capped class sizes fit in max_rows.
    quota = np.max((max_rows - rows_in_smaller_classes) // np.arange(len(class_sizes), 0, -1))
    ranks = rank_within_class(class_indices, np.random.default_rng(seed).random(len(class_indices)))
    return np.flatnonzero(keep_all[class_indices] | (ranks < max(int(quota), 1)))


def rank_within_class(class_indices: IndexArray, keys: NDArray[np.number]) -> IndexArray:
    """Return each row's zero-based rank by ascending key among the rows of its class."""
    order = np.lexsort((keys, class_indices))
    sorted_classes = class_indices[order]
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
    return ranks


def concatenate_ranges(starts: IndexArray, sizes: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Concatenate `range(start, start + size)` for each pair of `starts` and `sizes`.

    Returns
    -------
    range_indices : ndarray of shape (sizes.sum(),)
        Index of the range that each value belongs to.
    values : ndarray of shape (sizes.sum(),)
        The concatenated ranges.
    """
    range_indices = np.repeat(np.arange(len(sizes)), sizes)
    offsets = np.cumsum(sizes) - sizes
    return range_indices, starts[range_indices] + np.arange(len(range_indices)) - offsets[range_indices]
