"""The `Solver` contract, checked for every entry of the registry."""

import subprocess
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from corpora import TEXT_PIPELINES, generate_corpus
from mixed_frames import MUTABLE, create_frame, create_pipeline
from sklearn.ensemble import RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression

import bayesguard as bg
from bayesguard.attacks.api import MethodSettings
from bayesguard.attacks.criterion import ConfidenceCriterion
from bayesguard.attacks.gate import ConfidenceGate
from bayesguard.attacks.problem import Problem, build_problem
from bayesguard.attacks.solvers.base import NamedSolver
from bayesguard.attacks.solvers.registry import SOLVERS, get_named_solver, run_solvers
from bayesguard.attacks.state import AttackState
from bayesguard.data.rows import take_rows
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.resolve import resolve_threat

ROW_COUNT = 6
NAMED_SOLVERS = [solver for solver in SOLVERS if isinstance(solver, NamedSolver)]


class Case(NamedTuple):
    """A problem, and encoded rows of class 1 that its model detects."""

    problem: Problem
    X: np.ndarray

    def solve_with(self, solver, row_indices=slice(None)):
        rows = self.X[row_indices]
        state = AttackState(self.problem, rows, np.ones(len(rows), int))
        solver.solve_rows(state)
        return state


def build_case(model, X, y, **threat_settings):
    model.fit(X, y)
    space = resolve_threat(bg.Threat(malicious=[1], **threat_settings), X, X)
    problem = build_problem(TargetModel(model, X), space, X, "cheapest", random_state=0)
    row_indices = np.flatnonzero((y == 1) & (model.predict(X) == 1))[:ROW_COUNT]
    return Case(problem, space.encode_rows(take_rows(X, row_indices)))


def select_method(case, method, **changes):
    return case._replace(problem=replace(case.problem, method=method, **changes))


@pytest.fixture(scope="module")
def cases():
    """Small problems by name. A new solver needs one that it makes progress on."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=120)
    X_binary = (rng.random((120, 6)) < np.where(y, 0.8, 0.2)[:, None]) * 1
    X_real = rng.normal(size=(120, 3)) + y[:, None]
    texts, text_labels = generate_corpus(rng, 60)

    abacra = bg.ABACRAClassifier(threat=bg.Threat(malicious=[1], budget=1))
    monotone = bg.ProtectedClassifier(threat=bg.Threat(malicious=[1], budget=1, text_edits="all"))
    gp_case = build_case(GaussianProcessClassifier(), X_real, y, budget=1.5, norm="l2")
    gp_edit_case = build_case(GaussianProcessClassifier(), X_real, y, budget=2)
    criterion = ConfidenceCriterion(gp_case.problem.success_matrix, ConfidenceGate(0.55, None, None))
    cases = {
        "linear": build_case(LogisticRegression(), X_binary, y, budget=2),
        "forest": build_case(RandomForestClassifier(5, random_state=0), X_binary, y, budget=2),
        "abacra": build_case(abacra, X_binary, y, budget=2),
        "gp": gp_case,
        "hclu": select_method(gp_case, "hclu", criterion=criterion),
        "text": build_case(TEXT_PIPELINES["counts"](), texts, text_labels, budget=2),
        "monotone": build_case(monotone, texts, text_labels, budget=2, text_edits="all"),
        "text without budget": build_case(TEXT_PIPELINES["counts"](), texts, text_labels, budget=0),
        "mixed": build_case(
            create_pipeline(LogisticRegression()), *create_frame(), budget=2, mutable=MUTABLE
        ),
        "mixed without text edits": build_case(
            create_pipeline(LogisticRegression()), *create_frame(), budget=2, mutable=MUTABLE, text_edits=[]
        ),
    }
    for solver in NAMED_SOLVERS:
        settings = {} if solver.name == "fgsm" else {"steps": 20}
        case = gp_edit_case if solver.name == "one_pixel" else gp_case
        cases[solver.name] = select_method(case, solver.name, method_settings=settings)
    return cases


@pytest.fixture(scope="module", params=SOLVERS, ids=lambda solver: f"{type(solver).__name__}-{solver.name}")
def solver(request):
    return request.param


@pytest.fixture(scope="module")
def solved_cases(solver, cases):
    """Each case that `run_solvers` would pass to the solver, with the state after that solver alone."""
    reached_cases = [case for case in cases.values() if case.problem.method in ("auto", solver.name)]
    return [
        (case, case.solve_with(solver)) for case in reached_cases if solver.supports_problem(case.problem)
    ]


def test_solver_makes_progress_on_some_case(solved_cases):
    assert any(len(state.get_unresolved_indices()) < ROW_COUNT for _, state in solved_cases)


def test_solver_reports_feasible_evasions_with_their_cost(solved_cases):
    for case, state in solved_cases:
        space = case.problem.space
        is_evaded = np.isfinite(state.cost)
        np.testing.assert_array_equal(state.X, case.X)
        np.testing.assert_array_equal(state.X_adv[~is_evaded], case.X[~is_evaded])
        if is_evaded.any():
            X_adv = state.X_adv[is_evaded]
            np.testing.assert_array_equal(
                space.compute_feasible_cost(case.X[is_evaded], X_adv), state.cost[is_evaded]
            )
            assert not case.problem.target_model.predict_class_indices(space.decode_rows(X_adv)).any()
            assert all(state.solver_names[is_evaded])


def test_solver_bounds_do_not_exceed_cost_of_known_evasions(solved_cases):
    for case, state in solved_cases:
        if state.lower_bound.any():
            # With a query limit, the solvers use only the model's predictions.
            black_box_problem = replace(case.problem, max_queries=5000)
            black_box_state = run_solvers(black_box_problem, case.X, state.class_indices)
            assert (state.lower_bound <= black_box_state.cost + 1e-9).all()


def test_solver_result_is_independent_of_batch(solver, solved_cases):
    for case, state in solved_cases:
        last_row_state = case.solve_with(solver, slice(-1, None))
        assert last_row_state.cost[0] == pytest.approx(state.cost[-1], rel=1e-3)
        assert last_row_state.lower_bound[0] == pytest.approx(state.lower_bound[-1])


def test_solver_respects_max_queries(solver, cases):
    for case in cases.values():
        limited_case = case._replace(problem=replace(case.problem, max_queries=40))
        if case.problem.method == "auto" and solver.supports_problem(limited_case.problem):
            assert (limited_case.solve_with(solver).remaining_queries >= 0).all()


def test_selected_solver_runs_alone(cases):
    for case in cases.values():
        if case.problem.method != "auto":
            first_solver = next(solver for solver in SOLVERS if solver.supports_problem(case.problem))
            assert first_solver.name == case.problem.method
            assert case.solve_with(first_solver).is_finished


@pytest.mark.parametrize("named_solver", NAMED_SOLVERS, ids=lambda solver: solver.name)
def test_named_solver_validates_settings(named_solver):
    assert get_named_solver(named_solver.name) is named_solver
    named_solver.validate_settings({})
    with pytest.raises(ValueError, match="has no setting 'unknown'"):
        named_solver.validate_settings({"unknown": 1})
    for setting in MethodSettings.__annotations__:
        with pytest.raises(ValueError, match=setting):
            named_solver.validate_settings({setting: -1})


def test_tabular_attack_does_not_import_torch():
    script = """
import sys
import bayesguard as bg
bg.attack(lambda rows: rows[:, 0], [[1.0]], [1], threat=bg.Threat(budget=1, kind="binary"))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
