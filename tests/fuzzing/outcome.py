"""Comparison of one attack's result with the enumerated evasions."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

COST_TOLERANCE = 1e-6  # relative
MAX_ERROR_LENGTH = 300


@dataclass
class Outcome:
    """The findings on one problem: a model, a threat and some rows."""

    description: str
    counts: Counter = field(default_factory=Counter)  # of statuses, and of faults
    faults: list[str] = field(default_factory=list)

    def record_fault(self, fault_type, detail):
        self.counts[fault_type] += 1
        self.faults.append(f"{fault_type}: {detail}")

    def record_error(self, error):
        self.record_fault("error", repr(error)[:MAX_ERROR_LENGTH])

    def check_representation(self, result):
        """Record a fault if the attack found that its exact representation disagrees with the model."""
        # The fuzzer also runs against version 0.3.0, whose results have no proof_obstacle.
        if "representation" in (getattr(result, "proof_obstacle", None) or ""):
            self.record_fault("disagreement", result.proof_obstacle)

    def check_row(self, result, row_index, min_cost, actual_cost, is_evasion, budget):
        """Count one row's status, and record any fault.

        Parameters
        ----------
        result : AttackResult
            The result under test.
        row_index : int
            Index of the row in `result`.
        min_cost : float
            Cost of the cheapest enumerated evasion, or inf.
        actual_cost : float
            The fuzzer's own cost of the row in `result.X`; inf if the threat forbids it.
        is_evasion : bool
            Whether the model's `predict` misclassifies the row in `result.X`.
        budget : float
            The threat's budget.
        """
        status = str(result.status[row_index])
        lower_bound = result.lower_bound[row_index]
        self.counts[status] += 1
        detail = (
            f"row {row_index}, {status} by {result.method[row_index]!r}, "
            f"enumerated cost {min_cost:g}, actual cost {actual_cost:g}"
        )
        is_affordable = actual_cost <= budget * (1 + COST_TOLERANCE)
        has_correct_cost = np.isclose(actual_cost, result.cost[row_index], rtol=1e-5)
        if status == "safe" and min_cost < np.inf:
            self.record_fault("false_proof", detail)
        elif lower_bound > min_cost * (1 + COST_TOLERANCE):
            self.record_fault("false_lower_bound", f"{detail}, lower bound {lower_bound:g}")
        if status == "evaded" and not (is_evasion and is_affordable and has_correct_cost):
            self.record_fault("infeasible_evasion", detail)
        if status != "evaded" and (actual_cost > 0 or is_evasion != (status == "already_wrong")):
            self.record_fault("wrong_status", detail)
        if status == "not_found" and min_cost < np.inf:
            self.counts["missed_evasion"] += 1


def format_estimator(estimator):
    """Return the repr of `estimator` on one line."""
    return " ".join(repr(estimator).split())
