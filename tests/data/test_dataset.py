"""Conversion of user input by `Dataset`."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.utils.data import DataLoader, TensorDataset

from bayesguard.data.dataset import Dataset

ROWS = [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]


@pytest.fixture
def loader():
    return DataLoader(TensorDataset(torch.tensor(ROWS), torch.tensor([1, 0, 1])), batch_size=2)


def test_from_input_converts_rows_and_reference():
    dataset = Dataset.from_input(ROWS, reference=sparse.coo_matrix(ROWS))
    assert dataset.X.shape == (3, 2)
    assert dataset.row_count == 3
    assert dataset.reference.format == "csr"


def test_from_input_reads_rows_and_labels_from_loader(loader):
    dataset = Dataset.from_input(loader)
    assert dataset.X.tolist() == ROWS
    assert dataset.encode_labels(np.array([0, 1])).tolist() == [1, 0, 1]


def test_from_input_rejects_loader_with_labels(loader):
    with pytest.raises(ValueError, match="y must be None"):
        Dataset.from_input(loader, [1, 0, 1])


def test_encode_labels_follows_order_of_classes():
    dataset = Dataset.from_input(ROWS, ["ham", "spam", "spam"])
    assert dataset.encode_labels(np.array(["spam", "ham"])).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "one label for each of the 3 rows"),
        ([0, 1], "one label for each of the 3 rows"),
        ([0, None, 1], "label of row 1 is missing"),
        ([0, 1, 2], "label 2 is not among the classes"),
    ],
)
def test_encode_labels_rejects_invalid_labels(y, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_input(ROWS, y).encode_labels(np.array([0, 1]))


@pytest.mark.parametrize(("convert", "expected_type"), [(torch.tensor, torch.Tensor), (np.array, np.ndarray)])
def test_restore_container_returns_type_of_input(convert, expected_type):
    dataset = Dataset.from_input(convert(ROWS))
    assert isinstance(dataset.X, np.ndarray)
    assert isinstance(dataset.restore_container(dataset.X), expected_type)
