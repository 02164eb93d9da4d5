"""The compiled feasibility check of a table's columns.

It repeats the cost formula of `TabularSpace.compute_column_costs` and `Norm.aggregate_costs` without
temporary arrays; a test compares the two.
"""

from __future__ import annotations

import numpy as np

from bayesguard.utils.compiled import compile_kernel
from bayesguard.utils.typing import BoolArray, FloatArray


@compile_kernel
def compute_row_costs(
    X: FloatArray,
    X_adv: FloatArray,
    masks: BoolArray,
    limits: FloatArray,
    order: float,
    step_tolerance: float,
    row_costs: FloatArray,
) -> None:
    """Write the cost of each row to `row_costs`, or inf if one of its changes is forbidden.

    Parameters
    ----------
    X, X_adv : ndarray of shape (row_count, column_count)
        Encoded rows before and after the changes.
    masks : ndarray of shape (5, column_count)
        The boolean arrays of `TabularSpace`, in the order in which they are unpacked below.
    limits : ndarray of shape (7, column_count)
        Its float arrays, likewise.
    order : float
        `Norm.order`: 1, 2 or inf.
    step_tolerance : float
        Fraction by which a change may exceed the column's largest step.
    row_costs : ndarray of shape (row_count,)
        Output. The budget and the relations are not checked.
    """
    is_mutable = masks[0]
    is_derived = masks[1]
    is_categorical = masks[2]
    is_integer = masks[3]
    is_nullable = masks[4]
    min_value = limits[0]
    max_value = limits[1]
    max_decrease = limits[2]
    max_increase = limits[3]
    fixed_cost = limits[4]
    unit_cost = limits[5]
    switch_cost = limits[6]
    for i in range(len(X)):
        total = 0.0
        for j in range(X.shape[1]):
            old = X[i, j]
            new = X_adv[i, j]
            if old == new or (np.isnan(old) and np.isnan(new)):
                continue
            change = new - old
            step = change * (1 - step_tolerance)
            exceeds_step = (step > max_increase[j]) | (-step > max_decrease[j])
            is_in_domain = min_value[j] <= new <= max_value[j] and not (
                is_integer[j] and new != np.floor(new)
            )
            is_allowed = is_mutable[j] and (
                is_nullable[j] if np.isnan(new) else is_in_domain and not exceeds_step
            )
            is_switch = is_categorical[j] or np.isnan(change)
            cost = switch_cost[j] if is_switch else fixed_cost[j] + unit_cost[j] * abs(change)
            cost = cost if is_allowed or is_derived[j] else np.inf
            total = max(total, cost) if order > 2 else total + (cost * cost if order == 2 else cost)
        row_costs[i] = np.sqrt(total) if order == 2 else total
