"""The exact attack on linear models and naive Bayes, whose scores are sums of one term per column.

Against one rival class, the problem separates by column once the cost has a Lagrange multiplier. The multiplier
at which the gain reaches the required gain gives both an evasion and a lower bound on its cost. Where the two
differ, as with unequal costs or several rivals, `milp.py` closes the gap.
"""

from __future__ import annotations

from functools import partial
from itertools import product

import numpy as np

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.solvers.lagrangian import LagrangianPath
from bayesguard.attacks.solvers.milp import solve_integer_programmes
from bayesguard.attacks.solvers.options import ColumnOptions, OptionGains, Selection
from bayesguard.attacks.solvers.verification import extract_tabular_representation, solve_with_verification
from bayesguard.attacks.state import AttackState
from bayesguard.models.representations.smooth import SmoothModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray

SOLVER_NAME = "closed form"
MAX_BATCH_CELLS = 200_000  # rows times options
RADIUS_BISECTION_COUNT = 24
WORST_CASE_BUDGET_TOLERANCE = 1e-10  # below the tolerance of the feasibility check


class ClosedFormSolver:
    """Decides the rows of a model with a `SmoothModel` representation."""

    name = SOLVER_NAME

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, TabularSpace) and problem.is_white_box

    def solve_rows(self, state: AttackState) -> None:
        model = state.get_representation(extract_tabular_representation)
        if isinstance(model, SmoothModel):
            solve_with_verification(state, partial(_solve_smooth_model, model))


def _solve_smooth_model(model: SmoothModel, state: AttackState) -> None:
    space = state.space
    assert isinstance(space, TabularSpace)
    option_count = 2 * state.X.shape[1] + sum(len(values) for values, _ in model.enumerated_terms.values())
    for class_index in np.unique(state.class_indices):
        class_rows = np.flatnonzero(state.class_indices == class_index)
        for batch in split_into_batches(len(class_rows), option_count, MAX_BATCH_CELLS):
            options = ColumnOptions(model, space, state.X[class_rows[batch]])
            _solve_class(state, options, class_rows[batch], state.problem.success_matrix[class_index])
    is_linear = not model.quadratic_coefficients.any() and model.nonlinear_feature_map is None
    if is_linear and state.goal != "worst" and not space.norm.is_quadratic:
        solve_integer_programmes(state, model, space)


def _solve_class(
    state: AttackState, options: ColumnOptions, row_indices: IndexArray, success_mask: BoolArray
) -> None:
    """Attack rows of one class, once for each pair of a target class and a rival."""
    if not len(options.column_indices):
        state.record_lower_bound(row_indices, np.inf, SOLVER_NAME)
        return
    one_hot = np.eye(len(success_mask))
    rivals = list(one_hot[~success_mask])
    if len(rivals) > 1:  # a target that outscores every rival also outscores their mean
        rivals.append(one_hot[~success_mask].mean(axis=0))
    pairs = [
        (target, one_hot[target] - rival) for target, rival in product(np.flatnonzero(success_mask), rivals)
    ]

    if state.goal == "worst":
        for _, class_weights in pairs:
            X_adv = maximise_gain(options, options.compute_gains(class_weights))
            state.submit_candidates(row_indices, X_adv, SOLVER_NAME)
        # Relations are relaxed, so with them the worst case may not be optimal.
        state.record_lower_bound(row_indices, 0.0 if options.space.relations else np.inf, SOLVER_NAME)
        return

    model = options.model
    tolerance = model.compute_tolerance(options.X)
    target_bounds = np.zeros((len(success_mask), len(row_indices)))
    for target, class_weights in pairs:
        required_gain = (
            -model.compute_terms(options.X, class_weights).sum(axis=1) - model.bias @ class_weights
        )
        if options.space.norm.is_additive:
            X_adv, lower_bound = minimise_additive_cost(options, class_weights, required_gain, tolerance)
        else:
            bisection_count = RADIUS_BISECTION_COUNT if state.goal == "cheapest" else 0
            X_adv, lower_bound = _minimise_radius(
                options, class_weights, required_gain, tolerance, bisection_count
            )
        valid_bound = np.minimum(lower_bound, options.compute_open_end_cost(class_weights))
        target_bounds[target] = np.maximum(target_bounds[target], valid_bound)
        is_affordable = lower_bound <= state.space.cost_limit
        state.submit_candidates(row_indices[is_affordable], X_adv[is_affordable], SOLVER_NAME)
    state.record_lower_bound(row_indices, target_bounds[success_mask].min(axis=0), SOLVER_NAME)


def _minimise_radius(
    options: ColumnOptions,
    class_weights: FloatArray,
    required_gain: FloatArray,
    tolerance: FloatArray,
    bisection_count: int,
) -> tuple[FloatArray, FloatArray]:
    """Return the cheapest evasions under the L-infinity norm, and lower bounds on their cost.

    Parameters
    ----------
    options : ColumnOptions
    class_weights : ndarray of shape (class_count,)
        The margin is `scores @ class_weights`.
    required_gain : ndarray of shape (row_count,)
        The gain at which the margin is 0.
    tolerance : ndarray of shape (row_count,)
        The real model's rounding error. An evasion gains this much more, and a bound allows this much less.
    bisection_count : int
        With 0, the evasions use the full budget.
    """

    def maximise_radius_gain(radius_options: ColumnOptions) -> tuple[FloatArray, FloatArray]:
        gains = radius_options.compute_gains(class_weights)
        selection = radius_options.maximise_lagrangian(gains, radius_options.max_distances, 0.0)
        total_gain = (gains.evaluate(selection.distances) * selection.is_selected).sum(axis=1)
        return radius_options.build_rows(selection), total_gain

    necessary_gain = required_gain - tolerance
    sufficient_gain = required_gain + tolerance
    X_adv, gain = maximise_radius_gain(options)
    lower_bound = np.where(gain < necessary_gain, np.inf, 0)
    row_indices = np.flatnonzero(gain > sufficient_gain)
    low = np.zeros(len(row_indices))
    high = np.full(len(row_indices), float(options.space.budget))
    for _ in range(bisection_count if len(row_indices) else 0):
        radius = (low + high) / 2
        candidates, gain = maximise_radius_gain(
            ColumnOptions(options.model, options.space, options.X[row_indices], radius)
        )
        is_sufficient = gain > sufficient_gain[row_indices]
        X_adv[row_indices[is_sufficient]] = candidates[is_sufficient]
        lower_bound[row_indices] = np.where(
            gain < necessary_gain[row_indices], radius, lower_bound[row_indices]
        )
        low = np.where(is_sufficient, low, radius)
        high = np.where(is_sufficient, radius, high)
    return X_adv, lower_bound


@np.errstate(all="ignore")
def minimise_additive_cost(
    options: ColumnOptions, class_weights: FloatArray, required_gain: FloatArray, tolerance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return evasions under an additive norm, and lower bounds on their cost. See `_minimise_radius`."""
    gains = options.compute_gains(class_weights)
    sufficient_gain = required_gain + tolerance
    max_distances = options.max_distances
    if options.model.nonlinear_feature_map is None:
        max_distances = _limit_distances(options, gains, max_gain=2 * np.abs(sufficient_gain) + 1)
    path = LagrangianPath(options, gains, max_distances, "gain", sufficient_gain)
    (is_selected, distances), is_last = path.find_crossing()

    # Shorten the last option to the distance that it needs.
    other_gain = (gains.evaluate(distances) * (is_selected & ~is_last)).sum(axis=1, keepdims=True)
    missing_gain = sufficient_gain[:, None] - other_gain - gains.constant
    shortened = np.clip(missing_gain / gains.linear, 0, distances)
    shortened = np.where(options.space.is_integer[options.column_indices], np.ceil(shortened), shortened)
    can_shorten = is_last & (options.unit_costs > 0) & (gains.linear > 0) & (gains.quadratic == 0)
    X_adv = options.build_rows(Selection(is_selected, np.where(can_shorten, shortened, distances)))
    return X_adv, options.space.norm.from_additive(path.compute_lower_bound(required_gain - tolerance))


@np.errstate(all="ignore")
def maximise_gain(options: ColumnOptions, gains: OptionGains) -> FloatArray:
    """Return the rows with the largest gain within the budget."""
    space = options.space
    if not space.norm.is_additive:
        return options.build_rows(options.maximise_lagrangian(gains, options.max_distances, 0.0))
    additive_budget = np.full(
        len(options.X), space.norm.to_additive(space.budget * (1 + WORST_CASE_BUDGET_TOLERANCE))
    )
    path = LagrangianPath(options, gains, options.max_distances, "cost", additive_budget)
    (is_selected, distances), is_last = path.find_crossing()

    # The last option exceeds the budget: shorten it, or deselect it if even its start value is too expensive.
    other_cost = (options.compute_additive_costs(distances) * (is_selected & ~is_last)).sum(
        axis=1, keepdims=True
    )
    remaining_budget = space.norm.from_additive(np.maximum(additive_budget[:, None] - other_cost, 0))
    affordable = (remaining_budget - options.start_costs) / options.unit_costs
    affordable = np.where(space.is_integer[options.column_indices], np.floor(affordable), affordable)
    is_selected = is_selected & (~is_last | (affordable >= 0))
    distances = np.where(is_last, np.fmin(distances, affordable), distances)
    return options.build_rows(Selection(is_selected, distances))


def _limit_distances(options: ColumnOptions, gains: OptionGains, max_gain: FloatArray) -> FloatArray:
    """Return distances at which no option gains much more than `max_gain`, so unbounded columns stay moderate."""
    missing_gain = max_gain[:, None] + np.abs(gains.constant)
    slope = np.abs(gains.linear)
    convex_distances = (slope + np.sqrt(slope**2 + 4 * gains.quadratic * missing_gain)) / (
        2 * gains.quadratic
    )
    other_distances = np.where(gains.quadratic == 0, missing_gain / slope, np.inf)
    sufficient_distances = np.where(gains.quadratic > 0, convex_distances, other_distances)
    return np.minimum(options.max_distances, np.ceil(sufficient_distances))
