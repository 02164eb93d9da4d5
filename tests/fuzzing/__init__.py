"""A differential fuzzer: it attacks random models, and checks each status by enumeration through `predict`.

It uses only the public API, and reimplements the threat's rules. The regression seeds in
tests/test_fuzzing.py depend on the number and order of all random draws in this package.
"""

import warnings

import numpy as np

from fuzzing.outcome import Outcome
from fuzzing.table_problems import check_table_problems
from fuzzing.text_edit_problems import check_text_edit_problems
from fuzzing.text_problems import check_text_problems

TEXT_PROBABILITY = 0.15


def check_seed(seed) -> list[Outcome]:
    """Fit one random model, and attack it under several random threats."""
    rng = np.random.default_rng(seed)
    check_problems = check_text_problems if rng.random() < TEXT_PROBABILITY else check_table_problems
    return _collect_outcomes(check_problems(rng))


def check_text_edit_seed(seed) -> list[Outcome]:
    """Fit one random model of texts or mixed frames, and attack it under several threats with text operators."""
    return _collect_outcomes(check_text_edit_problems(np.random.default_rng(seed)))


def _collect_outcomes(outcomes):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return list(outcomes)
