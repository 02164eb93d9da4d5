"""`attack` on the model types and containers that users pass."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import bayesguard as bg
from bayesguard.cli.demo import simulate_payments

ONE_EDIT_THREAT = bg.Threat(malicious=[1], budget=1, mutable=[0, 1, 2, 3])


@pytest.fixture(scope="module")
def payments():
    return simulate_payments(500)


@pytest.fixture
def frame(payments):
    return payments.drop(columns="verdict")


@pytest.fixture
def labels(payments):
    return payments["verdict"].to_numpy(str)


@pytest.fixture
def X(frame):
    """The numeric columns."""
    return frame.drop(columns="channel").to_numpy(float)


@pytest.fixture
def y(labels):
    return (labels == "fraud") * 1


def assert_all_rows_decided(result):
    assert "not_found" not in result.status
    assert "evaded" in result.status
    assert "safe" in result.status


def get_solver_names(result):
    return set(result.method) - {""}


def build_pipeline(classifier):
    transformer = make_column_transformer((OneHotEncoder(), ["channel"]), remainder=StandardScaler())
    return make_pipeline(transformer, classifier)


@pytest.mark.parametrize("convert_frame", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("classifier", [LogisticRegression(), RandomForestClassifier(10, random_state=0)])
def test_result_preserves_frame_type_and_input(convert_frame, classifier, frame, labels):
    original_values = frame.to_numpy().copy()
    rows = convert_frame(frame.set_axis(range(1000, 1500)))
    model = build_pipeline(classifier).fit(rows, labels)
    threat = bg.Threat(malicious="fraud", budget=1, frozen=["account_age_days", "payments_today"])
    result = bg.attack(model, rows, labels, threat=threat, reference=rows)

    assert_all_rows_decided(result)
    assert get_solver_names(result) <= {"closed form", "branch and bound"}
    assert type(result.X) is type(rows)
    assert list(result.X.dtypes) == list(rows.dtypes)
    is_changed = result.X.to_numpy() != rows.to_numpy()
    assert (is_changed.sum(axis=1) == (result.status == "evaded")).all()
    assert not is_changed[:, -2:].any()
    assert (model.predict(result.X)[result.status == "evaded"] == "honest").all()
    assert (rows.to_numpy() == original_values).all()


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(verbose=-1, min_data_per_group=5),
        XGBClassifier(enable_categorical=True),
        HistGradientBoostingClassifier(),
    ],
)
def test_native_categories_are_solved_exactly(model, frame, y):
    rows = frame[["channel", "new_device", "payments_today"]].astype({"channel": "category"})
    threat = bg.Threat(malicious=[1], budget=1, mutable=["channel"])
    result = bg.attack(model.fit(rows, y), rows, y, threat=threat)

    predictions = [
        model.predict(rows.assign(channel=pd.Categorical([channel] * len(rows), dtype=rows["channel"].dtype)))
        for channel in ("web", "shop", "phone")
    ]
    is_always_detected = np.all(predictions, axis=0)
    assert ((result.status == "safe") == (is_always_detected & (y == 1))).all()
    assert_all_rows_decided(result)
    assert get_solver_names(result) == {"branch and bound"}


@pytest.mark.parametrize("model", [LGBMClassifier(verbose=-1), XGBClassifier()])
def test_booster_has_same_statuses_as_its_classifier(model, X, y):
    model.fit(X, y)
    booster = model.booster_ if isinstance(model, LGBMClassifier) else model.get_booster()
    result = bg.attack(booster, X, y, threat=ONE_EDIT_THREAT, reference=X)
    expected = bg.attack(model, X, y, threat=ONE_EDIT_THREAT, reference=X)
    assert_all_rows_decided(result)
    assert get_solver_names(result) == {"branch and bound"}
    assert (result.status == expected.status).all()


@pytest.mark.parametrize(
    "model", [LogisticRegression(max_iter=999), LGBMClassifier(verbose=-1), XGBClassifier()]
)
def test_sparse_input_returns_sparse_evasions(model, X, y):
    rows = sparse.csr_matrix(X)
    result = bg.attack(model.fit(rows, y), rows, y, threat=ONE_EDIT_THREAT, reference=rows)
    is_evaded = result.status == "evaded"
    assert sparse.issparse(result.X)
    assert is_evaded.any()
    assert not model.predict(result.X)[is_evaded].any()
    assert ((rows != result.X).getnnz(axis=1) == is_evaded).all()


@pytest.mark.parametrize(
    "classifier", [LogisticRegression(max_iter=999), RandomForestClassifier(20, random_state=0)]
)
def test_attack_uses_decision_threshold(classifier, X, y):
    classifier.fit(X, y)
    models = {
        "default": classifier,
        "deployed": bg.Deployed(classifier, threshold=0.13),
        "fixed": FixedThresholdClassifier(classifier, threshold=0.13).fit(X, y),
        "tuned": TunedThresholdClassifierCV(classifier, cv=2).fit(X, y),
    }
    results = {
        name: bg.attack(model, X, y, threat=ONE_EDIT_THREAT, reference=X) for name, model in models.items()
    }
    for name in ("deployed", "tuned"):
        assert_all_rows_decided(results[name])
        assert get_solver_names(results[name])
    result = results["deployed"]
    assert (result.status == results["fixed"].status).all()
    assert result.counts["safe"] > results["default"].counts["safe"]
    assert (classifier.predict_proba(result.X)[result.status == "evaded", 1] < 0.13).all()


def test_max_queries_limits_evaluated_rows(X, y):
    classifier = LogisticRegression(max_iter=999).fit(X, y)
    query_sizes = []

    def compute_scores(rows):
        query_sizes.append(len(rows))
        return classifier.decision_function(rows)

    threat = bg.Threat(malicious=[1], budget=2)
    for row in X[y == 1][:20]:
        query_sizes.clear()
        model = bg.Deployed(compute_scores, threshold=0)
        result = bg.attack(model, row[None], [1], threat=threat, reference=X, max_queries=150)
        assert sum(query_sizes) <= 150
        assert result.status[0] in ("evaded", "already_wrong")


@pytest.mark.parametrize(
    "threat",
    [
        ONE_EDIT_THREAT,
        *(bg.Threat(malicious=[1], budget=1.5, norm=norm, scale="std") for norm in ("l1", "l2", "linf")),
    ],
)
def test_search_finds_most_evasions_and_proves_nothing(threat, X, y):
    model = XGBClassifier(n_estimators=30).fit(X, y)
    exact = bg.attack(model, X, y, threat=threat, reference=X, goal="any")
    searched = bg.attack(model.predict_proba, X, y, threat=threat, reference=X, goal="any")
    assert "safe" not in searched.status
    assert "not_found" not in exact.status
    assert (exact.status[searched.status == "evaded"] == "evaded").all()
    assert exact.counts["evaded"] > 0
    assert searched.counts["evaded"] >= 0.9 * exact.counts["evaded"]


@pytest.mark.parametrize(
    "classifier", [SVC(), LogisticRegression(), RandomForestClassifier(10, random_state=0)]
)
def test_row_result_is_independent_of_batch(classifier, X, y):
    model = make_pipeline(PowerTransformer(), classifier).fit(X, y)
    rows = X[y == 1][:12]
    batch_result = bg.attack(model, rows, np.ones(12), threat=ONE_EDIT_THREAT, reference=X)
    row_results = [bg.attack(model, row[None], [1], threat=ONE_EDIT_THREAT, reference=X) for row in rows]
    assert batch_result.status.tolist() == [result.status[0] for result in row_results]
    assert np.allclose(batch_result.X, [result.X[0] for result in row_results])


@pytest.mark.parametrize(
    "model", [LogisticRegression(max_iter=999), RandomForestClassifier(10, random_state=0), SVC()]
)
def test_attack_respects_relations_and_one_hot_groups(model):
    rng = np.random.default_rng(0)
    colours = ["red", "green", "blue"]
    rows = pd.DataFrame({"links": rng.integers(0, 5, 300), "words": rng.integers(5, 9, 300)})
    rows["share"] = rows["links"] / rows["words"]
    rows[colours] = np.eye(3, dtype=int)[rng.integers(3, size=300)]
    y = (rows["share"] + 0.2 * rows["red"] + rng.normal(0, 0.1, 300) > 0.4) * 1
    threat = bg.Threat(
        malicious=[1],
        budget=1,
        mutable={"links": bg.Change(step=1), "words": bg.Change(bounds=(1, 9)), "colour": bg.Change()},
        relations=["links <= words", "share = links / words"],
        one_hot={"colour": colours},
    )
    result = bg.attack(model.fit(rows, y), rows, y, threat=threat, reference=rows)

    X_adv = result.X
    assert np.allclose(X_adv["share"], X_adv["links"] / X_adv["words"])
    assert (X_adv["links"] <= X_adv["words"]).all()
    assert (X_adv[colours].sum(axis=1) == 1).all()
    assert_all_rows_decided(result)
    assert get_solver_names(result)

    safe_rows = rows[result.status == "safe"]
    edited_frames = [safe_rows.assign(links=(safe_rows["links"] + step).clip(0, 4)) for step in (-1, 1)]
    edited_frames += [safe_rows.assign(words=count)[safe_rows["links"] <= count] for count in range(4, 10)]
    edited_frames += [
        safe_rows.assign(red=red, green=green, blue=blue) for red, green, blue in np.eye(3, dtype=int)
    ]
    for edited in edited_frames:
        assert model.predict(edited.assign(share=edited["links"] / edited["words"])).all()


def test_timeout_returns_not_found():
    rng = np.random.default_rng(0)
    X = rng.random((600, 20))
    y = rng.integers(2, size=600)
    model = bg.Deployed(RandomForestClassifier(60, random_state=0).fit(X, y), threshold=0.3)
    threat = bg.Threat(malicious=[1], budget=0.06, norm="linf")
    result = bg.attack(model, X[:20], y[:20], threat=threat, time_limit=1e-4)
    assert "not_found" in result.status
    assert (result.lower_bound[result.status == "not_found"] < 0.06).all()
    assert "time_limit" in result.proof_obstacle


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": -1}, "budget must be"),
        ({"malicious": ["spam"]}, "'spam' is not among the classes"),
        ({"mutable": ["amuont"]}, "did you mean 'amount'"),
        ({"mutable": ["hour"], "frozen": ["hour"]}, "'hour' is both mutable and frozen"),
        ({"mutable": {"channel": bg.Change(direction="up")}}, "'channel' is categorical"),
        ({"mutable": {"hour": bg.Change(bounds=(0.2, 0.8))}}, "'hour' has no value"),
        ({"relations": ["amount <= hour"]}, "breaks the relation 'amount <= hour': amount ="),
        ({"relations": ["__import__('os')"]}, "Cannot read the relation"),
    ],
)
def test_invalid_threat_raises_value_error(settings, message, frame, labels):
    model = build_pipeline(LogisticRegression()).fit(frame, labels)
    with pytest.raises(ValueError, match=message):
        bg.attack(model, frame, labels, threat=bg.Threat(**{"budget": 1} | settings), reference=frame)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_queries": 20.5}, "max_queries must be"),
        ({"max_queries": 9}, "max_queries must be"),
        ({"time_limit": 0}, "time_limit must be"),
        ({"goal": "worst"}, "goal must be"),
        ({"method": "hclu"}, "method must be"),
        ({"method": "search"}, "method must be"),
        ({"method": "pgd", "max_queries": 50}, "max_queries applies"),
        ({"steps": 5}, "Unknown setting 'steps'"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message, X, y):
    model = LogisticRegression(max_iter=999).fit(X, y)
    with pytest.raises(ValueError, match=message):
        bg.attack(model, X, y, threat=ONE_EDIT_THREAT, **arguments)


def test_unfitted_model_raises_not_fitted_error(X, y):
    with pytest.raises(NotFittedError, match="not fitted"):
        bg.attack(LogisticRegression(), X, y, threat=ONE_EDIT_THREAT)


def test_missing_value_error_names_column(X, y):
    model = LogisticRegression(max_iter=999).fit(X, y)
    X_missing = np.where(np.arange(6) == 2, np.nan, X)
    with pytest.raises(
        ValueError, match=r"^Column 2 has missing values \(NaN\), which this model cannot take\.$"
    ):
        bg.attack(model, X_missing, y, threat=ONE_EDIT_THREAT)
