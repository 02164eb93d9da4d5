"""The `attack` function, which converts the user's input and passes it to the engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, TypedDict, Unpack

from bayesguard.attacks.engine import solve_problem
from bayesguard.attacks.problem import DEFAULT_METHOD, build_problem
from bayesguard.attacks.result import AttackResult
from bayesguard.attacks.solvers.registry import get_named_solver
from bayesguard.data.dataset import Dataset
from bayesguard.models.categories import get_known_categories, get_text_columns
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.resolve import resolve_threat
from bayesguard.threat.spec import Threat
from bayesguard.utils.settings import check_choice
from bayesguard.utils.typing import InputRows, Labels, RandomStateLike


class MethodSettings(TypedDict, total=False):
    """The keyword arguments of `attack` that configure a named method."""

    steps: int
    restarts: int
    step_size: float
    kappa: float


def attack(
    model: object,
    X: InputRows,
    y: Labels | None = None,
    *,
    threat: Threat,
    reference: InputRows | None = None,
    goal: Literal["cheapest", "any"] = "cheapest",
    target: object = None,
    method: str = "auto",
    time_limit: float = 1.0,
    max_queries: int | None = None,
    max_search_queries: int | None = None,
    n_jobs: int | None = None,
    random_state: RandomStateLike = 0,
    **settings: Unpack[MethodSettings],
) -> AttackResult:
    """Edit the malicious rows of `X`, within `threat`, so that `model` misclassifies them.

    Every evasion is verified with the model's own predictions. A row without one is reported as `"safe"`
    only if that is proved, and otherwise as `"not_found"`.

    Parameters
    ----------
    model : object
        A fitted classifier or pipeline, a LightGBM or XGBoost booster, a PyTorch module, a Hugging Face
        text-classification pipeline or model, a `Deployed` model, or a function from rows to scores.
    X : array, sparse matrix, data frame, tensor, data loader or sequence of str
        The rows to attack.
    y : array-like of shape (row_count,), default=None
        The true labels. Required unless `X` is a data loader, which supplies its own.
    threat : Threat
        The changes that the attacker can make, and the budget for them.
    reference : same types as `X`, default=None
        Clean rows, usually the training data. They determine each column's kind and range.
    goal : {"cheapest", "any"}, default="cheapest"
        Whether to minimise the cost of each evasion, or to stop at the first one, which is faster.
    target : label or array-like of shape (row_count,), default=None
        The label that the model must predict for an evasion to count, for all rows or for each row.
    method : str, default="auto"
        `"auto"` runs every solver that applies to the model. For a network or a Gaussian process, one attack
        can be named instead: `"fgsm"`, `"pgd"`, `"carlini_wagner"`, `"minimum_norm"`, `"one_pixel"` or `"square"`.
    time_limit : float, default=1.0
        Approximate seconds that the proof for one row may take. It is converted to a number of solver steps.
    max_queries : int, default=None
        If set, the model is treated as a black box and evaluated on at most this many rows per attacked row.
        At least 10. It cannot be combined with a named `method`.
    max_search_queries : int, default=None
        If set, the search over text edits evaluates at most this many whole texts per row; a gradient counts as
        two. Unlike `max_queries`, it leaves proofs and gradients enabled. Use it to limit the time on a slow model.
    n_jobs : int, default=None
        Number of joblib workers, on the active backend (processes, or a Dask cluster).
        It does not affect the result.
    random_state : int, RandomState or None, default=0
        Seeds the randomised searches.
    **settings
        Options of a named `method`, as in `method="pgd", steps=50`: `steps` (all but `"fgsm"`),
        `restarts` (`"pgd"`, `"carlini_wagner"`), `step_size` (`"pgd"`; a fraction of the budget) and
        `kappa` (`"carlini_wagner"`; the required margin).

    Returns
    -------
    AttackResult
        The edited rows in the type of `X`, and the status, cost and proved lower bound of each.

    Raises
    ------
    ValueError
        If an argument is invalid, `threat` does not fit the data, or `model` rejects a row that `threat` allows.
    sklearn.exceptions.NotFittedError
        If `model` is not fitted.

    Examples
    --------
    >>> import bayesguard as bg
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = [[0], [1], [2], [3]]
    >>> y = [0, 0, 1, 1]
    >>> model = DecisionTreeClassifier().fit(X, y)
    >>> bg.attack(model, X, y, threat=bg.Threat(malicious=[1], budget=1, norm="l1"))
    AttackResult(1 evaded, 1 safe, 2 untouched)
    """
    check_choice("goal", goal, ("cheapest", "any"))
    dataset = Dataset.from_input(X, y, reference)
    _validate_method(method, settings, max_queries)
    target_model = TargetModel(model, dataset.X)
    known_categories = get_known_categories(target_model)
    space = resolve_threat(
        threat,
        dataset.X,
        dataset.reference,
        known_categories=known_categories,
        text_columns=get_text_columns(target_model),
    )
    problem = build_problem(
        target_model,
        space,
        dataset.reference,
        goal,
        random_state,
        time_limit=time_limit,
        max_queries=max_queries,
        max_search_queries=max_search_queries,
        method=method,
        method_settings=settings,
    )
    result = solve_problem(problem, dataset, target, n_jobs)
    return replace(result, X=dataset.restore_container(result.X))


def _validate_method(method: str, settings: Mapping[str, object], max_queries: int | None) -> None:
    """Raise `ValueError` unless `method` exists and accepts `settings` and `max_queries`."""
    if method == DEFAULT_METHOD:
        if settings:
            name = next(iter(settings))
            raise ValueError(
                f"Unknown setting {name!r} for {method=}; such settings belong to a named method."
            )
        return
    if max_queries is not None:
        raise ValueError(f"max_queries applies to method='auto' only; limit {method=} with `steps`.")
    get_named_solver(method).validate_settings(settings)
