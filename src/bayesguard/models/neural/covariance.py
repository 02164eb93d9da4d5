"""scikit-learn's Gaussian process kernels as differentiable tensor operations."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from sklearn.gaussian_process import kernels
from torch import Tensor

STATIONARY_KERNELS = (kernels.RBF, kernels.Matern, kernels.RationalQuadratic)
CLOSED_FORM_NU_VALUES = (0.5, 1.5, 2.5, math.inf)  # any other Matern kernel needs a Bessel function


class Covariance(NamedTuple):
    """The values of a kernel for a batch of rows."""

    cross: Tensor  # (row_count, point_count): between each row and each point
    diagonal: Tensor  # (row_count,): between each row and itself


def compute_covariance(kernel: kernels.Kernel, rows: Tensor, points: Tensor) -> Covariance:
    """Evaluate `kernel` between `rows` and `points`.

    Parameters
    ----------
    kernel : Kernel
        Matched by exact type, because a subclass may compute another function.
    rows : Tensor of shape (row_count, column_count)
    points : Tensor of shape (point_count, column_count)

    Raises
    ------
    NotImplementedError
        If the kernel, or a part of it, has no implementation here.
    """
    kernel_type = type(kernel)
    ones = rows.new_ones(len(rows))
    if kernel_type in (kernels.Sum, kernels.Product):
        first = compute_covariance(kernel.k1, rows, points)
        second = compute_covariance(kernel.k2, rows, points)
        combine = torch.add if kernel_type is kernels.Sum else torch.mul
        return Covariance(combine(first.cross, second.cross), combine(first.diagonal, second.diagonal))
    if kernel_type is kernels.Exponentiation:
        base = compute_covariance(kernel.kernel, rows, points)
        return Covariance(base.cross**kernel.exponent, base.diagonal**kernel.exponent)
    if kernel_type is kernels.ConstantKernel:
        cross = rows.new_tensor(kernel.constant_value).expand(len(rows), len(points))
        return Covariance(cross, kernel.constant_value * ones)
    if kernel_type is kernels.WhiteKernel:
        return Covariance(rows.new_zeros(()).expand(len(rows), len(points)), kernel.noise_level * ones)
    if kernel_type is kernels.DotProduct:
        return Covariance(rows @ points.T + kernel.sigma_0**2, rows.square().sum(1) + kernel.sigma_0**2)
    return Covariance(_compute_stationary_covariance(kernel, rows, points), ones)


def _compute_stationary_covariance(kernel: kernels.Kernel, rows: Tensor, points: Tensor) -> Tensor:
    """Return the cross-covariance of an RBF, Matern or rational quadratic kernel.

    See Rasmussen and Williams (2006), equations 4.17 and 4.19.
    """
    nu = getattr(kernel, "nu", math.inf)
    if type(kernel) not in STATIONARY_KERNELS or nu not in CLOSED_FORM_NU_VALUES:
        raise NotImplementedError(f"kernel={kernel} has no differentiable implementation.")
    precision = rows.new_tensor(np.asarray(kernel.length_scale, dtype=float) ** -2).expand(rows.shape[1])
    squared_norms = (rows.square() @ precision)[:, None] + points.square() @ precision
    squared_distances = torch.addmm(squared_norms, rows * precision, points.T, alpha=-2)
    if type(kernel) is kernels.RationalQuadratic:
        return (1 + squared_distances / (2 * kernel.alpha)) ** -kernel.alpha
    if nu == math.inf:
        return (-0.5 * squared_distances).exp()
    distances = (2 * nu * squared_distances).clamp_min(1e-30).sqrt()  # sqrt has no gradient at 0
    polynomial = 1 + (nu > 1) * distances + (nu > 2) * distances**2 / 3
    return polynomial * (-distances).exp()
