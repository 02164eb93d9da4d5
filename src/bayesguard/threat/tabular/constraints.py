"""Relations applied to encoded rows."""

from __future__ import annotations

import ast
from collections.abc import Callable

import numpy as np

from bayesguard.data.schema import Schema, compute_changed_mask
from bayesguard.threat.tabular.relations import Interval, Relation
from bayesguard.utils.typing import BoolArray, FloatArray

DEFINITION_TOLERANCE = 1e-6  # relative; a derived column may be stored as float32
INEQUALITY_TOLERANCE = 1e-12  # relative


class RelationConstraint(Relation):
    """A `Relation` whose column names are resolved against a schema.

    Parameters
    ----------
    text : str
        The relation as the user wrote it.
    schema : Schema
        Schema of the encoded matrices that the methods take.
    """

    def __init__(self, text: str, schema: Schema) -> None:
        super().__init__(text)
        self._schema = schema

    @property
    def column_indices(self) -> list[int]:
        """Index of each of `column_names`. For a definition, the derived column is first."""
        return [self._schema.get_column_index(name) for name in self.column_names]

    def find_violations(self, X: FloatArray) -> BoolArray:
        """Return which rows violate the relation. A row on which a side is undefined does not."""
        left = self._evaluate_side(self.left, X)
        right = self._evaluate_side(self.right, X)
        if self.derived_name is not None:
            return np.abs(left - right) > DEFINITION_TOLERANCE * np.maximum(1, np.abs(right))
        if self.is_strict:
            return left >= right
        return left - right > INEQUALITY_TOLERANCE * np.abs(right)

    def compute_feasible_mask(self, X: FloatArray, X_adv: FloatArray) -> BoolArray:
        """Return whether the relation allows each row of `X` to become the same row of `X_adv`.

        The attacker may not make a formula undefined, and a derived column changes only with its inputs.
        """
        is_feasible = ~self.find_violations(X_adv)
        if self.derived_name is None:
            return is_feasible
        derived_index, *input_indices = self.column_indices
        was_undefined = np.isnan(self._evaluate_side(self.right, X))
        is_undefined = np.isnan(self._evaluate_side(self.right, X_adv))
        has_new_inputs = compute_changed_mask(X[:, input_indices], X_adv[:, input_indices]).any(axis=1)
        is_present = ~np.isnan(X_adv[:, derived_index])
        is_unchanged = ~compute_changed_mask(X[:, derived_index], X_adv[:, derived_index])
        is_consistent = np.where(has_new_inputs & ~is_undefined, is_present, is_unchanged)
        return is_feasible & (was_undefined | ~is_undefined) & is_consistent

    def update_derived_column(self, X: FloatArray, X_adv: FloatArray, is_float32: BoolArray) -> None:
        """Recompute a definition's column in place, in the rows whose inputs changed.

        Parameters
        ----------
        X, X_adv : ndarray of shape (row_count, column_count)
            Encoded rows before and after the changes; `X_adv` is modified.
        is_float32 : ndarray of shape (column_count,)
            Whether each column is stored as float32.
        """
        derived_index, *input_indices = self.column_indices
        values = self._evaluate_side(self.right, X_adv)
        if is_float32[derived_index]:
            values = values.astype(np.float32)
        has_new_inputs = compute_changed_mask(X[:, input_indices], X_adv[:, input_indices]).any(axis=1)
        X_adv[:, derived_index] = np.where(has_new_inputs & ~np.isnan(values), values, X[:, derived_index])

    def repair_inequality(
        self, X: FloatArray, X_adv: FloatArray, round_values: Callable[[FloatArray, bool, int], FloatArray]
    ) -> None:
        """Shorten, in place, each change that violates the inequality. Only a side that is one column is repaired.

        Parameters
        ----------
        X, X_adv : ndarray of shape (row_count, column_count)
            Encoded rows before and after the changes; `X_adv` is modified.
        round_values : callable
            `TabularSpace.round_values`.
        """
        for side, other_side, upward in ((self.left, self.right, False), (self.right, self.left, True)):
            name = self.get_column_name(side)
            if name is None:
                continue
            column_index = self._schema.get_column_index(name)
            original = X[:, column_index]
            edited = X_adv[:, column_index]
            limit = self._evaluate_side(other_side, X_adv)
            if self.is_strict:
                limit = np.nextafter(limit, np.inf if upward else -np.inf)
            limit = round_values(limit, upward, column_index)
            repaired = np.minimum(limit, original) if upward else np.maximum(limit, original)
            is_cause = edited < original if upward else edited > original
            X_adv[:, column_index] = np.where(self.find_violations(X_adv) & is_cause, repaired, edited)

    def _evaluate_side(self, side: ast.expr, X: FloatArray) -> FloatArray:
        """Return the value of one side for each row of `X`."""

        def get_interval(name: str) -> Interval:
            values = X[:, self._schema.get_column_index(name)]
            return values, values

        values, _ = self.evaluate_interval(side, get_interval)
        return np.broadcast_to(values, len(X))
