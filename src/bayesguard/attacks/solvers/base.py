"""The interface of a solver."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol, runtime_checkable

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.state import AttackState
from bayesguard.threat.base import EncodedRows
from bayesguard.utils.typing import IndexArray

# The type of `registry.run_solvers`, which is passed to the solvers that attack a second model.
SolverRunner = Callable[[Problem, EncodedRows, IndexArray], AttackState]


class Solver(Protocol):
    """One algorithm that finds evasions, proves lower bounds on their cost, or both.

    One instance serves all attacks and threads, so it must keep no state between calls.

    Attributes
    ----------
    name : str
        Identifies the solver. Most solvers also report it in `AttackResult.method`.
    """

    name: str

    def supports_problem(self, problem: Problem) -> bool:
        """Return whether `solve_rows` should be called. This must be fast, and must not import PyTorch.

        Parameters
        ----------
        problem : Problem
        """

    def solve_rows(self, state: AttackState) -> None:
        """Submit candidates and lower bounds to `state`, or do nothing if the model has the wrong structure.

        A row's outcome must not depend on the other rows of the batch.

        Parameters
        ----------
        state : AttackState
            The batch, with the results of the solvers that come earlier in the registry.
        """


@runtime_checkable
class NamedSolver(Solver, Protocol):
    """A solver that users select with `attack(..., method=name, **settings)`."""

    def validate_settings(self, settings: Mapping[str, object]) -> None:
        """Raise `ValueError` for an unknown setting or an invalid value.

        Parameters
        ----------
        settings : mapping
            The keyword arguments that become `Problem.method_settings`.
        """
