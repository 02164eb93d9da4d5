"""The contract of `TensorNorm`, for every registered norm. The NumPy norms and spaces are the reference."""

import numpy as np
import pytest
import torch
from scipy.optimize import linprog, minimize

import bayesguard as bg
from bayesguard.attacks.gradient.feasible_set import ColumnConstraints
from bayesguard.attacks.gradient.norms import TENSOR_NORMS
from bayesguard.threat.norms import NORMS
from bayesguard.threat.resolve import resolve_threat

SHAPE = (40, 6)
BUDGET = 2
CONTINUOUS_NORM_NAMES = [name for name, norm in TENSOR_NORMS.items() if not norm.counts_edits]
MIXED_CHANGES = {
    0: bg.Change(direction="up"),
    1: bg.Change(kind="integer"),
    2: bg.Change(kind="integer", cost=0.5),
    3: bg.Change(cost=2),
    4: bg.Change(step=0.25),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    rows = rng.uniform(0, 3, SHAPE)
    rows[:, 1:3] = rows[:, 1:3].round()
    return rows


@pytest.fixture(params=TENSOR_NORMS)
def norm_name(request):
    return request.param


@pytest.fixture
def space(norm_name, X):
    """A space with frozen, one-sided, integer, weighted and step-limited columns."""
    return resolve_threat(bg.Threat(budget=BUDGET, norm=norm_name, bounds=(0, 3), mutable=MIXED_CHANGES), X)


def build_feasible_set(space, X):
    rows = torch.tensor(X)
    return ColumnConstraints(space, rows).build_feasible_set(rows)


def build_continuous_set(norm_name, X):
    threat = bg.Threat(budget=BUDGET, norm=norm_name, bounds=(0, 3), kind="real")
    return build_feasible_set(resolve_threat(threat, X), X)


def apply_perturbation(feasible_set, X, perturbation):
    """Return the edited rows, clipped to the bounds to remove the rounding error of the addition."""
    X_adv = X + feasible_set.convert_to_column_changes(perturbation).numpy()
    np.testing.assert_allclose(X_adv, X_adv.clip(0, 3), atol=1e-12)
    return X_adv.clip(0, 3)


def test_every_numpy_norm_has_a_tensor_subclass():
    assert TENSOR_NORMS.keys() == NORMS.keys()
    assert all(isinstance(TENSOR_NORMS[name], type(norm)) for name, norm in NORMS.items())


def test_compute_norms_equals_aggregate_costs(norm_name, rng):
    perturbation = rng.normal(size=SHAPE)
    expected = NORMS[norm_name].aggregate_costs(np.abs(perturbation))
    np.testing.assert_allclose(TENSOR_NORMS[norm_name].compute_norms(torch.tensor(perturbation)), expected)


def test_projected_perturbation_is_feasible(space, X, rng):
    feasible_set = build_feasible_set(space, X)
    perturbation = feasible_set.project_perturbation(torch.tensor(rng.normal(0, 5, SHAPE)))
    X_adv = apply_perturbation(feasible_set, X, perturbation)
    assert space.compute_feasible_mask(X, X_adv).all()
    assert np.median(space.compute_cost(X, X_adv)) > 0.7 * BUDGET


def test_projection_is_idempotent(space, X, rng):
    feasible_set = build_feasible_set(space, X)
    perturbation = feasible_set.project_perturbation(torch.tensor(rng.normal(0, 5, SHAPE)))
    torch.testing.assert_close(feasible_set.project_perturbation(perturbation), perturbation)


def test_scaled_noise_is_feasible(space, X, rng):
    feasible_set = build_feasible_set(space, X)
    perturbation = feasible_set.scale_noise(torch.tensor(rng.uniform(-1, 1, (1, SHAPE[1]))))
    assert perturbation.shape == SHAPE
    X_adv = apply_perturbation(feasible_set, X, perturbation)
    assert space.compute_feasible_mask(X, X_adv).all()
    assert (X_adv != X).any()


def test_smaller_radius_limits_cost(space, X, rng):
    feasible_set = build_feasible_set(space, X)
    feasible_set = feasible_set.with_radius(feasible_set.radius / 2)
    perturbation = feasible_set.project_perturbation(torch.tensor(rng.normal(0, 5, SHAPE)))
    costs = space.compute_cost(X, apply_perturbation(feasible_set, X, perturbation))
    assert costs.max() == pytest.approx(BUDGET / 2, rel=1e-2)
    assert costs.max() <= BUDGET / 2 * (1 + 1e-6)


def test_ascent_direction_gains_at_least_as_much_as_random_perturbations(norm_name, X, rng):
    feasible_set = build_continuous_set(norm_name, X)
    gradients = torch.tensor(rng.normal(size=SHAPE))

    def compute_gains(perturbation):
        return torch.linalg.vecdot(gradients, feasible_set.convert_to_column_changes(perturbation))

    direction = feasible_set.compute_ascent_direction(gradients)
    # A direction may leave the box, so its gain bounds that of every feasible perturbation.
    gains = compute_gains(direction)
    for _ in range(20):
        random_perturbation = feasible_set.scale_noise(torch.tensor(rng.uniform(-1, 1, SHAPE)))
        assert (gains >= compute_gains(random_perturbation) - 1e-9).all()


@pytest.mark.parametrize("norm_name", CONTINUOUS_NORM_NAMES)
def test_norm_of_perturbation_equals_cost_in_space(norm_name, X, rng):
    mutable = {0: bg.Change(scale=3), 3: bg.Change(cost=2), 4: bg.Change()}
    space = resolve_threat(bg.Threat(budget=BUDGET, norm=norm_name, bounds=(0, 3), mutable=mutable), X)
    feasible_set = build_feasible_set(space, X)
    perturbation = feasible_set.project_perturbation(torch.tensor(rng.normal(size=SHAPE)))
    expected = space.compute_cost(X, apply_perturbation(feasible_set, X, perturbation))
    np.testing.assert_allclose(feasible_set.norm.compute_norms(perturbation), expected)


@pytest.mark.parametrize("norm_name", CONTINUOUS_NORM_NAMES)
def test_linear_constraint_is_met_with_minimum_norm(norm_name, X, rng):
    feasible_set = build_continuous_set(norm_name, X)
    gradients = torch.tensor(rng.normal(size=SHAPE))
    min_gains = 0.7 * torch.linalg.vecdot(gradients.abs(), feasible_set.compute_capacities(gradients))

    perturbation = feasible_set.solve_linear_constraint(gradients, min_gains[:, None])

    torch.testing.assert_close(torch.linalg.vecdot(gradients, perturbation), min_gains, rtol=1e-5, atol=0)
    torch.testing.assert_close(feasible_set.clip_to_box(perturbation), perturbation)
    norms = feasible_set.norm.compute_norms(perturbation)
    for i in range(5):
        capacities = feasible_set.compute_capacities(gradients)[i].numpy()
        expected = solve_with_scipy(
            NORMS[norm_name], gradients[i].abs().numpy(), capacities, float(min_gains[i])
        )
        assert float(norms[i]) == pytest.approx(expected, rel=1e-3)


def solve_with_scipy(norm, weights, capacities, min_gain):
    """Return the minimum norm of a vector in [0, `capacities`] with `weights @ vector >= min_gain`."""
    bounds = [(0, capacity) for capacity in capacities]
    if norm.is_additive:
        constraint = {"type": "ineq", "fun": lambda vector: weights @ vector - min_gain}
        return minimize(norm.aggregate_costs, capacities, bounds=bounds, constraints=constraint, tol=1e-9).fun
    # The last variable is an upper bound on all the others.
    count = len(weights)
    matrix = np.block([[np.eye(count), -np.ones((count, 1))], [-weights, 0]])
    limits = np.append(np.zeros(count), -min_gain)
    return linprog(np.eye(count + 1)[-1], matrix, limits, bounds=[*bounds, (0, None)]).fun
