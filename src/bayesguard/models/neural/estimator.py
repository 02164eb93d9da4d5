"""The scikit-learn base class of the Gaussian process and the Bayesian networks."""

from __future__ import annotations

from typing import cast

import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from bayesguard.data.containers.tensor import is_data_loader, unpack_data_loader
from bayesguard.data.dataset import validate_rows
from bayesguard.data.rows import convert_to_rows, is_sparse
from bayesguard.models.fitting import encode_training_labels
from bayesguard.models.neural.network import Network
from bayesguard.utils.typing import Array, ArrayContainer, FloatArray, IndexArray, InputRows, Labels, Rows


class UncertainClassifier(ClassifierMixin, BaseEstimator):
    """A classifier with a posterior, an uncertainty and input gradients. Subclasses implement `fit`.

    Attributes
    ----------
    network_ : Network
        Set by `fit`. `network_.module` is a PyTorch module that returns a log-score for each class.
    """

    network_: Network

    def get_network(self) -> Network:
        """Return the fitted model in the form that gradient attacks use.

        Returns
        -------
        Network
            The attribute `network_`.

        Raises
        ------
        sklearn.exceptions.NotFittedError
            If the estimator is not fitted.
        """
        check_is_fitted(self)
        return self.network_

    def predict(self, X: Rows) -> Array:
        """Predict the class with the highest score.

        Parameters
        ----------
        X : array-like, tensor, data frame or DataLoader of shape (row_count, ...)
            The rows to classify. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (row_count,)
            Labels from `classes_`.
        """
        return self.get_network().predict(self._validate_rows(X))

    def decision_function(self, X: Rows) -> FloatArray:
        """Return the log-scores that `predict` maximises.

        Parameters
        ----------
        X : array-like, tensor, data frame or DataLoader of shape (row_count, ...)
            The rows to score.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, class_count)
            For two classes, the score of the second minus that of the first.
        """
        return self.get_network().decision_function(self._validate_rows(X))

    def predict_proba(self, X: Rows) -> FloatArray:
        """Return the posterior predictive probabilities.

        Parameters
        ----------
        X : array-like, tensor, data frame or DataLoader of shape (row_count, ...)
            The rows to score.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            The columns are in the order of `classes_`.
        """
        network = self.get_network()
        return network.map_batches(
            lambda rows: network.compute_posterior(rows)[0].exp(), self._validate_rows(X)
        )

    @available_if(lambda self: getattr(self, "n_particles", None) != 1)
    def predict_uncertainty(self, X: Rows) -> FloatArray:
        """Return the posterior variance of each row. A model with `n_particles=1` lacks this method.

        Parameters
        ----------
        X : array-like, tensor, data frame or DataLoader of shape (row_count, ...)
            The rows to evaluate.

        Returns
        -------
        ndarray of shape (row_count,)
            For a Gaussian process, the variance of the latent function; for a network, that of the
            probabilities. Both are averaged over the classes.
        """
        return self.get_network().predict_uncertainty(self._validate_rows(X))

    def gradients(self, X: Rows) -> tuple[FloatArray, FloatArray]:
        """Return the gradients of the confidence and of the uncertainty with respect to the input.

        Parameters
        ----------
        X : array-like, tensor, data frame or DataLoader of shape (row_count, ...)
            The rows at which to differentiate.

        Returns
        -------
        confidence_gradients : ndarray of shape (row_count, ...)
            The gradient of the probability of each row's most probable class.
        uncertainty_gradients : ndarray of shape (row_count, ...)
            The gradient of `predict_uncertainty`.

        Raises
        ------
        ValueError
            If the module takes integer inputs.
        """
        return self.get_network().compute_input_gradients(self._validate_rows(X))

    def _validate_training_data(self, X: InputRows, y: Labels | None) -> tuple[ArrayContainer, IndexArray]:
        """Set `classes_` and the input attributes, and return the validated rows and their class indices."""
        X, y = unpack_data_loader(X, y)
        X = self._validate_rows(X, reset=True)
        self.classes_, class_indices = encode_training_labels(self, X, y)
        return X, class_indices

    def _validate_rows(self, X: Rows, *, reset: bool = False) -> ArrayContainer:
        """Return `X` as an array, sparse matrix or frame. With `reset`, record its columns and densify it."""
        if torch.is_tensor(X) or is_data_loader(X):
            X = convert_to_rows(X)
        rows = cast(ArrayContainer, validate_rows(self, X, reset=reset, allow_nd=True))
        return rows.toarray() if is_sparse(rows) and reset else rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
