"""Errors for common mistakes in the arguments of `attack`."""

from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import bayesguard as bg

FRAME = pd.DataFrame({"amount": [1.0, 2.0, 3.0, 4.0], "count": [1, 2, 3, 4]})
LABELS = [0, 0, 1, 1]


def run_attack(X=FRAME, **arguments):
    defaults = {"threat": bg.Threat(budget=1), "reference": FRAME}
    return bg.attack(LogisticRegression().fit(FRAME, LABELS), X, LABELS, **(defaults | arguments))


def test_string_in_numeric_column_error_names_column():
    with pytest.raises(ValueError, match=r"Column 'count' should hold numbers.*'many'"):
        run_attack(FRAME.assign(count=[1, 2, "many", 4]))


def test_missing_reference_column_error_names_reference():
    with pytest.raises(ValueError, match=r"reference must .* 'amount'; the columns are \['n'\]"):
        run_attack(reference=pd.DataFrame({"n": [1]}))


@pytest.mark.parametrize("path", ["threat.toml", Path("threat.toml")])
def test_path_as_threat_error_suggests_read_threat(path):
    with pytest.raises(ValueError, match=r"read_threat\('threat.toml'\)"):
        run_attack(threat=path)
