"""Search for the largest budget at which `protect` can train a robust model."""

from __future__ import annotations

from collections.abc import Callable

MAX_HALVING_COUNT = 7
REFINEMENT_STEP_COUNT = 2
ROUNDING_DIGITS = 9  # removes the floating-point error of a multiple of the cost quantum


def find_largest_budget(is_robust_at: Callable[[float], bool], budget: float, cost_quantum: float) -> float:
    """Return the largest tested budget below `budget` that satisfies `is_robust_at`, or 0 if none does.

    Parameters
    ----------
    is_robust_at : callable
        Trains and attacks a model at the given budget. It is expensive, and assumed to be monotone.
    budget : float
        A budget at which the model is not robust.
    cost_quantum : float
        The step between possible costs, or 0 if costs are continuous.
    """
    if cost_quantum:
        return _search_discrete_budgets(is_robust_at, budget, cost_quantum)
    return _search_continuous_budgets(is_robust_at, budget)


def _search_discrete_budgets(
    is_robust_at: Callable[[float], bool], budget: float, cost_quantum: float
) -> float:
    """Bisect the multiples of `cost_quantum`."""
    low = 0
    high = int(budget / cost_quantum + 1e-9)
    while high - low > 1:
        middle = (low + high) // 2
        if is_robust_at(round(middle * cost_quantum, ROUNDING_DIGITS)):
            low = middle
        else:
            high = middle
    return round(low * cost_quantum, ROUNDING_DIGITS)


def _search_continuous_budgets(is_robust_at: Callable[[float], bool], budget: float) -> float:
    """Halve `budget` until the model is robust, and then bisect the interval above that value."""
    halved_budgets = (_round_budget(budget / 2**exponent) for exponent in range(1, MAX_HALVING_COUNT + 1))
    largest_budget = next(filter(is_robust_at, halved_budgets), 0.0)
    if not largest_budget:
        return largest_budget
    step_size = largest_budget
    for _ in range(REFINEMENT_STEP_COUNT):
        step_size /= 2
        candidate = _round_budget(largest_budget + step_size)
        if is_robust_at(candidate):
            largest_budget = candidate
    return largest_budget


def _round_budget(budget: float) -> float:
    """Round to three significant digits, so that the printed budget equals the tested one."""
    return float(f"{budget:.3g}")
