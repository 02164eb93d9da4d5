"""The possible changes to each column of a `SmoothModel`, with their costs and their effect on the margin."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesguard.models.representations.smooth import SmoothModel
from bayesguard.threat.tabular.space import UNBOUNDED_VALUE, TabularSpace
from bayesguard.utils.typing import BoolArray, FloatArray


class OptionGains(NamedTuple):
    """Selecting an option with distance t adds `constant + linear * t + quadratic * t**2` to the margin."""

    constant: FloatArray
    linear: FloatArray
    quadratic: FloatArray

    def evaluate(self, distances: FloatArray) -> FloatArray:
        return self.constant + (self.linear + self.quadratic * distances) * distances


class Selection(NamedTuple):
    """At most one selected option per column. A distance has no effect where its option is not selected."""

    is_selected: BoolArray
    distances: FloatArray


class ColumnOptions:
    """The options of each row. An option writes a start value in a column, and may move on from it by a distance.

    A numeric column has two options, down and up. The missing value and each enumerated value have one.

    Parameters
    ----------
    model : SmoothModel
    space : TabularSpace
    X : ndarray of shape (row_count, column_count)
    budgets : ndarray of shape (row_count,), default=None
        Replaces the budget of `space`.

    Attributes
    ----------
    column_indices, directions : ndarray of shape (option_count,)
        The column of each option, in ascending order, and -1 (down), 1 (up) or 0 (a single value).
    group_indices, group_starts : ndarray
        The options of one column form a group: the group of each option, and the first option of each group.
    is_feasible : ndarray of shape (row_count, option_count)
    start_values, end_values, max_distances : ndarray of shape (row_count, option_count)
        The first and the last value that the option can write, and the distance between them.
    start_costs, unit_costs : ndarray of shape (row_count, option_count)
        The cost of writing the start value, and that of each unit of distance.
    """

    def __init__(
        self, model: SmoothModel, space: TabularSpace, X: FloatArray, budgets: FloatArray | None = None
    ) -> None:
        self.model = model
        self.space = space
        self.X = X

        variable_columns = np.flatnonzero(space.is_mutable | space.is_derived)
        numeric_columns = variable_columns[~np.isin(variable_columns, list(model.enumerated_terms))]
        single_values = [(j, np.nan) for j in np.flatnonzero(space.is_nullable).tolist()]
        for j, (values, _) in model.enumerated_terms.items():
            if j in variable_columns:
                single_values += [(j, value) for value in values]
        columns = np.concatenate([numeric_columns, numeric_columns, [j for j, _ in single_values]]).astype(
            int
        )
        directions = np.repeat(
            [-1.0, 1.0, 0.0], [len(numeric_columns), len(numeric_columns), len(single_values)]
        )
        fixed_values = np.concatenate(
            [np.zeros(2 * len(numeric_columns)), [value for _, value in single_values]]
        )

        order = np.argsort(columns, kind="stable")
        self.column_indices = columns[order]
        self.directions = directions[order]
        is_group_start = np.diff(self.column_indices, prepend=-1) > 0
        self.group_starts = np.flatnonzero(is_group_start)
        self.group_indices = np.cumsum(is_group_start) - 1
        self._set_ranges_and_costs(fixed_values[order], budgets)

    def _set_ranges_and_costs(self, fixed_values: FloatArray, budgets: FloatArray | None) -> None:
        """Set the attributes that depend on the row. `fixed_values` are those of the options without a direction."""
        space = self.space
        columns = self.column_indices
        is_upward = self.directions > 0
        has_direction = self.directions != 0
        originals = self.X[:, columns]
        low, high, is_nullable = (
            array[:, columns] for array in space.compute_relaxed_bounds(self.X, budgets)
        )

        next_integers = np.where(is_upward, np.floor(originals) + 1, np.ceil(originals) - 1)
        nearest = np.where(space.is_integer[columns], next_integers, originals)
        # A missing value starts near 0: from an unbounded end, its gain would cancel catastrophically.
        nearest = np.where(np.isnan(originals), np.clip(0, low, high), nearest)
        start_values = np.where(
            is_upward, np.fmax(nearest, low), np.where(has_direction, np.fmin(nearest, high), fixed_values)
        )

        is_in_range = (low <= start_values) & (start_values <= high)
        self.is_feasible = np.where(np.isnan(start_values), is_nullable, is_in_range)
        self.start_values = np.where(self.is_feasible, start_values, originals)
        self.end_values = np.where(
            self.is_feasible & has_direction, np.where(is_upward, high, low), self.start_values
        )
        self.max_distances = np.nan_to_num(np.abs(self.end_values - self.start_values))

        start_costs = space.compute_column_costs(originals, self.start_values, columns)
        start_costs = np.maximum(start_costs, np.where(has_direction, space.fixed_cost[columns], 0))
        self.start_costs = np.where(self.is_feasible, start_costs, 0)
        self.unit_costs = np.where(np.isnan(originals), 0, space.unit_cost[columns])

    def compute_gains(self, class_weights: FloatArray) -> OptionGains:
        """Return the effect of each option on the margin `scores @ class_weights`."""
        model = self.model
        columns = self.column_indices
        original_terms = model.compute_terms(self.X, class_weights)[:, columns]
        start_terms = self._compute_terms(self.start_values, class_weights)
        constant = np.where(self.is_feasible, start_terms - original_terms, 0)
        quadratic = (model.quadratic_coefficients @ class_weights)[columns]
        if model.nonlinear_feature_map is not None:  # use the chord, which is exact at both ends
            rise = self._compute_terms(self.end_values, class_weights) - original_terms - constant
            linear = rise / np.where(self.max_distances > 0, self.max_distances, np.inf)
        else:
            coefficients = (model.linear_coefficients @ class_weights)[columns]
            linear = self.directions * (coefficients + 2 * quadratic * np.nan_to_num(self.start_values))
        return OptionGains(constant, linear, quadratic)

    def compute_open_end_cost(self, class_weights: FloatArray) -> FloatArray:
        """Return each row's minimum cost of reaching an unbounded end at which the gain still grows; else inf.

        Such an end is represented by `UNBOUNDED_VALUE`, so no lower bound covers the values beyond it.
        """
        is_open = self.is_feasible & (self.directions != 0) & (np.abs(self.end_values) == UNBOUNDED_VALUE)
        if not is_open.any():
            return np.full(len(self.X), np.inf)
        midpoints = np.where(is_open, self.end_values / 2, self.end_values)
        is_open &= self._compute_terms(self.end_values, class_weights) > self._compute_terms(
            midpoints, class_weights
        )
        return np.where(is_open, self.start_costs + self.unit_costs * self.max_distances, np.inf).min(axis=1)

    def compute_additive_costs(self, distances: FloatArray) -> FloatArray:
        """Return the cost of each option in a form that adds up over columns: squared under the L2 norm."""
        return (self.start_costs + self.unit_costs * distances) ** (2 if self.space.norm.is_quadratic else 1)

    @np.errstate(all="ignore")
    def maximise_lagrangian(
        self, gains: OptionGains, max_distances: FloatArray, lagrange_multiplier: FloatArray | float
    ) -> Selection:
        """Return the selection that maximises `gain - lagrange_multiplier * additive cost`.

        Parameters
        ----------
        gains : OptionGains
        max_distances : ndarray of shape (row_count, option_count)
        lagrange_multiplier : float or ndarray of shape (row_count, 1)
        """
        if self.space.norm.is_quadratic:
            linear = gains.linear - 2 * lagrange_multiplier * self.start_costs * self.unit_costs
            quadratic = gains.quadratic - lagrange_multiplier * self.unit_costs**2
        else:
            linear = gains.linear - lagrange_multiplier * self.unit_costs
            quadratic = gains.quadratic
        distances = np.where(linear + quadratic * max_distances > 0, max_distances, 0)
        if (quadratic < 0).any():
            vertices = np.clip(-linear / (2 * quadratic), 0, max_distances)
            vertices = np.where(self.space.is_integer[self.column_indices], vertices.round(), vertices)
            distances = np.where(quadratic < 0, vertices, distances)

        objective = gains.evaluate(distances) - lagrange_multiplier * self.compute_additive_costs(distances)
        objective = np.where(self.is_feasible, objective, 0)
        group_maxima = np.maximum.reduceat(objective, self.group_starts, axis=1)[:, self.group_indices]
        is_best = (objective == group_maxima) & (objective > 0)
        # Of equal options in a group, select the first.
        earlier_count = is_best.cumsum(axis=1) - is_best
        is_first = earlier_count == earlier_count[:, self.group_starts][:, self.group_indices]
        return Selection(is_best & is_first, distances)

    def build_rows(self, selection: Selection) -> FloatArray:
        """Return `X` with the selected options applied, and its relations restored."""
        rows, option_indices = np.nonzero(selection.is_selected)
        columns = self.column_indices[option_indices]
        directions = self.directions[option_indices]
        distances = selection.distances[rows, option_indices]
        end_values = self.end_values[rows, option_indices]
        values = self.start_values[rows, option_indices] + directions * distances
        values = self.space.round_values(values, directions > 0, columns)
        is_at_end = (distances >= self.max_distances[rows, option_indices]) | (
            (values - end_values) * directions > 0
        )
        X_adv = self.X.copy()
        X_adv[rows, columns] = np.where(is_at_end, end_values, values)
        return self.space.apply_relations(self.X, X_adv, repair=True)

    def _compute_terms(self, values: FloatArray, class_weights: FloatArray) -> FloatArray:
        """Return the model's term for each option's value. Numeric columns are evaluated one option at a time."""
        terms = np.zeros(values.shape)
        ranks_in_group = np.arange(len(self.column_indices)) - self.group_starts[self.group_indices]
        for column in self.model.enumerated_terms:
            option_indices = np.flatnonzero(self.column_indices == column)
            terms[:, option_indices] = self.model.look_up_terms(
                column, values[:, option_indices], class_weights
            )
            ranks_in_group[option_indices] = -1
        for rank in range(ranks_in_group.max(initial=-1) + 1):
            option_indices = np.flatnonzero(ranks_in_group == rank)
            columns = self.column_indices[option_indices]
            X_adv = self.X.copy()
            X_adv[:, columns] = values[:, option_indices]
            terms[:, option_indices] = self.model.compute_terms(X_adv, class_weights)[:, columns]
        return terms
