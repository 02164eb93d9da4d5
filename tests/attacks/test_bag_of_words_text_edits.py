"""The exact solver for linear models of words under `text_edits`, compared with enumeration."""

import itertools
from collections import Counter

import numpy as np
import pytest
from corpora import TEXT_PIPELINES, VOCABULARY, generate_corpus
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg

BUDGET = 2
EDIT_COSTS = [
    {"insertion": 1},
    {"deletion": 0.7},
    {"insertion": 0.9, "deletion": 0.9, "case": 0},
    {"insertion": 1.5, "deletion": 0.5},
    {"insertion": 0.8, "deletion": 1.2, "misspelling": 3},
    {"insertion": 3, "deletion": 1},
]


def create_model(weights, bias, **parameters):
    """Return a pipeline that predicts 1 if `bias` plus the weights of a text's tokens is positive."""
    model = make_pipeline(CountVectorizer(vocabulary=list(weights), **parameters), LogisticRegression())
    model.fit(["", " ".join(weights)], [0, 1])
    model[-1].coef_ = np.array([list(weights.values())], float)
    model[-1].intercept_ = np.array([bias], float)
    return model


def attack_text(model, text, text_edits, budget=1):
    threat = bg.Threat(malicious=[1], budget=budget, text_edits=text_edits)
    return bg.attack(model, [text], [1], threat=threat, goal="cheapest")


def find_min_cost(model, text, costs):
    words = text.lower().replace(",", " ").replace("!", " ").split()
    candidates = {}
    for insertion_count, deletion_count in itertools.product(range(5), repeat=2):
        cost = insertion_count * costs.get("insertion", 9) + deletion_count * costs.get("deletion", 9)
        if cost > BUDGET + 1e-9:
            continue
        for inserted in itertools.combinations_with_replacement(VOCABULARY, insertion_count):
            for deleted in itertools.combinations(words, deletion_count):
                edited = " ".join(sorted([*(Counter(words) - Counter(deleted)).elements(), *inserted]))
                candidates[edited] = min(cost, candidates.get(edited, np.inf))
    return np.array(list(candidates.values()), float)[model.predict(list(candidates)) == 0].min(
        initial=np.inf
    )


@pytest.mark.parametrize("costs", EDIT_COSTS, ids=str)
@pytest.mark.parametrize("pipeline_name", ["counts", "tfidf"])
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6))
def test_costs_and_proofs_match_enumeration(pipeline_name, costs, seed):
    texts, y = generate_corpus(np.random.default_rng(seed), 80)
    model = TEXT_PIPELINES[pipeline_name]().fit(texts, y)
    threat = bg.Threat(malicious=[1], budget=BUDGET, text_edits=costs)
    result = bg.attack(model, texts[:16], y[:16], threat=threat, reference=texts)
    for i in np.flatnonzero(np.isin(result.status, ["evaded", "safe", "not_found"])):
        min_cost = find_min_cost(model, texts[i], costs)
        assert result.lower_bound[i] <= min_cost + 1e-9
        assert (result.status[i] == "evaded") == np.isfinite(min_cost)
        if pipeline_name == "counts":
            assert result.lower_bound[i] == pytest.approx(min_cost)
        if pipeline_name == "counts" and np.isfinite(min_cost):
            assert result.cost[i] == pytest.approx(min_cost)


def test_padding_outweighs_any_margin_at_no_cost():
    model = create_model({"free": 10, "lunch": -0.1}, 0)
    result = attack_text(model, "free free", ["padding"], budget=0)
    assert (result.status[0], result.cost[0], result.method[0]) == ("evaded", 0, "padding")
    assert type(result.X[0]) is str


@pytest.mark.parametrize(
    ("weight", "binary", "budget", "expected"),
    [(1, False, 0, "safe"), (-1, True, 1, "safe"), (-4, True, 0, "safe"), (-4, True, 1, "evaded")],
)
def test_padding_of_bounded_gain_is_decided(weight, binary, budget, expected):
    model = create_model({"free": 3, "cash": 3, "lunch": weight}, -1, binary=binary)
    assert attack_text(model, "free cash", ["padding", "deletion"], budget).status[0] == expected


@pytest.mark.parametrize(
    ("text", "lowercase", "is_provable"),
    [("free", True, True), ("free é", True, True), ("free", False, False), ("ka\u0131n", True, False)],
)
def test_case_is_proved_harmless_only_if_lowercasing_undoes_it(text, lowercase, is_provable):
    model = create_model({"free": 2, "ka\u0131n": 2}, -1, lowercase=lowercase)
    assert (attack_text(model, text, ["case"]).status[0] == "safe") == is_provable


@pytest.mark.parametrize("name", ["homoglyph", "invisible", "spacing", "digits", "misspelling", "deletion"])
def test_unmodelled_free_operator_prevents_proofs(name):
    result = attack_text(create_model({"free": 1}, 1), "free", {name: 0}, budget=0)
    assert result.status[0] == "not_found"
    assert repr(name) in result.proof_obstacle


def test_insertion_evasion_is_submitted_beside_unmodelled_operator():
    result = attack_text(create_model({"lunch": -2}, 1), "free", ["insertion", "digits"])
    assert (result.X[0], result.method[0]) == ("free lunch", "dynamic programme")


@pytest.mark.parametrize("text", ["free_lunch", "免费。好的", "好lunch"])
def test_text_whose_tokens_span_several_words_is_not_proved(text):
    model = create_model({"lunch": -2, "免费好的": -2}, 1)
    assert attack_text(model, text, ["deletion"], budget=2).status[0] != "safe"


def test_word_whose_marks_separate_tokens_prevents_proofs():
    model = create_model({"कम": -1, "जल": -1}, 1.5)
    assert model.predict(["free कम\u093eजल"])[0] == 0
    assert attack_text(model, "free", ["insertion"]).status[0] != "safe"
