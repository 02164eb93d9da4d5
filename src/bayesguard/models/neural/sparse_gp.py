"""A sparse variational GP, fitted with GPyTorch: probit latent functions on shared inducing points."""

from __future__ import annotations

import gpytorch
import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from torch import Tensor

from bayesguard.models.neural.latent import LatentFunction
from bayesguard.models.neural.seeding import fork_seeded_rng
from bayesguard.utils.progress import track_progress
from bayesguard.utils.typing import FloatArray, IndexArray

BATCH_SIZE = 512
EPOCH_COUNT = 4
MIN_STEP_COUNT = 100
MAX_STEP_COUNT = 400
CLUSTERED_ROWS_PER_POINT = 20
INITIAL_OUTPUT_SCALE = 9.0
JITTER = 1e-6


class SparseGP(gpytorch.models.ApproximateGP):
    """Independent latent functions with one scaled RBF kernel and fixed inducing points.

    Parameters
    ----------
    points : Tensor of shape (point_count, column_count)
    latent_count : int
    length_scale : float
        The initial length scale of the kernel.
    """

    def __init__(self, points: Tensor, latent_count: int, length_scale: float) -> None:
        batch_shape = torch.Size([latent_count])
        distribution = gpytorch.variational.NaturalVariationalDistribution(len(points), batch_shape)
        strategy = gpytorch.variational.VariationalStrategy(
            self, points, distribution, learn_inducing_locations=False, jitter_val=JITTER
        )
        super().__init__(strategy)
        # On a log scale, both hyperparameters can change by orders of magnitude in few steps.
        log_scale = {"transform": torch.exp, "inv_transform": torch.log}
        self.kernel = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.RBFKernel(lengthscale_constraint=gpytorch.constraints.Positive(**log_scale)),
            outputscale_constraint=gpytorch.constraints.Positive(**log_scale),
        )
        self.kernel.base_kernel.lengthscale = length_scale
        self.kernel.outputscale = INITIAL_OUTPUT_SCALE
        self.double()

    def forward(self, rows: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(rows.new_zeros(rows.shape[:-1]), self.kernel(rows))

    @torch.no_grad()
    def extract_latents(self) -> list[LatentFunction]:
        """Return the posterior as modules that do not depend on GPyTorch.

        GPyTorch's distribution is over whitened values v: u = L v, where L L' is the covariance of the points.
        """
        points = self.variational_strategy.inducing_points
        posterior = self.variational_strategy.variational_distribution
        identity = torch.eye(len(points), dtype=points.dtype)
        whitening = torch.linalg.cholesky(self.kernel(points).to_dense() + JITTER * identity).inverse()
        output_scale = self.kernel.outputscale.item()
        length_scale = self.kernel.base_kernel.lengthscale.item()
        kernel = ConstantKernel(output_scale) * RBF(length_scale)
        return [
            LatentFunction(
                kernel, points, mean @ whitening, whitening.T @ (identity - covariance) @ whitening
            )
            for mean, covariance in zip(posterior.mean, posterior.covariance_matrix, strict=True)
        ]


def fit_sparse_gp(
    X: FloatArray, class_indices: IndexArray, point_count: int, length_scale: float, seed: int
) -> SparseGP:
    """Maximise the evidence lower bound, with natural gradients for the posterior and Adam for the kernel.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
    class_indices : ndarray of shape (row_count,)
        Two classes share one latent function; with more, each has its own.
    point_count : int
        The maximum number of inducing points, which are k-means centres.
    length_scale : float
        The initial length scale of the kernel.
    seed : int
    """
    rng = np.random.default_rng(seed)
    class_count = class_indices.max() + 1
    sample = np.unique(X[rng.permutation(len(X))[: CLUSTERED_ROWS_PER_POINT * point_count]], axis=0)
    k_means = KMeans(min(point_count, len(sample)), init="random", n_init=1, max_iter=10, random_state=seed)
    modelled_classes = np.arange(1 if class_count == 2 else 0, class_count)
    targets = torch.tensor(class_indices == modelled_classes[:, None]).double()
    step_count = int(np.clip(EPOCH_COUNT * len(X) / BATCH_SIZE, MIN_STEP_COUNT, MAX_STEP_COUNT))
    with fork_seeded_rng(seed, targets.device), torch.enable_grad():
        gp = SparseGP(torch.tensor(k_means.fit(sample).cluster_centers_), len(targets), length_scale)
        elbo = gpytorch.mlls.VariationalELBO(gpytorch.likelihoods.BernoulliLikelihood(), gp, len(X))
        posterior_optimiser = gpytorch.optim.NGD(gp.variational_parameters(), len(X))
        kernel_optimiser = torch.optim.Adam(gp.hyperparameters())
        for step in track_progress(range(step_count), "Fitting the GP"):
            row_indices = rng.choice(len(X), min(BATCH_SIZE, len(X)), replace=False)
            posterior_optimiser.param_groups[0]["lr"] = 0.3 * (1.03 - step / step_count)
            kernel_optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / step_count)
            gp.zero_grad()
            loss = -elbo(gp(torch.tensor(X[row_indices])), targets[:, row_indices]).sum()
            loss.backward()
            posterior_optimiser.step()
            kernel_optimiser.step()
    return gp.eval()
