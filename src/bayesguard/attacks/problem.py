"""The inputs of an attack that are the same for every row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bayesguard.attacks.criterion import Criterion, MisclassificationCriterion
from bayesguard.data.labels import build_success_matrix
from bayesguard.data.rows import count_rows, take_rows
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.base import ThreatSpace
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.settings import check_number
from bayesguard.utils.typing import BoolArray, RandomStateLike, Rows

Goal = Literal["cheapest", "any", "worst"]

DEFAULT_METHOD = "auto"
MAX_REFERENCE_ROWS = 500
MIN_QUERY_LIMIT = 10


@dataclass(frozen=True)
class Problem:
    """A model, a threat, a success criterion, and the limits on the solvers.

    Attributes
    ----------
    target_model : TargetModel
    space : ThreatSpace
    criterion : Criterion
    goal : {"cheapest", "any", "worst"}
        The cheapest evasion, any evasion, or the row with the largest margin, whether it evades or not.
    reference : rows or None
        A sample of the user's clean rows.
    time_limit : float
        Approximate seconds for the proof of one row.
    max_queries : int or None
        If set, the model is a black box that may be evaluated on this many rows per attacked row.
    seed : int
    method : str
        `"auto"`, or the name of the only solver to run.
    method_settings : mapping
        Keyword arguments of that solver.
    surrogate : TargetModel or None
        A differentiable model whose gradients `hclu` follows instead of those of `target_model`.
    refutation : str or None
        Why the model's representation must not be used for proofs, if another batch has refuted it.
    max_search_queries : int or None
        If set, the text search evaluates at most this many whole texts per row. The other solvers still run.
    """

    target_model: TargetModel
    space: ThreatSpace
    criterion: Criterion
    goal: Goal = "cheapest"
    reference: Rows | None = None
    time_limit: float = 1.0
    max_queries: int | None = None
    seed: int = 0
    method: str = DEFAULT_METHOD
    method_settings: Mapping[str, object] = field(default_factory=dict)
    surrogate: TargetModel | None = None
    refutation: str | None = None
    max_search_queries: int | None = None

    def __post_init__(self) -> None:
        check_number("time_limit", self.time_limit, positive=True)
        _check_query_limit("max_queries", self.max_queries)
        _check_query_limit("max_search_queries", self.max_search_queries)

    @property
    def success_matrix(self) -> BoolArray:
        """The `success_matrix` of the criterion."""
        return self.criterion.success_matrix

    @property
    def is_white_box(self) -> bool:
        """Whether solvers may read the model's parameters and query it without limit."""
        return self.max_queries is None


def build_problem(
    target_model: TargetModel,
    space: ThreatSpace,
    reference: Rows | None,
    goal: Goal,
    random_state: RandomStateLike,
    *,
    time_limit: float = 1.0,
    max_queries: int | None = None,
    method: str = DEFAULT_METHOD,
    method_settings: Mapping[str, object] | None = None,
    max_search_queries: int | None = None,
) -> Problem:
    """Return the problem of having the threat's malicious classes misclassified.

    `reference` is subsampled, and the seed is drawn from `random_state`. See `Problem` for the other parameters.
    """
    if reference is not None:
        reference = space.align_rows(reference)
        sample_indices = select_spaced_indices(count_rows(reference), MAX_REFERENCE_ROWS, space.column_count)
        reference = take_rows(reference, sample_indices)
    success_matrix = build_success_matrix(space.threat.malicious, target_model.classes)
    return Problem(
        target_model,
        space,
        MisclassificationCriterion(success_matrix),
        goal,
        reference,
        time_limit=time_limit,
        max_queries=max_queries,
        seed=draw_seed(random_state),
        method=method,
        method_settings=method_settings or {},
        max_search_queries=max_search_queries,
    )


def _check_query_limit(name: str, limit: int | None) -> None:
    if limit is None:
        return
    check_number(name, limit)
    if limit < MIN_QUERY_LIMIT or limit % 1:
        raise ValueError(f"{name} must be a whole number of at least {MIN_QUERY_LIMIT}, not {limit!r}.")
