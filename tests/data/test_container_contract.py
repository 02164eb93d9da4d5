"""The contract of `TableContainer`, over its registry, as `Schema` uses it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from bayesguard.data.containers.registry import CONTAINERS, find_container, get_container
from bayesguard.data.rows import concatenate_rows, count_rows, take_rows
from bayesguard.data.schema import Schema
from bayesguard.threat.tabular.space import EDIT_DTYPE

VALUES = np.array([[1, 0], [0, 5], [3, 7]])
TABLE_FACTORIES = {
    "array": np.array,
    "sparse": sparse.csr_matrix,
    "pandas": lambda values: pd.DataFrame(values, columns=["a", "b"]),
    "narwhals": lambda values: pl.DataFrame(values, schema=["a", "b"], orient="row"),
}


@pytest.fixture(params=CONTAINERS)
def container_name(request):
    return request.param


@pytest.fixture
def X(container_name):
    return TABLE_FACTORIES[container_name](VALUES.copy())


@pytest.fixture
def schema(X):
    return Schema.from_rows(X)


def test_registry_finds_container_by_rows_and_by_schema(container_name, X, schema):
    assert find_container(X) is CONTAINERS[container_name]
    assert get_container(schema.container) is CONTAINERS[container_name]


def test_get_column_returns_one_dimensional_array(X, schema):
    assert schema.get_column(X, 1).tolist() == [0, 5, 7]


@pytest.mark.parametrize(
    ("categories", "expected"),
    [({}, VALUES), ({1: [7, 5, 0]}, [[1, 2], [0, 1], [3, 0]])],
    ids=["numbers", "codes"],
)
def test_decode_rows_inverts_encode_rows(X, schema, categories, expected):
    schema.categories = categories
    matrix = schema.encode_rows(X)
    np.testing.assert_array_equal(matrix, expected)
    decoded = schema.decode_rows(matrix)
    assert type(decoded) is type(X)
    assert Schema.from_rows(decoded) == Schema.from_rows(X)
    np.testing.assert_array_equal(schema.encode_rows(decoded), matrix)


@pytest.mark.parametrize(("value", "expected_dtype"), [(9, "int64"), (0.5, "float64")])
def test_apply_edits_changes_one_cell_and_widens_dtype_if_necessary(X, schema, value, expected_dtype):
    edited = schema.apply_edits(X, np.array([(1, 0, value)], EDIT_DTYPE))
    assert type(edited) is type(X)
    assert Schema.from_rows(edited).dtypes[0] == expected_dtype
    assert schema.encode_rows(edited).tolist() == [[1, 0], [value, 5], [3, 7]]
    np.testing.assert_array_equal(schema.encode_rows(X), VALUES)


def test_take_and_concatenate_preserve_container(X, schema):
    result = concatenate_rows([take_rows(X, np.array([2])), take_rows(X, np.array([0, 2]))])
    assert type(result) is type(X)
    assert count_rows(result) == 3
    np.testing.assert_array_equal(schema.encode_rows(result), VALUES[[2, 0, 2]])
