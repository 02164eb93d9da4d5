"""The cheapest evasion of a linear model as a mixed-integer programme, for rows that no closed form decides.

HiGHS uses absolute tolerances, drops small coefficients, and has reported feasible problems as infeasible. So each
constraint is scaled to unit size, every approximation is a relaxation, and the programme is always feasible: a
proof comes only from the dual bound of a run that ended normally. Runs with and without presolve have each
returned a bound that was too high, so the lower of the two is used.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from bayesguard.attacks.solvers.options import ColumnOptions, Selection
from bayesguard.attacks.state import AttackState
from bayesguard.models.representations.smooth import SmoothModel
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.typing import BoolArray, FloatArray

SOLVER_NAME = "integer programme"
MAX_OPTIONS = 5_000
NODES_PER_SECOND = 2_000
MIN_COEFFICIENT = 1e-7  # in a scaled constraint; HiGHS drops coefficients up to 1e-9
SOLVER_TOLERANCE = 2e-6  # above the feasibility tolerance of HiGHS
MAX_INTEGER_DISTANCE = 1e4  # a longer integer distance is relaxed to a continuous one
MAX_GAIN_RATIO = 1e3  # of one option's gain to the required gain
FAILURE_COST = 1.01  # in budgets: the cost of the variable that satisfies every constraint
BOUNDED_STATUSES = (0, 1)  # optimal, and stopped at a limit


def solve_integer_programmes(state: AttackState, model: SmoothModel, space: TabularSpace) -> None:
    """Solve one programme for each improvable row and target class. The norm must not be L2."""
    evasions: dict[int, FloatArray] = {}
    for row_index in state.get_improvable_indices():
        options = ColumnOptions(model, space, state.X[[row_index]])
        if options.is_feasible.sum() > MAX_OPTIONS:
            continue
        success_mask = state.success_mask[row_index]
        best_cost = state.cost[row_index]
        lower_bounds = []
        for target in np.flatnonzero(success_mask).tolist():
            X_adv, lower_bound = _solve_target(options, target, success_mask, state.problem.time_limit)
            lower_bounds.append(lower_bound)
            if X_adv is not None and (cost := space.compute_cost(options.X, X_adv)[0]) < best_cost:
                evasions[row_index] = X_adv[0]
                best_cost = cost
        state.record_lower_bound(np.array([row_index]), np.array([min(lower_bounds)]), SOLVER_NAME)
    if evasions:
        state.submit_candidates(np.array(list(evasions)), np.array(list(evasions.values())), SOLVER_NAME)


def _solve_target(
    options: ColumnOptions, target: int, success_mask: BoolArray, time_limit: float
) -> tuple[FloatArray | None, float]:
    """Return an evasion of one row to class `target`, if one is found, and a lower bound on its cost."""
    if not options.is_feasible.any() or not options.space.cost_limit:
        return None, 0.0
    programme = _IntegerProgramme(options, target, success_mask, time_limit)
    solution, lower_bound = programme.minimise_cost(programme.necessary_gains)
    if not programme.is_exact:
        lower_bound = 0.0
    elif lower_bound:
        _, presolved_bound = programme.minimise_cost(programme.necessary_gains, presolve=True)
        lower_bound = min(lower_bound, presolved_bound)
    if solution is not None and (programme.gain_matrix @ solution < programme.sufficient_gains).any():
        solution, _ = programme.minimise_cost(programme.sufficient_gains)
    return None if solution is None else programme.build_row(solution), lower_bound


class _IntegerProgramme:
    """The programme for one row and one target class.

    Its variables are, in order: whether each feasible option is selected, the distance of each, whether the
    attack fails, and the cost in budgets. A solution holds the first two groups.

    Attributes
    ----------
    gain_matrix : ndarray of shape (rival_count, 2 * option_count)
        Maps a solution to its scaled gain against each rival class.
    necessary_gains, sufficient_gains : ndarray of shape (rival_count,)
        The scaled gains below which no solution evades, and above which every solution does.
    is_exact : bool
        Whether the programme contains a cheapest evasion, so that its bound is a proof.
    """

    def __init__(
        self, options: ColumnOptions, target: int, success_mask: BoolArray, time_limit: float
    ) -> None:
        self.options = options
        self.time_limit = time_limit
        self.option_indices = np.flatnonzero(options.is_feasible[0])

        one_hot = np.eye(len(success_mask))
        rival_weights = one_hot[target] - one_hot[~success_mask]
        rival_gains = [options.compute_gains(class_weights) for class_weights in rival_weights]
        constants = np.array([gains.constant[0, self.option_indices] for gains in rival_gains])
        slopes = np.array([gains.linear[0, self.option_indices] for gains in rival_gains])
        scores = options.model.compute_scores(options.X)[0]
        required_gains = scores[~success_mask] - scores[target]
        tolerance = options.model.compute_tolerance(options.X)[0]
        gain_magnitudes = np.abs(required_gains) + tolerance

        max_distances, self.is_exact = _limit_distances(
            options.max_distances[0, self.option_indices], constants, slopes, gain_magnitudes
        )
        self.is_exact &= all(options.compute_open_end_cost(weights)[0] == np.inf for weights in rival_weights)
        is_integer_column = options.space.is_integer[options.column_indices[self.option_indices]]
        self.is_integer = is_integer_column & (max_distances <= MAX_INTEGER_DISTANCE)
        # A continuous distance is a fraction of its maximum.
        self.distance_units = np.where(self.is_integer | (max_distances == 0), 1, max_distances)
        distance_limits = max_distances / self.distance_units
        self.variable_limits = np.concatenate([np.ones(len(self.option_indices)), distance_limits])
        self.cost_constraint = self._build_cost_constraint(distance_limits)

        gain_matrix = np.hstack([constants, slopes * self.distance_units])
        scales = np.maximum(np.abs(gain_matrix).max(axis=1), gain_magnitudes)
        self.gain_matrix = gain_matrix / scales[:, None]
        # Coefficients that HiGHS might drop are removed, and the most that they could add is granted.
        is_negligible = np.abs(self.gain_matrix) < MIN_COEFFICIENT
        granted_gains = np.where(is_negligible, np.maximum(self.gain_matrix, 0), 0) @ self.variable_limits
        self.gain_matrix[is_negligible] = 0
        self.necessary_gains = (required_gains - tolerance) / scales - granted_gains - SOLVER_TOLERANCE
        self.sufficient_gains = (required_gains + tolerance) / scales + 2 * SOLVER_TOLERANCE

    def minimise_cost(
        self, min_gains: FloatArray, *, presolve: bool = False
    ) -> tuple[FloatArray | None, float]:
        """Return the cheapest solution found that reaches `min_gains`, or None, and a lower bound on its cost."""
        option_count = len(self.option_indices)
        failure_gains = np.maximum(min_gains, 0) + 1
        gain_constraint = LinearConstraint(
            np.column_stack([self.gain_matrix, failure_gains, 0 * failure_gains]), lb=min_gains
        )
        result = milp(
            np.append(np.zeros(2 * option_count + 1), 1),
            constraints=[self.cost_constraint, gain_constraint],
            integrality=np.concatenate([np.ones(option_count), self.is_integer, [1, 0]]),
            bounds=Bounds(0, np.append(self.variable_limits, [1, FAILURE_COST])),
            options={
                "presolve": presolve,
                "node_limit": int(NODES_PER_SECOND * self.time_limit) + 1,
                "time_limit": 5 * self.time_limit,
                "mip_rel_gap": SOLVER_TOLERANCE,
            },
        )
        dual_bound = (result.get("mip_dual_bound") or 0.0) if result.status in BOUNDED_STATUSES else 0.0
        has_solution = result.x is not None and result.x[-2] < 0.5
        lower_bound = max(dual_bound - SOLVER_TOLERANCE, 0) * self.options.space.cost_limit
        return result.x[:-2] if has_solution else None, lower_bound

    def build_row(self, solution: FloatArray) -> FloatArray:
        """Return the edited row of `solution`, with shape (1, column_count)."""
        options = self.options
        selection_values, distance_values = np.split(solution, 2)
        is_selected = np.zeros(options.max_distances.shape, bool)
        is_selected[0, self.option_indices] = selection_values > 0.5
        distances = np.zeros(options.max_distances.shape)
        distances[0, self.option_indices] = np.where(
            self.is_integer, distance_values.round(), np.maximum(distance_values, 0) * self.distance_units
        )
        return options.space.project_rows(options.X, options.build_rows(Selection(is_selected, distances)))

    def _build_cost_constraint(self, distance_limits: FloatArray) -> LinearConstraint:
        """Return the constraints that do not depend on the gains."""
        options = self.options
        option_count = len(self.option_indices)
        group_count = len(options.group_starts)
        start_costs = options.start_costs[0, self.option_indices]
        unit_costs = options.unit_costs[0, self.option_indices] * self.distance_units
        start_cost_matrix, unit_cost_matrix = (
            sparse.diags_array(np.where(costs < MIN_COEFFICIENT, 0, costs))
            for costs in np.array([start_costs, unit_costs]) / options.space.cost_limit
        )
        coordinates = (options.group_indices[self.option_indices], np.arange(option_count))
        group_matrix = sparse.csr_array((np.ones(option_count), coordinates), (group_count, option_count))
        if options.space.norm.is_additive:
            aggregation = sparse.csr_array(np.ones((1, option_count)))
        else:
            aggregation = sparse.eye_array(option_count)
        cost_row_count = aggregation.shape[0]
        blocks = [
            # The cost covers the selected options: their sum, or each one under the L-infinity norm.
            [
                aggregation @ start_cost_matrix,
                aggregation @ unit_cost_matrix,
                None,
                -np.ones((cost_row_count, 1)),
            ],
            # Only a selected option has a distance.
            [-sparse.diags_array(distance_limits), sparse.eye_array(option_count), None, None],
            # Failure costs more than the budget.
            [None, None, np.array([[FAILURE_COST]]), -np.ones((1, 1))],
            # Each column has at most one selected option.
            [group_matrix, None, None, None],
        ]
        upper_bounds = np.concatenate([np.zeros(cost_row_count + option_count + 1), np.ones(group_count)])
        return LinearConstraint(sparse.block_array(blocks), ub=upper_bounds)


@np.errstate(all="ignore")
def _limit_distances(
    max_distances: FloatArray, constants: FloatArray, slopes: FloatArray, required_gains: FloatArray
) -> tuple[FloatArray, bool]:
    """Shorten the options whose gain would dominate the scale of a constraint.

    Parameters
    ----------
    max_distances : ndarray of shape (option_count,)
    constants, slopes : ndarray of shape (rival_count, option_count)
        The coefficients of each option's gain.
    required_gains : ndarray of shape (rival_count,)

    Returns
    -------
    max_distances : ndarray of shape (option_count,)
    is_exact : bool
        Whether a cheapest evasion is still within them.
    """
    max_distances = np.where((slopes > 0).any(axis=0), max_distances, 0)
    sufficient_gains = required_gains[:, None] + np.abs(constants)
    if len(required_gains) == 1:  # against one rival, a cheapest evasion uses no option with a negative gain
        return np.fmin(max_distances, np.ceil(sufficient_gains[0] / np.abs(slopes[0]))), True
    limits = np.ceil(MAX_GAIN_RATIO * (sufficient_gains.max(axis=0) + 1) / np.abs(slopes).max(axis=0))
    return np.minimum(max_distances, limits), bool((max_distances <= limits).all())
