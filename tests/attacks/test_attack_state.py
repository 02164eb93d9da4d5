"""`AttackState` verifies everything that solvers report."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import bayesguard as bg
from bayesguard.attacks.problem import build_problem
from bayesguard.attacks.solvers.verification import solve_with_verification
from bayesguard.attacks.state import AttackState
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.resolve import resolve_threat

FIRST_ROW = np.array([0])


def create_state(goal="cheapest", norm="l1", max_queries=None):
    """Return a state of the rows 1 and 5, under a budget of 2. Values up to 0.5 evade."""
    X = np.array([[1.0], [5.0]])
    model = TargetModel(DecisionTreeClassifier().fit([[0.0], [1.0]], [0, 1]))
    space = resolve_threat(bg.Threat(malicious=[1], budget=2, norm=norm), X)
    problem = build_problem(model, space, None, goal, random_state=0, max_queries=max_queries)
    return AttackState(problem, X, np.ones(2, int))


def submit_value(state, value, solver_name="test"):
    state.submit_candidates(FIRST_ROW, np.array([[value]]), solver_name)


@pytest.mark.parametrize(
    "name", ["X_adv", "cost", "lower_bound", "solver_names", "hidden_gradient_mask", "remaining_queries"]
)
def test_result_array_is_read_only(name):
    with pytest.raises(ValueError, match="read-only"):
        getattr(create_state(), name)[0] = 0


@pytest.mark.parametrize("value", [0.75, -1.5], ids=["detected", "over budget"])
def test_submit_candidates_rejects_invalid_evasion(value):
    state = create_state()
    submit_value(state, value)
    assert state.get_unresolved_indices().tolist() == [0, 1]
    np.testing.assert_array_equal(state.X_adv, state.X)


def test_submit_candidates_keeps_cheapest_evasion():
    state = create_state()
    submit_value(state, -1.0, "first")
    submit_value(state, 0.25, "cheapest")
    submit_value(state, 0.0, "last")
    assert state.X_adv.tolist() == [[0.25], [5.0]]
    assert state.cost.tolist() == [0.75, np.inf]
    assert state.solver_names.tolist() == ["cheapest", ""]


def test_worst_goal_keeps_largest_margin():
    state = create_state(goal="worst")
    submit_value(state, 0.75)
    assert state.X_adv[0, 0] == 0.75
    submit_value(state, 0.0)
    submit_value(state, 0.9)
    assert state.X_adv[0, 0] == 0.0


def test_submit_candidates_ignores_row_without_queries():
    state = create_state(max_queries=10)
    state.query_margins(FIRST_ROW.repeat(8), np.ones((8, 1)))
    assert state.remaining_queries.tolist() == [0, 8]
    submit_value(state, 0.0)
    assert np.isinf(state.cost).all()


def test_lower_bound_above_budget_proves_row_safe():
    state = create_state()
    state.record_lower_bound(np.arange(2), np.array([0.5, 4.5]), "proof")
    state.record_lower_bound(np.arange(2), 0.1, "weaker proof")
    assert state.lower_bound.tolist() == [0.5, np.inf]
    assert state.solver_names.tolist() == ["", "proof"]
    assert state.get_unresolved_indices().tolist() == [0]


def test_lower_bound_is_rounded_up_to_cost_quantum():
    state = create_state(norm="edits")
    state.record_lower_bound(np.arange(2), np.array([0, 1.2]), "proof")
    assert state.lower_bound.tolist() == [1, 2]


@pytest.mark.parametrize(("goal", "expected"), [("cheapest", [0, 1]), ("any", [1])])
def test_evaded_row_is_improvable_only_for_cheapest_goal(goal, expected):
    state = create_state(goal)
    submit_value(state, 0.0)
    assert state.get_improvable_indices().tolist() == expected


def test_get_representation_extracts_once_and_records_obstacle():
    state = create_state()
    calls = []

    def extract_unsupported(state):
        calls.append(state)
        raise UnsupportedModelError("Not modelled.")

    assert state.get_representation(extract_unsupported) is None
    assert state.get_representation(extract_unsupported) is None
    assert len(calls) == 1
    assert state.obstacle.message == "Not modelled."


def test_verification_withdraws_proofs_when_worst_case_evades():
    def solve_unsoundly(state):
        if state.goal == "worst":
            submit_value(state, 0.0)
        state.record_lower_bound(np.arange(2), np.inf, "unsound")

    state = create_state()
    solve_with_verification(state, solve_unsoundly)
    assert state.cost.tolist() == [1, np.inf]
    assert state.lower_bound.tolist() == [0, 0]
    assert "withdrawn" in state.refutation
