"""A quick, seeded run of the differential fuzzer; benchmarks/fuzz.py is the long run."""

from collections import Counter

import pytest
from fuzzing import check_seed, check_text_edit_seed

SEEDS_PER_TEST = 25
REGRESSION_SEEDS = [852, 10019, 10562, 10724, 13163, 20329, 21149, 22969]  # each has exposed a fault
TEXT_EDIT_SEEDS = range(2, 13)  # protected models and pipelines, each on texts and on mixed frames


@pytest.mark.parametrize("first_seed", range(0, 4 * SEEDS_PER_TEST, SEEDS_PER_TEST))
def test_attack_statuses_agree_with_enumeration(first_seed):
    counts = Counter()
    for seed in range(first_seed, first_seed + SEEDS_PER_TEST):
        for outcome in check_seed(seed):
            assert not outcome.faults, f"Seed {seed}: {outcome.description}"
            counts += outcome.counts
    assert counts["safe"] > 50
    assert counts["evaded"] > 50


@pytest.mark.parametrize("seed", REGRESSION_SEEDS)
def test_regression_seed_has_no_fault(seed):
    assert [fault for outcome in check_seed(seed) for fault in outcome.faults] == []


def test_text_edit_statuses_agree_with_obfuscators():
    counts = Counter()
    for seed in TEXT_EDIT_SEEDS:
        for outcome in check_text_edit_seed(seed):
            assert not outcome.faults, f"Seed {seed}: {outcome.description}"
            counts += outcome.counts
    assert counts["safe"] > 20
    assert counts["evaded"] > 20
