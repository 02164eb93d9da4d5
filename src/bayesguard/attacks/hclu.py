"""`hclu`: evasions with high confidence and low uncertainty (Grosse, Pfaff, Smith and Backes)."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np
from sklearn.pipeline import Pipeline

from bayesguard.attacks.criterion import ConfidenceCriterion
from bayesguard.attacks.engine import solve_problem
from bayesguard.attacks.gate import ConfidenceGate, UncertaintyFunction, get_uncertainty_function
from bayesguard.attacks.problem import Problem, build_problem
from bayesguard.attacks.result import AttackResult
from bayesguard.data.dataset import Dataset
from bayesguard.data.rows import count_rows, is_text, take_rows
from bayesguard.models.extraction import extract_network
from bayesguard.models.neural.gp import GPClassifier
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Threat
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.settings import check_number
from bayesguard.utils.typing import InputRows, Label, Labels, RandomStateLike, Rows

UNLIMITED_BUDGET = 1e15
MAX_SURROGATE_ROWS = 750  # as in the paper


def hclu(
    model: object,
    X: InputRows,
    y: Labels | None = None,
    *,
    confidence: float = 0.95,
    max_uncertainty: float | Literal["original"] | None = "original",
    bounds: tuple[float | None, float | None] | None = None,
    threat: Threat | None = None,
    reference: InputRows | None = None,
    target: Label | Labels | None = None,
    uncertainty: UncertaintyFunction | None = None,
    n_jobs: int | None = None,
    random_state: RandomStateLike = 0,
) -> AttackResult:
    """Find the smallest changes that cause a misclassification with high confidence and low uncertainty.

    A row has the status `"evaded"` only if `model` itself satisfies both conditions on it.

    Parameters
    ----------
    model : classifier
        Any model that `attack` accepts. Networks and Gaussian processes, also at the end of a pipeline, are
        differentiated directly. Other models are attacked through a surrogate GP.
    X : array-like, tensor, data frame or DataLoader of shape (row_count, ...)
        The rows to attack. Texts are not supported.
    y : array-like of shape (row_count,), default=None
        The true labels. If None, the model's own predictions are used.
    confidence : float, default=0.95
        The probability that a wrong class must exceed. At least 0.5 and below 1.
    max_uncertainty : float, "original" or None, default="original"
        The highest accepted uncertainty. `"original"` stands for that of each unmodified row, and None
        requires only `confidence`.
    bounds : tuple of (float or None, float or None), default=None
        The lower and upper limit of every column, if `threat` is None.
    threat : Threat, default=None
        The allowed changes and their norm. If None, every column may change, and the L2 norm is minimised
        without a budget.
    reference : array-like, tensor or data frame, default=None
        Clean rows. They determine each column's kind and range, and are required to fit a surrogate GP.
    target : label or array-like of shape (row_count,), default=None
        The class that the model must predict, for all rows or for each. If None, any wrong class counts.
    uncertainty : callable, default=None
        Maps rows to one uncertainty each, instead of the model's own measure. It has no gradient, so it is
        attacked through a surrogate GP.
    n_jobs : int, default=None
        The number of parallel jobs, as in joblib. It does not affect the result.
    random_state : int, RandomState or None, default=0
        Seeds the random restarts and the surrogate GP.

    Returns
    -------
    AttackResult
        The attacked rows, with the status and the cost of each. No row is `"safe"`: the search proves nothing.

    Raises
    ------
    ValueError
        If both `threat` and `bounds` are set; if `max_uncertainty` is set and there is no uncertainty measure;
        if a surrogate GP is needed and `reference` is None; or if the model takes integer inputs or has
        preprocessing that is not affine in the mutable columns.
    """
    check_number("confidence", confidence, maximum=1 - 1e-9)
    if confidence < 0.5:
        raise ValueError(f"confidence must be at least 0.5, not {confidence!r}.")
    if max_uncertainty is not None and str(max_uncertainty) != "original":
        check_number("max_uncertainty", max_uncertainty)
    if threat is not None and bounds is not None:
        raise ValueError(f"bounds={bounds!r} cannot be combined with threat. Set the bounds in the threat.")
    dataset = Dataset.from_input(X, y, reference)
    if is_text(dataset.X):
        raise ValueError("X contains texts, but hclu perturbs only numeric columns.")
    target_model = TargetModel(model, dataset.X)
    gate = ConfidenceGate(confidence, max_uncertainty, uncertainty or get_uncertainty_function(target_model))
    if max_uncertainty is not None and gate.uncertainty is None:
        raise ValueError(
            f"A {type(model).__name__} has no uncertainty: use a GPClassifier or a BayesianNetwork, "
            "pass uncertainty=function, or require only confidence with max_uncertainty=None."
        )

    threat = threat or Threat(budget=UNLIMITED_BUDGET, norm="l2", bounds=bounds)
    space = resolve_threat(threat, dataset.X, dataset.reference)
    problem = build_problem(target_model, space, dataset.reference, "cheapest", random_state)
    has_custom_uncertainty = uncertainty is not None and max_uncertainty is not None
    needs_surrogate = extract_network(target_model.core) is None or has_custom_uncertainty
    problem = replace(
        problem,
        criterion=ConfidenceCriterion(problem.success_matrix, gate),
        method="hclu",
        surrogate=_fit_surrogate(problem, dataset.reference) if needs_surrogate else None,
    )
    if dataset.y is None:
        dataset = replace(dataset, y=target_model.classes[target_model.predict_class_indices(dataset.X)])
    result = solve_problem(problem, dataset, target, n_jobs)
    return replace(result, X=dataset.restore_container(result.X))


def _fit_surrogate(problem: Problem, reference: Rows | None) -> TargetModel:
    """Fit a GP to the target model's predictions on `reference`, behind the target model's own preprocessing."""
    target_model = problem.target_model
    if reference is None:
        model_type = type(target_model.model).__name__
        raise ValueError(f"reference is None, but hclu requires it to fit a surrogate GP for {model_type}.")
    row_indices = select_spaced_indices(count_rows(reference), MAX_SURROGATE_ROWS)
    X = take_rows(problem.space.align_rows(reference), row_indices)
    class_indices = target_model.predict_class_indices(X)
    missing_indices = np.setdiff1d(np.arange(len(target_model.classes)), class_indices)
    if len(missing_indices):
        missing_label = target_model.classes.tolist()[missing_indices[0]]
        raise ValueError(
            f"The model predicts {missing_label!r} for no row of reference, but a surrogate GP needs every class."
        )
    gp = GPClassifier(random_state=problem.seed)
    gp.fit(target_model.transform(X), target_model.classes[class_indices])
    steps = [(f"step{i}", step) for i, step in enumerate(target_model.steps)]
    return TargetModel(Pipeline([*steps, ("gp", gp)]))
