"""`GPClassifier`, compared with scikit-learn, GPyTorch and finite differences."""

import numpy as np
import pytest
import torch
from networks import sample_blobs, sample_overlapping_classes
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, RationalQuadratic, WhiteKernel
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesguard as bg
from bayesguard.models.neural.sparse_gp import fit_sparse_gp

X_TRAIN, Y_TRAIN = sample_overlapping_classes()
X_TEST, _ = sample_overlapping_classes(40, seed=1)
KERNELS = [
    9 * RBF([0.5, 1, 2, 1, 1]) + WhiteKernel(0.1),
    *(4 * Matern(0.7, nu=nu) for nu in (0.5, 1.5, 2.5)),
    RationalQuadratic(0.5, 2) * DotProduct(2) ** 2,
]


@pytest.fixture(scope="module", params=KERNELS)
def sklearn_gp(request):
    return GaussianProcessClassifier(request.param, optimizer=None).fit(X_TRAIN, Y_TRAIN)


def compute_central_differences(function, X, step_size=1e-5):
    steps = np.eye(X.shape[1]) * step_size
    return np.transpose([(function(X + step) - function(X - step)) / (2 * step_size) for step in steps])


@parametrize_with_checks([bg.GPClassifier(RBF(2.0, "fixed"))])
def test_gp_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_converted_gp_equals_scikit_learn_gp(sklearn_gp):
    gp = bg.GPClassifier.of(sklearn_gp)
    assert np.allclose(gp.predict_latent(X_TEST), sklearn_gp.latent_mean_and_variance(X_TEST), rtol=1e-8)
    assert np.allclose(gp.predict_proba(X_TEST), sklearn_gp.predict_proba(X_TEST), atol=2e-3)


def test_gradients_match_finite_differences(sklearn_gp):
    gp = bg.GPClassifier.of(sklearn_gp)
    confidence_gradients, uncertainty_gradients = gp.gradients(X_TEST)
    expected_confidence = compute_central_differences(lambda X: gp.predict_proba(X).max(axis=1), X_TEST)
    expected_uncertainty = compute_central_differences(gp.predict_uncertainty, X_TEST)
    assert np.allclose(confidence_gradients, expected_confidence, rtol=1e-4, atol=1e-6)
    assert np.allclose(uncertainty_gradients, expected_uncertainty, rtol=1e-4, atol=1e-6)


def test_unsupported_kernel_raises_value_error():
    fitted = GaussianProcessClassifier(Matern(nu=1.0), optimizer=None).fit(X_TRAIN[:20], Y_TRAIN[:20])
    with pytest.raises(ValueError, match="kernel=Matern"):
        bg.GPClassifier.of(fitted)


def test_extracted_latents_equal_gpytorch_posterior():
    X, y = sample_blobs(600)
    sparse_gp = fit_sparse_gp(X.astype(float), y, point_count=20, length_scale=0.5, seed=0)
    rows = torch.tensor(sample_blobs(30, seed=1)[0]).double()
    expected = sparse_gp(rows)
    for latent, mean, variance in zip(
        sparse_gp.extract_latents(), expected.mean, expected.variance, strict=True
    ):
        assert torch.allclose(torch.stack(latent(rows)), torch.stack([mean, variance]), atol=1e-5)
