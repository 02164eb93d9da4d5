"""The contract of `Prior`, for each implementation."""

import itertools

import numpy as np
import pytest

from bayesguard.simulation.priors import BootstrapPrior, MixturePrior

ALL_ROWS = np.array(list(itertools.product((0.0, 1.0), repeat=2)))


@pytest.fixture(scope="module", params=["bootstrap", "mixture"])
def prior(request):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    X = (rng.random((200, 2)) < np.where(y, 0.7, 0.3)[:, None]).astype(float)
    return (
        BootstrapPrior(X, y)
        if request.param == "bootstrap"
        else MixturePrior.fit(X, y, np.zeros(2, bool), rng)
    )


def test_joint_probabilities_sum_to_one(prior):
    assert np.exp(prior.compute_log_joint(ALL_ROWS)).sum() == pytest.approx(1)


def test_sample_frequencies_match_joint_probabilities(prior):
    X, class_indices = prior.sample_rows(20_000, np.random.default_rng(1))
    frequencies = np.bincount((X @ [4, 2]).astype(int) + class_indices).reshape(4, 2) / len(X)
    assert frequencies == pytest.approx(np.exp(prior.compute_log_joint(ALL_ROWS)), abs=0.01)


def test_support_lists_column_values(prior):
    assert prior.get_support(1).tolist() == [0, 1]
