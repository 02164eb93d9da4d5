"""The distribution of attacks that `Langevin` describes."""

import numpy as np
import pytest

import bayesguard as bg


@pytest.mark.parametrize(("step_law", "max_step_size"), [("beta", 1), ("gamma", np.inf)])
def test_sample_attack_follows_stated_distributions(step_law, max_step_size):
    rng = np.random.default_rng(0)
    attacker = bg.Langevin(
        steps=4, step_size=0.5, step_law=step_law, losses={"margin": 3, "cross_entropy": 1}
    )
    attacks = [attacker.sample_attack(rng) for _ in range(4000)]
    step_counts = np.array([len(attack.step_sizes) for attack in attacks])
    first_step_sizes = np.array([attack.step_sizes[0] for attack in attacks])
    assert step_counts.mean() == pytest.approx(4, rel=0.06)
    assert step_counts.var() == pytest.approx(3, rel=0.06)
    assert first_step_sizes.mean() == pytest.approx(0.5, rel=0.06)
    assert first_step_sizes.max() < max_step_size
    assert np.mean([attack.loss == "margin" for attack in attacks]) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"losses": {"hinge": 1}}, "losses.*'hinge'"),
        ({"losses": {"margin": -1}}, r"losses\['margin'\]"),
        ({"victims": {"particle": 0}}, "sum.*victims"),
        ({"victims": {"stand_in": 1}}, "stand_ins has 0 modules"),
    ],
)
def test_invalid_weights_raise_value_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        bg.Langevin(**parameters)
