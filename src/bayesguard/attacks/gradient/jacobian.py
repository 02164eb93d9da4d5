"""The Jacobian of a pipeline's preprocessing, through which gradients reach the user's columns."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from bayesguard.models.neural.network import Network
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.tabular.moves import apply_single_moves
from bayesguard.threat.tabular.space import TabularSpace
from bayesguard.utils.indices import split_into_batches
from bayesguard.utils.typing import FloatArray, IndexArray

AFFINITY_TEST_ROW_COUNT = 8
AFFINITY_TOLERANCE = 1e-3  # relative to the largest expected change of an input


def has_preprocessing(model: TargetModel, network: Network, space: TabularSpace) -> bool:
    """Return whether the network's input can differ from the encoded rows of `space`."""
    schema = space.schema
    is_reordered = schema.has_column_names and network.column_names not in (None, schema.column_names)
    return bool(model.steps or schema.one_hot_groups or schema.categories or is_reordered)


def estimate_jacobian(
    model: TargetModel, network: Network, space: TabularSpace, X: FloatArray, column_indices: IndexArray
) -> Tensor | None:
    """Return the derivative of the network's input with respect to the encoded row, by finite differences.

    Parameters
    ----------
    model : TargetModel
        Its `transform` is differentiated.
    network : Network
    space : TabularSpace
    X : ndarray of shape (row_count, column_count)
        Encoded rows. The differences are taken at the first, and verified on the first few.
    column_indices : ndarray
        The columns that can change. All other rows of the result are zero.

    Returns
    -------
    Tensor of shape (column_count, input_count) or None
        None if the preprocessing is not affine in those columns.
    """

    def compute_inputs(encoded_rows: FloatArray) -> Tensor:
        return network.convert_to_tensor(model.transform(space.decode_rows(encoded_rows))).double()

    base_row = np.where(np.isnan(X[:1]), np.nan_to_num(space.medians), X[:1])
    step_sizes = np.maximum(1, np.abs(base_row[0])).round()
    base_inputs = compute_inputs(base_row)
    jacobian = base_inputs.new_zeros(space.column_count, base_inputs.shape[1])
    for indices in split_into_batches(len(column_indices), space.column_count):
        columns = column_indices[indices]
        probe_rows = apply_single_moves(base_row, columns, (base_row[0] + step_sizes)[columns])
        differences = compute_inputs(probe_rows) - base_inputs
        jacobian[columns] = differences / torch.tensor(step_sizes[columns, None]).to(base_inputs)

    test_rows = X[:AFFINITY_TEST_ROW_COUNT]
    changes = np.zeros(test_rows.shape)
    changes[:, column_indices] = 2 * step_sizes[column_indices] * ~np.isnan(test_rows[:, column_indices])
    expected = torch.tensor(changes).to(base_inputs) @ jacobian
    actual = compute_inputs(test_rows + changes) - compute_inputs(test_rows)
    is_affine = torch.allclose(actual, expected, atol=AFFINITY_TOLERANCE * float(expected.abs().max()))
    return jacobian.to(network.template_tensor) if is_affine else None
