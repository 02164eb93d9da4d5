"""A fitted Gaussian process classifier as a PyTorch module, which provides exact input gradients.

The attribute and buffer names of these modules are in saved files.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import Kernel
from torch import Tensor, nn

from bayesguard.models.neural.covariance import compute_covariance
from bayesguard.models.neural.network import Network
from bayesguard.utils.numeric import MIN_POSITIVE_VALUE
from bayesguard.utils.typing import Array, FloatArray, Label

# A link function as a mixture of probits, (weight, slope) each, whose mean under a Gaussian has a closed form.
ProbitMixture = Sequence[tuple[float, float]]
# Within 5e-5 of the logistic function (Monahan and Stefanski, 1992).
LOGISTIC_LINK = ((0.252201578, 0.907930837), (0.585225059, 0.577787276), (0.162573363, 0.364037729))
PROBIT_LINK = ((1.0, 1.0),)


class LatentFunction(nn.Module):
    """The Gaussian posterior of one latent function.

    With `k` the kernel between a row `x` and `points`, the mean is `k @ weights` and the variance is
    `kernel(x, x) - k @ shrinkage @ k`.

    Parameters
    ----------
    kernel : Kernel
    points : array-like of shape (point_count, column_count)
        The training rows or the inducing points.
    weights : array-like of shape (point_count,)
    shrinkage : array-like of shape (point_count, point_count)
        Symmetric.
    """

    points: Tensor
    weights: Tensor
    shrinkage: Tensor

    def __init__(self, kernel: Kernel, points: ArrayLike, weights: ArrayLike, shrinkage: ArrayLike) -> None:
        super().__init__()
        self.kernel = kernel
        for name, values in (("points", points), ("weights", weights), ("shrinkage", shrinkage)):
            self.register_buffer(name, torch.tensor(np.asarray(values), dtype=torch.float64))

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance at each row."""
        k, prior_variance = compute_covariance(self.kernel, rows, self.points)
        # `shrinkage` is symmetric, so one matrix product gives both the quadratic form and its gradient.
        explained_variance = torch.linalg.vecdot(2 * k - k.detach(), k.detach() @ self.shrinkage)
        return k @ self.weights, (prior_variance - explained_variance).clamp_min(MIN_POSITIVE_VALUE)


class LatentGP(nn.Module):
    """A Gaussian process classifier that returns log-probabilities.

    Parameters
    ----------
    latents : sequence of LatentFunction
        One for two classes; otherwise one for each class against the rest.
    link : sequence of (float, float)
        `LOGISTIC_LINK` or `PROBIT_LINK`.
    scale : float or ndarray of shape (column_count,)
        Rows are divided by this before the kernel is applied.
    """

    scale: Tensor

    def __init__(
        self, latents: Sequence[LatentFunction], link: ProbitMixture, scale: float | FloatArray
    ) -> None:
        super().__init__()
        self.latents = nn.ModuleList(latents)
        self.link = link
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))

    def compute_moments(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent means and variances, each of shape (row_count, latent_count)."""
        moments = [latent(rows.flatten(1) / self.scale) for latent in self.latents]
        means, variances = zip(*moments, strict=True)
        return torch.stack(means, 1), torch.stack(variances, 1)

    def compute_posterior(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the predictive log-probabilities, and the variance averaged over the latent functions."""
        mean, variance = self.compute_moments(rows)
        mean = torch.cat([-mean, mean], 1) if mean.shape[1] == 1 else mean
        weights, slopes = mean.new_tensor(self.link).T[..., None, None]
        z_scores = slopes * mean * (1 + slopes**2 * variance).rsqrt()
        log_components = torch.special.log_ndtr(z_scores) + weights.log()
        return log_components.logsumexp(0).log_softmax(1), variance.mean(1)

    def forward(self, rows: Tensor) -> Tensor:
        return self.compute_posterior(rows)[0]

    def get_support_points(self) -> Tensor:
        """Return the training rows or the inducing points, in the units of the input."""
        return self.latents[0].get_buffer("points") * self.scale

    def build_network(
        self, row_shape: tuple[int, ...], classes: Array, column_names: list[Label] | None
    ) -> Network:
        """Wrap this module in a `Network`, without probing it."""
        point_count = sum(len(latent.get_buffer("points")) for latent in self.latents)
        activation_count = 4 * (point_count + math.prod(row_shape))
        return Network(self, row_shape, classes, column_names, activation_count=activation_count)


def convert_sklearn_gp(gp: GaussianProcessClassifier) -> Network | None:
    """Return a fitted `gp` as a `Network`; None if it is one-vs-one or its kernel is not supported."""
    if gp.n_classes_ > 2 and gp.multi_class != "one_vs_rest":
        return None
    module = LatentGP(extract_laplace_latents(gp), LOGISTIC_LINK, 1.0)
    try:
        module(torch.zeros(1, gp.n_features_in_, dtype=torch.float64))
    except NotImplementedError:
        return None
    feature_names = getattr(gp, "feature_names_in_", None)
    column_names = None if feature_names is None else feature_names.tolist()
    return module.build_network((gp.n_features_in_,), gp.classes_, column_names)


def extract_laplace_latents(gp: GaussianProcessClassifier) -> list[LatentFunction]:
    """Return the latent functions of a fitted `gp` (Rasmussen and Williams, 2006, equations 3.21 and 3.24)."""
    latents = []
    for binary_gp in getattr(gp.base_estimator_, "estimators_", [gp.base_estimator_]):
        factor = solve_triangular(binary_gp.L_, np.diag(binary_gp.W_sr_), lower=True)
        weights = binary_gp.y_train_ - binary_gp.pi_
        latents.append(LatentFunction(binary_gp.kernel_, binary_gp.X_train_, weights, factor.T @ factor))
    return latents
