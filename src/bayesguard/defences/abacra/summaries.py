"""Summary statistics s(x) for ABC. Each is a small integer, so together they index a grid."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.inspection import permutation_importance

from bayesguard.defences.training.strategies.additive import train_additive_model
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.additive import AdditiveModel
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.threat.utility import compute_flagged_margins
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.settings import check_integer, convert_to_tuple
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

# "learned", a number of columns, or the columns' names or indices.
SummaryLike: TypeAlias = str | int | Iterable[Hashable]

MAX_GRID_SIZE = 2**20
MAX_PREFERRED_GRID_SIZE = 2**16  # above this, fewer bins per column are tried
SCORE_BIN_COUNT = 64
SCORE_QUANTILE_RANGE = (0.03, 0.97)
MAX_IMPORTANCE_ROW_COUNT = 2_000


class Summary(ABC):
    """Maps encoded rows to a grid with one axis per statistic. A summary index is a flat index into that grid."""

    @property
    @abstractmethod
    def distance_matrices(self) -> list[IndexArray]:
        """For each axis of the grid, the distance between any two of its values."""

    @abstractmethod
    def compute_indices(self, X: FloatArray) -> IndexArray:
        """Return the summary index of each row.

        Parameters
        ----------
        X : ndarray of shape (row_count, column_count)
            Encoded rows.
        """

    def compute_distances(self, summary_indices: IndexArray, summary_index: int) -> IndexArray:
        """Return the distance, summed over the axes, from each of `summary_indices` to `summary_index`."""
        matrices = self.distance_matrices
        shape = [len(matrix) for matrix in matrices]
        axes = zip(
            matrices,
            np.unravel_index(summary_indices, shape),
            np.unravel_index(summary_index, shape),
            strict=True,
        )
        return np.sum([matrix[values, target_value] for matrix, values, target_value in axes], axis=0)


@dataclass
class ColumnSummary(Summary):
    """The bins of some columns, under the Hamming distance.

    Parameters
    ----------
    column_indices : ndarray of shape (axis_count,)
        The sorted columns of the encoded rows.
    bins : FeatureBins
        The bins of those columns alone.
    nullable_mask : ndarray of shape (axis_count,)
        Which of the columns can be missing. Only these have a grid value for the missing bin.
    """

    column_indices: IndexArray
    bins: FeatureBins
    nullable_mask: BoolArray

    @classmethod
    def fit(cls, space: TabularSpace, X: FloatArray, column_indices: IndexArray) -> ColumnSummary:
        """Bin the columns as finely as the grid size allows, including the bounds that the attacker can reach."""
        column_indices = np.unique(column_indices)
        bound_rows = [np.where(space.is_mutable, bound, X[0]) for bound in (space.min_value, space.max_value)]
        values = np.vstack([X, *bound_rows])[:, column_indices]
        nullable_mask = np.isnan(values).any(axis=0) | space.is_nullable[column_indices]
        for bin_count in (8, 4, 3, 2):
            bins = FeatureBins.from_quantiles(values, space.is_categorical[column_indices], bin_count)
            summary = cls(column_indices, bins, nullable_mask)
            max_grid_size = MAX_PREFERRED_GRID_SIZE if bin_count > 2 else MAX_GRID_SIZE
            if np.log2(summary.grid_shape).sum() <= np.log2(max_grid_size):
                return summary
        raise ValueError(
            f"The {len(column_indices)} columns of summaries take over {MAX_GRID_SIZE:,} joint values, too many "
            "for ABC; use fewer columns, or summaries='learned'."
        )

    @property
    def grid_shape(self) -> IndexArray:
        return np.diff(self.bins.bin_offsets) - 1 + self.nullable_mask

    @property
    def distance_matrices(self) -> list[IndexArray]:
        return [1 - np.eye(size, dtype=int) for size in self.grid_shape]

    def compute_indices(self, X: FloatArray) -> IndexArray:
        bin_indices = self.bins.find_bin_indices(X[:, self.column_indices])
        # A column's first bin is for missing values; in a column that is not nullable, they share the next one.
        first_bins = self.bins.bin_offsets[:-1] + ~self.nullable_mask
        strides = np.cumprod(self.grid_shape[::-1])[::-1] // self.grid_shape
        return np.maximum(bin_indices - first_bins, 0) @ strides


@dataclass
class LearnedSummary(Summary):
    """The binned margin of an adversarially trained model and, among more than two classes, its predicted class.

    The posterior mean is the best summary for ABC (Fearnhead and Prangle, 2012), and this estimates it.

    Parameters
    ----------
    model : AdditiveModel
        Trained on its worst case.
    flagged_mask : ndarray of shape (class_count,)
        The classes whose margin over the others is binned. If there are none, that of the top class is.
    bin_edges : ndarray of shape (bin_count - 1,)
        Equally spaced margins.
    """

    model: AdditiveModel
    flagged_mask: BoolArray
    bin_edges: FloatArray

    @classmethod
    def fit(cls, task: TrainingTask, X: FloatArray) -> LearnedSummary:
        """Train the model on `task`, and spread the bins over its margins on the encoded rows `X`."""
        model = train_additive_model(task)
        margins = _compute_margins(model.compute_scores(X), task.flagged_mask)
        first_edge, last_edge = np.quantile(margins, SCORE_QUANTILE_RANGE)
        return cls(model, task.flagged_mask, np.linspace(first_edge, last_edge, SCORE_BIN_COUNT - 1))

    @property
    def distance_matrices(self) -> list[IndexArray]:
        bin_indices = np.arange(len(self.bin_edges) + 1)
        bin_distances = np.abs(bin_indices - bin_indices[:, None])
        class_count = len(self.flagged_mask)
        return [2 - 2 * np.eye(class_count, dtype=int), bin_distances] if class_count > 2 else [bin_distances]

    def compute_indices(self, X: FloatArray) -> IndexArray:
        scores = self.model.compute_scores(X)
        bin_indices = np.searchsorted(self.bin_edges, _compute_margins(scores, self.flagged_mask))
        if len(self.flagged_mask) <= 2:
            return bin_indices
        return scores.argmax(axis=1) * (len(self.bin_edges) + 1) + bin_indices


def fit_summary(summaries: SummaryLike, task: TrainingTask, X: FloatArray, model: object) -> Summary:
    """Return the summary that the `summaries` parameter of `ABACRAClassifier` describes.

    Parameters
    ----------
    summaries : "learned", int or iterable of columns
        The user's setting.
    task : TrainingTask
        A task on a table.
    X : ndarray of shape (row_count, column_count)
        The task's encoded rows.
    model : classifier
        The fitted undefended model, whose permutation importance ranks the columns.
    """
    space = task.tabular_space
    if isinstance(summaries, str) and summaries == "learned":
        return LearnedSummary.fit(task, X)
    if isinstance(summaries, Integral):
        check_integer("summaries", summaries)
        return ColumnSummary.fit(space, X, _rank_columns_by_importance(task, X, model)[: int(summaries)])
    column_indices = [space.schema.get_column_index(name) for name in convert_to_tuple(summaries)]
    return ColumnSummary.fit(space, X, space.schema.encoded_indices[column_indices])


def _compute_margins(scores: FloatArray, flagged_mask: BoolArray) -> FloatArray:
    if flagged_mask.any():
        return compute_flagged_margins(scores, flagged_mask)
    return np.diff(np.sort(scores)[:, -2:])[:, 0]


def _rank_columns_by_importance(task: TrainingTask, X: FloatArray, model: object) -> IndexArray:
    """Return the column indices in descending order of permutation importance."""
    row_indices = select_spaced_indices(len(X), MAX_IMPORTANCE_ROW_COUNT)
    target_model = TargetModel(model)

    def compute_accuracy(_estimator: object, X_permuted: FloatArray, class_indices: IndexArray) -> float:
        predictions = target_model.predict_class_indices(task.space.decode_rows(X_permuted))
        return float(np.mean(predictions == class_indices))

    result = permutation_importance(
        DummyClassifier(),  # unused, but scikit-learn requires an estimator
        X[row_indices],
        task.class_indices[row_indices],
        scoring=compute_accuracy,
        n_repeats=3,
        random_state=task.seed,
    )
    return np.argsort(-result.importances_mean, kind="stable")
