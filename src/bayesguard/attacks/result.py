"""The result of an attack."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesguard.utils.typing import FloatArray

STATUSES = ("evaded", "safe", "not_found", "already_wrong", "untouched")


@dataclass(frozen=True, repr=False, eq=False)
class AttackResult:
    """The outcome of `attack` or `hclu`, with one entry per input row. Each parameter is an attribute.

    Parameters
    ----------
    X : same type as the input rows
        The rows after the attack. Only those with the status `"evaded"` differ from the input.
    cost : ndarray of shape (row_count,)
        The cost of the change; 0 for an unchanged row.
    status : ndarray of shape (row_count,)
        `"evaded"`, `"safe"` (proved to have no evasion), `"not_found"` (undecided), `"already_wrong"`
        (misclassified without a change) or `"untouched"` (not attacked, such as a benign row).
    lower_bound : ndarray of shape (row_count,)
        A proved lower bound on the cost of any evasion. It equals `cost` if the evasion is proved to be
        the cheapest, and is inf for a `"safe"` row.
    method : ndarray of shape (row_count,)
        The name of the solver that found the evasion or the proof; `""` for other rows.
    hidden_gradients : bool, default=False
        For a network, whether a gradient-free search outperformed the gradient attack. If so, the
        robustness of the model may be overestimated.
    proof_obstacle : str or None, default=None
        If a row is `"not_found"`, a sentence that names the model step or the limit that prevented its proof.
    """

    X: Any  # the type depends on the input: a list of lists becomes an array, and a data loader a tensor
    cost: FloatArray
    status: NDArray[np.str_]
    lower_bound: FloatArray
    method: NDArray[np.object_]
    hidden_gradients: bool = False
    proof_obstacle: str | None = None

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each of the five statuses."""
        return {status: int((self.status == status).sum()) for status in STATUSES}

    def _repr_html_(self) -> str:
        rows = [
            f"<tr><th>{status}</th><td>{count}</td></tr>" for status, count in self.counts.items() if count
        ]
        return f"<table><caption>Rows by status</caption>{''.join(rows)}</table>"

    def __repr__(self) -> str:
        summary = ", ".join(f"{count} {status}" for status, count in self.counts.items() if count)
        return f"AttackResult({summary})"
