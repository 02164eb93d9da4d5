"""`Dataset`: the data arguments of a public function, converted once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from bayesguard.data.containers.tensor import create_tensor, is_tensor, unpack_data_loader
from bayesguard.data.labels import encode_labels, validate_labels
from bayesguard.data.rows import convert_to_rows, count_rows, is_frame
from bayesguard.utils.typing import Array, IndexArray, InputRows, Labels, Rows

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows, labels and reference rows, in containers that `take_rows` can index.

    It holds no encoded matrix, because a long or sparse table is encoded one batch at a time.

    Parameters
    ----------
    X : array, CSR matrix, data frame or sequence of str
        Rows that `convert_to_rows` has converted.
    y : array-like of shape (row_count,), default=None
        Labels as the user passed them; `encode_labels` validates them.
    reference : array, CSR matrix, data frame or sequence of str, default=None
        Clean rows that determine each column's kind and range.
    device : torch.device, default=None
        Device of the user's rows, if those were a tensor.
    """

    X: Rows
    y: Labels | None = None
    reference: Rows | None = None
    device: torch.device | None = None

    @classmethod
    def from_input(cls, X: InputRows, y: Labels | None = None, reference: InputRows | None = None) -> Dataset:
        """Convert a user's arguments. `X` may be a PyTorch data loader, which then supplies the labels."""
        X, y = unpack_data_loader(X, y)
        return cls(
            X=convert_to_rows(X),
            y=y,
            reference=None if reference is None else convert_to_rows(reference),
            device=X.device if is_tensor(X) else None,
        )

    @property
    def row_count(self) -> int:
        """Number of rows in `X`."""
        return count_rows(self.X)

    def encode_labels(self, classes: Array) -> IndexArray:
        """Validate `y`, and return the index of each row's label in `classes`."""
        return encode_labels(validate_labels(self.y, self.X), classes)

    def restore_container(self, X_adv: Rows) -> Rows:
        """Return `X_adv` as a tensor on the user's device if the user passed tensors, else unchanged."""
        return X_adv if self.device is None else create_tensor(X_adv, self.device)


def validate_rows(estimator: BaseEstimator, X: Rows, *, reset: bool, **check_params: object) -> Rows:
    """Validate an estimator's input with scikit-learn, without converting a data frame.

    Parameters
    ----------
    estimator : BaseEstimator
        The estimator whose `n_features_in_` and `feature_names_in_` are set or compared.
    X : table
        The user's rows. A sparse matrix becomes CSR.
    reset : bool
        True in `fit`. Otherwise a data frame is not checked, because its columns are matched by name later.
    **check_params : object
        Passed to `sklearn.utils.validation.validate_data`, except for a data frame.
    """
    if is_frame(X):
        return validate_data(estimator, X, skip_check_array=True) if reset else X
    return validate_data(estimator, X, reset=reset, accept_sparse="csr", **check_params)
