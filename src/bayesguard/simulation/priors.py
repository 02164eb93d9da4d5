"""Estimates of the joint distribution p(x, y) of clean rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logsumexp, softmax

from bayesguard.models.representations.bins import FeatureBins
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

BIN_COUNT = 16
ROWS_PER_COMPONENT = 50
MAX_COMPONENTS_PER_CLASS = 8
EM_ITERATION_COUNT = 150
BIN_PSEUDOCOUNT = 0.1


class Prior(Protocol):
    """A distribution over encoded clean rows and their classes."""

    def sample_rows(self, row_count: int, rng: np.random.Generator) -> tuple[FloatArray, IndexArray]:
        """Draw rows and their class indices.

        Parameters
        ----------
        row_count : int
            Number of independent draws.
        rng : Generator
            The only source of randomness.
        """

    def get_support(self, column_index: int) -> FloatArray:
        """Return the distinct values that have positive probability in one column.

        Parameters
        ----------
        column_index : int
            Index of a column of the encoded rows.
        """

    def compute_log_joint(self, X: FloatArray) -> FloatArray:
        """Return log p(x, y), of shape (row_count, class_count).

        Parameters
        ----------
        X : ndarray of shape (row_count, column_count)
            Encoded rows, which may lie outside the support.
        """


@dataclass
class BootstrapPrior:
    """The empirical distribution of the encoded training rows."""

    X: FloatArray
    class_indices: IndexArray

    def sample_rows(self, row_count: int, rng: np.random.Generator) -> tuple[FloatArray, IndexArray]:
        """Draw training rows with replacement."""
        row_indices = rng.integers(len(self.X), size=row_count)
        return self.X[row_indices], self.class_indices[row_indices]

    def get_support(self, column_index: int) -> FloatArray:
        """Return the column's distinct training values."""
        return np.unique(self.X[:, column_index])

    def compute_log_joint(self, X: FloatArray) -> FloatArray:
        """Return the log of each row's relative frequency in each class; -inf for an unseen row."""
        training_keys, key_indices = np.unique(_compute_row_keys(self.X), return_inverse=True)
        frequencies = np.zeros((len(training_keys), self.class_indices.max() + 1))
        np.add.at(frequencies, (key_indices, self.class_indices), 1 / len(key_indices))
        query_keys = _compute_row_keys(X)
        positions = np.searchsorted(training_keys[:-1], query_keys)
        is_seen = training_keys[positions] == query_keys
        with np.errstate(divide="ignore"):
            return np.log(frequencies[positions] * is_seen[:, None])


@dataclass
class MixturePrior:
    """A latent class model: each component has one class, and the binned columns are independent within it.

    Parameters
    ----------
    bins : FeatureBins
        The bins of all columns.
    bin_values : ndarray of shape (bin_count,)
        The median training value in each bin, which sampled rows take.
    component_class_indices, component_weights : ndarray of shape (component_count,)
        The class and the probability of each component.
    bin_probabilities : ndarray of shape (bin_count, component_count)
        Sums to 1 over the bins of each column.
    """

    bins: FeatureBins
    bin_values: FloatArray
    component_class_indices: IndexArray
    component_weights: FloatArray
    bin_probabilities: FloatArray

    @classmethod
    def fit(
        cls, X: FloatArray, class_indices: IndexArray, is_categorical: BoolArray, rng: np.random.Generator
    ) -> MixturePrior:
        """Fit the mixture to encoded rows by expectation-maximisation, from random responsibilities."""
        bins = FeatureBins.from_quantiles(X, is_categorical, bin_count=BIN_COUNT)
        bin_indices = bins.find_bin_indices(X)
        is_occupied = np.isin(np.arange(len(bins.lower_edges)), bin_indices)
        bin_values = _compute_bin_medians(X, bins, bin_indices, is_occupied)
        features = bins.encode_one_hot(bin_indices)

        component_counts = np.clip(
            np.bincount(class_indices) // ROWS_PER_COMPONENT, 1, MAX_COMPONENTS_PER_CLASS
        )
        component_classes = np.repeat(np.arange(class_indices.max() + 1), component_counts)
        log_class_mask = np.where(class_indices[:, None] == component_classes, 0, -np.inf)
        responsibilities = softmax(log_class_mask + rng.normal(0, 2, log_class_mask.shape), axis=1)
        for _ in range(EM_ITERATION_COUNT):
            counts = (features.T @ responsibilities + BIN_PSEUDOCOUNT) * is_occupied[:, None]
            bin_probabilities = counts / np.add.reduceat(counts, bins.bin_offsets[:-1])[bins.group_indices]
            component_weights = (responsibilities.sum(axis=0) + 1e-9) / len(X)
            prior = cls(bins, bin_values, component_classes, component_weights, bin_probabilities)
            responsibilities = softmax(log_class_mask + prior._compute_component_log_joint(features), axis=1)
        return prior

    def sample_rows(self, row_count: int, rng: np.random.Generator) -> tuple[FloatArray, IndexArray]:
        """Draw a component for each row, then a bin for each column."""
        weights = self.component_weights
        component_indices = rng.choice(len(weights), row_count, p=weights / weights.sum())
        # Each column of each component has total probability 1, so one cumulative sum serves all of them.
        cumulative_probabilities = np.cumsum(self.bin_probabilities.T)
        column_count = len(self.bins.column_indices)
        offsets = component_indices[:, None] * column_count + np.arange(column_count)
        quantiles = offsets + rng.uniform(1e-9, 1 - 1e-9, (row_count, column_count))
        bin_indices = np.searchsorted(cumulative_probabilities, quantiles) % len(self.bin_values)
        return self.bin_values[bin_indices], self.component_class_indices[component_indices]

    def get_support(self, column_index: int) -> FloatArray:
        """Return the values of the column's occupied bins."""
        return self.bin_values[(self.bins.group_indices == column_index) & self.bin_probabilities.any(axis=1)]

    def compute_log_joint(self, X: FloatArray) -> FloatArray:
        """Return the log-probability of each row's bins, summed over the components of each class."""
        log_joint = self._compute_component_log_joint(self.bins.encode_one_hot(self.bins.find_bin_indices(X)))
        classes = self.component_class_indices
        return np.column_stack(
            [logsumexp(log_joint[:, classes == class_index], axis=1) for class_index in np.unique(classes)]
        )

    def _compute_component_log_joint(self, features: sparse.csr_matrix) -> FloatArray:
        log_probabilities = np.log(np.maximum(self.bin_probabilities, MIN_POSITIVE_VALUE))
        return features @ log_probabilities + np.log(self.component_weights)


def _compute_bin_medians(
    X: FloatArray, bins: FeatureBins, bin_indices: IndexArray, is_occupied: BoolArray
) -> FloatArray:
    """Return the upper median of the values in each bin; NaN for an empty bin."""
    medians = np.full(len(is_occupied), np.nan)
    group_indices = bins.group_indices
    for bin_index in np.flatnonzero(is_occupied):
        group_index = group_indices[bin_index]
        values = np.sort(X[bin_indices[:, group_index] == bin_index, bins.column_indices[group_index]])
        medians[bin_index] = values[len(values) // 2]
    return medians


def _compute_row_keys(X: FloatArray) -> NDArray[np.void]:
    """Return each row as one sortable value, in which all NaNs are equal and -0.0 equals 0.0."""
    rows = np.ascontiguousarray(np.nan_to_num(X, nan=np.inf) + 0.0)
    return rows.view(f"V{rows.shape[1] * 8}")[:, 0]
