"""`Threat` and `Change` as data."""

import numpy as np
import pytest

import bayesguard as bg


@pytest.fixture
def threat():
    return bg.Threat(
        relations=["a <= b"],
        mutable={"a": bg.Change(bounds=[0, None], cost=np.float64(2)), "b": bg.Change()},
        norm="l2",
        malicious=np.array([1]),
        budget=0.5,
    )


def test_repr_is_stable_for_checkpoint_hashes(threat):
    assert repr(threat) == (
        "Threat(budget=0.5, malicious=(1,), norm='l2', "
        "mutable={'a': Change(cost=2.0, bounds=(0, None)), 'b': Change()}, relations=('a <= b',))"
    )


def test_from_dict_inverts_to_dict(threat):
    assert bg.Threat.from_dict(threat.to_dict()) == threat
