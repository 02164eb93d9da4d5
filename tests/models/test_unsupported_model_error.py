"""The attributes by which `UnsupportedModelError` identifies its cause."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer
from sklearn.tree import DecisionTreeClassifier

import bayesguard as bg
from bayesguard.models.allowlist import UnsupportedModelError
from bayesguard.models.extraction import extract_representation
from bayesguard.models.target_model import TargetModel
from bayesguard.threat.resolve import resolve_threat


def capture_extraction_error(transformer):
    """Return the error for a pipeline whose only column the attacker can make negative."""
    X = pd.DataFrame({"amount": np.linspace(0.5, 4, 20)})
    model = make_pipeline(transformer, DecisionTreeClassifier()).fit(X, X["amount"] > 2)
    space = resolve_threat(bg.Threat(budget=1, bounds=(-5, 5)), X)
    with pytest.raises(UnsupportedModelError) as caught:
        extract_representation(TargetModel(model), space, space.encode_rows(X))
    return caught.value


def test_undefined_step_sets_column_and_rejection_reason():
    error = capture_extraction_error(FunctionTransformer(np.log))
    assert error.column == "amount"
    assert (
        error.rejection_reason
        == "FunctionTransformer(log), undefined on part of the range, on column 'amount'"
    )


def test_non_monotone_step_sets_only_column():
    error = capture_extraction_error(KBinsDiscretizer(strategy="uniform"))
    assert error.column == "amount"
    assert error.rejection_reason is None


def test_unmodelled_step_sets_no_column():
    error = capture_extraction_error(PCA())
    assert error.column is None
    assert error.rejection_reason is None


def test_attributes_survive_pickling():
    error = pickle.loads(
        pickle.dumps(UnsupportedModelError("message", column="amount", rejection_reason="reason"))
    )
    assert (str(error), error.column, error.rejection_reason) == ("message", "amount", "reason")
