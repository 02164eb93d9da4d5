"""The registry of table containers."""

from __future__ import annotations

from bayesguard.data.containers.array import NumpyContainer
from bayesguard.data.containers.base import TableContainer
from bayesguard.data.containers.narwhals_frame import NarwhalsContainer
from bayesguard.data.containers.pandas_frame import PandasContainer
from bayesguard.data.containers.sparse import SparseContainer
from bayesguard.utils.typing import Rows

# By `TableLayout.container`, in the order of matching. narwhals also accepts pandas, so it is last.
CONTAINERS: dict[str, TableContainer] = {
    "array": NumpyContainer(),
    "sparse": SparseContainer(),
    "pandas": PandasContainer(),
    "narwhals": NarwhalsContainer(),
}


def find_container(X: Rows) -> TableContainer:
    """Return the container that matches the type of `X`. Any other type is treated as an array."""
    for container in CONTAINERS.values():
        if container.matches_type(X):
            return container
    return CONTAINERS["array"]


def get_container(name: str) -> TableContainer:
    """Return the container for a `TableLayout.container`. Any other name is a backend of narwhals."""
    return CONTAINERS.get(name, CONTAINERS["narwhals"])
