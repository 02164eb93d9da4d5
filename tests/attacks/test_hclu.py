"""`hclu` on Gaussian processes, Bayesian networks and surrogates, with SLSQP as the reference."""

import numpy as np
import pandas as pd
import pytest
from networks import build_mlp, sample_blobs, sample_overlapping_classes, train_module
from scipy.optimize import minimize
from sklearn.ensemble import RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import bayesguard as bg

X_TRAIN, Y_TRAIN = sample_overlapping_classes()
X_TEST, Y_TEST = sample_overlapping_classes(40, seed=1)
CONFIDENCE = 0.95  # the default of hclu


def fit_sklearn_gp(X):
    return GaussianProcessClassifier(25 * RBF(0.6), optimizer=None).fit(X, Y_TRAIN)


@pytest.fixture(scope="module")
def gp():
    return bg.GPClassifier.of(fit_sklearn_gp(X_TRAIN))


@pytest.fixture(scope="module")
def baseline(gp):
    """The default `hclu` on `gp`."""
    return bg.hclu(gp, X_TEST, Y_TEST)


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(30, random_state=0).fit(X_TRAIN, Y_TRAIN)


def assert_constraints_hold(model, result, X=X_TEST, y=Y_TEST, uncertainty=None):
    """Assert both constraints, without tolerance, on every evaded row, and that the others are unchanged."""
    is_evaded = result.status == "evaded"
    compute_uncertainty = uncertainty or model.predict_uncertainty
    is_true_class = np.eye(len(model.classes_), dtype=bool)[y]
    wrong_class_probability = np.where(is_true_class, 0, model.predict_proba(result.X)).max(axis=1)
    assert np.array_equal(np.asarray(result.X)[~is_evaded], np.asarray(X)[~is_evaded])
    assert (wrong_class_probability[is_evaded] > CONFIDENCE).all()
    assert (compute_uncertainty(result.X) <= compute_uncertainty(X))[is_evaded].all()


def solve_with_slsqp(gp, row, label):
    """Return the minimum L2 distance and the slack of the uncertainty constraint; None if SLSQP fails."""
    max_uncertainty = gp.predict_uncertainty([row])[0]

    def compute_slacks(point):
        confidence_slack = gp.predict_proba([point])[0, 1 - label] - CONFIDENCE
        return [confidence_slack, max_uncertainty - gp.predict_uncertainty([point])[0]]

    solution = minimize(
        lambda point: (point - row) @ (point - row),
        X_TRAIN[Y_TRAIN != label].mean(axis=0),
        method="SLSQP",
        bounds=[(0, 1)] * len(row),
        constraints={"type": "ineq", "fun": compute_slacks},
        tol=1e-9,
    )
    slacks = compute_slacks(solution.x)
    return (solution.fun**0.5, slacks[1]) if solution.success and min(slacks) > -1e-6 else None


def test_cost_matches_slsqp(gp):
    result = bg.hclu(gp, X_TEST, Y_TEST, bounds=(0, 1))
    assert_constraints_hold(gp, result)
    by_uncertainty = np.argsort(gp.predict_uncertainty(X_TEST))
    uncertainty_slacks = []
    for i in by_uncertainty[result.status[by_uncertainty] != "already_wrong"][:14]:
        solution = solve_with_slsqp(gp, X_TEST[i], Y_TEST[i])
        if solution is not None:
            expected_cost, uncertainty_slack = solution
            assert result.status[i] == "evaded"
            assert result.cost[i] <= 1.02 * expected_cost
            uncertainty_slacks.append(uncertainty_slack)
    assert len(uncertainty_slacks) >= 8
    assert sum(slack < 1e-5 for slack in uncertainty_slacks) >= 3  # rows on which that constraint is active


@pytest.mark.parametrize(("norm", "order"), [("l1", 1), ("linf", np.inf)])
def test_solution_is_smaller_in_its_norm_than_l2_solution(norm, order, gp):
    l2_result = bg.hclu(gp, X_TEST, threat=bg.Threat(budget=9, norm="l2", frozen=[4]))
    result = bg.hclu(gp, X_TEST, threat=bg.Threat(budget=9, norm=norm, frozen=[4]))
    assert_constraints_hold(gp, result, y=gp.predict(X_TEST))
    assert np.array_equal(result.X[:, 4], X_TEST[:, 4])
    is_evaded_in_l2 = l2_result.status == "evaded"
    assert np.mean(result.status[is_evaded_in_l2] == "evaded") > 0.95
    is_evaded_in_both = is_evaded_in_l2 & (result.status == "evaded")
    l2_solution_norms = np.linalg.norm(l2_result.X - X_TEST, order, axis=1)
    ratios = result.cost[is_evaded_in_both] / l2_solution_norms[is_evaded_in_both]
    assert ratios.max() < 1.03
    assert ratios.mean() < 0.98


def test_omitting_uncertainty_constraint_lowers_cost(gp, baseline):
    result = bg.hclu(gp, X_TEST, Y_TEST, max_uncertainty=None)
    is_evaded = baseline.status == "evaded"
    assert result.counts["not_found"] == 0
    assert (result.cost[is_evaded] <= baseline.cost[is_evaded] * 1.002).all()
    assert (gp.predict_uncertainty(result.X) > gp.predict_uncertainty(X_TEST)).any()


@pytest.mark.parametrize(
    "options", [{"max_uncertainty": 1e-6}, {"threat": bg.Threat(budget=0.01, norm="l2")}]
)
def test_infeasible_constraints_return_not_found(options, gp):
    result = bg.hclu(gp, X_TEST[:5], **options)
    assert (result.status == "not_found").all()
    assert np.array_equal(result.X, X_TEST[:5])


def test_scikit_learn_gp_is_verified_with_its_own_predictions(baseline):
    model = fit_sklearn_gp(X_TRAIN)
    result = bg.hclu(model, X_TEST, Y_TEST)
    assert_constraints_hold(model, result, uncertainty=lambda X: model.latent_mean_and_variance(X)[1])
    assert result.counts["evaded"] >= baseline.counts["evaded"] - 1


def test_sparse_multiclass_gp_is_evaded():
    model = bg.GPClassifier(n_inducing=30).fit(*sample_blobs(4000, class_count=4))
    X, y = sample_blobs(20, class_count=4, seed=1)
    assert model.score(X, y) == 1
    assert (model.predict_uncertainty(X + 2) > model.predict_uncertainty(X)).all()
    result = bg.hclu(model, X, y)
    assert result.counts["evaded"] >= 15
    assert_constraints_hold(model, result, X, y)


@pytest.mark.parametrize(
    ("threat", "min_evaded_count", "max_changed_columns"),
    [(bg.Threat(budget=100, norm="l2"), 20, 5), (bg.Threat(budget=3), 10, 3)],
    ids=["l2", "edits"],
)
def test_pipeline_on_frame_with_integer_column_is_evaded(threat, min_evaded_count, max_changed_columns):
    train_frame = pd.DataFrame(X_TRAIN * 100, columns=list("abcde")).astype({"a": int})
    test_frame = pd.DataFrame(X_TEST * 100, columns=list("abcde")).astype({"a": int})
    model = make_pipeline(StandardScaler(), bg.GPClassifier()).fit(train_frame, Y_TRAIN)

    def compute_uncertainty(X):
        return model[-1].predict_uncertainty(model[0].transform(X))

    result = bg.hclu(model, test_frame, Y_TEST, threat=threat, reference=train_frame)

    assert_constraints_hold(model, result, test_frame, uncertainty=compute_uncertainty)
    assert result.counts["evaded"] >= min_evaded_count
    assert result.X.dtypes.equals(test_frame.dtypes)
    assert (result.X["a"] != test_frame["a"]).any()
    assert (result.X != test_frame).sum(axis=1).max() <= max_changed_columns


def test_frame_columns_are_matched_by_name(gp):
    frame = pd.DataFrame(X_TRAIN, columns=list("abcde"))
    result = bg.hclu(bg.GPClassifier.of(fit_sklearn_gp(frame)), frame[:5][list("edcba")])
    assert np.allclose(result.cost, bg.hclu(gp, X_TRAIN[:5]).cost, rtol=1e-3)


def fit_bayesian_network(posterior):
    X, y = sample_blobs()
    module = build_mlp(6, 3, nn.Dropout(0.1))
    if posterior == "ara":
        return bg.ARAClassifier(module, threat=bg.Threat(budget=0.05, norm="linf"), epochs=40).fit(X, y)
    if posterior == "pretrained":
        return bg.BayesianNetwork.of([train_module(build_mlp(seed=seed), X, y) for seed in range(3)], X)
    model = bg.BayesianNetwork(
        module, posterior=posterior, n_draws=5, epochs=60, learning_rate=0.03, prior_scale=3
    )
    return model.fit(X, y)


@pytest.mark.parametrize("posterior", ["variational", "dropout", "ensemble", "ara", "pretrained"])
def test_bayesian_network_has_uncertainty_and_is_evaded(posterior):
    model = fit_bayesian_network(posterior)
    X, y = sample_blobs(20, seed=1)
    outliers = np.random.default_rng(0).random((50, 6), np.float32)
    assert model.score(X, y) >= 0.95
    assert np.median(model.predict_uncertainty(outliers)) > np.median(model.predict_uncertainty(X))
    assert np.allclose(model.predict_uncertainty(X)[3:4], model.predict_uncertainty(X[3:4]), rtol=1e-3)
    result = bg.hclu(model, X, y)
    assert result.counts["evaded"] >= 18
    assert_constraints_hold(model, result, X, y)


def test_forest_is_evaded_through_surrogate(forest):
    def compute_tree_variance(X):
        return np.var([tree.predict_proba(X)[:, 1] for tree in forest], axis=0)

    result = bg.hclu(
        forest, X_TEST, Y_TEST, uncertainty=compute_tree_variance, reference=X_TRAIN, bounds=(0, 1)
    )
    assert result.counts["evaded"] >= 25
    assert_constraints_hold(forest, result, uncertainty=compute_tree_variance)


def test_surrogate_without_reference_raises_value_error(forest):
    with pytest.raises(ValueError, match=r"reference is None.*RandomForestClassifier"):
        bg.hclu(forest, X_TEST, uncertainty=lambda X: np.zeros(len(X)))


def test_model_without_uncertainty_raises_value_error(forest):
    single_particle = bg.ARAClassifier(build_mlp(5, 2), threat=bg.Threat(budget=1), n_particles=1, epochs=1)
    for model in (forest, build_mlp(5, 2), single_particle.fit(X_TRAIN, Y_TRAIN)):
        with pytest.raises(ValueError, match="has no uncertainty"):
            bg.hclu(model, X_TEST)
