"""The solvers that `attacks/gradient/` implements. That package needs PyTorch, so it is imported on first use."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bayesguard.attacks.problem import Problem
from bayesguard.attacks.state import AttackState
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.settings import check_integer, check_number

INTEGER_SETTINGS = ("steps", "restarts")


class GradientCascadeSolver:
    """The default sequence of attacks on a network or a Gaussian process."""

    name = "gradient cascade"

    def supports_problem(self, problem: Problem) -> bool:
        return isinstance(problem.space, TabularSpace) and problem.is_white_box

    def solve_rows(self, state: AttackState) -> None:
        if state.network is None:
            return
        from bayesguard.attacks.gradient.cascade import run_cascade

        state.record_obstacle(
            "Networks and Gaussian processes are attacked by gradient, which proves nothing."
        )
        covers_threat = run_cascade(state, state.network)
        if covers_threat:
            state.mark_finished()


@dataclass
class NamedGradientSolver:
    """One published attack, run alone.

    Parameters
    ----------
    name : str
        The value of `method` that selects it.
    function_name : str
        Its function in `attacks/gradient/named_methods.py`, whose parameters after the first are its settings.
    """

    name: str
    function_name: str

    def supports_problem(self, problem: Problem) -> bool:
        return problem.method == self.name

    def solve_rows(self, state: AttackState) -> None:
        from bayesguard.attacks.gradient.named_methods import run_named_method

        run_named_method(state, self.name, self._import_function(), state.problem.method_settings)
        state.mark_finished()

    def validate_settings(self, settings: Mapping[str, object]) -> None:
        _, *known_settings = inspect.signature(self._import_function()).parameters
        for setting, value in settings.items():
            if setting not in known_settings:
                raise ValueError(
                    f"The method {self.name!r} has no setting {setting!r}; it takes {known_settings}."
                )
            if setting in INTEGER_SETTINGS:
                check_integer(setting, value)
            check_number(setting, value, positive=setting != "kappa")

    def _import_function(self) -> Callable[..., None]:
        from bayesguard.attacks.gradient import named_methods

        return getattr(named_methods, self.function_name)


class HCLUSolver:
    """The attack of `hclu`, for a problem with a `ConfidenceCriterion`."""

    name = "hclu"

    def supports_problem(self, problem: Problem) -> bool:
        return problem.method == self.name

    def solve_rows(self, state: AttackState) -> None:
        from bayesguard.attacks.gradient.confidence import run_hclu

        run_hclu(state.problem.surrogate or state.problem.target_model, state)
        state.mark_finished()
