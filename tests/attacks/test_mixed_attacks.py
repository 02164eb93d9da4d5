"""Attacks on frames with text columns, against an enumeration of every feasible row."""

from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mixed_frames import CHANNELS, LINK_COUNTS, MUTABLE, TEXT, WORDS, create_frame, create_pipeline
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import LinearSVC

import bayesguard as bg
from bayesguard.models.text_columns import MissingTextFiller

VECTORISERS = {
    "counts": CountVectorizer,
    "binary": lambda: CountVectorizer(binary=True),
    "tfidf": TfidfVectorizer,
    "sublinear": lambda: make_pipeline(CountVectorizer(), TfidfTransformer(sublinear_tf=True)),
}


def enumerate_texts(text, budget):
    """Return the cheapest number of edits of each reachable multiset of `WORDS`."""
    costs = {}
    edits = list(product(WORDS, (1, -1)))
    for edit_count in range(budget + 1):
        for script in combinations_with_replacement(edits, edit_count):
            counts = {word: text.split().count(word) for word in WORDS}
            for word, change in script:
                counts[word] += change
            if min(counts.values()) >= 0:
                costs.setdefault(" ".join(word for word in WORDS for _ in range(counts[word])), edit_count)
    return costs


def compute_min_costs(model, frame, budget, editable=("subject", "body"), channel_cost=1, link_cost=1):
    """Return the cost of each row's cheapest evasion, or inf."""
    candidates = []
    for row_index, row in enumerate(frame.to_dict("records")):
        choices = {
            "subject": enumerate_texts(row["subject"], budget)
            if "subject" in editable
            else {row["subject"]: 0},
            "links": {count: link_cost * (count != row["links"]) for count in LINK_COUNTS},
            "body": enumerate_texts(row["body"], budget) if "body" in editable else {row["body"]: 0},
            "channel": {channel: channel_cost * (channel != row["channel"]) for channel in CHANNELS},
        }
        partial_rows = [((), 0)]
        for costs in choices.values():
            partial_rows = [
                ((*cells, cell), total + cost)
                for (cells, total), (cell, cost) in product(partial_rows, costs.items())
                if total + cost <= budget
            ]
        candidates += [(row_index, cost, *cells) for cells, cost in partial_rows]
    table = pd.DataFrame(candidates, columns=["row", "cost", *frame.columns])
    costs = table["cost"].where(model.predict(table[frame.columns]) == 0, np.inf)
    return costs.groupby(table["row"]).min().to_numpy()


def select_detected_rows(model, frame, labels, row_count=25):
    return frame[(labels == 1) & (model.predict(frame) == 1)][:row_count]


def attack_rows(model, rows, reference, budget=2, mutable=MUTABLE, text_edits=None, **settings):
    threat = bg.Threat(budget=budget, malicious=[1], mutable=mutable, text_edits=text_edits)
    return bg.attack(model, rows, [1] * len(rows), threat=threat, reference=reference, **settings)


def assert_exact(result, expected_costs):
    assert result.status.tolist() == np.where(np.isfinite(expected_costs), "evaded", "safe").tolist()
    np.testing.assert_array_equal(np.where(result.status == "safe", np.inf, result.cost), expected_costs)
    assert (result.lower_bound <= expected_costs).all()


@pytest.mark.parametrize(
    ("vectoriser", "classifier"),
    [
        ("counts", MultinomialNB()),
        ("binary", LinearSVC()),
        ("tfidf", LogisticRegression()),
        ("sublinear", LogisticRegression()),
    ],
)
def test_linear_pipeline_matches_enumeration(vectoriser, classifier):
    frame, labels = create_frame()
    model = create_pipeline(classifier, VECTORISERS[vectoriser]).fit(frame, labels)
    rows = select_detected_rows(model, frame, labels)
    result = attack_rows(model, rows, frame)
    assert_exact(result, compute_min_costs(model, rows, 2))
    assert set(result.status) == {"safe", "evaded"}
    assert set(result.method) == {"additive bound"}


def test_linear_pipeline_matches_enumeration_with_text_edit_costs():
    frame, labels = create_frame()
    model = create_pipeline(LogisticRegression()).fit(frame, labels)
    rows = select_detected_rows(model, frame, labels)
    result = attack_rows(model, rows, frame, budget=1, text_edits={"insertion": 0.5, "deletion": 0.5})
    assert_exact(result, compute_min_costs(model, rows, 2, channel_cost=2, link_cost=2) / 2)
    assert set(result.status) == {"safe", "evaded"}


@pytest.mark.parametrize("seed", range(4))
def test_linear_bounds_are_sound_with_weights_thresholds_and_unequal_costs(seed):
    frame, labels = create_frame(seed)
    weights = {"tfidfvectorizer-1": (-0.5, 3.0)[seed % 2]}
    pipeline = create_pipeline(LogisticRegression(C=10), transformer_weights=weights).fit(frame, labels)
    model = bg.Deployed(pipeline, threshold=(0.02, 0.1, 0.3, 0.7)[seed])
    rows = select_detected_rows(model, frame, labels, 10)
    mutable = MUTABLE | {"channel": bg.Change(cost=0.5)}
    result = attack_rows(model, rows[rows.columns[::-1]], frame, budget=3, mutable=mutable)
    expected_costs = compute_min_costs(model, rows, 3, channel_cost=0.5)
    assert (result.lower_bound <= expected_costs).all()
    np.testing.assert_array_equal(result.status == "evaded", np.isfinite(expected_costs))


@pytest.mark.parametrize("create_vectoriser", [CountVectorizer, TfidfVectorizer])
def test_row_that_a_compound_word_evades_is_not_safe(create_vectoriser):
    frame, labels = create_frame(words=["win", "cash", "lunch", "taxi"])
    model = create_pipeline(LogisticRegression(), create_vectoriser).fit(frame, labels)
    rows = select_detected_rows(model, frame, labels)
    is_evaded = model.predict(rows.assign(body=rows["body"] + " " + "TAX\u0130" * 500)) == 0
    assert is_evaded.any()
    assert "safe" not in attack_rows(model, rows, frame, budget=1).status[is_evaded]


@pytest.mark.parametrize("classifier", [LogisticRegression(), RandomForestClassifier(5, random_state=0)])
@pytest.mark.parametrize("text_edits", [None, "all"])
def test_frozen_texts_keep_tabular_proofs(classifier, text_edits):
    frame, labels = create_frame()
    model = create_pipeline(classifier, lambda: TfidfVectorizer(ngram_range=(1, 2))).fit(frame, labels)
    rows = select_detected_rows(model, frame, labels)
    result = attack_rows(model, rows, frame, mutable=["links", "channel"], text_edits=text_edits)
    assert_exact(result, compute_min_costs(model, rows, 2, editable=()))
    assert set(result.method) <= {"closed form", "branch and bound"}


def test_unread_texts_keep_tabular_proofs():
    frame, labels = create_frame()
    model = create_pipeline(RandomForestClassifier(5, random_state=0), text_columns=["subject"]).fit(
        frame, labels
    )
    rows = select_detected_rows(model, frame, labels)
    mutable = {name: change for name, change in MUTABLE.items() if name != "subject"}
    result = attack_rows(model, rows, frame, mutable=mutable, text_edits="all")
    assert_exact(result, compute_min_costs(model, rows, 2, editable=()))
    assert result.X["body"].equals(rows["body"])


def test_polars_frame_gives_same_result_as_pandas():
    frame, labels = create_frame()
    model = create_pipeline(LogisticRegression()).fit(frame, labels)
    rows = select_detected_rows(model, frame, labels)
    expected = attack_rows(model, rows, frame)
    result = attack_rows(model, pl.from_pandas(rows), pl.from_pandas(frame))
    assert result.status.tolist() == expected.status.tolist()
    assert result.X.rows() == list(expected.X.itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "model",
    [
        create_pipeline(RandomForestClassifier(5, max_depth=4, random_state=0)),
        create_pipeline(
            LogisticRegression(), lambda: TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3))
        ),
    ],
    ids=["forest", "character_ngrams"],
)
def test_search_finds_cheapest_evasions(model):
    frame, labels = create_frame()
    rows = select_detected_rows(model.fit(frame, labels), frame, labels, 10)
    result = attack_rows(model, rows, frame)
    costs = np.where(result.status == "evaded", result.cost, np.inf)
    np.testing.assert_array_equal(costs, compute_min_costs(model, rows, 2))
    assert "safe" not in result.status


def score_all_parts(frame):
    """Detect a row unless the subject, the body and the number of links all change."""
    suspicion = frame["subject"].str.count("win") + frame["body"].str.count("cash") + (frame["links"] > 0)
    return expit(suspicion.to_numpy(float) - 0.5)


@pytest.mark.parametrize(
    ("budget", "text_edits", "expected_cost"),
    [(4, None, 4), (3, None, None), (1, ["invisible"], 1), (0.5, "all", None), (2, {"misspelling": 0.5}, 2)],
)
@pytest.mark.parametrize("max_queries", [None, 2000])
def test_search_divides_budget_among_columns(budget, text_edits, expected_cost, max_queries):
    frame, _ = create_frame()
    rows = frame[:1].assign(subject="win now", body="cash and cash", links=2)
    result = attack_rows(score_all_parts, rows, frame, budget, text_edits=text_edits, max_queries=max_queries)
    assert result.status[0] == ("not_found" if expected_cost is None else "evaded")
    assert result.cost[0] == (expected_cost or 0)
    assert type(result.X["body"].iloc[0]) is str


@pytest.mark.parametrize("max_queries", [10, 60, 500])
def test_search_respects_max_queries(max_queries):
    query_counts = []

    def score_rows(frame):
        query_counts.append(len(frame))
        return np.full(len(frame), 0.9)

    frame, _ = create_frame()
    model = bg.Deployed(score_rows, classes=[0, 1])
    attack_rows(model, frame[1:2], frame, budget=3, text_edits="all", max_queries=max_queries)
    assert max_queries / 10 < sum(query_counts) <= max_queries


def test_free_padding_evades_in_few_queries():
    query_counts = []

    def score_rows(frame):
        query_counts.append(len(frame))
        return np.where((frame["subject"].str.len() > 3) & (frame["body"].str.len() > 4), 0.1, 0.9)

    frame, _ = create_frame()
    rows = frame[:1].assign(subject="win", body="cash")
    result = attack_rows(
        bg.Deployed(score_rows, classes=[0, 1]),
        rows,
        None,
        mutable={"subject": TEXT, "body": TEXT},
        text_edits="all",
        max_queries=500,
    )
    assert result.status[0] == "evaded"
    assert sum(query_counts) <= 5


@pytest.mark.parametrize("create_rows", [pd.DataFrame, pl.DataFrame])
def test_padding_evades_frame_of_texts_without_reference(create_rows):
    frame, labels = create_frame()
    transformer = make_column_transformer(
        *[(make_pipeline(MissingTextFiller(), TfidfVectorizer()), column) for column in ("subject", "body")]
    )
    model = make_pipeline(transformer, LogisticRegression()).fit(frame[["subject", "body"]], labels)
    rows = create_rows({"subject": [None, "win"], "body": ["win cash win", "cash win"]})
    result = attack_rows(model, rows, None, budget=0, mutable=None, text_edits=["padding"])
    assert result.status.tolist() == ["evaded", "evaded"]
    assert not model.predict(result.X).any()


def test_search_keeps_relations_in_object_array():
    frame, labels = create_frame()
    X = frame[["body", "links"]].assign(double=2 * frame["links"]).to_numpy(object)
    transformer = make_column_transformer((TfidfVectorizer(), 0), (MinMaxScaler(), [1, 2]))
    model = make_pipeline(transformer, RandomForestClassifier(5, random_state=0)).fit(X, labels)
    threat = bg.Threat(budget=2, malicious=[1], relations=["`2` = 2 * `1`"])
    result = bg.attack(model, X[:20], labels[:20], threat=threat, reference=X)
    assert (result.X[:, 1] != X[:20, 1]).any()
    np.testing.assert_array_equal(result.X[:, 2], 2 * result.X[:, 1])
