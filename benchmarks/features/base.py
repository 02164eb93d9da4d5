"""The description of one timed comparison, and the data and models that several features use."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import build_box_threat, get_data_path

BOX_THREAT = build_box_threat(0.02)
CIFAR_RADIUS = 0.01


class Comparison(NamedTuple):
    """Two functions of a row count that do the same job. An attack returns the number of rows that it evaded.

    `row_counts` is (1, typical, ten times that), or only the first or the last two of these. A `peer_name` in
    italics marks a baseline that does only a part of the job.
    """

    row_counts: tuple[int, ...]
    run_bayesguard: Callable[[int], object]
    peer_name: str
    run_peer: Callable[[int], object]


@cache
def load_credit_table():
    """Return X as float32 in [0, 1], and y."""
    path = get_data_path("untidy/default of credit card clients.xlsx")
    table = pd.read_excel(path, header=1, index_col=0, engine="calamine")
    X = table.iloc[:, :-1].to_numpy(float)
    y = table.iloc[:, -1].to_numpy()
    return ((X - X.min(axis=0)) / np.ptp(X, axis=0)).astype(np.float32), y


def train_cifar_classifier():
    """Return a small CNN that ARA has trained, so that many rows resist the attacks."""
    from architectures import build_cifar_cnn
    from network_utils import build_linf_threat, train_classifier

    threat = build_linf_threat(CIFAR_RADIUS)
    return train_classifier("cifar", build_cifar_cnn, threat, n_particles=1, epochs=8, learning_rate=0.003)
