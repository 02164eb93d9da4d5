"""The ordered list of solvers, and the loop that runs them on a batch."""

from __future__ import annotations

from bayesguard.attacks.problem import DEFAULT_METHOD, Problem
from bayesguard.attacks.solvers.bag_of_words import BagOfWordsSolver, ZeroBudgetTextSolver
from bayesguard.attacks.solvers.base import NamedSolver, Solver
from bayesguard.attacks.solvers.enumeration import EnumerationSolver, TimeLimitedEnumerationSolver
from bayesguard.attacks.solvers.gradient import GradientCascadeSolver, HCLUSolver, NamedGradientSolver
from bayesguard.attacks.solvers.mixed_linear import MixedLinearSolver
from bayesguard.attacks.solvers.mixed_search import MixedSearchSolver
from bayesguard.attacks.solvers.mixed_table import ConstantTextSolver
from bayesguard.attacks.solvers.monotone_text import MonotoneTextSolver
from bayesguard.attacks.solvers.piecewise import BranchAndBoundSolver
from bayesguard.attacks.solvers.relaxation import RelaxationSolver
from bayesguard.attacks.solvers.smooth import ClosedFormSolver
from bayesguard.attacks.solvers.tabular_search import TabularSearchSolver
from bayesguard.attacks.solvers.text_search import TextSearchSolver
from bayesguard.attacks.solvers.transfer import TransferSolver
from bayesguard.attacks.state import AttackState
from bayesguard.threat.base import EncodedRows
from bayesguard.utils.settings import check_choice
from bayesguard.utils.typing import IndexArray


def run_solvers(problem: Problem, X: EncodedRows, class_indices: IndexArray) -> AttackState:
    """Run each solver that supports `problem`, in order, until one marks the state as finished.

    Parameters
    ----------
    problem : Problem
    X : ndarray
        One batch of rows, as encoded by `problem.space`.
    class_indices : ndarray of shape (row_count,)
        Each row's index into `problem.success_matrix`.
    """
    state = AttackState(problem, X, class_indices)
    for solver in SOLVERS:
        if solver.supports_problem(problem):
            solver.solve_rows(state)
            if state.is_finished:
                break
    return state


def get_named_solver(method: str) -> NamedSolver:
    """Return the solver that `attack(..., method=method)` selects; raise `ValueError` if there is none."""
    named_solvers = {solver.name: solver for solver in SOLVERS if isinstance(solver, NamedSolver)}
    check_choice("method", method, [DEFAULT_METHOD, *named_solvers])
    return named_solvers[method]


SOLVERS: tuple[Solver, ...] = (
    # Selected by `Problem.method`. Each finishes the state, so they must come first.
    NamedGradientSolver("fgsm", "run_fgsm"),
    NamedGradientSolver("pgd", "run_pgd"),
    NamedGradientSolver("carlini_wagner", "run_carlini_wagner"),
    NamedGradientSolver("minimum_norm", "run_minimum_norm"),
    NamedGradientSolver("one_pixel", "run_one_pixel"),
    NamedGradientSolver("square", "run_square"),
    HCLUSolver(),
    # Tables and images: first the solvers that read the model's parameters, then those that only query it.
    GradientCascadeSolver(),
    BranchAndBoundSolver(),
    ClosedFormSolver(),
    EnumerationSolver(),
    RelaxationSolver(run_solvers),
    TransferSolver(run_solvers),
    TabularSearchSolver(),
    TimeLimitedEnumerationSolver(),
    # Texts.
    ZeroBudgetTextSolver(),
    BagOfWordsSolver(),
    MonotoneTextSolver(),
    TextSearchSolver(),
    # Frames with text columns.
    ConstantTextSolver(run_solvers),
    MixedLinearSolver(),
    MixedSearchSolver(),
)
