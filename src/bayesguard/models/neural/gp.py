"""`GPClassifier`: a Gaussian process with confidence, latent uncertainty and input gradients."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Self, cast

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from bayesguard.models.neural.estimator import UncertainClassifier
from bayesguard.models.neural.inputs import copy_as_dense, get_column_names
from bayesguard.models.neural.latent import (
    LOGISTIC_LINK,
    PROBIT_LINK,
    LatentGP,
    convert_sklearn_gp,
    extract_laplace_latents,
)
from bayesguard.utils.indices import select_spaced_indices
from bayesguard.utils.seeds import draw_seed
from bayesguard.utils.settings import check_integer
from bayesguard.utils.typing import FloatArray, IndexArray, Labels, RandomStateLike, Rows

MAX_DEFAULT_EXACT_ROWS = 1_500  # above this, the default is the sparse form
MAX_EXACT_ROWS = 10_000
DEFAULT_INDUCING_POINTS = 256
MAX_INDUCING_POINTS = 4_000
LENGTH_SCALE_SAMPLE_SIZE = 300


class GPClassifier(UncertainClassifier):
    """A Gaussian process classifier with a latent variance and exact input gradients.

    The exact form is scikit-learn's Laplace approximation. The sparse form, for many rows or classes, is a
    variational approximation fitted with GPyTorch.

    Parameters
    ----------
    kernel : sklearn.gaussian_process.kernels.Kernel, default=None
        Selects the exact form, for at most 10,000 rows. If None, the kernel is a scaled RBF, and columns whose
        range exceeds the median range are first scaled down to it.
    n_inducing : int, default=None
        Selects the sparse form with this many inducing points, at most 4,000. If both `kernel` and `n_inducing`
        are None, two classes with at most 1,500 rows use the exact form, and all other data 256 points.
    random_state : int, RandomState or None, default=0
        Seeds the inducing points and the mini-batches of the sparse form.

    Attributes
    ----------
    classes_ : ndarray of shape (class_count,)
        The class labels.
    network_ : Network
        `network_.module` is the fitted model as a PyTorch module that returns log-probabilities.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (column_count,)
        The column names, if `X` was a data frame with string names.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        n_inducing: int | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.kernel = kernel
        self.n_inducing = n_inducing
        self.random_state = random_state

    @classmethod
    def of(cls, fitted: GaussianProcessClassifier) -> Self:
        """Convert a fitted scikit-learn Gaussian process classifier, without refitting it.

        Parameters
        ----------
        fitted : GaussianProcessClassifier
            Its kernel may combine RBF, Matern (`nu` of 0.5, 1.5 or 2.5), rational quadratic, dot product,
            constant and white kernels.

        Returns
        -------
        GPClassifier
            A fitted classifier with the same latent posterior.

        Raises
        ------
        ValueError
            If `fitted` has another type, is not fitted, is one-vs-one, or has an unsupported kernel.
        """
        if not isinstance(fitted, GaussianProcessClassifier):
            raise ValueError(f"fitted must be a GaussianProcessClassifier, not a {type(fitted).__name__}.")
        check_is_fitted(fitted)
        network = convert_sklearn_gp(fitted)
        if network is None:
            raise ValueError(
                "fitted must be one-vs-rest with a differentiable kernel, but has "
                f"multi_class={fitted.multi_class!r} and kernel={fitted.kernel}."
            )
        gp = cls(fitted.kernel)
        gp.network_ = network
        gp.classes_ = fitted.classes_
        gp.n_features_in_ = fitted.n_features_in_
        if hasattr(fitted, "feature_names_in_"):
            gp.feature_names_in_ = fitted.feature_names_in_
        return gp

    def fit(self, X: Rows, y: Labels) -> Self:
        """Fit the kernel's hyperparameters and the latent posterior.

        Parameters
        ----------
        X : array-like, tensor, data frame or DataLoader of shape (row_count, ...)
            Finite numbers. Rows with several axes are flattened.
        y : array-like of shape (row_count,)
            The class labels. May be None if `X` is a DataLoader that yields them.

        Returns
        -------
        GPClassifier
            This estimator, fitted.

        Raises
        ------
        ValueError
            If both `kernel` and `n_inducing` are set, or `kernel` is set and `X` has over 10,000 rows.
        """
        X, class_indices = self._validate_training_data(X, y)
        rows = copy_as_dense(X, np.float64).reshape(len(class_indices), -1)
        seed = draw_seed(self.random_state)
        scale = _compute_column_scale(rows) if self.kernel is None else np.ones(rows.shape[1])
        rows /= scale
        length_scale = _estimate_length_scale(rows)
        if point_count := self._choose_inducing_point_count(len(rows)):
            from bayesguard.models.neural.sparse_gp import fit_sparse_gp  # only this form imports GPyTorch

            sparse_gp = fit_sparse_gp(rows, class_indices, point_count, length_scale, seed)
            module = LatentGP(sparse_gp.extract_latents(), PROBIT_LINK, scale)
        else:
            exact_gp = self._fit_exact_gp(rows, class_indices, length_scale, seed)
            module = LatentGP(extract_laplace_latents(exact_gp), LOGISTIC_LINK, scale)
        self.network_ = module.build_network(X.shape[1:], self.classes_, get_column_names(X))
        return self

    def predict_latent(self, X: Rows) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mean and variance of the latent function.

        Parameters
        ----------
        X : array-like, tensor, data frame or DataLoader of shape (row_count, ...)
            The rows to evaluate.

        Returns
        -------
        mean, variance : ndarray of shape (row_count,) or (row_count, class_count)
            With more than two classes, there is one column for each.
        """
        network = self.get_network()
        gp = cast(LatentGP, network.module)
        moments = network.map_batches(
            lambda rows: torch.stack(gp.compute_moments(rows), 1), self._validate_rows(X)
        )
        mean, variance = np.moveaxis(moments[..., 0] if len(self.classes_) == 2 else moments, 1, 0)
        return mean, variance

    def _fit_exact_gp(
        self, rows: FloatArray, class_indices: IndexArray, length_scale: float, seed: int
    ) -> GaussianProcessClassifier:
        """Fit scikit-learn's Laplace approximation. `length_scale` initialises the default kernel."""
        length_scale_bounds = (length_scale / 100, length_scale * 100)
        default_kernel = ConstantKernel(100.0, (1e-2, 1e4)) * RBF(length_scale, length_scale_bounds)
        gp = GaussianProcessClassifier(
            self.kernel or default_kernel, optimizer=_optimise_kernel, copy_X_train=False, random_state=seed
        )
        with (
            # NumPy and SciPy each have a BLAS thread pool, and on small matrices the two contend.
            threadpool_limits(1 if len(rows) <= MAX_DEFAULT_EXACT_ROWS else None, "blas"),
            # On separable classes, a hyperparameter reaches its bound.
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            return gp.fit(rows, class_indices)

    def _choose_inducing_point_count(self, row_count: int) -> int:
        """Return the number of inducing points, or 0 for the exact form."""
        if self.n_inducing is not None:
            check_integer("n_inducing", self.n_inducing, maximum=MAX_INDUCING_POINTS)
            if self.kernel is not None:
                raise ValueError(
                    f"n_inducing={self.n_inducing} selects the sparse form, which has its own RBF kernel. "
                    "Set kernel or n_inducing to None."
                )
            return self.n_inducing
        if self.kernel is not None:
            if row_count > MAX_EXACT_ROWS:
                raise ValueError(
                    f"An exact GP takes at most {MAX_EXACT_ROWS:,} rows, but X has {row_count:,}. "
                    "Set kernel=None for the sparse form."
                )
            return 0
        # With many classes, the one-vs-rest Laplace approximation is slow and very underconfident.
        is_small_binary_task = row_count <= MAX_DEFAULT_EXACT_ROWS and len(self.classes_) == 2
        return 0 if is_small_binary_task else DEFAULT_INDUCING_POINTS


def _compute_column_scale(rows: FloatArray) -> FloatArray:
    """Return the divisor of each column that limits its range to the median non-zero range."""
    ranges = np.ptp(rows, axis=0)
    if not ranges.any():
        return np.ones(rows.shape[1])
    return np.maximum(ranges / np.median(ranges[ranges > 0]), 1)


def _estimate_length_scale(rows: FloatArray) -> float:
    """Return the median distance between distinct rows of a sample."""
    distances = pdist(rows[select_spaced_indices(len(rows), LENGTH_SCALE_SAMPLE_SIZE)])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _optimise_kernel(
    objective: Callable[[FloatArray], tuple[float, FloatArray]], initial_theta: FloatArray, bounds: FloatArray
) -> tuple[FloatArray, float]:
    """Run L-BFGS-B until doubling a hyperparameter would hardly change the marginal likelihood."""
    result = minimize(
        objective, initial_theta, method="L-BFGS-B", jac=True, bounds=bounds, options={"gtol": 0.01}
    )
    return result.x, result.fun
