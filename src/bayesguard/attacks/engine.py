"""Solves a `Problem` on the user's rows: selects them, attacks them in batches, and verifies the result."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesguard.attacks.problem import DEFAULT_METHOD, Problem
from bayesguard.attacks.result import AttackResult
from bayesguard.attacks.solvers.registry import run_solvers
from bayesguard.attacks.state import AttackState
from bayesguard.data.containers.base import EditArray
from bayesguard.data.dataset import Dataset
from bayesguard.data.labels import encode_labels, get_malicious_mask, validate_labels
from bayesguard.data.rows import convert_to_array, take_rows
from bayesguard.models.extraction import has_representation
from bayesguard.threat.mixed.space import MixedSpace
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.progress import run_jobs
from bayesguard.utils.typing import FloatArray, IndexArray, Rows

# The fraction of rows on which a gradient-free search may outperform the gradient attack by chance.
MAX_HIDDEN_GRADIENT_FRACTION = 0.02

# For the batch size, a row counts as at least this many cells.
MIN_ROW_CELLS = 1_000
MIN_SEARCHED_ROW_CELLS = 15_000


class _BatchResult(NamedTuple):
    """The part of an `AttackState` that a worker sends back. `edits` are the changed cells of the evasions."""

    cost: FloatArray
    lower_bound: FloatArray
    solver_names: NDArray[np.object_]
    edits: EditArray
    hidden_gradient_count: int
    obstacle: str | None
    refutation: str | None


def solve_problem(
    problem: Problem, dataset: Dataset, target: object = None, n_jobs: int | None = None
) -> AttackResult:
    """Attack the malicious rows of `dataset` that the model does not already misclassify.

    Parameters
    ----------
    problem : Problem
    dataset : Dataset
        The rows and their true labels. The result's `X` has the type of `dataset.X`.
    target : label or array-like of shape (row_count,), default=None
        The label that the model must predict for an evasion to count.
    n_jobs : int, default=None
        Number of joblib workers.
    """
    class_indices = dataset.encode_labels(problem.target_model.classes)
    if target is not None:
        target_indices = _encode_target(problem, dataset, target)
        criterion, class_indices = problem.criterion.restrict_to_targets(class_indices, target_indices)
        problem = replace(problem, criterion=criterion)
    problem.space.validate_clean_rows(dataset.X)

    result = _create_initial_result(problem, dataset.X, class_indices)
    row_indices = np.flatnonzero(result.status == "not_found")
    result, rejected_indices = _attack_rows(problem, result, class_indices, row_indices, n_jobs)
    if len(rejected_indices) and problem.goal == "cheapest" and problem.is_white_box:
        # The cheapest evasion lies on the decision boundary, where a model whose rounding depends on the batch
        # can predict either class. The retry updates the arrays of `result` in place.
        retried, _ = _attack_rows(
            replace(problem, goal="any"), result, class_indices, rejected_indices, n_jobs
        )
        result = replace(result, X=retried.X)
    if "not_found" not in result.status:
        return replace(result, proof_obstacle=None)
    return replace(result, proof_obstacle=result.proof_obstacle or _describe_solver_limit(problem))


def _encode_target(problem: Problem, dataset: Dataset, target: object) -> IndexArray:
    """Return the index of each row's target class, given one label or one label per row."""
    labels = convert_to_array(target)
    if not labels.ndim:
        labels = np.full(dataset.row_count, labels)
    return encode_labels(validate_labels(labels, dataset.X), problem.target_model.classes, "The target")


def _create_initial_result(problem: Problem, X: Rows, class_indices: IndexArray) -> AttackResult:
    """Return the result before any solver has run, in which the rows to attack are `"not_found"`."""
    row_count = len(class_indices)
    is_malicious = get_malicious_mask(problem.success_matrix)[class_indices]
    is_misclassified = np.zeros(row_count, bool)
    if len(row_indices := np.flatnonzero(is_malicious)):
        predictions = problem.target_model.predict_class_indices(take_rows(X, row_indices))
        is_misclassified[row_indices] = problem.success_matrix[class_indices[row_indices], predictions]
    return AttackResult(
        X,
        cost=np.zeros(row_count),
        status=np.where(is_misclassified, "already_wrong", np.where(is_malicious, "not_found", "untouched")),
        lower_bound=np.zeros(row_count),
        method=np.full(row_count, "", dtype=object),
    )


def _attack_rows(
    problem: Problem,
    result: AttackResult,
    class_indices: IndexArray,
    row_indices: IndexArray,
    n_jobs: int | None,
) -> tuple[AttackResult, IndexArray]:
    """Attack the rows `row_indices` of `result.X`, and write their outcomes to the arrays of `result`.

    Returns
    -------
    result : AttackResult
        Shares those arrays, and has the evasions applied to `X`.
    rejected_indices : ndarray
        The rows whose evasion failed the final verification in the user's own container.
    """
    X = result.X
    batches = [row_indices[batch] for batch in _split_rows(problem, len(row_indices))]
    jobs = [
        partial(_attack_batch, problem, take_rows(X, batch), class_indices[batch], batch) for batch in batches
    ]
    outcomes = list(run_jobs(jobs, "Attacking", n_jobs))

    refutations = [outcome.refutation for outcome in outcomes if outcome.refutation]
    if 0 < len(refutations) < len(outcomes):  # the other batches trusted the refuted representation
        refuted_problem = replace(problem, refutation=refutations[0])
        return _attack_rows(refuted_problem, result, class_indices, row_indices, n_jobs)

    for batch, outcome in zip(batches, outcomes, strict=True):
        _store_batch_result(result, batch, outcome)
    edits = [outcome.edits for outcome in outcomes]
    X_adv = problem.space.apply_edits(X, edits)

    evaded_indices = row_indices[result.status[row_indices] == "evaded"]
    rejected_indices = _find_rejected_evasions(problem, X, X_adv, class_indices, evaded_indices)
    if len(rejected_indices):
        result.status[rejected_indices] = "not_found"
        result.cost[rejected_indices] = 0
        result.method[rejected_indices] = ""
        verified_edits = [records[~np.isin(records["row"], rejected_indices)] for records in edits]
        X_adv = problem.space.apply_edits(X, verified_edits)

    obstacles = refutations or [outcome.obstacle for outcome in outcomes if outcome.obstacle]
    hidden_gradient_count = sum(outcome.hidden_gradient_count for outcome in outcomes)
    result = replace(
        result,
        X=X_adv,
        hidden_gradients=hidden_gradient_count > MAX_HIDDEN_GRADIENT_FRACTION * len(row_indices),
        proof_obstacle=obstacles[0] if obstacles else None,
    )
    return result, rejected_indices


def _split_rows(problem: Problem, row_count: int) -> list[IndexArray]:
    """Return the batches of `range(row_count)`.

    A search is slow per row, so small batches balance the workers. Other solvers extract the model's
    representation once per batch, so theirs are large.
    """
    core = problem.target_model.core
    column_count = problem.space.column_count
    if problem.is_white_box and hasattr(core, "get_network"):
        max_cells = core.get_network().max_attack_cells
        return split_into_batches(row_count, max(column_count, MIN_ROW_CELLS), max_cells)
    is_exact = has_representation(problem.target_model) and problem.is_white_box
    space = problem.space
    if is_exact and (
        isinstance(space, TabularSpace) or (isinstance(space, MixedSpace) and not space.text_spaces)
    ):
        # A vectoriser of a frozen text column expands it to dense features.
        column_count = max(column_count, getattr(core, "n_features_in_", 0))
    return split_into_batches(
        row_count, max(column_count, MIN_ROW_CELLS if is_exact else MIN_SEARCHED_ROW_CELLS)
    )


def _attack_batch(
    problem: Problem, X: Rows, class_indices: IndexArray, row_indices: IndexArray
) -> _BatchResult:
    """Run the solvers on `X`, which holds the rows `row_indices` of the user's input."""
    state = run_solvers(problem, problem.space.encode_rows(X), class_indices)
    is_evaded = np.isfinite(state.cost)
    edits = problem.space.extract_edits(row_indices[is_evaded], state.X[is_evaded], state.X_adv[is_evaded])
    if state.lower_bound.any():
        _withdraw_lossy_proofs(state, X)
    has_unresolved_rows = len(state.get_unresolved_indices()) > 0
    return _BatchResult(
        state.cost,
        state.lower_bound,
        state.solver_names,
        edits,
        hidden_gradient_count=int(state.hidden_gradient_mask.sum()),
        obstacle=state.obstacle.message if state.obstacle and has_unresolved_rows else None,
        refutation=state.refutation,
    )


def _withdraw_lossy_proofs(state: AttackState, X: Rows) -> None:
    """Withdraw the proofs of rows that the encoding does not represent exactly, since proofs use encoded rows."""
    keeps_stored_zeros = not state.problem.target_model.ignores_stored_zeros
    lossy_rows = state.space.find_lossy_rows(X, state.X, keeps_stored_zeros=keeps_stored_zeros)
    for cause, row_indices in lossy_rows.items():
        if state.lower_bound[row_indices].any():
            state.withdraw_lower_bound(row_indices)
            state.record_obstacle(f"{cause}, which a proof does not cover.")


def _store_batch_result(result: AttackResult, row_indices: IndexArray, outcome: _BatchResult) -> None:
    is_evaded = np.isfinite(outcome.cost)
    is_safe = np.isinf(outcome.lower_bound)
    result.lower_bound[row_indices] = np.minimum(outcome.lower_bound, outcome.cost)
    result.cost[row_indices[is_evaded]] = outcome.cost[is_evaded]
    result.method[row_indices] = np.where(is_evaded | is_safe, outcome.solver_names, "")
    result.status[row_indices] = np.where(is_evaded, "evaded", np.where(is_safe, "safe", "not_found"))


def _find_rejected_evasions(
    problem: Problem, X: Rows, X_adv: Rows, class_indices: IndexArray, row_indices: IndexArray
) -> IndexArray:
    """Return those of `row_indices` whose row in `X_adv` does not meet the criterion."""
    if not len(row_indices):
        return row_indices
    is_success = problem.criterion.compute_success_mask(
        problem.target_model,
        lambda: take_rows(X, row_indices),
        take_rows(X_adv, row_indices),
        class_indices[row_indices],
    )
    return row_indices[~is_success]


def _describe_solver_limit(problem: Problem) -> str:
    """Return why rows are undecided, for a model without an unsupported step."""
    if not problem.is_white_box:
        return "With max_queries, the model is searched as a black box."
    if problem.method != DEFAULT_METHOD:
        return "A named method only searches."
    causes = [
        "the solver reached time_limit",
        "its bound is not tight for a row this near the decision boundary",
    ]
    if problem.space.threat.relations:
        causes.append("relations are relaxed in a proof")
    return f"The model is modelled exactly, but {', or '.join(causes)}."
