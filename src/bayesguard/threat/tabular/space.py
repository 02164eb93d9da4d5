"""`TabularSpace`: a threat resolved against the columns of a table."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesguard.data.containers.base import EditArray
from bayesguard.data.rows import count_rows, take_rows
from bayesguard.data.schema import Schema, compute_changed_mask
from bayesguard.threat.base import ColumnDescription, ThreatSpace, compute_common_divisor
from bayesguard.threat.tabular.constraints import DEFINITION_TOLERANCE, RelationConstraint
from bayesguard.threat.tabular.cost_kernel import compute_row_costs
from bayesguard.threat.tabular.relations import Interval
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.settings import get_field_values
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray, Rows

UNBOUNDED_VALUE = 2.0**53  # represents a missing bound; integers are still exact here
QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995)
# Relative; lets 0.1 + 0.2 fit a budget of 0.3. Methods that construct rows use only a part of it,
# so that their results pass the feasibility check.
BUDGET_TOLERANCE = 1e-9
EDIT_DTYPE = [("row", int), ("column", int), ("value", float)]

ColumnSelector = int | slice | IndexArray
ALL_COLUMNS = slice(None)


@dataclass
class TabularSpace(ThreatSpace):
    """The allowed values and the costs of each column. Encoded rows are the schema's float matrix.

    Changing a number by t costs `fixed_cost + unit_cost * abs(t)`. Changing a category, or changing to or
    from a missing value, costs `switch_cost`. The norm combines the columns' costs.

    Parameters
    ----------
    threat : Threat
        The threat as the user stated it.
    schema : Schema
        Encoding of the user's table.
    is_mutable, is_categorical, is_integer, is_float32 : ndarray of shape (column_count,)
        Type of each column. A mutable categorical column is also an integer column.
    is_nullable : ndarray of shape (column_count,)
        Whether the attacker may write a missing value.
    min_value, max_value : ndarray of shape (column_count,)
        Range of the values that the attacker may write, within `UNBOUNDED_VALUE` if no bound is known.
    max_decrease, max_increase : ndarray of shape (column_count,)
        Largest step in each direction.
    fixed_cost, unit_cost, switch_cost : ndarray of shape (column_count,)
        Terms of the cost formula.
    quantiles : ndarray of shape (len(QUANTILES), column_count)
        Quantiles of the reference data; NaN without reference data.
    """

    schema: Schema
    is_mutable: BoolArray
    is_categorical: BoolArray
    is_integer: BoolArray
    is_float32: BoolArray
    is_nullable: BoolArray
    min_value: FloatArray
    max_value: FloatArray
    max_decrease: FloatArray
    max_increase: FloatArray
    fixed_cost: FloatArray
    unit_cost: FloatArray
    switch_cost: FloatArray
    quantiles: FloatArray

    @property
    def cost_limit(self) -> float:
        return self.budget * (1 + BUDGET_TOLERANCE)

    @cached_property
    def cost_quantum(self) -> float:
        if not self.norm.counts_edits or self.unit_cost[self.is_mutable].any():
            return 0.0
        return compute_common_divisor(self.switch_cost[self.is_mutable])

    @property
    def column_count(self) -> int:
        return len(self.is_mutable)

    @property
    def is_dense_table(self) -> bool:
        return not self.schema.is_sparse

    @cached_property
    def relations(self) -> list[RelationConstraint]:
        """The threat's relations, in the stated order."""
        return [RelationConstraint(text, self.schema) for text in self.threat.relations]

    @cached_property
    def is_derived(self) -> BoolArray:
        """Whether a relation defines each column."""
        names = [relation.derived_name for relation in self.relations if relation.derived_name is not None]
        return np.isin(np.arange(self.column_count), [self.schema.get_column_index(name) for name in names])

    @property
    def is_discrete(self) -> bool:
        """Whether the threat has discrete choices or relations, which a gradient does not reflect."""
        has_discrete_column = (self.is_mutable & (self.is_integer | self.is_nullable)).any()
        return self.norm.counts_edits or bool(self.relations) or bool(has_discrete_column)

    @property
    def medians(self) -> FloatArray:
        """The median of each column in the reference data, or NaN."""
        return self.quantiles[QUANTILES.index(0.5)]

    def select_mutable_columns(self) -> TabularSpace:
        """Return the space of the mutable columns, for costs and bounds only: its schema and relations are stale."""
        arrays = {
            name: value[..., self.is_mutable]
            for name, value in get_field_values(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)  # type: ignore[arg-type]

    def replace_budget(self, budget: float) -> TabularSpace:
        """Return this space with another budget."""
        return replace(self, threat=replace(self.threat, budget=budget))

    def reverse_directions(self) -> TabularSpace:
        """Return the space whose changes lead from an edited row back to its possible origins."""
        return replace(self, max_increase=self.max_decrease, max_decrease=self.max_increase)

    def align_rows(self, X: Rows) -> Rows:
        return self.schema.align_rows(X)

    def encode_rows(self, X: Rows) -> FloatArray:
        return self.schema.encode_rows(X)

    def decode_rows(self, encoded: FloatArray) -> Rows:
        return self.schema.decode_rows(encoded)

    def extract_edits(self, row_indices: IndexArray, X: FloatArray, X_adv: FloatArray) -> EditArray:
        X = self.schema.expand_one_hot_groups(X)
        X_adv = self.schema.expand_one_hot_groups(X_adv)
        changed_mask = compute_changed_mask(X, X_adv)
        edited_rows = row_indices.repeat(changed_mask.sum(axis=1))
        edited_columns = np.broadcast_to(np.arange(self.column_count), X.shape)[changed_mask]
        return np.rec.fromarrays([edited_rows, edited_columns, X_adv[changed_mask]], EDIT_DTYPE)

    def apply_edits(self, X: Rows, edits: list[EditArray]) -> Rows:
        return self.schema.apply_edits(X, np.concatenate([np.zeros(0, EDIT_DTYPE), *edits]))

    def validate_clean_rows(self, X: Rows) -> None:
        if not self.relations:
            return
        for row_indices in split_into_batches(count_rows(X), self.column_count):
            matrix = self.encode_rows(take_rows(X, row_indices))
            for relation in self.relations:
                is_violated = relation.find_violations(matrix)
                if is_violated.any():
                    row = is_violated.argmax()
                    cells = zip(relation.column_names, matrix[row, relation.column_indices], strict=True)
                    values = ", ".join(f"{name} = {value:.10g}" for name, value in cells)
                    raise ValueError(
                        f"Clean row {row_indices[row]} breaks the relation {relation.text!r}: {values}."
                    )

    def find_lossy_rows(
        self, X: Rows, encoded: FloatArray, *, keeps_stored_zeros: bool
    ) -> dict[str, IndexArray]:
        causes = self.schema.find_lossy_rows(X, encoded, keeps_stored_zeros=keeps_stored_zeros)
        is_unbounded = (self.min_value == -UNBOUNDED_VALUE) | (self.max_value == UNBOUNDED_VALUE)
        is_too_large = self.is_mutable & is_unbounded & (np.abs(encoded) > UNBOUNDED_VALUE / 2)
        for index in np.flatnonzero(is_too_large.any(axis=0)).tolist():
            cause = f"Column {self.schema.display_names[index]!r} holds values beyond 2**52 (give it bounds)"
            causes[cause] = np.flatnonzero(is_too_large[:, index])
        return causes

    @np.errstate(invalid="ignore")
    def compute_column_costs(
        self, X: FloatArray, X_adv: FloatArray, columns: ColumnSelector = ALL_COLUMNS
    ) -> FloatArray:
        """Return the cost of each cell's change, whether or not the threat allows it.

        Parameters
        ----------
        X, X_adv : ndarray
            Encoded values before and after the changes; their shapes must broadcast.
        columns : int, slice or ndarray, default=all columns
            The column of each value along the last axis.
        """
        distance = np.abs(X_adv - X)
        is_switch = self.is_categorical[columns] | np.isnan(distance)
        distance_costs = self.fixed_cost[columns] + self.unit_cost[columns] * distance
        return np.where(is_switch, self.switch_cost[columns], distance_costs) * compute_changed_mask(X, X_adv)

    def compute_cost(self, X: FloatArray, X_adv: FloatArray) -> FloatArray:
        return self.norm.aggregate_costs(self.compute_column_costs(X, X_adv))

    def compute_feasible_cost(self, X: FloatArray, X_adv: FloatArray) -> FloatArray:
        # One memory layout, so that the kernel is compiled once.
        X = np.require(X, float, ["C", "W"])
        X_adv = np.require(X_adv, float, ["C", "W"])
        if X_adv.shape != X.shape or X.shape[1] != self.column_count:
            raise ValueError(
                f"X and X_adv must have the same shape and {self.column_count} columns, "
                f"not shapes {X.shape} and {X_adv.shape}."
            )
        masks = [self.is_mutable, self.is_derived, self.is_categorical, self.is_integer, self.is_nullable]
        limits = [self.min_value, self.max_value, self.max_decrease, self.max_increase]
        limits += [self.fixed_cost, self.unit_cost, self.switch_cost]
        costs = np.empty(len(X))
        compute_row_costs(
            X, X_adv, np.array(masks), np.array(limits, float), self.norm.order, BUDGET_TOLERANCE, costs
        )
        is_feasible = costs <= self.cost_limit
        for relation in self.relations:
            is_feasible &= relation.compute_feasible_mask(X, X_adv)
        return np.where(is_feasible, costs, np.inf)

    def has_feasible_edit(self, X: FloatArray) -> bool:
        low, high = self.compute_reachable_bounds(X)
        has_other_value = (low <= high) & ((low != X) | (high != X))
        return bool((has_other_value | self.compute_nullable_mask(X)).any())

    def compute_reachable_bounds(self, X: FloatArray, budget: float | FloatArray | None = None) -> Interval:
        """Return the lowest and highest value that the attacker can write in each cell, ignoring relations.

        Parameters
        ----------
        X : ndarray of shape (row_count, column_count)
            Encoded rows.
        budget : float or ndarray of shape (row_count,), default=None
            Replaces the threat's budget.

        Returns
        -------
        low, high : ndarray of shape (row_count, column_count)
            `low > high` where no value can be written.
        """
        budgets = self._broadcast_budget(budget) * (1 + BUDGET_TOLERANCE / 2)
        with np.errstate(all="ignore"):
            max_distance = np.where(self.unit_cost > 0, (budgets - self.fixed_cost) / self.unit_cost, np.inf)
        decrease = np.minimum(max_distance, self.max_decrease)
        increase = np.minimum(max_distance, self.max_increase)
        low = X - decrease
        high = X + increase
        # Far from zero, a sum can round past the step.
        np.nextafter(low, np.inf, out=low, where=X - low > decrease * (1 + BUDGET_TOLERANCE / 4))
        np.nextafter(high, -np.inf, out=high, where=high - X > increase * (1 + BUDGET_TOLERANCE / 4))
        is_switch = self.is_categorical | np.isnan(X)
        low = np.where(is_switch, self.min_value, np.maximum(low, self.min_value))
        low = self.round_values(low, upward=True)
        high = np.where(is_switch, self.max_value, np.minimum(high, self.max_value))
        high = self.round_values(high, upward=False)
        is_affordable = self.is_mutable & (np.where(is_switch, self.switch_cost, self.fixed_cost) <= budgets)
        return np.where(is_affordable, low, np.inf), np.where(is_affordable, high, -np.inf)

    def compute_nullable_mask(self, X: FloatArray, budget: float | FloatArray | None = None) -> BoolArray:
        """Return the cells of `X` that the attacker can replace with a missing value within `budget`."""
        cost_limits = self._broadcast_budget(budget) * (1 + BUDGET_TOLERANCE)
        return self.is_mutable & self.is_nullable & (self.switch_cost <= cost_limits) & ~np.isnan(X)

    def compute_relaxed_bounds(
        self, X: FloatArray, budget: float | FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return bounds for a proof, in which a derived column takes any value that its formula might give.

        Parameters
        ----------
        X : ndarray of shape (row_count, column_count)
            Encoded rows.
        budget : float or ndarray of shape (row_count,), default=None
            Replaces the threat's budget.

        Returns
        -------
        low, high : ndarray of shape (row_count, column_count)
            As from `compute_reachable_bounds`, except in the derived columns.
        nullable_mask : ndarray of shape (row_count, column_count)
            As from `compute_nullable_mask`.
        """
        low, high = self.compute_reachable_bounds(X, budget)
        nullable_mask = self.compute_nullable_mask(X, budget)

        def get_interval(name: str) -> Interval:
            index = self.schema.get_column_index(name)
            return np.fmin(low[:, index], X[:, index]), np.fmax(high[:, index], X[:, index])

        for relation in self.relations:
            if relation.derived_name is None:
                continue
            derived_index, *input_indices = relation.column_indices
            lowest, highest = relation.evaluate_interval(relation.right, get_interval)
            lowest = np.nan_to_num(lowest, nan=-UNBOUNDED_VALUE)
            highest = np.nan_to_num(highest, nan=UNBOUNDED_VALUE)
            can_change = ((low <= high) | nullable_mask)[:, input_indices].any(axis=1)
            low[:, derived_index] = np.where(
                can_change, lowest - DEFINITION_TOLERANCE * np.abs(lowest), np.inf
            )
            high[:, derived_index] = np.where(
                can_change, highest + DEFINITION_TOLERANCE * np.abs(highest), -np.inf
            )
        return low, high, nullable_mask

    def round_values(
        self, values: FloatArray, upward: bool | BoolArray, columns: ColumnSelector = ALL_COLUMNS
    ) -> FloatArray:
        """Round to the nearest values that integer and float32 columns can represent.

        Parameters
        ----------
        values : ndarray
            Encoded values.
        upward : bool or ndarray
            Whether to round up rather than down, for all values or for each.
        columns : int, slice or ndarray, default=all columns
            The column of each value along the last axis.
        """
        if self.is_integer.any():
            integers = np.where(upward, np.ceil(values), np.floor(values))
            values = np.where(self.is_integer[columns], integers, values)
        if self.is_float32.any():
            values = np.where(self.is_float32[columns], _round_to_float32(values, upward), values)
        return values

    def truncate_to_budget(
        self, X: FloatArray, X_adv: FloatArray, order: IndexArray, budget: float | None = None
    ) -> FloatArray:
        """Return `X_adv` with each row's changes reverted from the first that exceeds the budget.

        Parameters
        ----------
        X, X_adv : ndarray of shape (row_count, column_count)
            Encoded rows before and after the changes.
        order : ndarray of shape (row_count, column_count)
            Each row's column indices, by descending priority.
        budget : float, default=None
            Replaces the threat's budget.
        """
        norm = self.norm
        if not norm.is_additive:
            return X_adv
        cost_limit = (self.budget if budget is None else budget) * (1 + BUDGET_TOLERANCE / 2)
        costs = norm.to_additive(self.compute_column_costs(X, X_adv))
        cumulative_costs = np.take_along_axis(costs, order, axis=1).cumsum(axis=1)
        is_reverted = np.zeros(X_adv.shape, bool)
        np.put_along_axis(is_reverted, order, cumulative_costs > norm.to_additive(cost_limit), axis=1)
        return np.where(is_reverted, X, X_adv)

    def project_rows(
        self, X: FloatArray, X_adv: FloatArray, budget: float | FloatArray | None = None
    ) -> FloatArray:
        """Return `X_adv` moved towards `X` until it fits the bounds, the relations and the budget.

        No change is dropped to save its fixed cost, so the result still needs `compute_feasible_mask`.

        Parameters
        ----------
        X, X_adv : ndarray of shape (row_count, column_count)
            Encoded rows before and after the changes.
        budget : float or ndarray of shape (row_count,), default=None
            Replaces the threat's budget.
        """
        low, high = self.compute_reachable_bounds(X, budget)
        X_adv = np.where((low <= high) & compute_changed_mask(X, X_adv), np.clip(X_adv, low, high), X)
        if self.norm.is_additive and self.unit_cost.any():
            X_adv = self._scale_to_budget(X, X_adv, self.budget if budget is None else budget)
        X_adv = np.where(compute_changed_mask(X, X_adv), self.round_values(X_adv, upward=X_adv < X), X)
        return self.apply_relations(X, X_adv, repair=True)

    def apply_relations(self, X: FloatArray, X_adv: FloatArray, *, repair: bool = False) -> FloatArray:
        """Return `X_adv` with its derived columns recomputed.

        Parameters
        ----------
        X, X_adv : ndarray of shape (row_count, column_count)
            Encoded rows before and after the changes.
        repair : bool, default=False
            Whether to first shorten the changes that violate an inequality.
        """
        if not self.relations:
            return X_adv
        X_adv = X_adv.copy()
        for relation in self.relations:
            if repair and relation.derived_name is None:
                relation.repair_inequality(X, X_adv, self.round_values)
        for relation in self.relations:
            if relation.derived_name is not None:
                relation.update_derived_column(X, X_adv, self.is_float32)
        return X_adv

    def list_changes(self, row: FloatArray, row_adv: FloatArray) -> list[str]:
        changed_indices = np.flatnonzero(compute_changed_mask(row, row_adv) & ~self.is_derived)
        return [str(self.schema.display_names[index]) for index in changed_indices]

    def describe_columns(self) -> list[ColumnDescription]:
        descriptions = [self._describe_column(index) for index in np.flatnonzero(self.is_mutable).tolist()]
        if not self.schema.image_shape:
            return descriptions
        # Pixels that all have the same settings are described once.
        name = f"each of {len(descriptions)} pixel values"
        renamed: list[ColumnDescription] = [{**description, "column": name} for description in descriptions]
        return renamed[:1] if all(description == renamed[0] for description in renamed) else descriptions

    def _describe_column(self, index: int) -> ColumnDescription:
        name = self.schema.display_names[index]
        cost = float(self.switch_cost[index])
        is_nullable = bool(self.is_nullable[index])
        if self.is_categorical[index]:
            values = [self.schema.decode_value(index, code) for code in range(int(self.max_value[index]) + 1)]
            return ColumnDescription(
                column=name, cost=cost, kind="categorical", values=values, missing=is_nullable
            )
        bounds = (self.min_value[index], self.max_value[index])
        kind = "real"
        if self.is_integer[index]:
            kind = "binary" if bounds == (0, 1) else "integer"
        direction = "both"
        if self.max_increase[index] == 0:
            direction = "down"
        elif self.max_decrease[index] == 0:
            direction = "up"
        step = max(self.max_increase[index], self.max_decrease[index])
        return ColumnDescription(
            column=name,
            cost=cost,
            kind=kind,
            bounds=[
                None if abs(bound) == UNBOUNDED_VALUE else self.schema.decode_value(index, bound)
                for bound in bounds
            ],
            direction=direction,
            step=float(step) if step < np.inf else None,
            unit_cost=float(self.unit_cost[index]),
            missing=is_nullable,
        )

    def _broadcast_budget(self, budget: float | FloatArray | None) -> FloatArray:
        """Return `budget`, or the threat's if it is None, with shape (1, 1) or (row_count, 1)."""
        return np.reshape(self.budget if budget is None else budget, (-1, 1))

    def _scale_to_budget(self, X: FloatArray, X_adv: FloatArray, budget: float | FloatArray) -> FloatArray:
        """Shrink the changes that are charged by distance, by one factor per row, to fit `budget`."""
        norm = self.norm
        changes = X_adv - X
        is_scalable = ~self.is_categorical & (self.unit_cost > 0) & ~np.isnan(changes)
        scalable_costs = np.where(is_scalable, self.unit_cost * np.abs(changes), 0)
        fixed_costs = self.compute_column_costs(X, X_adv) - scalable_costs
        available = np.maximum(norm.to_additive(budget) - norm.to_additive(fixed_costs).sum(axis=1), 0)
        required = np.maximum(norm.to_additive(scalable_costs).sum(axis=1), MIN_POSITIVE_VALUE)
        factors = norm.from_additive(available / required)[:, None]
        return np.where(is_scalable & (factors < 1), X + changes * np.minimum(factors, 1), X_adv)


def _round_to_float32(values: FloatArray, upward: bool | BoolArray) -> FloatArray:
    """Return the nearest float32 at or above each value where `upward`, else at or below it."""
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
    is_wrong_side = (nearest < values) & upward | (nearest > values) & np.logical_not(upward)
    # The float32 of next larger or smaller magnitude is the next integer in the bit pattern.
    bit_steps = is_wrong_side * ((np.abs(values) > np.abs(nearest)) * np.int32(2) - np.int32(1))
    return (nearest.view(np.int32) + bit_steps).view(np.float32)
