"""An additive model on quantile bins, trained on its worst case."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesguard.defences.training.descent import minimise_worst_case_loss
from bayesguard.defences.training.strategies.base import TrainingStrategy, format_worst_case_name
from bayesguard.defences.training.task import TrainingTask
from bayesguard.models.additive import AdditiveModel
from bayesguard.models.representations.bins import FeatureBins
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.indices import sample_stratified, split_into_batches
from bayesguard.utils.typing import FloatArray, IndexArray

BIN_COUNT = 32
MAX_STEP_COUNT = 400
STEP_SIZE = 0.1
SHRINKAGE = 2.5  # precision of the prior on a bin's score
SMOOTHING = 15.0  # precision of the prior on the difference between adjacent bins
# The same for the rate loss, whose tail bins contain few rows.
RATE_STEP_SIZE = 0.2
RATE_SHRINKAGE = 0.01
RATE_SMOOTHING = 0.6
MAX_CACHED_COSTS = 40_000_000  # malicious rows times bins
MAX_BATCH_CELLS = 200_000
COST_TOLERANCE = 1e-6  # relative; the costs are float32
MIN_MOVE_COST = 1e-30  # keeps the gain per cost of a free move finite


class AdditiveStrategy(TrainingStrategy):
    """Trains an `AdditiveModel`, for dense tables with a free choice of model.

    Parameters
    ----------
    prior_strength : float
        Multiplies the precisions of the prior.
    uses_rate_loss : bool, default=False
        Whether to maximise recall at the task's false-positive rate. This variant supports exactly the tasks
        with that objective and rare malicious rows, and the other variant supports the rest.
    """

    def __init__(self, prior_strength: float, *, uses_rate_loss: bool = False) -> None:
        self.name = format_worst_case_name("additive", prior_strength, uses_rate_loss)
        self.prior_strength = prior_strength
        self.uses_rate_loss = uses_rate_loss

    def supports_task(self, task: TrainingTask) -> bool:
        if task.estimator is not None or not task.space.is_dense_table:
            return False
        return self.uses_rate_loss == task.maximises_rare_recall

    def train_models(self, task: TrainingTask) -> Iterator[AdditiveModel]:
        task = replace(task, uses_rate_loss=self.uses_rate_loss)
        return iter([train_additive_model(task, self.prior_strength)])


def train_additive_model(task: TrainingTask, prior_strength: float = 1.0) -> AdditiveModel:
    """Train on a table, with the precisions of the prior multiplied by `prior_strength`."""
    space = task.tabular_space
    X = space.encode_rows(task.X)
    if task.uses_rate_loss:
        bins = FeatureBins.from_tail_quantiles(X, space.is_categorical, ~task.is_malicious, BIN_COUNT)
    else:
        bins = FeatureBins.from_quantiles(X, space.is_categorical, BIN_COUNT)
    bin_count = len(bins.lower_edges)

    max_cached_rows = MAX_CACHED_COSTS // bin_count
    if task.malicious_count > max_cached_rows and not task.has_rare_malicious_rows:
        row_count = int(max_cached_rows / task.is_malicious.mean())
        task = task.select_rows(sample_stratified(task.class_indices, row_count, task.seed))
        X = space.encode_rows(task.X)
    # Rare malicious rows are never dropped: if their costs exceed the cache, each batch computes its own.
    caches_costs = task.malicious_count <= max_cached_rows or not task.has_rare_malicious_rows
    oracle = _WorstBinOracle(task, bins, X, caches_costs=caches_costs)

    shrinkage = RATE_SHRINKAGE if task.uses_rate_loss else SHRINKAGE
    smoothing = RATE_SMOOTHING if task.uses_rate_loss else SMOOTHING
    is_adjacent_to_previous = (np.arange(bin_count) > bins.first_ordered_bins[bins.group_indices])[1:, None]

    def compute_penalty_gradient(bin_scores: FloatArray) -> FloatArray:
        differences = np.pad(np.diff(bin_scores, axis=0) * is_adjacent_to_previous, ((1, 1), (0, 0)))
        return prior_strength * (shrinkage * bin_scores - smoothing * np.diff(differences, axis=0))

    model = AdditiveModel()
    model.bin_scores_, model.intercept_ = minimise_worst_case_loss(
        task,
        bins.encode_one_hot(oracle.clean_bins),
        oracle.find_worst_features,
        compute_penalty_gradient,
        max_step_count=MAX_STEP_COUNT,
        step_size=RATE_STEP_SIZE if task.uses_rate_loss else STEP_SIZE,
    )
    model.schema_ = space.schema
    model.bins_ = bins
    model.classes_ = task.classes
    return model


class _WorstBinOracle:
    """Finds the bins that the attacker moves each malicious row of `X` to."""

    def __init__(self, task: TrainingTask, bins: FeatureBins, X: FloatArray, *, caches_costs: bool) -> None:
        self.task = task
        self.space = task.tabular_space
        self.bins = bins
        self.X = X
        self.clean_bins = bins.find_bin_indices(X)
        self.cached_costs = (
            _compute_bin_costs(self.space, bins, X[task.is_malicious]) if caches_costs else None
        )
        self.cache_indices = np.cumsum(task.is_malicious) - 1
        norm = self.space.norm
        self.budget = norm.to_additive(self.space.budget) * (1 + COST_TOLERANCE) if norm.is_additive else 0.0

    def find_worst_features(
        self, bin_scores: FloatArray, bias: FloatArray, row_indices: IndexArray
    ) -> sparse.csr_matrix:
        """Return the one-hot bins of largest margin, over all classes that the attacker may target."""
        if self.cached_costs is None:
            costs = _compute_bin_costs(self.space, self.bins, self.X[row_indices])
            cost_indices = np.arange(len(row_indices))
        else:
            costs = self.cached_costs
            cost_indices = self.cache_indices[row_indices]
        worst_bins = self.clean_bins[row_indices]
        best_margins = np.full(len(row_indices), -np.inf)
        for true_class, target_class in zip(*np.nonzero(self.task.success_matrix), strict=True):
            positions = np.flatnonzero(self.task.class_indices[row_indices] == true_class)
            gains = bin_scores[:, target_class] - bin_scores[:, true_class]
            chosen_bins = self.clean_bins[row_indices[positions]]
            workspace = np.zeros((2, len(self.bins.column_indices)))
            _choose_bins_greedily(
                gains,
                costs,
                cost_indices[positions],
                self.bins.bin_offsets,
                self.budget,
                chosen_bins,
                workspace,
            )
            margins = gains[chosen_bins].sum(axis=1) + bias[target_class] - bias[true_class]
            is_better = margins > best_margins[positions]
            worst_bins[positions[is_better]] = chosen_bins[is_better]
            best_margins[positions[is_better]] = margins[is_better]
        return self.bins.encode_one_hot(worst_bins)


def _compute_bin_costs(space: TabularSpace, bins: FeatureBins, X: FloatArray) -> FloatArray:
    """Return the additive cost of moving each row to each bin; under L-inf, 0 if it is reachable and else inf."""
    bin_count = len(bins.lower_edges)
    additive_costs = np.zeros((len(X), bin_count), np.float32)
    for batch in split_into_batches(len(X), bin_count, MAX_BATCH_CELLS):
        _, costs = bins.find_cheapest_values(space, X[batch], use_outer_bounds=True)
        if space.norm.is_additive:
            additive_costs[batch] = space.norm.to_additive(costs)
        else:
            additive_costs[batch] = np.where(np.isinf(costs), np.inf, 0)
    return additive_costs


@compile_kernel
def _choose_bins_greedily(
    gains: FloatArray,
    costs: FloatArray,
    cost_indices: IndexArray,
    bin_offsets: IndexArray,
    budget: float,
    chosen_bins: IndexArray,
    workspace: FloatArray,
) -> None:
    """Apply the affordable move of highest gain per cost until none is left. Exact for equal costs and for L-inf.

    Parameters
    ----------
    gains : ndarray of shape (bin_count,)
        Each bin's contribution to the attacker's margin.
    costs : ndarray of shape (cost_row_count, bin_count)
        The result of `_compute_bin_costs`.
    cost_indices : ndarray of shape (row_count,)
        The row of `costs` for each row of `chosen_bins`.
    bin_offsets : ndarray of shape (column_count + 1,)
        The first bin of each column, and the end.
    budget : float
        The limit on the sum of costs. At 0, the columns are independent.
    chosen_bins : ndarray of shape (row_count, column_count)
        The clean bins on entry, and the chosen bins on return.
    workspace : ndarray of shape (2, column_count)
        For each column's best move, its gain per cost (inf if it must be recomputed) and its bin.
    """
    column_count = len(bin_offsets) - 1
    for i in range(len(cost_indices)):
        row_costs = costs[cost_indices[i]]
        remaining_budget = budget
        for column in range(column_count):
            workspace[0, column] = np.inf
        while True:
            best_column = 0
            for column in range(column_count):
                current_bin = chosen_bins[i, column]
                if workspace[0, column] == np.inf or (
                    workspace[0, column] > 0
                    and row_costs[int(workspace[1, column])] - row_costs[current_bin] > remaining_budget
                ):
                    workspace[0, column] = 0.0
                    for bin_index in range(bin_offsets[column], bin_offsets[column + 1]):
                        extra_cost = row_costs[bin_index] - row_costs[current_bin]
                        if extra_cost <= remaining_budget:
                            gain = gains[bin_index] - gains[current_bin]
                            if gain > workspace[0, column] * max(extra_cost, MIN_MOVE_COST):
                                workspace[0, column] = gain / max(extra_cost, MIN_MOVE_COST)
                                workspace[1, column] = bin_index
                    if workspace[0, column] > 0 and budget == 0:
                        chosen_bins[i, column] = int(workspace[1, column])
                        workspace[0, column] = 0.0
                best_column = column if workspace[0, column] > workspace[0, best_column] else best_column
            if workspace[0, best_column] == 0:
                break
            best_bin = int(workspace[1, best_column])
            remaining_budget -= row_costs[best_bin] - row_costs[chosen_bins[i, best_column]]
            chosen_bins[i, best_column] = best_bin
            workspace[0, best_column] = np.inf
