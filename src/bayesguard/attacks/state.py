"""The results of an attack on one batch of rows, which solvers can change only through verifying methods."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from bayesguard.attacks.criterion import wrap_prediction_errors
from bayesguard.attacks.problem import Problem
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.extraction import extract_network
from bayesguard.models.representations.agreement import DisagreementError
from bayesguard.threat.base import EncodedRows
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import BoolArray, FloatArray, IndexArray, Rows

if TYPE_CHECKING:
    from bayesguard.models.neural.network import Network

OPTIMALITY_TOLERANCE = 1e-4  # a cost within this fraction of its lower bound counts as the cheapest
QUANTUM_TOLERANCE = 1e-7  # in cost quanta; absorbs rounding before a cost is rounded to a multiple
RESERVED_QUERIES = 2  # per row, for the engine: the first prediction and the final verification

RepresentationT = TypeVar("RepresentationT")
ScalarT = TypeVar("ScalarT", bound=np.generic)


class ProofObstacle(NamedTuple):
    """Why rows cannot be proved safe."""

    message: str
    rejection_reason: str | None = None  # the step and column on which the model is undefined, if any


class AttackState:
    """The best evasion and the best lower bound so far, for each row of a batch.

    The result arrays are read-only views. A solver proposes rows with `submit_candidates`, which verifies
    them, and reports proofs with `record_lower_bound`. Every `row_indices` parameter indexes into `X`.

    Parameters
    ----------
    problem : Problem
    X : ndarray
        The unmodified rows, as encoded by `problem.space`.
    class_indices : ndarray of shape (row_count,)
        Each row's index into `problem.success_matrix`.

    Attributes
    ----------
    success_mask : ndarray of shape (row_count, class_count)
        The predicted classes that count as an evasion of each row.
    X_adv : ndarray
        The best candidate for each row; the row itself if there is none.
    cost : ndarray of shape (row_count,)
        The cost of the best evasion; inf if none is known, and always for the goal `"worst"`.
    lower_bound : ndarray of shape (row_count,)
        No evasion costs less; inf if the row is proved safe.
    solver_names : ndarray of shape (row_count,)
        The source of the best candidate or of the proof.
    hidden_gradient_mask : ndarray of shape (row_count,)
        Where a gradient-free search outperformed the gradient attack.
    remaining_queries : ndarray of shape (row_count,)
        Model evaluations that are left for each row; inf without `max_queries`.
    obstacle : ProofObstacle or None
    refutation : str or None
        Why the proofs from the model's representation were withdrawn.
    is_finished : bool
        Whether the remaining solvers are skipped.
    """

    def __init__(self, problem: Problem, X: EncodedRows, class_indices: IndexArray) -> None:
        self.problem = problem
        self.space = problem.space
        self.goal = problem.goal
        self.X = X
        self.class_indices = class_indices
        self.success_mask = problem.success_matrix[class_indices]
        self.obstacle: ProofObstacle | None = None
        self.refutation = problem.refutation
        self.is_finished = False
        self._representations: dict[object, object] = {}

        row_count = len(X)
        query_limit = np.inf if problem.max_queries is None else problem.max_queries - RESERVED_QUERIES
        self._X_adv = X.copy()
        self._cost = np.full(row_count, np.inf)
        self._lower_bound = np.zeros(row_count)
        self._best_margins = np.full(row_count, -np.inf)  # used for the goal "worst" only
        self._solver_names = np.full(row_count, "", dtype=object)
        self._hidden_gradient_mask = np.zeros(row_count, bool)
        self._remaining_queries = np.full(row_count, query_limit, dtype=float)

        self.X_adv = _create_read_only_view(self._X_adv)
        self.cost = _create_read_only_view(self._cost)
        self.lower_bound = _create_read_only_view(self._lower_bound)
        self.solver_names = _create_read_only_view(self._solver_names)
        self.hidden_gradient_mask = _create_read_only_view(self._hidden_gradient_mask)
        self.remaining_queries = _create_read_only_view(self._remaining_queries)

    @cached_property
    def network(self) -> Network | None:
        """The model's core as a differentiable network, or None. Converting a Gaussian process is slow."""
        return extract_network(self.problem.target_model.core)

    def get_representation(self, extract: Callable[[AttackState], RepresentationT]) -> RepresentationT | None:
        """Return `extract(self)`, which is computed once and shared by the solvers that pass the same function.

        If `extract` raises `UnsupportedModelError`, record it as the obstacle and return None.
        """
        if extract not in self._representations:
            try:
                self._representations[extract] = extract(self)
            except UnsupportedModelError as error:
                self._representations[extract] = None
                self.record_obstacle(str(error), error.rejection_reason)
                if isinstance(error, DisagreementError):
                    self.record_refutation(str(error))
        return cast("RepresentationT | None", self._representations[extract])

    def get_unresolved_indices(self) -> IndexArray:
        """Return the rows that have neither an evasion nor a proof."""
        return np.flatnonzero(np.isinf(self._cost) & np.isfinite(self._lower_bound))

    def get_improvable_indices(self) -> IndexArray:
        """Return the unresolved rows and, for the goal `"cheapest"`, those that may have a cheaper evasion."""
        if self.goal != "cheapest":
            return self.get_unresolved_indices()
        return np.flatnonzero(self._cost > self._lower_bound * (1 + OPTIMALITY_TOLERANCE))

    def query_success(self, row_indices: IndexArray, X_adv: EncodedRows) -> BoolArray:
        """Return whether each candidate meets the criterion, at the price of one query each.

        Parameters
        ----------
        row_indices : ndarray of shape (candidate_count,)
            May contain repeats.
        X_adv : ndarray
            Encoded candidates. Their feasibility is not checked.
        """
        self._consume_queries(row_indices)
        return self._compute_success_mask(row_indices, self.space.decode_rows(X_adv))

    def query_margins(self, row_indices: IndexArray, X_adv: EncodedRows) -> FloatArray:
        """Return each candidate's margin under the real model. The parameters are those of `query_success`."""
        self._consume_queries(row_indices)
        problem = self.problem
        decoded_rows = self.space.decode_rows(X_adv)
        margins = self._compute_margins(self.class_indices[row_indices], decoded_rows)
        if not problem.target_model.may_override_scores or self.goal == "worst" or not problem.is_white_box:
            return margins
        # The sign comes from `predict`; the scores still order the candidates of each sign.
        signs = np.where(self._compute_success_mask(row_indices, decoded_rows), 1, -1)
        return signs * (np.logaddexp(0, signs * margins) + MIN_POSITIVE_VALUE)

    def compute_margins(self, class_indices: IndexArray, X: EncodedRows) -> FloatArray:
        """Return the margins of encoded rows that belong to no row of the batch, such as reference rows.

        No row is charged for the queries, so the problem must be a white box. `class_indices` holds each row's
        index into `problem.success_matrix`.
        """
        return self._compute_margins(class_indices, self.space.decode_rows(X))

    def submit_candidates(self, row_indices: IndexArray, X_adv: EncodedRows, solver_name: str) -> None:
        """Keep each candidate that is feasible, evades the real model, and is cheaper than the best so far.

        For the goal `"worst"`, keep each feasible candidate that raises the margin.

        Parameters
        ----------
        row_indices : ndarray of shape (candidate_count,)
            Without repeats.
        X_adv : ndarray
            Encoded candidates. Verifying one takes one query.
        solver_name : str
            Reported in `AttackResult.method`.
        """
        cost = self.space.compute_feasible_cost(self.X[row_indices], X_adv)
        is_eligible = (cost < self._cost[row_indices]) & (self._remaining_queries[row_indices] >= 1)
        row_indices = row_indices[is_eligible]
        X_adv = X_adv[is_eligible]
        cost = cost[is_eligible]
        if not len(row_indices):
            return
        if self.goal == "worst":
            margins = self.query_margins(row_indices, X_adv)
            is_better = margins > self._best_margins[row_indices]
            self._best_margins[row_indices[is_better]] = margins[is_better]
        else:
            is_better = self.query_success(row_indices, X_adv)
            self._cost[row_indices[is_better]] = cost[is_better]
        self._X_adv[row_indices[is_better]] = X_adv[is_better]
        self._solver_names[row_indices[is_better]] = solver_name

    def record_lower_bound(
        self, row_indices: IndexArray, lower_bound: FloatArray | float, solver_name: str
    ) -> None:
        """Record that no evasion of these rows costs less than `lower_bound`. A weaker bound is ignored.

        Parameters
        ----------
        row_indices : ndarray
        lower_bound : float or ndarray
            Rounded up to a cost that can occur. Above the budget, it proves the row safe.
            For the goal `"worst"`, inf marks the row's candidate as optimal.
        solver_name : str
            Reported in `AttackResult.method` for the rows that are proved safe.
        """
        if quantum := self.space.cost_quantum:
            quantum_count = np.ceil(np.divide(lower_bound, quantum) - QUANTUM_TOLERANCE)
            lower_bound = np.maximum(quantum_count, 1) * quantum
        lower_bound = np.where(lower_bound > self.space.cost_limit, np.inf, lower_bound)
        self._lower_bound[row_indices] = np.maximum(self._lower_bound[row_indices], lower_bound)
        is_safe = np.isinf(lower_bound) & np.isinf(self._cost[row_indices])
        self._solver_names[row_indices[is_safe]] = solver_name

    def withdraw_lower_bound(self, row_indices: IndexArray, fallback: FloatArray | float = 0.0) -> None:
        """Reset the lower bound of these rows to `fallback`, because their proofs are invalid."""
        self._lower_bound[row_indices] = fallback

    def record_hidden_gradients(self, row_indices: IndexArray) -> None:
        """Record that a gradient-free search outperformed the gradient attack on these rows."""
        self._hidden_gradient_mask[row_indices] = True

    def record_obstacle(self, message: str, rejection_reason: str | None = None) -> None:
        """Record the sentence that explains unresolved rows to the user, replacing any earlier one."""
        self.obstacle = ProofObstacle(message, rejection_reason)

    def record_refutation(self, message: str) -> None:
        """Record that the real model contradicts its representation, which invalidates proofs in every batch."""
        self.refutation = message

    def copy_diagnostics(self, other: AttackState) -> None:
        """Replace the obstacle and the refutation with those of `other`."""
        self.obstacle = other.obstacle
        self.refutation = other.refutation

    def mark_finished(self) -> None:
        """Skip the solvers that follow in the registry."""
        self.is_finished = True

    def _consume_queries(self, row_indices: IndexArray) -> None:
        self._remaining_queries -= np.bincount(row_indices, minlength=len(self.X))

    def _compute_margins(self, class_indices: IndexArray, decoded_rows: Rows) -> FloatArray:
        with wrap_prediction_errors(self.obstacle.rejection_reason if self.obstacle else None):
            scores = self.problem.target_model.compute_scores(decoded_rows)
            return self.problem.criterion.compute_margins(scores, class_indices)

    def _compute_success_mask(self, row_indices: IndexArray, decoded_rows: Rows) -> BoolArray:
        return self.problem.criterion.compute_success_mask(
            self.problem.target_model,
            lambda: self.space.decode_rows(self.X[row_indices]),
            decoded_rows,
            self.class_indices[row_indices],
        )


def _create_read_only_view(array: NDArray[ScalarT]) -> NDArray[ScalarT]:
    view = array.view()
    view.flags.writeable = False
    return view
