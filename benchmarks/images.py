"""The image data sets that benchmarks and experiments share, and the binary tasks of Grosse et al.

Fashion-MNIST is read from Debian's package dataset-fashion-mnist, or from the directory in FASHION_MNIST.
All of CIFAR-10 is read from its binary version, unpacked to cifar10/cifar-10-batches-bin in BAYESGUARD_DATA.
"""

import gzip
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import get_data_path, load_scaled_rows, split_rows

FASHION_DIRECTORY = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
NPZ_PATHS = {"mnist": "mnist/mnist.npz", "cifar": "cifar10/cifar10_lossless_5k.npz"}
BINARY_TASKS = ("spambase", "fashion 1 9", "fashion 5 7", "mnist 1 9", "mnist 3 8")
GP_ROW_COUNT = 750  # training rows of a GP on a binary task


class Split(NamedTuple):
    """Training and test data, in the order of `train_test_split`."""

    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray


@cache
def load_images(dataset_name):
    """Return "mnist", "fashion", "cifar" or "cifar_full", as channels x height x width images in [0, 1]."""
    if dataset_name == "fashion":
        X, y = _read_fashion("train")
        X_test, y_test = _read_fashion("t10k")
    elif dataset_name == "cifar_full":
        X, y = _read_cifar(*(f"data_batch_{number}" for number in range(1, 6)))
        X_test, y_test = _read_cifar("test_batch")
    else:
        arrays = np.load(get_data_path(NPZ_PATHS[dataset_name]))
        X, X_test, y, y_test = (arrays[key] for key in ("x_train", "x_test", "y_train", "y_test"))
    return Split(
        _normalise_images(X), _normalise_images(X_test), y.ravel().astype(int), y_test.ravel().astype(int)
    )


def load_binary_task(task_name):
    """Return one of `BINARY_TASKS` as flat rows in [0, 1], with the training rows shuffled."""
    if task_name == "spambase":
        return Split(*split_rows(*load_scaled_rows(task_name)))
    dataset_name, *label_texts = task_name.split()
    labels = [int(text) for text in label_texts]
    X, X_test, y, y_test = load_images(dataset_name)
    training_indices = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(y, labels)))
    test_indices = np.flatnonzero(np.isin(y_test, labels))
    return Split(
        X[training_indices].reshape(len(training_indices), -1).astype(float),
        X_test[test_indices].reshape(len(test_indices), -1).astype(float),
        (y[training_indices] == labels[1]) * 1,
        (y_test[test_indices] == labels[1]) * 1,
    )


def _normalise_images(images):
    """Convert greyscale or channels-last bytes to channels-first float32 in [0, 1]."""
    channels_first = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(channels_first, np.float32) / 255


def _read_cifar(*batch_names):
    """Return the channels-last images and the labels of these binary batches."""
    paths = [get_data_path(f"cifar10/cifar-10-batches-bin/{name}.bin") for name in batch_names]
    records = np.concatenate([np.fromfile(path, np.uint8) for path in paths]).reshape(-1, 1 + 3 * 32 * 32)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]


def _read_fashion(prefix):
    """Return the images and the labels of the "train" or "t10k" files."""
    images = _read_idx_file(f"{prefix}-images-idx3", header_size=16).reshape(-1, 28, 28)
    return images, _read_idx_file(f"{prefix}-labels-idx1", header_size=8)


def _read_idx_file(name, header_size):
    content = gzip.decompress((FASHION_DIRECTORY / f"{name}-ubyte.gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=header_size)
