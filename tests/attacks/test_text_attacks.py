"""Attacks on texts, compared with an enumeration of every edit."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from corpora import TEXT_PIPELINES, VOCABULARY, generate_corpus
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayesguard as bg

COUNT_CHANGES = {"both": (1, -1), "up": (1,), "down": (-1,)}


def count_words(text):
    return Counter(text.lower().replace(",", " ").replace("!", " ").split())


def find_min_edit_count(model, word_counts, allowed_edits):
    """Return the fewest edits, at most 2, that make `model` predict class 0; inf if there are none."""
    for edit_count in (1, 2):
        texts = []
        for edits in itertools.combinations_with_replacement(allowed_edits, edit_count):
            edited_counts = Counter({word: word_counts[word] for word in VOCABULARY})
            for word, change in edits:
                edited_counts[word] += change
            if min(edited_counts.values()) >= 0:
                texts.append(" ".join(edited_counts.elements()))
        if texts and not model.predict(texts).all():
            return edit_count
    return np.inf


@pytest.mark.parametrize("pipeline_name", TEXT_PIPELINES)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), direction=st.sampled_from(["both", "up", "down"]))
def test_text_attack_matches_enumeration(pipeline_name, seed, direction):
    texts, y = generate_corpus(np.random.default_rng(seed), 80)
    model = TEXT_PIPELINES[pipeline_name]().fit(texts, y)
    threat = bg.Threat(malicious=[1], budget=2, direction=direction, frozen=["Cash"])
    result = bg.attack(model, texts[:30], y[:30], threat=threat, reference=texts)
    allowed_edits = [
        (word, change) for word in VOCABULARY if word != "cash" for change in COUNT_CHANGES[direction]
    ]

    for i in np.flatnonzero(np.isin(result.status, ["evaded", "safe", "not_found"])):
        word_counts = count_words(texts[i])
        inserted = count_words(result.X[i]) - word_counts
        deleted = word_counts - count_words(result.X[i])
        assert {(word, 1) for word in inserted} <= set(allowed_edits)
        assert {(word, -1) for word in deleted} <= set(allowed_edits)
        assert inserted.total() + deleted.total() == result.cost[i]
        assert model.predict([result.X[i]])[0] == (result.status[i] != "evaded")

        min_edit_count = find_min_edit_count(model, word_counts, allowed_edits)
        if pipeline_name in ("bigrams", "forest"):
            assert result.status[i] != "safe"
        else:
            assert result.lower_bound[i] <= min_edit_count
            assert (result.status[i] == "evaded") == (min_edit_count <= 2)
        if pipeline_name in ("counts", "presence"):
            assert result.lower_bound[i] == min_edit_count


def test_series_with_large_vocabulary_is_solved_exactly():
    rng = np.random.default_rng(0)
    words = np.array([f"w{i}" for i in range(50_000)])
    texts = [" ".join(words[start::1000]) + (" win free" if start % 2 else " lunch") for start in range(1000)]
    series = pd.Series(texts, rng.permutation(1000), name="body")
    y = np.arange(1000) % 2
    model = TEXT_PIPELINES["tfidf"]().fit(series, y)
    result = bg.attack(model, series[:40], y[:40], threat=bg.Threat(malicious=[1], budget=5))
    assert result.counts["evaded"] == 20
    assert set(result.method) == {"", "dynamic programme"}
    assert result.X.index.equals(series.index[:40])
    assert not model.predict(result.X).any()


def test_tabular_threat_setting_on_texts_raises_value_error():
    texts, y = generate_corpus(np.random.default_rng(0), 40)
    model = TEXT_PIPELINES["counts"]().fit(texts, y)
    with pytest.raises(ValueError, match="norm cannot apply"):
        bg.attack(model, texts, y, threat=bg.Threat(budget=1, norm="l2"))


@pytest.mark.parametrize("missing_text", [None, np.nan])
def test_missing_text_raises_value_error(missing_text):
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["win cash", "see you"], [1, 0])
    with pytest.raises(ValueError, match="missing or non-string text"):
        bg.attack(model, ["win cash", missing_text], [1, 1], threat=bg.Threat(malicious=[1], budget=1))
