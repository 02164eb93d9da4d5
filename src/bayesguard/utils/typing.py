"""Type aliases that all packages share."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IndexArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]  # whose dtype is the user's: labels, cells of a table, or texts


class ArrayContainer(Protocol):
    """An array, tensor, sparse matrix, data frame or series."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any, /) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...

    def __len__(self) -> int: ...


class BatchLoader(Protocol):
    """A PyTorch data loader."""

    @property
    def batch_size(self) -> int | None: ...

    def __iter__(self) -> Iterator[Any]: ...


# Rows in the user's own container: a table, images or texts.
Rows: TypeAlias = ArrayContainer | Sequence[object]
InputRows: TypeAlias = Rows | BatchLoader
Label: TypeAlias = Hashable
Labels: TypeAlias = ArrayContainer | Sequence[Label]
# scikit-learn's convention for `random_state`.
RandomStateLike: TypeAlias = int | np.random.RandomState | None
PathLike: TypeAlias = str | os.PathLike[str]
