"""The Lagrangian relaxation of the choice of options, under a norm whose costs add up over columns."""

from __future__ import annotations

from typing import Literal

import numpy as np

from bayesguard.attacks.solvers.options import ColumnOptions, OptionGains, Selection
from bayesguard.utils.typing import BoolArray, FloatArray

Quantity = Literal["gain", "cost"]

MAX_LOG_MULTIPLIER = 60.0
BISECTION_COUNT = 32


class LagrangianPath:
    """The way from an optimal selection that stays within a threshold to one that exceeds it, column by column.

    The two selections maximise the Lagrangian at almost equal multipliers. The columns switch from one to the
    other in descending order of gain per cost.

    Parameters
    ----------
    options : ColumnOptions
    gains : OptionGains
    max_distances : ndarray of shape (row_count, option_count)
    quantity : {"gain", "cost"}
        Whether `threshold` applies to the total gain or to the total additive cost.
    threshold : ndarray of shape (row_count,)
    """

    def __init__(
        self,
        options: ColumnOptions,
        gains: OptionGains,
        max_distances: FloatArray,
        quantity: Quantity,
        threshold: FloatArray,
    ) -> None:
        self.options = options
        self.gains = gains
        self.quantity = quantity
        self.threshold = threshold

        # Without costs per unit, the path leads from no change to the largest gain.
        self.end_selection = options.maximise_lagrangian(gains, max_distances, 0.0)
        self.start_selection = Selection(np.zeros(max_distances.shape, bool), self.end_selection.distances)
        self.max_gain = self._sum_by_column(self.end_selection)["gain"].sum(axis=1)
        self.lagrange_multiplier: FloatArray | None = None
        if options.space.unit_cost.any():
            low_multiplier, high_multiplier = self._bracket_multiplier(max_distances)
            self.end_selection = options.maximise_lagrangian(gains, max_distances, low_multiplier)
            self.start_selection = options.maximise_lagrangian(gains, max_distances, high_multiplier)
            self.lagrange_multiplier = high_multiplier[:, 0]

        self.start_amounts = self._sum_by_column(self.start_selection)
        end_amounts = self._sum_by_column(self.end_selection)
        increments = {name: end_amounts[name] - self.start_amounts[name] for name in end_amounts}
        gain_per_cost = np.nan_to_num(increments["gain"] / increments["cost"], nan=-np.inf, posinf=np.inf)
        self.order = np.argsort(-gain_per_cost, axis=1, kind="stable")
        self.increments = {
            name: np.take_along_axis(values, self.order, axis=1) for name, values in increments.items()
        }

    def find_crossing(self) -> tuple[Selection, BoolArray]:
        """Return the first selection on the path that exceeds the threshold, and a mask of its last option."""
        increments = self.increments[self.quantity]
        totals = self.start_amounts[self.quantity].sum(axis=1, keepdims=True) + increments.cumsum(axis=1)
        exceeds_after = np.maximum.accumulate(totals > self.threshold[:, None], axis=1)
        is_within_before = np.pad(~exceeds_after[:, :-1], ((0, 0), (1, 0)), constant_values=True)

        # Convert from the order of the path to that of the columns, then to one entry per option.
        is_switched, is_exceeding = np.zeros((2, *increments.shape), bool)
        np.put_along_axis(is_switched, self.order, is_within_before, axis=1)
        np.put_along_axis(is_exceeding, self.order, exceeds_after, axis=1)
        is_last = (is_switched & is_exceeding)[:, self.options.group_indices]
        is_switched = is_switched[:, self.options.group_indices]

        is_selected = np.where(is_switched, self.end_selection.is_selected, self.start_selection.is_selected)
        distances = np.where(is_switched, self.end_selection.distances, self.start_selection.distances)
        return Selection(is_selected, distances), is_last & is_selected

    def compute_lower_bound(self, required_gain: FloatArray) -> FloatArray:
        """Return the minimum additive cost of `required_gain` if options could be selected fractionally."""
        if self.lagrange_multiplier is None:
            gain = self.increments["gain"]
            fractions = np.clip((required_gain[:, None] - gain.cumsum(axis=1) + gain) / gain, 0, 1)
            lower_bound = (np.nan_to_num(fractions) * self.increments["cost"]).sum(axis=1)
        else:
            missing_gain = required_gain - self.start_amounts["gain"].sum(axis=1)
            lower_bound = self.start_amounts["cost"].sum(axis=1) + missing_gain / self.lagrange_multiplier
        return np.where(self.max_gain < required_gain, np.inf, np.maximum(lower_bound, 0))

    def _bracket_multiplier(self, max_distances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return multipliers just below and just above the one at which the total falls to the threshold."""
        log_low = np.full((len(max_distances), 1), -MAX_LOG_MULTIPLIER)
        log_high = np.full((len(max_distances), 1), MAX_LOG_MULTIPLIER)
        for _ in range(BISECTION_COUNT):
            log_middle = (log_low + log_high) / 2
            selection = self.options.maximise_lagrangian(self.gains, max_distances, np.exp(log_middle))
            totals = self._sum_by_column(selection)[self.quantity].sum(axis=1)
            exceeds_threshold = (totals > self.threshold)[:, None]
            log_low = np.where(exceeds_threshold, log_middle, log_low)
            log_high = np.where(exceeds_threshold, log_high, log_middle)
        return np.exp(log_low), np.exp(log_high)

    def _sum_by_column(self, selection: Selection) -> dict[Quantity, FloatArray]:
        """Return the gain and the additive cost of the selected option of each column."""
        amounts: dict[Quantity, FloatArray] = {
            "gain": self.gains.evaluate(selection.distances),
            "cost": self.options.compute_additive_costs(selection.distances),
        }
        return {
            name: np.add.reduceat(values * selection.is_selected, self.options.group_starts, axis=1)
            for name, values in amounts.items()
        }
